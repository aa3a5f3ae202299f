#ifndef JEMALLOC_INTERNAL_PROFX_TYPES_H
#define JEMALLOC_INTERNAL_PROFX_TYPES_H

#include "jemalloc/internal/jemalloc_preamble.h"

/* What jemalloc-prof keeps inside upstream's structures. */

/* The first four members are those of a prof_cnt_t, and exactly reversible. */
typedef struct profx_counts_s {
	uint64_t samples;
	uint64_t objs_shifted;
	uint64_t sampled_bytes;
	uint64_t bytes;
	double   objs_variance;
	double   bytes_variance;
} profx_counts_t;

/* In each prof_gctx_t, and protected by its lock. */
typedef struct profx_stack_s {
	uint64_t              id;
	struct profx_block_s *block;
	void                 *slot;
	/* The counts hold the samples of this epoch only. */
	size_t epoch;
	/* If this is not the current one, the count at the peak is `live`. */
	size_t peak_generation;
	/* Each of these two holds a reference in nlimbo. */
	bool                kept_for_total;
	bool                kept_for_peak;
	struct prof_gctx_s *next_kept_for_peak;
	profx_counts_t      live;
	profx_counts_t      total;
	profx_counts_t      peak;
} profx_stack_t;

/*
 * In each prof_tctx_t.  Unlike its cnts, this is protected by the lock of its
 * gctx, so that a snapshot needs only one lock at a time.
 */
typedef struct profx_row_s {
	size_t         epoch;
	profx_counts_t live;
	/* Only with opt_prof_accum. */
	profx_counts_t total;
} profx_row_t;

typedef enum {
	profx_spare_tctx,
	profx_spare_gctx,
	profx_spare_nkinds
} profx_spare_kind_t;

/* In each prof_tdata_t, and touched only by its thread. */
typedef struct profx_spares_s {
	void           *records[profx_spare_nkinds];
	unsigned        szinds[profx_spare_nkinds];
	struct edata_s *extent;
	bool            closed;
} profx_spares_t;

/* In each tsd_t. */
typedef struct profx_thread_s {
	/* NULL until the thread asks for it. */
	struct je_prof_context_s *context;
	/* thread_allocated when it was last counted for prof.dump_interval. */
	uint64_t interval_counted;
	bool     sample_all;
} profx_thread_t;
#define PROFX_THREAD_INITIALIZER {NULL, 0, false}

#endif /* JEMALLOC_INTERNAL_PROFX_TYPES_H */
