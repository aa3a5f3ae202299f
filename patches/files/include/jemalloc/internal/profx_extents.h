#ifndef JEMALLOC_INTERNAL_PROFX_EXTENTS_H
#define JEMALLOC_INTERNAL_PROFX_EXTENTS_H

#include "jemalloc/internal/jemalloc_preamble.h"

/*
 * Says what each of jemalloc's pages is for, in this process or in another that
 * runs the same build.  It reads the radix tree and the extents without their
 * locks, so what changes meanwhile may be seen before or after the change, or
 * missed.  bindings/src/ffi/census.rs mirrors these types.
 */

typedef struct profx_process_s {
	/* Copies its memory, and returns whether it could.  NULL for this one. */
	bool (*copy)(void *opaque, uintptr_t from, void *to, size_t size);
	void *opaque;
	/* The address of its profx_extents_root. */
	uintptr_t root;
} profx_process_t;

typedef enum {
	PROFX_EXTENT_SLAB,
	PROFX_EXTENT_LARGE,
	/* A sampled small object that has pages of its own. */
	PROFX_EXTENT_PROMOTED,
	/* These three are free: as they were, lazily purged, and purged. */
	PROFX_EXTENT_DIRTY,
	PROFX_EXTENT_MUZZY,
	PROFX_EXTENT_RETAINED,
	PROFX_EXTENT_METADATA,
	/* See profx_region.h. */
	PROFX_EXTENT_SLOTS
} profx_extent_kind_t;

typedef struct profx_extent_s {
	uintptr_t start;
	size_t    size;
	/* The size of each object in it, and how many are in use. */
	size_t   usize;
	uint32_t nused;
	uint32_t kind;
} profx_extent_t;

typedef struct profx_arena_sums_s {
	/* Objects in use that are jemalloc's own, or are in a thread's cache. */
	uint64_t internal;
	uint64_t thread_caches;
	/* The longest of any arena that has dirty pages.  -1 is for ever. */
	int64_t  dirty_decay_ms;
	uint64_t background_thread;
} profx_arena_sums_t;

/* Where a process keeps what is read here. */
typedef struct profx_extents_root_s profx_extents_root_t;
extern const profx_extents_root_t   profx_extents_root;

/*
 * Lists up to max extents from *cursor to limit, by rising address, and moves
 * the cursor on.  It does a bounded amount of work, so it may find none.
 * One that is found by its last page can begin before the cursor.
 */
size_t profx_extents_next(const profx_process_t *process, uintptr_t *cursor,
    uintptr_t limit, profx_extent_t *extents, size_t max);

/*
 * Lists up to max of the ranges that are in no extent: metadata and slots.
 * Returns how many there are, which is 0 if the process cannot be read.
 */
size_t profx_extents_arenas(const profx_process_t *process,
    profx_extent_t *ranges, size_t max, profx_arena_sums_t *sums);

#endif /* JEMALLOC_INTERNAL_PROFX_EXTENTS_H */
