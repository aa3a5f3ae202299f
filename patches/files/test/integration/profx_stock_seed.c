#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#define NTHREADS 2000
#define NBLOCKS 16
#define NCHILDREN 24

static void *
leak(void *arg) {
	for (unsigned i = 0; i < NBLOCKS; i++) {
		((void **)arg)[i] = alloc_at(1, KIB);
	}
	return NULL;
}

/* Each thread allocates an eighth of the interval: 250 samples, or 6% error. */
TEST_BEGIN(test_short_threads) {
	test_skip_if(!HAVE_PROF);
	start(17);
	void **blocks = (void **)scratch(NTHREADS * NBLOCKS * sizeof(void *));
	for (unsigned i = 0; i < NTHREADS; i++) {
		run_thread(leak, blocks + i * NBLOCKS);
	}
	expect_near(estimate(stock_dump(), 1, 1).bytes, NTHREADS * NBLOCKS * KIB,
	    0.4, "Leaked bytes");
	free_all(blocks, NTHREADS * NBLOCKS);
}
TEST_END

static int
count_samples(void) {
	for (size_t site = 1; site <= 1024; site++) {
		alloc_at(site, KIB);
	}
	return (int)estimate(stock_dump(), 1, 1024).stacks;
}

TEST_BEGIN(test_forked_children) {
	test_skip_if(!HAVE_PROF);
	start(14);
	int  first = in_child(count_samples);
	bool differ = false;
	expect_d_gt(first, 0, "The child took no samples");
	for (unsigned i = 1; i < NCHILDREN && !differ; i++) {
		differ = in_child(count_samples) != first;
	}
	expect_true(differ, "All children sampled alike");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_short_threads,
	    test_forked_children);
}
