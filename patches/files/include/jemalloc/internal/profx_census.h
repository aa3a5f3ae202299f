#ifndef JEMALLOC_INTERNAL_PROFX_CENSUS_H
#define JEMALLOC_INTERNAL_PROFX_CENSUS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_extents.h"

/*
 * What prof.experimental_census points to.  It is for this project's own crates,
 * and no part of the stable interface: any change to it, or to profx_extents.h,
 * takes a new version.  None of it may be called from inside a hook.
 */
#define PROFX_CENSUS_VERSION 1

typedef struct profx_census_sample_s {
	uint64_t stack_id;
	uint64_t time;
	uint64_t usize;
	double   weight;
	/* The block that stands for it in a slab, or 0; see profx_slots.h. */
	uintptr_t proxy;
} profx_census_sample_t;

/* The callbacks run with no lock held.  Non-zero stops them: ECANCELED. */
typedef struct profx_census_s {
	uint64_t                    version;
	const profx_extents_root_t *root;
	size_t (*next)(const profx_process_t *, uintptr_t *, uintptr_t,
	    profx_extent_t *, size_t);
	bool (*slab)(const profx_process_t *, uintptr_t, profx_extent_t *);
	size_t (*arenas)(
	    const profx_process_t *, profx_extent_t *, size_t, profx_arena_sums_t *);
	/* Each live sample of this process. */
	int (*samples)(int (*)(void *, const profx_census_sample_t *), void *);
	/* The longest lives of each stack's freed samples; see profx_lifetimes.h. */
	int (*lifetimes)(int (*)(void *, uint64_t stack_id, uint64_t ns), void *);
	/* The proxy of a live sampled object, or 0.  This one suits a hook. */
	uintptr_t (*proxy)(uintptr_t address);
} profx_census_t;

extern const profx_census_t profx_census;

#endif /* JEMALLOC_INTERNAL_PROFX_CENSUS_H */
