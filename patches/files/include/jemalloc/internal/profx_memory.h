#ifndef JEMALLOC_INTERNAL_PROFX_MEMORY_H
#define JEMALLOC_INTERNAL_PROFX_MEMORY_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/tsd_types.h"

/* The profiler's own memory.  None of it is ever sampled. */

/* Long-lived records, as arena 0's metadata. */
void *profx_alloc(tsd_t *tsd, size_t size);
void  profx_dalloc(tsd_t *tsd, void *ptr, size_t size);
/* What profx_alloc() has handed out and not got back. */
size_t profx_allocated(void);

/*
 * Zeroed pages straight from the system, for snapshots: they do not show in the
 * statistics, cannot set off a high-water dump, and are gone once unmapped.
 */
typedef void *(profx_map_t)(size_t size);
extern profx_map_t *JET_MUTABLE profx_map;
typedef void(profx_unmap_t)(void *pages, size_t size);
extern profx_unmap_t *JET_MUTABLE profx_unmap;

/*
 * What profx_map() falls back on: zeroed pages from the thread's arena, if the
 * program made that arena, or else NULL.  So a program can set memory aside for
 * a snapshot.  No lock may be held.  profx_unmap() gives them back.
 */
void *profx_borrow(size_t size);

#endif /* JEMALLOC_INTERNAL_PROFX_MEMORY_H */
