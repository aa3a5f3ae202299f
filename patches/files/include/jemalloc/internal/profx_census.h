#ifndef JEMALLOC_INTERNAL_PROFX_CENSUS_H
#define JEMALLOC_INTERNAL_PROFX_CENSUS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_private.h"

/* The census's members of profx_private_t, which documents them. */

typedef struct profx_extents_root_s profx_extents_root_t;
extern const profx_extents_root_t   profx_extents_root;

size_t profx_extents_next(const profx_process_t *process, uintptr_t *cursor,
    uintptr_t limit, profx_extent_t *extents, size_t max);
size_t profx_extents_arenas(const profx_process_t *process,
    profx_extent_t *ranges, size_t max, profx_arena_sums_t *sums);

int profx_census_samples(
    int (*give)(void *, const profx_census_sample_t *), void *opaque);
int profx_census_lifetimes(int (*give)(void *, uint64_t, uint64_t), void *opaque);
int profx_census_timelines(
    int (*give)(void *, const profx_timeline_t *), void *opaque);
uintptr_t profx_census_proxy(uintptr_t address);

#endif /* JEMALLOC_INTERNAL_PROFX_CENSUS_H */
