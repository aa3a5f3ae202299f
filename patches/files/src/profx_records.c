#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/prof_data.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_accum.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_heavy.h"
#include "jemalloc/internal/profx_leases.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_upstream.h"

PROFX_HOT_DATA atomic_zu_t profx_current_epoch;

PROFX_HOT_DATA static uint64_t boot_time;
static atomic_zu_t             tdata_bytes;

static atomic_zu_t since;
static atomic_b_t  activated;
static atomic_b_t  interrupted;

JEMALLOC_ALWAYS_INLINE uint64_t
clock_ns(void) {
#ifdef JEMALLOC_HAVE_CLOCK_MONOTONIC
	/* nstime's clock is too coarse for the lives of objects. */
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * KQU(1000000000) + (uint64_t)now.tv_nsec;
#else
	nstime_t now;
	nstime_init_update(&now);
	return nstime_ns(&now);
#endif
}

PROFX_HOT uint64_t
profx_now(void) {
	return clock_ns() - boot_time;
}

PROFX_HOT uint64_t
profx_now_coarse(void) {
#ifdef JEMALLOC_HAVE_CLOCK_MONOTONIC_COARSE
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	uint64_t ns = (uint64_t)now.tv_sec * KQU(1000000000) + (uint64_t)now.tv_nsec;
	return ns > boot_time ? ns - boot_time : 0;
#else
	return profx_now();
#endif
}

static void
stamp(atomic_zu_t *tick, uint64_t now) {
	atomic_store_zu(tick, (size_t)(now / PROFX_NS_PER_TICK), ATOMIC_RELAXED);
}

void
profx_records_boot(void) {
	boot_time = clock_ns();
	atomic_store_b(&activated, opt_prof_active, ATOMIC_RELAXED);
	profx_upstream_boot();
}

/******************************************************************************/
/* Threads. */

void
profx_tdata_init(prof_tdata_t *tdata, size_t size) {
	memset(&tdata->sampler, 0, sizeof(tdata->sampler));
	atomic_store_zu(&tdata->sampler.refs, 1, ATOMIC_RELAXED);
	tdata->sampler.epoch = profx_epoch();
	tdata->sampler.size = size;
	atomic_fetch_add_zu(&tdata_bytes, size, ATOMIC_RELAXED);
}

void
profx_tdata_fini(prof_tdata_t *tdata) {
	atomic_fetch_sub_zu(&tdata_bytes, tdata->sampler.size, ATOMIC_RELAXED);
}

void
profx_tdata_leave(tsd_t *tsd, prof_tdata_t *tdata) {
	profx_tallies_release(tsd, tdata);
	profx_tdata_release(tsd, tdata);
}

/******************************************************************************/
/* Epochs. */

void
profx_epoch_begin(void) {
	size_t   next = profx_epoch() + 1;
	uint64_t now = profx_now();
	profx_peak_begin(next, now);
	profx_heavy_begin(next);
	stamp(&since, now);
	atomic_store_b(&activated, prof_active_get_unlocked(), ATOMIC_RELAXED);
	atomic_store_b(&interrupted, false, ATOMIC_RELAXED);
	atomic_store_zu(&profx_current_epoch, next, ATOMIC_RELEASE);
}

void
profx_epoch_sweep(tsd_t *tsd) {
	profx_leases_free(tsd);
	profx_stacks_sweep(tsd);
	profx_slots_trim(tsd);
}

void
profx_active_changed(bool active) {
	if (!active) {
		atomic_store_b(&interrupted,
		    atomic_load_b(&activated, ATOMIC_RELAXED), ATOMIC_RELAXED);
	} else if (!atomic_exchange_b(&activated, true, ATOMIC_RELAXED)) {
		stamp(&since, profx_now());
	}
}

/******************************************************************************/
/* Status. */

void
profx_status_read(tsd_t *tsd, je_prof_status_t *status) {
#define LOAD(counter) (uint64_t) atomic_load_zu(&(counter), ATOMIC_RELAXED)
	memset(status, 0, sizeof(*status));
	status->in_hook = prof_in_hook(tsd);
	prof_tdata_t *tdata = prof_tdata_get(tsd, false);
	status->thread = tdata == NULL ? UINT64_MAX : tdata->thr_uid;
	/* A hook may run under a lock that ranks above this one. */
	if (!status->in_hook) {
		malloc_mutex_lock(tsd_tsdn(tsd), &tdatas_mtx);
	}
	status->resets = profx_epoch();
	status->sample_interval = KQU(1) << lg_prof_sample;
	status->since = LOAD(since) * PROFX_NS_PER_TICK;
	if (!status->in_hook) {
		malloc_mutex_unlock(tsd_tsdn(tsd), &tdatas_mtx);
	}
	profx_peak_status(status);
	status->now = profx_now();
	status->totals_stacks = profx_heavy_count((size_t)status->resets);
	status->totals_max = opt_prof_accum ? UINT64_MAX : profx_opt_totals_max;
	status->record_bytes = LOAD(tdata_bytes) + profx_allocated()
	    + sizeof(profx_stripes) + sizeof(profx_shards)
	    + (PROF_NCTX_LOCKS + PROF_NTDATA_LOCKS) * sizeof(malloc_mutex_t);
	status->interrupted = atomic_load_b(&interrupted, ATOMIC_RELAXED);
	profx_backtrace_status(status);
#undef LOAD
}

void
profx_status_sum(je_prof_status_t *status) {
	status->stacks = profx_stacks_count();
	profx_slots_sum(&status->samples, &status->padding_bytes);
}

/******************************************************************************/
/* fork(). */

void
profx_prefork(void) {
	profx_slots_prefork();
	profx_region_prefork();
	profx_stacks_prefork();
	profx_peak_prefork();
}

void
profx_postfork(void) {
	profx_peak_postfork();
	profx_stacks_postfork();
	profx_region_postfork();
	profx_slots_postfork();
}
