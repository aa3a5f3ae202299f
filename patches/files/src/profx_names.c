#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/hash.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_quota.h"
#include "jemalloc/internal/tsd.h"

/*
 * Names are found by their text in a hash trie, which grows without moving
 * anything, and by their id in blocks that are made as they are needed.
 */

#define LG_ROOTS 12
#define LG_CHILDREN 2
#define BLOCK_NAMES 2048

#define MARK(text) {JE_PROF_NAME_FRAME, 0, text, sizeof(text) - 1, "", 0}
static const je_prof_name_t marks[] = {MARK("[too many distinct frames]"),
    MARK("[truncated]"), MARK("[unwinding stopped]"), MARK("[no stack]"),
    MARK("[more named frames]"), MARK("[other stacks]")};
#define NMARKS (sizeof(marks) / sizeof(marks[0]))

static const je_prof_name_t too_many_labels = {
    JE_PROF_NAME_LABEL, 0, "overflow", 8, "[too many distinct labels]", 26};

static const struct {
	uint32_t  first;
	uint32_t  end;
	uintptr_t overflow;
} ranges[] = {{NMARKS, PROFX_NAMES_LABELS, PROFX_NAME_TOO_MANY},
    {PROFX_NAMES_LABELS + 1, PROFX_NAMES_RUNTIME, PROFX_NAME(PROFX_NAMES_LABELS)},
    {PROFX_NAMES_RUNTIME, PROFX_NAMES_NIDS, PROFX_NAME_TOO_MANY}};

/* Its texts follow it. */
typedef struct {
	uint64_t       hash;
	uint32_t       id;
	profx_range_t  range;
	atomic_p_t     children[1 << LG_CHILDREN];
	je_prof_name_t name;
} node_t;

static atomic_p_t   roots[1 << LG_ROOTS];
static atomic_p_t   blocks[PROFX_NAMES_NIDS / BLOCK_NAMES];
static atomic_u32_t nused[PROFX_NRANGES];

static bool
same(const je_prof_name_t *a, const je_prof_name_t *b) {
	return a->kind == b->kind && a->line == b->line
	    && a->name_len == b->name_len && a->detail_len == b->detail_len
	    && memcmp(a->name, b->name, a->name_len) == 0
	    && memcmp(a->detail, b->detail, a->detail_len) == 0;
}

static uint64_t
hash_of(const je_prof_name_t *name) {
	size_t hashes[2];
	hash(name->name, name->name_len, name->line * 2 + name->kind, hashes);
	hash(name->detail, name->detail_len, (uint32_t)hashes[0], hashes);
	return hashes[0] ^ ((uint64_t)hashes[1] << 32);
}

/* NULL if there is no memory for its block. */
static atomic_p_t *
slot_of(tsd_t *tsd, uint32_t id) {
	const size_t size = BLOCK_NAMES * sizeof(atomic_p_t);
	atomic_p_t  *place = &blocks[id / BLOCK_NAMES];
	void        *block = atomic_load_p(place, ATOMIC_ACQUIRE);
	if (block == NULL) {
		void *made = profx_alloc(tsd, size);
		if (made == NULL) {
			return NULL;
		}
		memset(made, 0, size);
		if (atomic_compare_exchange_strong_p(
		        place, &block, made, ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
			block = made;
		} else {
			profx_dalloc(tsd, made, size);
		}
	}
	return (atomic_p_t *)block + id % BLOCK_NAMES;
}

/* Copies name and gives it an id.  NULL if there is no id or no memory. */
static node_t *
add(tsd_t *tsd, const je_prof_name_t *name, profx_range_t range,
    uint64_t name_hash) {
	uint32_t used = atomic_load_u32(&nused[range], ATOMIC_RELAXED);
	do {
		if (ranges[range].first + used == ranges[range].end) {
			return NULL;
		}
	} while (!atomic_compare_exchange_weak_u32(
	    &nused[range], &used, used + 1, ATOMIC_RELAXED, ATOMIC_RELAXED));

	uint32_t    id = ranges[range].first + used;
	atomic_p_t *slot = slot_of(tsd, id);
	size_t      size = sizeof(node_t) + name->name_len + name->detail_len;
	node_t     *node = slot == NULL ? NULL : (node_t *)profx_alloc(tsd, size);
	if (node == NULL) {
		return NULL;
	}
	memset(node, 0, sizeof(*node));
	node->hash = name_hash;
	node->id = id;
	node->range = range;
	node->name = *name;
	char *text = (char *)(node + 1);
	node->name.name = (char *)memcpy(text, name->name, name->name_len);
	node->name.detail = (char *)memcpy(
	    text + name->name_len, name->detail, name->detail_len);
	atomic_store_p(slot, node, ATOMIC_RELEASE);
	return node;
}

/* Returns the name's address.  A new one is added only if may_add, or else 0. */
static uintptr_t
search(tsd_t *tsd, const je_prof_name_t *name, profx_range_t range,
    uint64_t name_hash, bool may_add) {
	atomic_p_t *place = &roots[name_hash % (1 << LG_ROOTS)];
	/* A thread that loses the race to add the same name wastes an id. */
	node_t *added = NULL;
	for (uint64_t path = name_hash >> LG_ROOTS;; path >>= LG_CHILDREN) {
		void *found = atomic_load_p(place, ATOMIC_ACQUIRE);
		if (found == NULL) {
			if (!may_add
			    || (added == NULL
			        && (added = add(tsd, name, range, name_hash))
			            == NULL)) {
				return 0;
			}
			if (atomic_compare_exchange_strong_p(place, &found, added,
			        ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
				found = added;
			}
		}
		node_t *node = (node_t *)found;
		if (node->hash == name_hash && node->range == range
		    && same(name, &node->name)) {
			return PROFX_NAME(node->id);
		}
		place = &node->children[path % (1 << LG_CHILDREN)];
	}
}

/* The name that stands for those which a family was refused.  0 if no room. */
static JEMALLOC_NOINLINE uintptr_t
mark_of(tsd_t *tsd, profx_family_t *family) {
	static const char values[] = "[too many distinct values]";
	uintptr_t mark = atomic_load_zu(&family->mark, ATOMIC_ACQUIRE);
	if (mark != 0 || family->len == 0) {
		return mark;
	}
	je_prof_name_t name = {JE_PROF_NAME_LABEL, 0, family->text, family->len,
	    values, sizeof(values) - 1};
	char           text[PROFX_STEM_MAX + 32];
	if (family->range != profx_range_labels) {
		name = marks[0];
		memcpy(text, family->text, family->len);
		memcpy(text + family->len, name.name, name.name_len);
		name.name = text;
		name.name_len += family->len;
	}
	mark = search(tsd, &name, family->range, hash_of(&name), true);
	atomic_store_zu(&family->mark, mark, ATOMIC_RELEASE);
	return mark;
}

static uintptr_t
intern_new(tsd_t *tsd, const je_prof_name_t *name, profx_range_t range,
    uint64_t name_hash) {
	for (size_t id = 0; id < NMARKS; id++) {
		if (same(name, &marks[id])) {
			return PROFX_NAME(id);
		}
	}
	uint32_t        nids = ranges[range].end - ranges[range].first;
	profx_family_t *family = profx_family_of(tsd, range, name, nids);
	uint32_t nfree = nids - atomic_load_u32(&nused[range], ATOMIC_RELAXED);
	uintptr_t address = profx_family_admits(family, name_hash, nfree, nids)
	    ? search(tsd, name, range, name_hash, true)
	    : mark_of(tsd, family);
	return address != 0 ? address : ranges[range].overflow;
}

static bool
holds(const char *text, size_t len, const char *part) {
	size_t part_len = strlen(part);
	for (size_t at = 0; at + part_len <= len; at++) {
		if (memcmp(text + at, part, part_len) == 0) {
			return true;
		}
	}
	return false;
}

/* Whether it is "data:TYPE,TEXT", and not a C++ name such as data::get<A, B>. */
static bool
is_data_url(const char *text, size_t len) {
	static const char scheme[] = "data:";
	const size_t      scheme_len = sizeof(scheme) - 1;
	for (size_t at = 0; at < scheme_len; at++) {
		/* The bit makes a letter lower case, and a colon has it. */
		if (at == len || (text[at] | 0x20) != scheme[at]) {
			return false;
		}
	}
	return len > scheme_len && text[scheme_len] != ':'
	    && text[scheme_len] != ' ';
}

/*
 * Whether a frame's file is the script itself, as Lua and data: URLs have it.
 * profile/src/symbols/perf_map.rs has the same rule for names that do not pass
 * through the allocator.
 */
static bool
is_script_text(const char *file, size_t len) {
	static const char *const code[] = {"\"", "('", ";", "{", " = "};
	if (is_data_url(file, len) || holds(file, len, "\n")) {
		return true;
	}
	if (len == 0 || file[0] == '/') {
		return false;
	}
	for (size_t at = 0; at < sizeof(code) / sizeof(code[0]); at++) {
		if (holds(file, len, code[at])) {
			return true;
		}
	}
	return false;
}

/*
 * A script's text may hold secrets, so a placeholder is kept in its place.
 * Returns whether the frame has changed.
 */
static bool
hide_script_text(je_prof_name_t *frame) {
	static const char placeholder[] = "[inline script]";
	bool in_file = is_script_text(frame->detail, frame->detail_len);
	/* Some interpreters name a script's top level after the script. */
	bool in_name = (is_data_url(frame->name, frame->name_len)
	                   && holds(frame->name, frame->name_len, ","))
	    || (in_file && is_script_text(frame->name, frame->name_len));
	if (in_file) {
		frame->detail = placeholder;
		frame->detail_len = sizeof(placeholder) - 1;
	}
	if (in_name) {
		frame->name = placeholder;
		frame->name_len = sizeof(placeholder) - 1;
	}
	return in_file || in_name;
}

static int
intern(tsd_t *tsd, const je_prof_name_t *given, profx_range_t frames,
    uintptr_t *address) {
	je_prof_name_t name = *given;
	if (name.kind > JE_PROF_NAME_LABEL || name.name == NULL
	    || (name.detail == NULL && name.detail_len != 0)) {
		return EINVAL;
	}
	if (name.name_len > JE_PROF_NAME_LEN_MAX
	    || name.detail_len > JE_PROF_NAME_LEN_MAX) {
		return ENAMETOOLONG;
	}
	if (name.detail == NULL) {
		name.detail = "";
	}

	profx_range_t range = name.kind == JE_PROF_NAME_LABEL
	    ? profx_range_labels
	    : frames;
	uint64_t name_hash = hash_of(&name);
	*address = search(tsd, &name, range, name_hash, false);
	/* A name that is in the table has passed this test already. */
	if (*address == 0 && name.kind == JE_PROF_NAME_FRAME
	    && hide_script_text(&name)) {
		name_hash = hash_of(&name);
		*address = search(tsd, &name, range, name_hash, false);
	}
	if (*address == 0) {
		*address = intern_new(tsd, &name, range, name_hash);
	}
	return 0;
}

int
profx_name_intern(tsd_t *tsd, const je_prof_name_t *name, uintptr_t *address) {
	return intern(tsd, name, profx_range_frames, address);
}

uintptr_t
profx_name_intern_runtime(const je_prof_name_t *name) {
	uintptr_t address = 0;
	intern(tsd_fetch(), name, profx_range_runtime, &address);
	return address;
}

uint32_t
profx_names_end(void) {
	return PROFX_NAMES_RUNTIME
	    + atomic_load_u32(&nused[profx_range_runtime], ATOMIC_RELAXED);
}

static const je_prof_name_t *
find(uintptr_t id) {
	if (id < NMARKS) {
		return &marks[id];
	}
	if (id == PROFX_NAMES_LABELS) {
		return &too_many_labels;
	}
	void *block = id < PROFX_NAMES_NIDS
	    ? atomic_load_p(&blocks[id / BLOCK_NAMES], ATOMIC_ACQUIRE)
	    : NULL;
	void *node = block == NULL ? NULL
	                           : atomic_load_p(
	                                 (atomic_p_t *)block + id % BLOCK_NAMES,
	                                 ATOMIC_ACQUIRE);
	return node == NULL ? NULL : &((node_t *)node)->name;
}

int
profx_name_lookup(uintptr_t address, je_prof_name_t *name) {
	const je_prof_name_t *found = find(
	    (address - PROFX_NAMES_START) / PROFX_NAME_SPACING);
	if (found == NULL) {
		return ESRCH;
	}
	*name = *found;
	return 0;
}
