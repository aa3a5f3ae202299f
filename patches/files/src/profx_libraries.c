#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/pages.h"
#include "jemalloc/internal/profx_libraries.h"

/* Both tables are at most half full, so a search always ends. */
#ifdef PROFX_MODULES
#	define NLIBRARY_CELLS (2 * PROFX_LIBRARIES_MAX)
#	define NSET_CELLS 65535
#else
#	define NLIBRARY_CELLS 2
#	define NSET_CELLS 2
#endif

/*
 * A plugin that is loaded at ever new addresses, or is ever rebuilt, may take
 * only this many numbers.  Paths are counted by a hash that skips digits.
 */
#define PATH_SHARE (PROFX_LIBRARIES_MAX / 4)
#define NPATH_COUNTS 1021

/* Records and their paths.  This is too small to be given a huge page. */
#define POOL_SIZE ((size_t)1984 << 10)

static atomic_p_t  pool;
static atomic_zu_t pool_used;
static atomic_b_t  pool_full;

static atomic_p_t   libraries[NLIBRARY_CELLS / 2];
static atomic_u32_t nlibraries;
/* Numbers of libraries, by identity. */
static atomic_u32_t library_cells[NLIBRARY_CELLS];
static atomic_u32_t path_counts[NPATH_COUNTS];

/*
 * A set is a library, in the upper half of a cell, and the set of the others.
 * Its number is one more than its cell's index.
 */
static atomic_u32_t set_cells[NSET_CELLS];
static atomic_u32_t nsets;

static atomic_zu_t nlost;

/* Counts up to max.  Returns the new count, or 0 if max had been reached. */
static uint32_t
count_up(atomic_u32_t *count, uint32_t max) {
	uint32_t n = atomic_load_u32(count, ATOMIC_RELAXED);
	do {
		if (n >= max) {
			return 0;
		}
	} while (!atomic_compare_exchange_weak_u32(
	    count, &n, n + 1, ATOMIC_RELAXED, ATOMIC_RELAXED));
	return n + 1;
}

static void *
pool_alloc(size_t size) {
	void *base = atomic_load_p(&pool, ATOMIC_ACQUIRE);
	if (base == NULL) {
		bool  commit = true;
		void *mapped = pages_map(
		    NULL, PAGE_CEILING(POOL_SIZE), PAGE, &commit);
		if (mapped == NULL) {
			return NULL;
		}
		if (atomic_compare_exchange_strong_p(
		        &pool, &base, mapped, ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
			base = mapped;
		} else {
			pages_unmap(mapped, PAGE_CEILING(POOL_SIZE));
		}
	}
	size = ALIGNMENT_CEILING(size, sizeof(uint64_t));
	size_t used = atomic_fetch_add_zu(&pool_used, size, ATOMIC_RELAXED);
	if (used + size > POOL_SIZE) {
		atomic_store_b(&pool_full, true, ATOMIC_RELAXED);
		return NULL;
	}
	return (char *)base + used;
}

static atomic_u32_t *
path_count(const char *path) {
	uint32_t sum = 0;
	for (; *path != '\0'; path++) {
		if (*path < '0' || *path > '9') {
			sum = sum * 31 + (uint8_t)*path;
		}
	}
	return &path_counts[sum % NPATH_COUNTS];
}

/* Copies module and gives it a number.  Returns 0 if there is no room. */
static uint32_t
record(const profx_module_t *module) {
	if (profx_libraries_full()
	    || count_up(path_count(module->path), PATH_SHARE) == 0) {
		return 0;
	}
	size_t          path_size = strlen(module->path) + 1;
	profx_module_t *copy = (profx_module_t *)pool_alloc(
	    sizeof(*copy) + path_size + module->build_id_len);
	uint32_t id = copy == NULL
	    ? 0
	    : count_up(&nlibraries, NLIBRARY_CELLS / 2 - 1);
	if (id != 0) {
		char *path = (char *)(copy + 1);
		*copy = *module;
		copy->path = (char *)memcpy(path, module->path, path_size);
		copy->build_id = (uint8_t *)memcpy(
		    path + path_size, module->build_id, module->build_id_len);
		atomic_store_p(&libraries[id], copy, ATOMIC_RELEASE);
	}
	return id;
}

/* Adds module, unless that is NULL. */
static uint32_t
search(uint64_t identity, const profx_module_t *module) {
	uint32_t added = 0;
	for (size_t i = (size_t)identity;; i++) {
		atomic_u32_t *cell = &library_cells[i % NLIBRARY_CELLS];
		uint32_t      id = atomic_load_u32(cell, ATOMIC_ACQUIRE);
		if (id == 0) {
			if (module == NULL
			    || (added == 0 && (added = record(module)) == 0)) {
				return 0;
			}
			if (atomic_compare_exchange_strong_u32(cell, &id, added,
			        ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
				return added;
			}
		}
		if (profx_library(id)->identity == identity) {
			/* Another thread has won the race to add it. */
			if (added != 0) {
				atomic_store_p(
				    &libraries[added], NULL, ATOMIC_RELAXED);
			}
			return id;
		}
	}
}

uint32_t
profx_library_find(uint64_t identity) {
	return search(identity, NULL);
}

uint32_t
profx_library_add(const profx_module_t *module) {
	return search(module->identity, module);
}

uint32_t
profx_library_count(void) {
	return atomic_load_u32(&nlibraries, ATOMIC_RELAXED);
}

bool
profx_libraries_full(void) {
	return profx_library_count() == NLIBRARY_CELLS / 2 - 1
	    || atomic_load_b(&pool_full, ATOMIC_RELAXED);
}

const profx_module_t *
profx_library(uint32_t id) {
	return (const profx_module_t *)atomic_load_p(
	    &libraries[id], ATOMIC_ACQUIRE);
}

bool
profx_set_exists(uint32_t set) {
	return set == PROFX_SET_EMPTY
	    || (set <= NSET_CELLS
	        && atomic_load_u32(&set_cells[set - 1], ATOMIC_ACQUIRE) != 0);
}

uint32_t
profx_set_pop(uint32_t *set) {
	uint32_t value = atomic_load_u32(&set_cells[*set - 1], ATOMIC_ACQUIRE);
	*set = value & 0xffff;
	return value >> 16;
}

static uint32_t
lose_set(void) {
	atomic_fetch_add_zu(&nlost, 1, ATOMIC_RELAXED);
	return PROFX_SET_LOST;
}

size_t
profx_libraries_nlost(void) {
	return atomic_load_zu(&nlost, ATOMIC_RELAXED);
}

uint32_t
profx_set_add(uint32_t set, uint32_t library) {
	if (set == PROFX_SET_LOST || library == 0) {
		return set == PROFX_SET_LOST ? set : lose_set();
	}
	for (uint32_t rest = set; rest != PROFX_SET_EMPTY;) {
		if (profx_set_pop(&rest) == library) {
			return set;
		}
	}
	uint32_t wanted = library << 16 | set;
	bool     counted = false;
	for (uint32_t i = wanted * UINT32_C(0x9e3779b1) >> 16;; i++) {
		atomic_u32_t *cell = &set_cells[i % NSET_CELLS];
		uint32_t      value = atomic_load_u32(cell, ATOMIC_ACQUIRE);
		if (value == 0) {
			if (!counted && count_up(&nsets, NSET_CELLS / 2) == 0) {
				return lose_set();
			}
			counted = true;
			if (atomic_compare_exchange_strong_u32(cell, &value,
			        wanted, ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
				value = wanted;
			}
		}
		if (value == wanted) {
			return i % NSET_CELLS + 1;
		}
	}
}

size_t
profx_libraries_memory(void) {
	return atomic_load_zu(&pool_used, ATOMIC_RELAXED);
}
