#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/jemalloc_prof.h"
#include "test/profx_heap.h"

/* Threads on several shards, which real ones reach only by contention. */

#define NTHREADS 6
#define NBLOCKS 300

static void    *blocks[NTHREADS][NBLOCKS];
static double   at_peak;
static uint64_t nlive, nrows;

static profx_sampler_t *
own_sampler(void) {
	return &prof_tdata_get(tsd_fetch(), true)->sampler;
}

static void *
fill_on_own_shard(void *arg) {
	size_t           index = (size_t)(uintptr_t)arg;
	profx_sampler_t *sampler = own_sampler();
	while (sampler->shard < index) {
		profx_shard_contended(sampler);
	}
	for (size_t i = 0; i < NBLOCKS; i++) {
		blocks[index][i] = alloc_at(1 + i % 3, KIB);
	}
	return NULL;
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
	    NULL, NULL, NULL, NULL, NULL, on_peak, on_live, NULL};
	at_peak = 0;
	nlive = nrows = 0;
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

int
main(void) {
	return test_no_reentrancy(test_peak_and_rows_across_shards);
}
