#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/arena.h"
#include "jemalloc/internal/jemalloc_internal_inlines_a.h"
#include "jemalloc/internal/jemalloc_internal_inlines_c.h"
#include "jemalloc/internal/large.h"
#include "jemalloc/internal/profx_spares.h"

/* NULL if the thread has nowhere to keep any. */
static profx_spares_t *
spares_of(tsdn_t *tsdn) {
	prof_tdata_t *tdata = tsdn_null(tsdn)
	    ? NULL
	    : tsd_prof_tdata_get(tsdn_tsd(tsdn));
	return tdata == NULL || tdata->spares.closed ? NULL : &tdata->spares;
}

static void
release(tsd_t *tsd, void *ptr) {
	if (ptr != NULL) {
		idalloctm(tsd_tsdn(tsd), ptr, NULL, NULL, true, true);
	}
}

void *
profx_spare_alloc(
    tsd_t *tsd, profx_spare_kind_t kind, size_t size, arena_t *arena) {
	profx_spares_t *spares = spares_of(tsd_tsdn(tsd));
	szind_t         szind = sz_size2index(size);
	if (spares != NULL && spares->records[kind] != NULL
	    && spares->szinds[kind] == szind) {
		void *ptr = spares->records[kind];
		spares->records[kind] = NULL;
		return ptr;
	}
	return iallocztm(
	    tsd_tsdn(tsd), size, szind, false, NULL, true, arena, true);
}

void
profx_spare_dalloc(
    tsd_t *tsd, profx_spare_kind_t kind, void *ptr, size_t size) {
	profx_spares_t *spares = spares_of(tsd_tsdn(tsd));
	/* Only small blocks are as large as their size class. */
	if (spares == NULL || size > SC_SMALL_MAXCLASS) {
		release(tsd, ptr);
		return;
	}
	void *older = spares->records[kind];
	spares->records[kind] = ptr;
	spares->szinds[kind] = sz_size2index(size);
	release(tsd, older);
}

edata_t *
profx_spare_extent_take(
    tsdn_t *tsdn, arena_t *arena, size_t size, szind_t szind) {
	profx_spares_t *spares = spares_of(tsdn);
	edata_t        *edata = spares == NULL ? NULL : spares->extent;
	if (edata == NULL || edata_size_get(edata) != size
	    || edata_arena_ind_get(edata) != arena_ind_get(arena)) {
		return NULL;
	}
	spares->extent = NULL;
	emap_remap(tsdn, &arena_emap_global, edata, szind, /* slab */ false);
	edata_szind_set(edata, szind);
	edata_zeroed_set(edata, false);
	return edata;
}

static void
release_extent(tsdn_t *tsdn, edata_t *edata) {
	arena_t *arena = arena_get_from_edata(edata);
	bool     deferred_work_generated = false;
	pa_dalloc(tsdn, &arena->pa_shard, edata, &deferred_work_generated);
	if (deferred_work_generated) {
		pa_shard_handle_deferred_work(tsdn, &arena->pa_shard);
	}
}

bool
profx_spare_extent_keep(tsdn_t *tsdn, arena_t *arena, edata_t *edata) {
#ifdef JEMALLOC_OPT_SAFETY_CHECKS
	/* These tell a double free by the extent's state, which stays active. */
	profx_spares_t *spares = NULL;
#else
	profx_spares_t *spares = spares_of(tsdn);
#endif
	/* Other arenas can be reset or destroyed meanwhile. */
	if (spares == NULL || !arena_is_auto(arena)
	    || edata_guarded_get(edata)) {
		return false;
	}
	/* As in pa_dalloc(), so that it is not taken for a live object. */
	emap_remap(
	    tsdn, &arena_emap_global, edata, SC_NSIZES, /* slab */ false);
	edata_addr_set(edata, edata_base_get(edata));
	edata_szind_set(edata, SC_NSIZES);

	edata_t *older = spares->extent;
	spares->extent = edata;
	if (older != NULL) {
		release_extent(tsdn, older);
	}
	return true;
}

void
profx_spares_flush(tsd_t *tsd, prof_tdata_t *tdata) {
	profx_spares_t spares = tdata->spares;
	memset(&tdata->spares, 0, sizeof(tdata->spares));
	tdata->spares.closed = true;
	for (unsigned kind = 0; kind < profx_spare_nkinds; kind++) {
		release(tsd, spares.records[kind]);
	}
	if (spares.extent != NULL) {
		release_extent(tsd_tsdn(tsd), spares.extent);
	}
}
