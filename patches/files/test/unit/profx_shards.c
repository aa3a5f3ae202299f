#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_sample.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/jemalloc_prof.h"
#include "test/profx_heap.h"

/* Threads on several shards, which real ones reach only by contention. */

#define NTHREADS 6
#define NBLOCKS 300

static void    *blocks[NTHREADS][NBLOCKS];
static double   at_peak;
static uint64_t nlive, nrows, ntotal;

static profx_sampler_t *
own_sampler(void) {
	return &prof_tdata_get(tsd_fetch(), true)->sampler;
}

static void
move_to_shard(size_t index) {
	while (own_sampler()->shard < index) {
		profx_shard_contended(own_sampler());
	}
}

static void *
fill_on_own_shard(void *arg) {
	size_t index = (size_t)(uintptr_t)arg;
	move_to_shard(index);
	for (size_t i = 0; i < NBLOCKS; i++) {
		blocks[index][i] = alloc_at(1 + i % 3, KIB);
	}
	return NULL;
}

static int
on_stack(void *opaque, const je_prof_stack_t *stack) {
	ntotal += stack->total.samples;
	return 0;
}

static int
on_peak(void *opaque, const je_prof_counts_t *peak) {
	at_peak += peak->bytes;
	return 0;
}

static int
on_live(void *opaque, uint64_t thread, const je_prof_counts_t *live) {
	nlive += live->samples;
	nrows++;
	return 0;
}

static void
snapshot(void) {
	je_prof_visitor_t visitor = {
	    NULL, NULL, NULL, NULL, on_stack, on_peak, on_live, NULL};
	at_peak = 0;
	nlive = nrows = ntotal = 0;
	assert_d_eq(mallctl("prof.snapshot", NULL, NULL, &visitor, sizeof(visitor)),
	    0, "prof.snapshot failed");
}

/* What the shards hold as credit after a free must not pass for live bytes. */
TEST_BEGIN(test_peak_and_rows_across_shards) {
	test_skip_if(!HAVE_PROF);
	start(0);
	SET("prof.active", bool, true);
	/* Starting a thread allocates too. */
	SET("thread.prof.active", bool, false);
	for (size_t i = 0; i < NTHREADS; i++) {
		run_thread(fill_on_own_shard, (void *)(uintptr_t)i);
		free_all(blocks[i], NBLOCKS);
	}
	snapshot();
	expect_u_eq(profx_shards_used(), NTHREADS, "Shards");
	expect_near(at_peak, NBLOCKS * KIB, 1.0 / 64, "One thread's heap");

	for (size_t i = 0; i < NTHREADS; i++) {
		run_thread(fill_on_own_shard, (void *)(uintptr_t)i);
	}
	snapshot();
	expect_u64_eq(nlive, NTHREADS * NBLOCKS, "Samples");
	expect_u64_eq(nrows, NTHREADS * 3, "Rows");
	for (size_t i = 0; i < NTHREADS; i++) {
		free_all(blocks[i], NBLOCKS);
	}
	snapshot();
	expect_u64_eq(nlive, 0, "Samples are left");
	expect_near(at_peak, NTHREADS * NBLOCKS * KIB, 1.0 / 64, "All at once");
}
TEST_END

/* More sites than a shard can lease, and than have totals. */
#define NSITES 1500
#define NROUNDS 30
#define NSTEPS 2000

static struct {
	uint64_t rng;
	/* Since the last reset. */
	uint64_t live, total, highest;
	bool     counted[NTHREADS * NBLOCKS];
	size_t   nleased;
} truth;

static size_t
below(size_t limit) {
	return (size_t)prng_range_u64(&truth.rng, limit);
}

static void *
churn_on_own_shard(void *arg) {
	move_to_shard((size_t)(uintptr_t)arg);
	size_t in_ten = 2 + below(7);
	for (size_t step = 0; step < NSTEPS; step++) {
		size_t i = below(NTHREADS * NBLOCKS);
		void **block = &blocks[i / NBLOCKS][i % NBLOCKS];
		if (*block != NULL) {
			dallocx(*block, 0);
			*block = NULL;
			truth.live -= truth.counted[i];
		}
		if (below(10) < in_ten) {
			*block = alloc_at(1 + below(below(2) ? 5 : NSITES), KIB);
			truth.nleased += profx_is_slot(*block)
			    && profx_place_of_slot(*block).sample->leased;
			truth.counted[i] = true;
			truth.total++;
			truth.live++;
			truth.highest = max_zu(truth.highest, truth.live);
		}
	}
	return NULL;
}

/* Leases end by eviction, by snapshots and by resets, with samples still live. */
TEST_BEGIN(test_leases_lose_no_count) {
	test_skip_if(!HAVE_PROF);
	profx_cold_ns = UINT64_MAX;
	memset(blocks, 0, sizeof(blocks));
	for (size_t round = 0; round < NROUNDS; round++) {
		if (round % 10 == 0) {
			start(0);
			SET("thread.prof.active", bool, false);
			truth.live = truth.total = truth.highest = 0;
			memset(truth.counted, 0, sizeof(truth.counted));
		}
		run_thread(churn_on_own_shard, (void *)(uintptr_t)below(2));
		if (round % 2 == 0) {
			snapshot();
			expect_u64_eq(nlive, truth.live, "Round %zu", round);
			expect_u64_eq(ntotal, truth.total, "Round %zu", round);
			expect_near(at_peak, truth.highest * KIB, 1.0 / 64, "The peak");
		}
	}
	expect_true(!profx_opt_compact || LG_SIZEOF_PTR != 3
	        || truth.nleased > NROUNDS * NSTEPS / 10,
	    "Only %zu samples were leased", truth.nleased);

	for (size_t i = 0; i < NTHREADS * NBLOCKS; i++) {
		free(blocks[i / NBLOCKS][i % NBLOCKS]);
	}
	start(0);
	je_prof_status_t status;
	GET("prof.status", status);
	expect_u64_eq(status.stacks, 0, "Stacks are left");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_peak_and_rows_across_shards, test_leases_lose_no_count);
}
