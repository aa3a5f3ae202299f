#ifndef JEMALLOC_INTERNAL_PROFX_COUNTS_H
#define JEMALLOC_INTERNAL_PROFX_COUNTS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/prof.h"

/* The estimator: when to sample, and what a sample stands for. */

/* The first four members are integers, so that a free undoes them exactly. */
typedef struct profx_counts_s {
	uint64_t samples;
	uint64_t objs_shifted;
	uint64_t sampled_bytes;
	uint64_t bytes;
	double   objs_variance;
	double   bytes_variance;
} profx_counts_t;

/* Those of one sample, taken at this rate.  Equal arguments give equal bits. */
void profx_counts_of(profx_counts_t *counts, size_t usize, unsigned lg_sample);

/* Draws the number of bytes up to and including the next sampled one. */
uint64_t profx_draw_distance(uint64_t *prng_state, unsigned lg_sample);

static inline double
profx_objects(uint64_t objs_shifted) {
	return (double)objs_shifted / (double)(1 << PROF_LG_CNT_SHIFT);
}

JEMALLOC_ALWAYS_INLINE void
profx_counts_add(profx_counts_t *sum, const profx_counts_t *counts) {
	sum->samples += counts->samples;
	sum->objs_shifted += counts->objs_shifted;
	sum->sampled_bytes += counts->sampled_bytes;
	sum->bytes += counts->bytes;
	sum->objs_variance += counts->objs_variance;
	sum->bytes_variance += counts->bytes_variance;
}

JEMALLOC_ALWAYS_INLINE void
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

#endif /* JEMALLOC_INTERNAL_PROFX_COUNTS_H */
