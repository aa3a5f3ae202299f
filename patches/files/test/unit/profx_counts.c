#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_counts.h"

/* The estimator's series, against libm. */

TEST_BEGIN(test_weights) {
	test_skip_if(!config_prof);
	for (unsigned lg = 1; lg <= 40; lg++) {
		double per_byte = log1p(-ldexp(1, -(int)lg));
		for (size_t size = 8; size <= ZU(1) << 30; size += size / 8) {
			profx_counts_t counts;
			profx_counts_of(&counts, size, lg);
			double weight = -1 / expm1((double)size * per_byte);
			double bytes = weight * (double)size;
			expect_true(fabs(profx_objects(counts.objs_shifted) - weight)
			        <= 0.5 / 1024 + 1e-7 * weight,
			    "Objects of %zu bytes at rate %u", size, lg);
			expect_true(
			    fabs((double)counts.bytes - bytes) <= 0.5 + 1e-7 * bytes,
			    "Their bytes: %zu at rate %u", size, lg);
		}
	}
}
TEST_END

TEST_BEGIN(test_distances) {
	test_skip_if(!config_prof);
	for (unsigned lg = 1; lg <= 50; lg++) {
		double   per_byte = log1p(-ldexp(1, -(int)lg));
		uint64_t state = lg, twin = lg;
		for (unsigned i = 0; i < 20000; i++) {
			double uniform = ldexp(
			    (double)(prng_lg_range_u64(&twin, 53) + 1), -53);
			double exact = log(uniform) / per_byte;
			double drawn = (double)profx_draw_distance(&state, lg);
			assert_true(drawn > exact * (1 - 1e-7)
			        && drawn <= exact * (1 + 1e-7) + 1,
			    "Draw %u at rate %u", i, lg);
		}
	}
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_weights, test_distances);
}
