#ifndef JEMALLOC_INTERNAL_PROFX_UPSTREAM_H
#define JEMALLOC_INTERNAL_PROFX_UPSTREAM_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_hot.h"

/*
 * Upstream's other users of samples: its two hooks, its log, its list of recent
 * allocations, prof_stats and prof_sys_thread_name.
 */

/* Whether any of them has ever been on.  A sample reads nothing else of theirs. */
extern PROFX_HIDDEN atomic_b_t profx_upstream_on;

JEMALLOC_ALWAYS_INLINE bool
profx_upstream_wanted(void) {
	return unlikely(atomic_load_b(&profx_upstream_on, ATOMIC_RELAXED));
}

void profx_upstream_boot(void);
/* Does nothing for false. */
void profx_upstream_want(bool wanted);
/* The recent list can only hold objects with an extent of their own. */
bool profx_upstream_needs_extent(void);

/* edata is NULL for an object in a slot. */
void profx_upstream_alloc(tsd_t *tsd, const void *ptr, size_t size, size_t usize,
    edata_t *edata, prof_bt_t *bt);
void profx_upstream_free(tsd_t *tsd, const void *ptr, size_t size, size_t usize,
    prof_tdata_t *tdata, prof_bt_t *bt, uint64_t age_ns);

#endif /* JEMALLOC_INTERNAL_PROFX_UPSTREAM_H */
