#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#define NBLOCKS 4000

static estimate_t
estimate_blocks(size_t lg_sample, size_t n, size_t size) {
	static void *blocks[NBLOCKS];
	start(lg_sample);
	for (size_t i = 0; i < n; i++) {
		blocks[i] = alloc_at(1, size);
	}
	estimate_t found = estimate(stock_dump(), 1, 1);
	free_all(blocks, n);
	return found;
}

/* These are so much larger than the interval that all of them are sampled. */
TEST_BEGIN(test_between_classes) {
	test_skip_if(!HAVE_PROF);
	for (size_t size = MIB; size <= 4 * MIB; size *= 4) {
		size_t     usize = nallocx(size + 4 * KIB, 0);
		estimate_t found = estimate_blocks(15, 8, usize);
		expect_near(found.bytes, 8 * usize, 0.001, "Bytes");
		expect_near(found.objects, 8, 0.001, "Objects");
	}
}
TEST_END

/* At three times the interval an object weighs 1.052, which is no eighth. */
TEST_BEGIN(test_fractional_weight) {
	test_skip_if(!HAVE_PROF);
	estimate_t found = estimate_blocks(10, NBLOCKS, 3 * KIB);
	expect_near(found.objects, NBLOCKS, 0.025, "Objects");
	expect_near(found.bytes, NBLOCKS * 3 * KIB, 0.025, "Bytes");
}
TEST_END

TEST_BEGIN(test_longest_interval) {
	test_skip_if(!HAVE_PROF);
	expect_zu_eq(estimate_blocks(63, NBLOCKS, KIB).stacks, 0,
	    "Something was sampled");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_between_classes,
	    test_fractional_weight,
	    test_longest_interval);
}
