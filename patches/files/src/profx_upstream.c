#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/prof_data.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/prof_log.h"
#include "jemalloc/internal/prof_recent.h"
#include "jemalloc/internal/prof_stats.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_upstream.h"

PROFX_HOT_DATA atomic_b_t profx_upstream_on;

void
profx_upstream_boot(void) {
	profx_upstream_want(opt_prof_stats || opt_prof_sys_thread_name
	    || opt_prof_recent_alloc_max != 0);
}

void
profx_upstream_want(bool wanted) {
	if (wanted) {
		atomic_store_b(&profx_upstream_on, true, ATOMIC_RELAXED);
	}
}

bool
profx_upstream_needs_extent(void) {
	return prof_recent_alloc_max_ctl_read() != 0;
}

/* The list knows a thread and a stack by a tctx, which here counts nothing. */
static void
list_as_recent(
    tsd_t *tsd, edata_t *edata, size_t size, size_t usize, prof_bt_t *bt) {
	if (prof_tdata_get(tsd, false) == NULL) {
		return;
	}
	prof_busy_enter(tsd);
	prof_tctx_t *tctx = prof_lookup(tsd, bt);
	if (tctx != NULL) {
		malloc_mutex_lock(tsd_tsdn(tsd), tctx->tdata->lock);
		bool wanted = prof_recent_alloc_prepare(tsd, tctx);
		tctx->prepared = false;
		/* This drops the lock. */
		prof_tctx_try_destroy(tsd, tctx);
		if (wanted) {
			/* It takes the tctx from where our record is kept. */
			prof_tctx_t *record = edata_prof_tctx_get(edata);
			edata_prof_tctx_set(edata, tctx);
			prof_recent_alloc(tsd, edata, size, usize);
			edata_prof_tctx_set(edata, record);
		}
	}
	prof_busy_leave(tsd);
}

void
profx_upstream_alloc(tsd_t *tsd, const void *ptr, size_t size, size_t usize,
    edata_t *edata, prof_bt_t *bt) {
	if (edata != NULL && profx_upstream_needs_extent()) {
		list_as_recent(tsd, edata, size, usize, bt);
	}
	if (opt_prof_stats) {
		prof_stats_inc(tsd, sz_size2index(usize), size);
	}
	prof_sample_hook_t hook = prof_sample_hook_get();
	if (hook != NULL) {
		prof_bt_t native = profx_backtrace_native(tsd, bt);
		pre_reentrancy(tsd, NULL);
		hook(ptr, size, native.vec, native.len, usize);
		post_reentrancy(tsd);
	}
}

void
profx_upstream_free(tsd_t *tsd, const void *ptr, size_t size, size_t usize,
    prof_tdata_t *tdata, prof_bt_t *bt, uint64_t age_ns) {
	prof_sample_free_hook_t hook = prof_sample_free_hook_get();
	if (hook != NULL) {
		pre_reentrancy(tsd, NULL);
		hook(ptr, usize);
		post_reentrancy(tsd);
	}
	prof_busy_enter(tsd);
	prof_try_log(tsd, usize, tdata, bt, age_ns);
	prof_busy_leave(tsd);
	if (opt_prof_stats) {
		prof_stats_dec(tsd, sz_size2index(usize), size);
	}
}
