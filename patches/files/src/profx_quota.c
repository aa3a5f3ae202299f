#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/hash.h"
#include "jemalloc/internal/nstime.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_quota.h"

/* In each range.  So the table is never full, and a search always ends. */
#define FAMILIES_MAX 2048
/* Beyond those, for busy starts: a flood can use up the others. */
#define BUSY_FAMILIES_MAX 64
#define NCELLS 8192

/*
 * A start is busy once this part of the ids have gone to names that begin with it.
 * Starts share counters by their hashes.  A name adds to one counter only, so what
 * the others add to a start's is about a quarter of that at most.
 */
#define BUSY_PART 512
#define NCOUNTERS 2048

/* Any family may have this many names, while there are ids. */
#define SHARE_MIN 256
/*
 * A full family that has had no new name for a while is past its flood, and may
 * have a few more.  The last part of the ids is kept from it.
 */
#define QUIET_SECONDS 5
#define ALLOWANCE 256
#define KEPT_PART 16

#define NRECENT 4096

/* A common family for each, one for any other separator, and one for none. */
static const char *const separators[] = {" /", " ", "/", ".", ":", "_"};
#define NSEPARATORS (sizeof(separators) / sizeof(separators[0]))
#define NCOMMON (NSEPARATORS + 2)

#define FOUR(of) {.range = of}, {.range = of}, {.range = of}, {.range = of}
#define COMMON(of) {FOUR(of), FOUR(of)}
static profx_family_t common[PROFX_NRANGES][NCOMMON] = {
    COMMON(profx_range_frames), COMMON(profx_range_labels),
    COMMON(profx_range_runtime)};

static atomic_u32_t counters[PROFX_NRANGES][NCOUNTERS];

static atomic_p_t   cells[NCELLS];
static atomic_u32_t nfamilies[PROFX_NRANGES];
static atomic_u32_t nbusy[PROFX_NRANGES];

static atomic_p_t
    full[PROFX_NRANGES * (FAMILIES_MAX + BUSY_FAMILIES_MAX + NCOMMON)];
static atomic_u32_t nfull;
static atomic_u32_t nfull_in[PROFX_NRANGES];

/* Hashes of names that were refused.  To ask for one again is no flood. */
static atomic_u32_t recent[NRECENT];

/*
 * The length of the text before its first word with a digit, or 0 if none.  A
 * word such as v1 does not count: it is a route's version, and no id.
 */
static size_t
stem_len(const char *text, size_t len) {
	size_t word = 0;
	for (size_t i = 0; i < len; i++) {
		char c = text[i];
		bool is_version = i == word + 1 && (text[word] | 0x20) == 'v'
		    && i + 1 < len && text[i + 1] == '/';
		if (c >= '0' && c <= '9' && !is_version) {
			return word < PROFX_STEM_MAX ? word : 0;
		}
		if (c != '-' && !((c | 0x20) >= 'a' && (c | 0x20) <= 'z')) {
			word = i + 1;
		}
	}
	return 0;
}

static bool
is_separator(char c) {
	return (unsigned char)c < 0x80 && !(c >= '0' && c <= '9')
	    && !((c | 0x20) >= 'a' && (c | 0x20) <= 'z');
}

/* Where the separators from at on end, or else where they begin. */
static size_t
skip(const je_prof_name_t *name, size_t at, bool over_separators) {
	while (at < name->name_len
	    && is_separator(name->name[at]) == over_separators) {
		at++;
	}
	return at;
}

static profx_family_t *
common_family(profx_range_t range, const je_prof_name_t *name) {
	size_t at = skip(name, skip(name, 0, true), false), kind = 0;
	if (at == name->name_len) {
		return &common[range][NCOMMON - 1];
	}
	for (; kind < NSEPARATORS; kind++) {
		size_t len = strlen(separators[kind]);
		if (len <= name->name_len - at
		    && memcmp(name->name + at, separators[kind], len) == 0) {
			break;
		}
	}
	return &common[range][kind];
}

/* Takes one from a count that stops at 0.  Returns whether there was one. */
static bool
count_down(atomic_u32_t *count) {
	uint32_t n = atomic_load_u32(count, ATOMIC_RELAXED);
	while (n != 0
	    && !atomic_compare_exchange_weak_u32(
	        count, &n, n - 1, ATOMIC_RELAXED, ATOMIC_RELAXED)) {
	}
	return n != 0;
}

static profx_family_t *
family_new(tsd_t *tsd, profx_range_t range, const char *text, size_t len,
    atomic_u32_t *count, uint32_t most) {
	profx_family_t *family = NULL;
	if (atomic_fetch_add_u32(count, 1, ATOMIC_RELAXED) < most) {
		family = (profx_family_t *)profx_alloc(tsd, sizeof(*family) + len);
	}
	if (family == NULL) {
		atomic_fetch_sub_u32(count, 1, ATOMIC_RELAXED);
		return NULL;
	}
	memset(family, 0, sizeof(*family));
	family->range = range;
	family->text = (char *)memcpy(family + 1, text, len);
	family->len = len;
	return family;
}

/* NULL if len is 0, or if it would be new and count has reached most. */
static profx_family_t *
family_of_start(tsd_t *tsd, profx_range_t range, const je_prof_name_t *name,
    size_t len, atomic_u32_t *count, uint32_t most) {
	if (len == 0) {
		return NULL;
	}
	size_t hashes[2];
	hash(name->name, len, range, hashes);
	profx_family_t *added = NULL;
	for (size_t i = hashes[0];; i++) {
		void *found = atomic_load_p(&cells[i % NCELLS], ATOMIC_ACQUIRE);
		if (found == NULL) {
			if (added == NULL
			    && (added = family_new(
			            tsd, range, name->name, len, count, most))
			        == NULL) {
				return NULL;
			}
			if (atomic_compare_exchange_strong_p(&cells[i % NCELLS],
			        &found, added, ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
				return added;
			}
		}
		profx_family_t *family = (profx_family_t *)found;
		if (family->range == range && family->len == len
		    && memcmp(family->text, name->name, len) == 0) {
			/* Another thread has won the race to add it. */
			if (added != NULL) {
				profx_dalloc(tsd, added, sizeof(*added) + len);
				atomic_fetch_sub_u32(count, 1, ATOMIC_RELAXED);
			}
			return family;
		}
	}
}

/*
 * The family of the longest busy start that ends with a separator, or else a common
 * one.  The name is counted for the start that is one word longer.
 */
static profx_family_t *
busy_family(
    tsd_t *tsd, profx_range_t range, const je_prof_name_t *name, uint32_t nids) {
	const uint32_t  busy = nids / BUSY_PART;
	profx_family_t *family = common_family(range, name);
	for (;;) {
		size_t len = skip(name, skip(name, family->len, false), true);
		if (len == name->name_len || len > PROFX_STEM_MAX) {
			return family;
		}
		size_t hashes[2];
		hash(name->name, len, range, hashes);
		atomic_u32_t *counter = &counters[range][hashes[0] % NCOUNTERS];
		if (atomic_load_u32(counter, ATOMIC_RELAXED) < busy) {
			/* An endless flood would otherwise fill all the counters. */
			if (!atomic_load_b(&family->full, ATOMIC_RELAXED)
			    && atomic_fetch_add_u32(counter, 1, ATOMIC_RELAXED) + 1
			        == busy
			    && atomic_load_u32(&nbusy[range], ATOMIC_RELAXED)
			        < BUSY_FAMILIES_MAX) {
				/* Those names were not this family's fault. */
				for (uint32_t i = 0; i < busy; i++) {
					count_down(&family->nused);
				}
			}
			return family;
		}
		profx_family_t *longer = family_of_start(
		    tsd, range, name, len, &nbusy[range], BUSY_FAMILIES_MAX);
		if (longer == NULL) {
			return family;
		}
		family = longer;
	}
}

profx_family_t *
profx_family_of(
    tsd_t *tsd, profx_range_t range, const je_prof_name_t *name, uint32_t nids) {
	bool            is_label = range == profx_range_labels;
	profx_family_t *family = family_of_start(tsd, range, name,
	    is_label ? name->name_len : stem_len(name->name, name->name_len),
	    &nfamilies[range], FAMILIES_MAX);
	if (family != NULL) {
		return family;
	}
	return is_label ? &common[range][0] : busy_family(tsd, range, name, nids);
}

static uint32_t
second(void) {
	nstime_t now;
	nstime_init_update(&now);
	return (uint32_t)nstime_sec(&now);
}

/*
 * The first flood gets half of the ids, and each later one a smaller part of
 * the rest: after n floods, 1 / (n + 1) of all ids are still free.
 */
static bool
is_within_share(profx_family_t *family, uint32_t nfree) {
	if (atomic_load_b(&family->full, ATOMIC_ACQUIRE)) {
		return false;
	}
	uint32_t nused = atomic_load_u32(&family->nused, ATOMIC_RELAXED);
	uint32_t nfloods = atomic_load_u32(
	    &nfull_in[family->range], ATOMIC_RELAXED);
	if (nfree != 0 && (nused < SHARE_MIN || nused < nfree / (1 + nfloods))) {
		return true;
	}
	atomic_store_u32(&family->last_second, second(), ATOMIC_RELAXED);
	if (!atomic_exchange_b(&family->full, true, ATOMIC_ACQ_REL)) {
		atomic_fetch_add_u32(&nfull_in[family->range], 1, ATOMIC_RELAXED);
		uint32_t at = atomic_fetch_add_u32(&nfull, 1, ATOMIC_RELAXED);
		atomic_store_p(&full[at], family, ATOMIC_RELEASE);
	}
	return false;
}

static bool
has_allowance(profx_family_t *family, uint64_t name_hash, bool any_spare) {
	uint32_t now = second();
	uint32_t last = atomic_load_u32(&family->last_second, ATOMIC_RELAXED);
	if ((int32_t)(now - last) > QUIET_SECONDS) {
		atomic_store_u32(&family->allowance, ALLOWANCE, ATOMIC_RELAXED);
	}
	bool     allowed = any_spare && count_down(&family->allowance);
	uint32_t tag = (uint32_t)(name_hash >> 32);
	if (allowed
	    || atomic_exchange_u32(&recent[name_hash % NRECENT], tag,
	           ATOMIC_RELAXED)
	        != tag) {
		atomic_store_u32(&family->last_second, now, ATOMIC_RELAXED);
	}
	return allowed;
}

/* Allowances together take no more than the next flood would. */
static bool
any_spare(const profx_family_t *family, uint32_t nfree, uint32_t nids) {
	uint32_t nfloods = atomic_load_u32(
	    &nfull_in[family->range], ATOMIC_RELAXED);
	return nfree > nids / KEPT_PART && nfree > nids / (2 + nfloods);
}

bool
profx_family_admits(
    profx_family_t *family, uint64_t name_hash, uint32_t nfree, uint32_t nids) {
	bool admits = is_within_share(family, nfree)
	    || has_allowance(family, name_hash, any_spare(family, nfree, nids));
	if (admits) {
		atomic_fetch_add_u32(&family->nused, 1, ATOMIC_RELAXED);
	} else {
		atomic_fetch_add_zu(&family->nrefused, 1, ATOMIC_RELAXED);
	}
	return admits;
}

profx_family_t *
profx_family_full(size_t index) {
	/* A thread that vanished in a fork may have left a hole. */
	uint32_t n = atomic_load_u32(&nfull, ATOMIC_RELAXED);
	for (uint32_t i = 0; i < n; i++) {
		void *family = atomic_load_p(&full[i], ATOMIC_ACQUIRE);
		if (family != NULL && index-- == 0) {
			return (profx_family_t *)family;
		}
	}
	return NULL;
}
