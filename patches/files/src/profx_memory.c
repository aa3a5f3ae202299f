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

static void *
map_impl(size_t size) {
	bool commit = true;
	return pages_map(NULL, PAGE_CEILING(size), PAGE, &commit);
}
profx_map_t *JET_MUTABLE profx_map = map_impl;

static void
unmap_impl(void *pages, size_t size) {
	pages_unmap(pages, PAGE_CEILING(size));
}
profx_unmap_t *JET_MUTABLE profx_unmap = unmap_impl;
