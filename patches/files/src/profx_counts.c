#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/prng.h"
#include "jemalloc/internal/profx_counts.h"
#include "jemalloc/internal/profx_hot.h"

/*
 * Each byte sets off a sample with probability 1/R.  A call into libm would
 * touch several cold pages, so the usual cases are series, right to one part in
 * ten million.
 */

#ifdef JEMALLOC_PROF

/* Below this rate the series for decay_length() converges too slowly. */
#	define LG_SERIES_MIN 6

/* -1 / ln(1 - 1/R): the bytes over which the chance of no sample falls by e. */
JEMALLOC_ALWAYS_INLINE double
decay_length(unsigned lg_sample) {
	double rate = (double)(KQU(1) << lg_sample), inverse = 1.0 / rate;
	if (unlikely(lg_sample < LG_SERIES_MIN)) {
		return -1.0 / log1p(-inverse);
	}
	return rate - 0.5 - inverse * (1.0 / 12 + inverse * (1.0 / 24));
}

/* 1 / (1 - e^-x): how many objects a sample of x decay lengths stands for. */
JEMALLOC_ALWAYS_INLINE double
weight_of(double x) {
	if (likely(x < 0.5)) {
		double x2 = x * x;
		return 1.0 / x + 0.5
		    + x * (1.0 / 12 - x2 * (1.0 / 720 - x2 * (1.0 / 30240)));
	}
	return x > 40.0 ? 1.0 : -1.0 / expm1(-x);
}

JEMALLOC_ALWAYS_INLINE uint64_t
round_count(double value) {
	return likely(value < 9e18) ? (uint64_t)(int64_t)(value + 0.5)
	                            : (uint64_t)9e18;
}

/* Two inlined copies could be rounded differently. */
PROFX_HOT JEMALLOC_NOINLINE void
profx_counts_of(profx_counts_t *counts, size_t usize, unsigned lg_sample) {
	double size = (double)usize;
	double weight = lg_sample == 0
	    ? 1.0
	    : weight_of(size / decay_length(lg_sample));
	counts->samples = 1;
	counts->objs_shifted = round_count(weight * (1 << PROF_LG_CNT_SHIFT));
	counts->sampled_bytes = usize;
	counts->bytes = round_count(weight * size);
	/* An object sampled with probability 1/w adds w(w - 1), on average. */
	weight = profx_objects(counts->objs_shifted);
	counts->objs_variance = weight * (weight - 1.0);
	counts->bytes_variance = counts->objs_variance * size * size;
}

/* -ln(n / 2^53), for n from 1 to 2^53. */
JEMALLOC_ALWAYS_INLINE double
negative_log(uint64_t n) {
	/* n is 2^exponent times a mantissa between 0.75 and 1.5. */
	unsigned exponent = fls_u64(n + n / 3);
	double   power = (double)(int64_t)(KQU(1) << exponent);
	double   value = (double)(int64_t)n;
	/* The mantissa's logarithm is 2 atanh(s). */
	double s = (value - power) / (value + power), s2 = s * s;
	double series = 1.0
	    + s2 * (1.0 / 3 + s2 * (1.0 / 5 + s2 * (1.0 / 7 + s2 * (1.0 / 9))));
	return (53 - (int)exponent) * 0.6931471805599453 - 2.0 * s * series;
}

PROFX_HOT uint64_t
profx_draw_distance(uint64_t *prng_state, unsigned lg_sample) {
	if (lg_sample == 0) {
		return 1;
	}
	/* Geometric, by inverting its distribution function. */
	double distance = decay_length(lg_sample)
	    * negative_log(prng_lg_range_u64(prng_state, 53) + 1);
	return distance < 9e18 ? (uint64_t)(int64_t)distance + 1
	                       : (uint64_t)9e18;
}

#else

/* A build without profiling has no libm. */
void
profx_counts_of(profx_counts_t *counts, size_t usize, unsigned lg_sample) {
	not_reached();
}

uint64_t
profx_draw_distance(uint64_t *prng_state, unsigned lg_sample) {
	not_reached();
	return 1;
}

#endif
