#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/base.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/prof_data.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_hooks.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"

size_t          profx_opt_totals_max = 0;
profx_stripe_t *profx_stripes;

static uint64_t    boot_time;
static atomic_zu_t epoch;
static atomic_zu_t ntotals;
static atomic_zu_t tdata_bytes;

static atomic_zu_t since;
static atomic_b_t  activated;
static atomic_b_t  interrupted;

static uint64_t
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

uint64_t
profx_now(void) {
	return clock_ns() - boot_time;
}

size_t
profx_epoch(void) {
	return atomic_load_zu(&epoch, ATOMIC_ACQUIRE);
}

static void
stamp(atomic_zu_t *tick, uint64_t now) {
	atomic_store_zu(tick, (size_t)(now / PROFX_NS_PER_TICK), ATOMIC_RELAXED);
}

bool
profx_records_boot(tsd_t *tsd, base_t *base) {
	boot_time = clock_ns();
	atomic_store_b(&activated, opt_prof_active, ATOMIC_RELAXED);
	profx_stripes = (profx_stripe_t *)base_alloc(tsd_tsdn(tsd), base,
	    PROF_NCTX_LOCKS * sizeof(profx_stripe_t), CACHELINE);
	return profx_stripes == NULL;
}

static profx_stripe_t *
stripe_of(const prof_gctx_t *gctx) {
	return &profx_stripes[gctx->lock - gctx_locks];
}

static uint64_t
new_id(profx_stripe_t *stripe) {
	return ++stripe->nids * PROF_NCTX_LOCKS
	    + (uint64_t)(stripe - profx_stripes);
}

static size_t
gctx_size(const prof_gctx_t *gctx) {
	return offsetof(prof_gctx_t, vec) + gctx->bt.len * sizeof(void *);
}

bool
profx_stack_enlist(tsd_t *tsd, prof_gctx_t *gctx) {
	profx_stripe_t *stripe = stripe_of(gctx);
	memset(&gctx->stack, 0, sizeof(gctx->stack));
	malloc_mutex_lock(tsd_tsdn(tsd), gctx->lock);
	profx_stack_slot_t *slot = (profx_stack_slot_t *)profx_slots_take(
	    tsd, &stripe->stacks, sizeof(*slot), &gctx->stack.block);
	if (slot != NULL) {
		slot->gctx = gctx;
		gctx->stack.id = new_id(stripe);
		gctx->stack.slot = slot;
		stripe->stack_bytes += gctx_size(gctx);
	}
	malloc_mutex_unlock(tsd_tsdn(tsd), gctx->lock);
	return slot == NULL;
}

void
profx_stack_delist(tsd_t *tsd, prof_gctx_t *gctx) {
	assert(!gctx->stack.kept_for_total && !gctx->stack.kept_for_peak);
	profx_stripe_t *stripe = stripe_of(gctx);
	profx_slots_give(
	    tsd, &stripe->stacks, gctx->stack.block, gctx->stack.slot);
	stripe->stack_bytes -= gctx_size(gctx);
}

void
profx_tdata_init(prof_tdata_t *tdata, size_t size) {
	tdata->epoch = atomic_load_zu(&epoch, ATOMIC_RELAXED);
	tdata->size = size;
	atomic_fetch_add_zu(&tdata_bytes, size, ATOMIC_RELAXED);
}

void
profx_tdata_fini(prof_tdata_t *tdata) {
	atomic_fetch_sub_zu(&tdata_bytes, tdata->size, ATOMIC_RELAXED);
}

void
profx_row_init(prof_tctx_t *tctx) {
	memset(&tctx->row, 0, sizeof(tctx->row));
	tctx->row.epoch = tctx->tdata->epoch;
}

/******************************************************************************/
/* Counts. */

static profx_counts_t
counts_of(const prof_weight_t *weight, size_t usize) {
	/* An object sampled with probability 1/w adds w(w - 1), on average. */
	double         w = profx_objects(weight->objs_shifted);
	double         variance = w * (w - 1.0);
	profx_counts_t counts = {1, weight->objs_shifted, usize, weight->bytes,
	    variance, variance * (double)usize * (double)usize};
	return counts;
}

void
profx_counts_add(profx_counts_t *sum, const profx_counts_t *counts) {
	sum->samples += counts->samples;
	sum->objs_shifted += counts->objs_shifted;
	sum->sampled_bytes += counts->sampled_bytes;
	sum->bytes += counts->bytes;
	sum->objs_variance += counts->objs_variance;
	sum->bytes_variance += counts->bytes_variance;
}

void
profx_counts_sub(profx_counts_t *sum, const profx_counts_t *counts) {
	assert(sum->samples >= counts->samples);
	sum->samples -= counts->samples;
	sum->objs_shifted -= counts->objs_shifted;
	sum->sampled_bytes -= counts->sampled_bytes;
	sum->bytes -= counts->bytes;
	sum->objs_variance -= counts->objs_variance;
	sum->bytes_variance -= counts->bytes_variance;
	/* Rounding must not leave a remainder, or go below zero. */
	if (sum->samples == 0 || sum->objs_variance < 0.0) {
		sum->objs_variance = 0.0;
	}
	if (sum->samples == 0 || sum->bytes_variance < 0.0) {
		sum->bytes_variance = 0.0;
	}
}

je_prof_sample_t
profx_sample_export(const profx_sample_t *sample) {
	je_prof_sample_t exported = {sample->id, sample->tctx->gctx->stack.id,
	    sample->tctx->thr_uid, sample->time, sample->usize,
	    profx_objects(sample->objs_shifted)};
	return exported;
}

/******************************************************************************/
/* Cumulative totals. */

static bool
keep_for_total(prof_gctx_t *gctx) {
	if (gctx->stack.kept_for_total) {
		return true;
	}
	size_t n = atomic_load_zu(&ntotals, ATOMIC_RELAXED);
	do {
		if (n >= profx_opt_totals_max && !opt_prof_accum) {
			return false;
		}
	} while (!atomic_compare_exchange_weak_zu(
	    &ntotals, &n, n + 1, ATOMIC_RELAXED, ATOMIC_RELAXED));
	gctx->stack.kept_for_total = true;
	gctx->nlimbo++;
	return true;
}

static void
total_add(prof_gctx_t *gctx, const profx_counts_t *counts) {
	if (keep_for_total(gctx)) {
		profx_counts_add(&gctx->stack.total, counts);
		return;
	}
	profx_stripe_t *stripe = stripe_of(gctx);
	if (stripe->overflow_epoch != gctx->stack.epoch) {
		stripe->overflow_epoch = gctx->stack.epoch;
		memset(&stripe->overflow, 0, sizeof(stripe->overflow));
	}
	profx_counts_add(&stripe->overflow, counts);
}

void
profx_stack_accum(prof_gctx_t *gctx, prof_cnt_t *cnts, prof_cnt_t *all) {
	if (!opt_prof_accum
	    || gctx->stack.epoch != atomic_load_zu(&epoch, ATOMIC_RELAXED)) {
		return;
	}
	/* Both already hold what the threads that still have a tctx added. */
	const profx_counts_t *total = &gctx->stack.total;
#define RAISE(member, value)                                                   \
	all->member += (value) - cnts->member;                                 \
	cnts->member = (value)
	RAISE(accumobjs, total->samples);
	RAISE(accumobjs_shifted_unbiased, total->objs_shifted);
	RAISE(accumbytes, total->sampled_bytes);
	RAISE(accumbytes_unbiased, total->bytes);
#undef RAISE
}

/******************************************************************************/
/* Samples. */

void
profx_sample_alloc(tsd_t *tsd, const void *ptr, size_t usize, edata_t *edata) {
	prof_tctx_t    *tctx = edata_prof_tctx_get(edata);
	prof_gctx_t    *gctx = tctx->gctx;
	profx_stack_t  *stack = &gctx->stack;
	profx_stripe_t *stripe = stripe_of(gctx);
	profx_counts_t  counts = counts_of(edata_prof_weight_get(edata), usize);
	profx_sample_t  sample = {tctx, NULL, 0, profx_now(),
	     counts.objs_shifted, usize, edata_size_get(edata) - usize};

	prof_busy_enter(tsd);
	malloc_mutex_lock(tsd_tsdn(tsd), gctx->lock);
	/* Without memory for this, the object is counted but not listed. */
	profx_sample_t *slot = (profx_sample_t *)profx_slots_take(
	    tsd, &stripe->samples, sizeof(sample), &sample.block);
	if (slot != NULL) {
		sample.id = new_id(stripe);
		*slot = sample;
		stripe->padding_bytes += (size_t)sample.padding_bytes;
	}
	edata->e_prof_info.e_prof_sample = slot;

	size_t current = profx_epoch();
	if (tctx->row.epoch == current) {
		if (stack->epoch != current) {
			stack->epoch = current;
			memset(&stack->live, 0, sizeof(stack->live));
			stack->total = stack->peak = stack->live;
		}
		if (profx_opt_totals_max != 0 || opt_prof_accum) {
			total_add(gctx, &counts);
		}
		if (profx_opt_peak) {
			profx_peak_add(stack, &counts, sample.time);
		}
	}
	stripe->nrows += tctx->row.live.samples == 0;
	profx_counts_add(&tctx->row.live, &counts);
	if (opt_prof_accum) {
		profx_counts_add(&tctx->row.total, &counts);
	}
	malloc_mutex_unlock(tsd_tsdn(tsd), gctx->lock);
	prof_busy_leave(tsd);

	if (slot != NULL) {
		profx_event(tsd, JE_PROF_EVENT_ALLOC, &sample, ptr,
		    edata_prof_alloc_size_get(edata));
	}
}

void
profx_sample_free(
    tsd_t *tsd, const void *ptr, size_t usize, const prof_info_t *info) {
	prof_tctx_t    *tctx = info->alloc_tctx;
	prof_gctx_t    *gctx = tctx->gctx;
	profx_stripe_t *stripe = stripe_of(gctx);
	profx_sample_t *slot = info->sample;
	profx_counts_t  counts = counts_of(&info->weight, usize);
	prof_gctx_t    *releases[PROFX_PEAK_RELEASES];
	unsigned        nreleases = 0;

	/* Only this call may change the slot, so it is read without the lock. */
	if (slot != NULL) {
		profx_event(
		    tsd, JE_PROF_EVENT_FREE, slot, ptr, info->alloc_size);
	}

	malloc_mutex_lock(tsd_tsdn(tsd), gctx->lock);
	if (slot != NULL) {
		stripe->padding_bytes -= (size_t)slot->padding_bytes;
		profx_slots_give(tsd, &stripe->samples, slot->block, slot);
	}
	profx_counts_sub(&tctx->row.live, &counts);
	stripe->nrows -= tctx->row.live.samples == 0;
	size_t current = profx_epoch();
	if (profx_opt_peak && tctx->row.epoch == current) {
		nreleases = profx_peak_sub(stripe, gctx, &counts, releases);
	}
	malloc_mutex_unlock(tsd_tsdn(tsd), gctx->lock);

	for (unsigned i = 0; i < nreleases; i++) {
		profx_gctx_release(tsd, releases[i]);
	}
}

/******************************************************************************/
/* Epochs. */

void
profx_epoch_begin(void) {
	size_t   next = atomic_load_zu(&epoch, ATOMIC_RELAXED) + 1;
	uint64_t now = profx_now();
	profx_peak_begin(next, now);
	stamp(&since, now);
	atomic_store_b(&activated, prof_active_get_unlocked(), ATOMIC_RELAXED);
	atomic_store_b(&interrupted, false, ATOMIC_RELAXED);
	atomic_store_zu(&epoch, next, ATOMIC_RELEASE);
}

/* Lets go of the stacks that were kept for the totals of earlier epochs. */
static void
sweep_totals(tsd_t *tsd, unsigned index, size_t current) {
	malloc_mutex_t *lock = &gctx_locks[index];
	profx_slots_t  *stacks = &profx_stripes[index].stacks;
	profx_block_t  *block = NULL;
	malloc_mutex_lock(tsd_tsdn(tsd), lock);
	while ((block = profx_slots_next(tsd, stacks, block)) != NULL) {
		for (uint32_t i = 0; i < block->len; i++) {
			profx_stack_slot_t *slot = (profx_stack_slot_t *)
			    profx_block_slot(block, i);
			if (slot == NULL || !slot->gctx->stack.kept_for_total
			    || slot->gctx->stack.epoch == current) {
				continue;
			}
			prof_gctx_t *gctx = slot->gctx;
			gctx->stack.kept_for_total = false;
			atomic_fetch_sub_zu(&ntotals, 1, ATOMIC_RELAXED);
			malloc_mutex_unlock(tsd_tsdn(tsd), lock);
			profx_gctx_release(tsd, gctx);
			malloc_mutex_lock(tsd_tsdn(tsd), lock);
		}
	}
	malloc_mutex_unlock(tsd_tsdn(tsd), lock);
}

void
profx_epoch_sweep(tsd_t *tsd) {
	if (profx_opt_totals_max == 0 && !opt_prof_accum && !profx_opt_peak) {
		return;
	}
	size_t current = atomic_load_zu(&epoch, ATOMIC_RELAXED);
	for (unsigned i = 0; i < PROF_NCTX_LOCKS; i++) {
		sweep_totals(tsd, i, current);
		profx_peak_sweep(tsd, i, current);
	}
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
	status->resets = LOAD(epoch);
	status->sample_interval = KQU(1) << lg_prof_sample;
	status->since = LOAD(since) * PROFX_NS_PER_TICK;
	if (!status->in_hook) {
		malloc_mutex_unlock(tsd_tsdn(tsd), &tdatas_mtx);
	}
	profx_peak_status(status);
	status->now = profx_now();
	status->totals_stacks = LOAD(ntotals);
	status->totals_max = opt_prof_accum ? UINT64_MAX : profx_opt_totals_max;
	status->record_bytes = LOAD(tdata_bytes) + profx_allocated()
	    + PROF_NCTX_LOCKS * sizeof(profx_stripe_t)
	    + (PROF_NCTX_LOCKS + PROF_NTDATA_LOCKS) * sizeof(malloc_mutex_t);
	status->interrupted = atomic_load_b(&interrupted, ATOMIC_RELAXED);
	profx_backtrace_status(status);
#undef LOAD
}

void
profx_status_sum(tsd_t *tsd, je_prof_status_t *status) {
	for (unsigned i = 0; i < PROF_NCTX_LOCKS; i++) {
		const profx_stripe_t *stripe = &profx_stripes[i];
		malloc_mutex_lock(tsd_tsdn(tsd), &gctx_locks[i]);
		status->stacks += stripe->stacks.nused;
		status->samples += stripe->samples.nused;
		status->padding_bytes += stripe->padding_bytes;
		status->record_bytes += stripe->stack_bytes
		    + stripe->nrows * sizeof(prof_tctx_t);
		malloc_mutex_unlock(tsd_tsdn(tsd), &gctx_locks[i]);
	}
}
