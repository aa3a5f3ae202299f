#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_heavy.h"

/* The reserve is this share of opt.prof_totals_max, and at least so large. */
#define RESERVE_SHARE 4
#define RESERVE_MIN 64
/* While the reserve is untouched, heavy is so many samples, and so many bytes. */
#define HEAVY_SAMPLES 8
#define HEAVY_BYTES_MIN (1 << 20)

PROFX_HOT_DATA size_t profx_opt_totals_max = 0;

/*
 * These two are indexed by the epoch's parity, because a thread can still be
 * adding to the old epoch's after a reset.  By the next reset, the sweep has
 * taken every stripe's lock, so that thread is done.
 */
static atomic_zu_t nkept[2];
static atomic_b_t  overflowed[2];

/* Each stripe's part of the overflow entry, under that stripe's lock. */
static struct {
	profx_counts_t counts;
	uint32_t       epoch;
} overflow[PROFX_NSTRIPES];

/*
 * A majority vote by bytes, among the stripe's stacks that have no total.
 * Returns by how much this one leads all the others together.  So a stack wins
 * with about a thousandth of the overflow, and a crowd of equals never does.
 */
static uint64_t
vote(profx_stripe_t *stripe, uint32_t hash, uint64_t bytes) {
	if (stripe->candidate == hash) {
		return stripe->candidate_lead += bytes;
	}
	if (stripe->candidate_lead >= bytes) {
		stripe->candidate_lead -= bytes;
		return 0;
	}
	stripe->candidate = hash;
	return stripe->candidate_lead = bytes - stripe->candidate_lead;
}

/* Whether a stack with this lead gets a place when n are taken. */
static bool
deserves(size_t n, uint64_t lead, unsigned lg_sample) {
	if (n < profx_opt_totals_max || opt_prof_accum) {
		return true;
	}
	size_t reserve = profx_opt_totals_max / RESERVE_SHARE;
	reserve = reserve < RESERVE_MIN ? RESERVE_MIN : reserve;
	size_t taken = n - profx_opt_totals_max;
	if (taken >= reserve) {
		return false;
	}
	double bar = HEAVY_SAMPLES * (double)(KQU(1) << lg_sample);
	bar = bar < HEAVY_BYTES_MIN ? HEAVY_BYTES_MIN : bar;
	/* Four times as much whenever half of the places have gone. */
	double scarcity = (double)reserve / (double)(reserve - taken);
	return (double)lead >= bar * scarcity * scarcity;
}

void
profx_heavy_add(
    profx_stack_t *stack, const profx_counts_t *counts, unsigned lg_sample) {
	profx_stripe_t *stripe = profx_stripe_of(stack->hash);
	size_t          index = (size_t)(stripe - profx_stripes);
	unsigned        parity = stack->epoch & 1;
	size_t          n = atomic_load_zu(&nkept[parity], ATOMIC_RELAXED);
	uint64_t        lead = 0;
	if (n >= profx_opt_totals_max && !opt_prof_accum) {
		if (overflow[index].epoch != stack->epoch) {
			stripe->candidate_lead = 0;
		}
		lead = vote(stripe, stack->hash, counts->bytes);
	}
	while (deserves(n, lead, lg_sample)) {
		if (atomic_compare_exchange_weak_zu(&nkept[parity], &n, n + 1,
		        ATOMIC_RELAXED, ATOMIC_RELAXED)) {
			stripe->candidate_lead = 0;
			stack->total = *counts;
			return;
		}
	}

	if (overflow[index].epoch != stack->epoch) {
		overflow[index].epoch = stack->epoch;
		memset(&overflow[index].counts, 0, sizeof(profx_counts_t));
	}
	profx_counts_add(&overflow[index].counts, counts);
	if (!atomic_load_b(&overflowed[parity], ATOMIC_RELAXED)) {
		atomic_store_b(&overflowed[parity], true, ATOMIC_RELAXED);
	}
}

void
profx_heavy_overflow(size_t epoch, profx_counts_t *sum) {
	memset(sum, 0, sizeof(*sum));
	if (!atomic_load_b(&overflowed[epoch & 1], ATOMIC_RELAXED)) {
		return;
	}
	for (unsigned i = 0; i < PROFX_NSTRIPES; i++) {
		profx_lock(&profx_stripes[i].lock);
		if (overflow[i].epoch == (uint32_t)epoch) {
			profx_counts_add(sum, &overflow[i].counts);
		}
		profx_unlock(&profx_stripes[i].lock);
	}
}

size_t
profx_heavy_count(size_t epoch) {
	return atomic_load_zu(&nkept[epoch & 1], ATOMIC_RELAXED);
}

void
profx_heavy_begin(size_t epoch) {
	atomic_store_zu(&nkept[epoch & 1], 0, ATOMIC_RELAXED);
	atomic_store_b(&overflowed[epoch & 1], false, ATOMIC_RELAXED);
}
