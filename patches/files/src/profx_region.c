#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/pages.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_lock.h"
#include "jemalloc/internal/profx_region.h"
#include "jemalloc/internal/san.h"
#include "jemalloc/internal/sc.h"

/* Where tsd can be torn down, a free may come that cannot reach a record. */
#if defined(JEMALLOC_PROF) && defined(__linux__) && LG_SIZEOF_PTR == 3        \
    && defined(JEMALLOC_TLS) && LG_PAGE <= 16
#	define HAVE_REGION
#	include <sys/resource.h>
#endif

/* The region grows by a chunk: as many units as a word has bits. */
#define CHUNK_UNITS 64
#define CHUNK (CHUNK_UNITS * PROFX_UNIT)
/* Of a limit on the address space, the region takes at most this part. */
#define LIMIT_SHARE 64

PROFX_HOT_DATA profx_region_t profx_region;

/* Safety checks put their red zones in the rest of a promoted object's page. */
#ifdef JEMALLOC_OPT_SAFETY_CHECKS
bool profx_opt_compact = false;
#else
bool profx_opt_compact = true;
#endif

/* The lock protects the rest. */
static profx_lock_t lock;
static size_t       nchunks_max;
/* A bit for each unit in use. */
static uint64_t used[PROFX_REGION_UNITS / CHUNK_UNITS];

#ifdef HAVE_REGION
static void *
map(void *at, size_t size, int access, int flags) {
	return mmap(
	    at, size, access, flags | MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
}

static void
reserve(void) {
	size_t        size = PROFX_REGION_UNITS * PROFX_UNIT;
	struct rlimit limit;
	if (getrlimit(RLIMIT_AS, &limit) == 0
	    && limit.rlim_cur / LIMIT_SHARE < size) {
		size = (size_t)(limit.rlim_cur / LIMIT_SHARE) / CHUNK * CHUNK;
	}
	/*
	 * Most systems put later mappings lower.  For the others, the half that
	 * is given back leaves the heap some room below the region.
	 */
	size_t whole = 2 * size + CHUNK;
	char  *start = size == 0 ? MAP_FAILED : map(NULL, whole, PROT_NONE, 0);
	if (start == MAP_FAILED) {
		return;
	}
	char *base = (char *)ALIGNMENT_ADDR2BASE(start + whole - size, CHUNK);
	munmap(start, (size_t)(base - start));
	profx_region.base = (uintptr_t)base;
	nchunks_max = size / CHUNK;
	atomic_store_b(&profx_region.has_room, true, ATOMIC_RELAXED);
}

/* By mmap(), as jemalloc commits memory: a filter may forbid mprotect(). */
static bool
commit(size_t chunk) {
	int  saved_errno = get_errno();
	bool failed = map((char *)profx_region.base + chunk * CHUNK, CHUNK,
	                  PROT_READ | PROT_WRITE, MAP_FIXED)
	    == MAP_FAILED;
	set_errno(saved_errno);
	return failed;
}
#else
static void
reserve(void) {}

static bool
commit(size_t chunk) {
	(void)chunk;
	return true;
}
#endif

void
profx_region_boot(void) {
	if (opt_prof && profx_opt_compact) {
		int saved_errno = get_errno();
		reserve();
		set_errno(saved_errno);
	}
	/* The check for use after free also needs page-aligned objects seen. */
	if (opt_lg_san_uaf_align == -1) {
		atomic_store_zu(&profx_region.floor,
		    nchunks_max == 0 ? SIZE_T_MAX : profx_region.base,
		    ATOMIC_RELAXED);
	}
}

void
profx_region_note_promotion(size_t usize) {
	if (usize <= SC_LOOKUP_MAXCLASS
	    && atomic_load_zu(&profx_region.floor, ATOMIC_RELAXED) != 0) {
		atomic_store_zu(&profx_region.floor, 0, ATOMIC_RELAXED);
	}
}

void
profx_region_note_custom_arena(void) {
	atomic_store_b(&profx_region.custom_arenas, true, ATOMIC_RELAXED);
}

static uint64_t
bits(unsigned first, unsigned n) {
	return (UINT64_MAX >> (CHUNK_UNITS - n)) << first;
}

/* A bit for each unit at which nunits free ones begin. */
static uint64_t
fitting(uint64_t in_use, unsigned nunits) {
	uint64_t starts = ~in_use;
	for (unsigned i = 1; i < nunits && starts != 0; i++) {
		starts &= starts >> 1;
	}
	return starts;
}

char *
profx_region_take(unsigned nunits) {
	profx_lock(&lock);
	size_t nchunks = atomic_load_zu(&profx_region.size, ATOMIC_RELAXED)
	    / CHUNK;
	size_t chunk = 0;
	while (chunk < nchunks && fitting(used[chunk], nunits) == 0) {
		chunk++;
	}
	if (chunk == nchunks) {
		if (chunk == nchunks_max || commit(chunk)) {
			/* A failure may have left those addresses to others. */
			nchunks_max = nchunks;
			atomic_store_b(&profx_region.has_room, false, ATOMIC_RELAXED);
			profx_unlock(&lock);
			return NULL;
		}
		atomic_store_zu(
		    &profx_region.size, (chunk + 1) * CHUNK, ATOMIC_RELAXED);
	}
	unsigned first = ffs_u64(fitting(used[chunk], nunits));
	used[chunk] |= bits(first, nunits);
	profx_unlock(&lock);
	return (char *)profx_region.base + chunk * CHUNK + first * PROFX_UNIT;
}

/* Whether the page that holds this unit has none in use. */
static bool
page_is_free(uint64_t in_use, unsigned unit) {
	unsigned n = PAGE > PROFX_UNIT ? (unsigned)(PAGE / PROFX_UNIT) : 1;
	return (in_use & bits(unit / n * n, n)) == 0;
}

void
profx_region_give(char *start, unsigned nunits) {
	size_t   unit = ((uintptr_t)start - profx_region.base) / PROFX_UNIT;
	size_t   chunk = unit / CHUNK_UNITS;
	unsigned first = (unsigned)(unit % CHUNK_UNITS);
	uintptr_t from = (uintptr_t)start, to = from + nunits * PROFX_UNIT;

	/* The lock keeps the pages from being used again before they are purged. */
	profx_lock(&lock);
	used[chunk] &= ~bits(first, nunits);
	from = page_is_free(used[chunk], first) ? from & ~PAGE_MASK
	                                        : PAGE_CEILING(from);
	to = page_is_free(used[chunk], first + nunits - 1) ? PAGE_CEILING(to)
	                                                   : to & ~PAGE_MASK;
	if (from < to) {
		int saved_errno = get_errno();
		pages_purge_forced((void *)from, to - from);
		set_errno(saved_errno);
	}
	if (!atomic_load_b(&profx_region.has_room, ATOMIC_RELAXED)) {
		atomic_store_b(&profx_region.has_room, true, ATOMIC_RELAXED);
	}
	profx_unlock(&lock);
}

void
profx_region_prefork(void) {
	profx_lock(&lock);
}

void
profx_region_postfork(void) {
	profx_unlock(&lock);
}
