#ifndef JEMALLOC_INTERNAL_PROFX_SPARES_H
#define JEMALLOC_INTERNAL_PROFX_SPARES_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"

/*
 * A sample needs a tctx, often a gctx and, for a small object, an extent, and
 * its free gives them back.  None of these go through the thread cache, so each
 * thread keeps the last of each kind in its tdata instead.
 */

/* These stand in for iallocztm() and idalloctm(). */
void *profx_spare_alloc(
    tsd_t *tsd, profx_spare_kind_t kind, size_t size, arena_t *arena);
void profx_spare_dalloc(
    tsd_t *tsd, profx_spare_kind_t kind, void *ptr, size_t size);

/*
 * These come before pa_alloc() and pa_dalloc(), for the extent of a sampled
 * small object.  They return NULL and false if those are still needed.
 */
edata_t *profx_spare_extent_take(
    tsdn_t *tsdn, arena_t *arena, size_t size, szind_t szind);
bool profx_spare_extent_keep(tsdn_t *tsdn, arena_t *arena, edata_t *edata);

/* Called by tdata's own thread, which must keep no more in it afterwards. */
void profx_spares_flush(tsd_t *tsd, prof_tdata_t *tdata);

#endif /* JEMALLOC_INTERNAL_PROFX_SPARES_H */
