#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/prof_data.h"
#include "jemalloc/internal/profx_peak.h"

/*
 * The mark moves once the heap is 1/64 above it.  At every new byte, it would
 * move all through any snapshot of a growing heap.
 */
#define LG_STEP 6

bool profx_opt_peak = false;

/*
 * The estimates are indexed by the epoch's parity, because a thread can still
 * be adding to the old epoch's after a reset.  By the next reset, the sweep has
 * taken every lock, so that thread is done.
 */
static atomic_zu_t live_bytes[2];
static atomic_zu_t peak_bytes[2];
static atomic_zu_t generation;
static atomic_zu_t peak_time;

static void
move_mark(uint64_t now) {
	atomic_store_zu(
	    &peak_time, (size_t)(now / PROFX_NS_PER_TICK), ATOMIC_RELAXED);
	atomic_fetch_add_zu(&generation, 1, ATOMIC_RELAXED);
}

const profx_counts_t *
profx_peak_counts(const profx_stack_t *stack) {
	return stack->peak_generation
	        == atomic_load_zu(&generation, ATOMIC_RELAXED)
	    ? &stack->peak
	    : &stack->live;
}

/* Comes before every change to the stack's live counts. */
static void
save(profx_stack_t *stack) {
	size_t current = atomic_load_zu(&generation, ATOMIC_RELAXED);
	if (stack->peak_generation != current) {
		stack->peak_generation = current;
		stack->peak = stack->live;
	}
}

void
profx_peak_add(
    profx_stack_t *stack, const profx_counts_t *counts, uint64_t now) {
	save(stack);
	profx_counts_add(&stack->live, counts);

	size_t parity = stack->epoch & 1, bytes = (size_t)counts->bytes;
	size_t live = bytes
	    + atomic_fetch_add_zu(&live_bytes[parity], bytes, ATOMIC_RELAXED);
	size_t peak = atomic_load_zu(&peak_bytes[parity], ATOMIC_RELAXED);
	while (live > peak && live - peak > (peak >> LG_STEP)) {
		if (atomic_compare_exchange_weak_zu(&peak_bytes[parity], &peak,
		        live, ATOMIC_RELAXED, ATOMIC_RELAXED)) {
			move_mark(now);
			return;
		}
	}
}

static void
enqueue(profx_stripe_t *stripe, prof_gctx_t *gctx) {
	gctx->stack.next_kept_for_peak = NULL;
	if (stripe->peak_head == NULL) {
		stripe->peak_head = gctx;
	} else {
		stripe->peak_tail->stack.next_kept_for_peak = gctx;
	}
	stripe->peak_tail = gctx;
}

unsigned
profx_peak_sub(profx_stripe_t *stripe, prof_gctx_t *gctx,
    const profx_counts_t *counts, prof_gctx_t *releases[PROFX_PEAK_RELEASES]) {
	profx_stack_t *stack = &gctx->stack;
	save(stack);
	profx_counts_sub(&stack->live, counts);
	atomic_fetch_sub_zu(&live_bytes[stack->epoch & 1],
	    (size_t)counts->bytes, ATOMIC_RELAXED);
	if (stack->live.samples != 0 || stack->peak.samples == 0
	    || stack->kept_for_peak || stack->kept_for_total) {
		return 0;
	}

	/*
	 * The stack is part of the peak, and has to outlive its last object.
	 * Others that no longer are go in exchange, so that the queue follows
	 * the size of the peak.
	 */
	unsigned nreleases = 0;
	for (unsigned i = 0;
	     i < PROFX_PEAK_RELEASES && stripe->peak_head != NULL; i++) {
		prof_gctx_t *oldest = stripe->peak_head;
		stripe->peak_head = oldest->stack.next_kept_for_peak;
		if (oldest->stack.live.samples == 0
		    && profx_peak_counts(&oldest->stack)->samples != 0) {
			enqueue(stripe, oldest);
		} else {
			oldest->stack.kept_for_peak = false;
			releases[nreleases++] = oldest;
		}
	}
	stack->kept_for_peak = true;
	gctx->nlimbo++;
	enqueue(stripe, gctx);
	return nreleases;
}

void
profx_peak_reset(void) {
	size_t parity = profx_epoch() & 1;
	atomic_store_zu(&peak_bytes[parity],
	    atomic_load_zu(&live_bytes[parity], ATOMIC_RELAXED),
	    ATOMIC_RELAXED);
	move_mark(profx_now());
}

void
profx_peak_status(je_prof_status_t *status) {
	status->peak_generation = atomic_load_zu(&generation, ATOMIC_RELAXED);
	status->peak_time = (uint64_t)atomic_load_zu(&peak_time, ATOMIC_RELAXED)
	    * PROFX_NS_PER_TICK;
}

void
profx_peak_begin(size_t epoch, uint64_t now) {
	atomic_store_zu(&live_bytes[epoch & 1], 0, ATOMIC_RELAXED);
	atomic_store_zu(&peak_bytes[epoch & 1], 0, ATOMIC_RELAXED);
	move_mark(now);
}

/* A stack that the new epoch has used stops this; the exchange gets the rest. */
void
profx_peak_sweep(tsd_t *tsd, unsigned stripe_index, size_t epoch) {
	profx_stripe_t *stripe = &profx_stripes[stripe_index];
	malloc_mutex_t *lock = &gctx_locks[stripe_index];
	while (true) {
		malloc_mutex_lock(tsd_tsdn(tsd), lock);
		prof_gctx_t *gctx = stripe->peak_head;
		bool         stale = gctx != NULL && gctx->stack.epoch != epoch;
		if (stale) {
			stripe->peak_head = gctx->stack.next_kept_for_peak;
			gctx->stack.kept_for_peak = false;
		}
		malloc_mutex_unlock(tsd_tsdn(tsd), lock);
		if (!stale) {
			return;
		}
		profx_gctx_release(tsd, gctx);
	}
}
