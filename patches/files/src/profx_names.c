#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/hash.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_names.h"

#ifdef JEMALLOC_PROF
#	define NIDS (2 * JE_PROF_NAMES_MAX)
#else
#	define NIDS 1
#endif
/* At most half full, so a search always ends. */
#define NCELLS (2 * NIDS)

#define MARK(text) {JE_PROF_NAME_FRAME, 0, text, sizeof(text) - 1, "", 0}
static const je_prof_name_t marks[] = {MARK("[too many distinct frames]"),
    MARK("[truncated]"), MARK("[unwinding stopped]"), MARK("[no stack]"),
    MARK("[more named frames]"), MARK("[other stacks]")};
#define NMARKS (sizeof(marks) / sizeof(marks[0]))

static const je_prof_name_t too_many_labels = {
    JE_PROF_NAME_LABEL, 0, "overflow", 8, "[too many distinct labels]", 26};

/* Ids by the hash of their names.  0, which is a mark's, means empty. */
static atomic_u32_t cells[NCELLS];
static atomic_p_t   names[NIDS];
static atomic_u32_t nused[2];

static bool
same(const je_prof_name_t *a, const je_prof_name_t *b) {
	return a->kind == b->kind && a->line == b->line
	    && a->name_len == b->name_len && a->detail_len == b->detail_len
	    && memcmp(a->name, b->name, a->name_len) == 0
	    && memcmp(a->detail, b->detail, a->detail_len) == 0;
}

static size_t
hash_of(const je_prof_name_t *name) {
	size_t hashes[2];
	hash(name->name, name->name_len, name->line * 2 + name->kind, hashes);
	hash(name->detail, name->detail_len, (uint32_t)hashes[0], hashes);
	return hashes[0];
}

/* Copies name and gives it an id.  Returns 0 if there is no id or no memory. */
static uint32_t
add(tsd_t *tsd, const je_prof_name_t *name) {
	uint32_t reserved = name->kind == JE_PROF_NAME_FRAME ? NMARKS : 1;
	uint32_t used = atomic_load_u32(&nused[name->kind], ATOMIC_RELAXED);
	do {
		if (reserved + used == JE_PROF_NAMES_MAX) {
			return 0;
		}
	} while (!atomic_compare_exchange_weak_u32(&nused[name->kind], &used,
	    used + 1, ATOMIC_RELAXED, ATOMIC_RELAXED));

	je_prof_name_t *copy = (je_prof_name_t *)profx_alloc(
	    tsd, sizeof(*copy) + name->name_len + name->detail_len);
	if (copy == NULL) {
		return 0;
	}
	char *text = (char *)(copy + 1);
	*copy = *name;
	copy->name = (char *)memcpy(text, name->name, name->name_len);
	copy->detail = (char *)memcpy(
	    text + name->name_len, name->detail, name->detail_len);
	uint32_t id = name->kind * JE_PROF_NAMES_MAX + reserved + used;
	atomic_store_p(&names[id], copy, ATOMIC_RELEASE);
	return id;
}

int
profx_name_intern(tsd_t *tsd, const je_prof_name_t *given, uintptr_t *address) {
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

	/* A thread that loses the race to add the same name wastes an id. */
	uint32_t added = 0;
	for (size_t i = hash_of(&name);; i++) {
		atomic_u32_t *cell = &cells[i % NCELLS];
		uint32_t      id = atomic_load_u32(cell, ATOMIC_ACQUIRE);
		if (id == 0) {
			if (added == 0 && (added = add(tsd, &name)) == 0) {
				/* The first id of each kind is its overflow. */
				*address = PROFX_NAME(
				    name.kind * JE_PROF_NAMES_MAX);
				return 0;
			}
			if (atomic_compare_exchange_strong_u32(cell, &id, added,
			        ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
				id = added;
			}
		}
		if (same(&name,
		        (const je_prof_name_t *)atomic_load_p(
		            &names[id], ATOMIC_ACQUIRE))) {
			*address = PROFX_NAME(id);
			return 0;
		}
	}
}

int
profx_name_lookup(uintptr_t address, je_prof_name_t *name) {
	uintptr_t id = (address - PROFX_NAMES_START) / PROFX_NAME_SPACING;
	const je_prof_name_t *found = NULL;
	if (id < NMARKS) {
		found = &marks[id];
	} else if (id == JE_PROF_NAMES_MAX) {
		found = &too_many_labels;
	} else if (id < NIDS) {
		found = (const je_prof_name_t *)atomic_load_p(
		    &names[id], ATOMIC_ACQUIRE);
	}
	if (found == NULL) {
		return ESRCH;
	}
	*name = *found;
	return 0;
}
