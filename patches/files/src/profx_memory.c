#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/jemalloc_internal_inlines_a.h"
#include "jemalloc/internal/jemalloc_internal_inlines_c.h"
#include "jemalloc/internal/pages.h"
#include "jemalloc/internal/profx_memory.h"

static atomic_zu_t allocated;

void *
profx_alloc(tsd_t *tsd, size_t size) {
	void *ptr = iallocztm(tsd_tsdn(tsd), size, sz_size2index(size), false,
	    NULL, true, arena_get(TSDN_NULL, 0, true), true);
	if (ptr != NULL) {
		atomic_fetch_add_zu(&allocated, sz_s2u(size), ATOMIC_RELAXED);
	}
	return ptr;
}

void
profx_dalloc(tsd_t *tsd, void *ptr, size_t size) {
	atomic_fetch_sub_zu(&allocated, sz_s2u(size), ATOMIC_RELAXED);
	/*
	 * With custom extent hooks even a free can set off a high-water dump,
	 * and the caller may hold a lock that it needs.  The next sample makes it.
	 */
	++*tsd_prof_busyp_get(tsd);
	idalloctm(tsd_tsdn(tsd), ptr, NULL, NULL, true, true);
	--*tsd_prof_busyp_get(tsd);
}

size_t
profx_allocated(void) {
	return atomic_load_zu(&allocated, ATOMIC_RELAXED);
}

static atomic_zu_t nborrowed;

void *
profx_borrow(size_t size) {
	tsd_t   *tsd = tsd_fetch();
	arena_t *arena = tsd_arena_get(tsd);
	size_t   usize = sz_sa2u(size, PAGE);
	if (arena == NULL || arena_is_auto(arena) || usize == 0
	    || usize > SC_LARGE_MAXCLASS) {
		return NULL;
	}
	/* No high-water dump may start inside this one. */
	++*tsd_prof_busyp_get(tsd);
	void *pages = ipallocztm(
	    tsd_tsdn(tsd), usize, PAGE, true, NULL, true, arena);
	--*tsd_prof_busyp_get(tsd);
	if (pages != NULL) {
		atomic_fetch_add_zu(&nborrowed, 1, ATOMIC_RELAXED);
	}
	return pages;
}

/* Returns false if the pages are not an arena's. */
static bool
give_back(void *pages) {
	if (atomic_load_zu(&nborrowed, ATOMIC_RELAXED) == 0) {
		return false;
	}
	tsd_t                *tsd = tsd_fetch();
	emap_full_alloc_ctx_t found;
	if (emap_full_alloc_ctx_try_lookup(
	        tsd_tsdn(tsd), &arena_emap_global, pages, &found)
	    || found.edata == NULL) {
		return false;
	}
	++*tsd_prof_busyp_get(tsd);
	idalloctm(tsd_tsdn(tsd), pages, NULL, NULL, true, true);
	--*tsd_prof_busyp_get(tsd);
	atomic_fetch_sub_zu(&nborrowed, 1, ATOMIC_RELAXED);
	return true;
}

static void *
map_impl(size_t size) {
	bool  commit = true;
	void *pages = pages_map(NULL, PAGE_CEILING(size), PAGE, &commit);
	return pages != NULL ? pages : profx_borrow(PAGE_CEILING(size));
}
profx_map_t *JET_MUTABLE profx_map = map_impl;

static void
unmap_impl(void *pages, size_t size) {
	if (!give_back(pages)) {
		pages_unmap(pages, PAGE_CEILING(size));
	}
}
profx_unmap_t *JET_MUTABLE profx_unmap = unmap_impl;
