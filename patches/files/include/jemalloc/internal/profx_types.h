#ifndef JEMALLOC_INTERNAL_PROFX_TYPES_H
#define JEMALLOC_INTERNAL_PROFX_TYPES_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/atomic.h"

/* What jemalloc-prof keeps inside upstream's structures. */

/* In each prof_tdata_t.  Its samples point to it, also from other threads. */
typedef struct profx_sampler_s {
	/* One for each live sample, and one until its thread has left it. */
	atomic_zu_t refs;
	/* The number of resets before it was made, and its size in bytes. */
	size_t epoch;
	size_t size;
	/* Only its thread touches the rest. */
	/* The shard that it takes records from, and how busy that has been. */
	unsigned shard;
	unsigned contention;
	/* Its last sample's time, and run.  That may be gone; it is a hint. */
	uint64_t    last_time;
	const void *last_run;
	/* A list; see profx_accum.h. */
	struct profx_stack_s *tallies;
} profx_sampler_t;

/* In each tsd_t. */
typedef struct profx_thread_s {
	/* NULL until the thread asks for it. */
	struct je_prof_context_s *context;
	/* thread_allocated when it was last counted for prof.dump_interval. */
	uint64_t interval_counted;
	bool     sample_all;
	bool     in_failure_hook;
	/* In a guest: whether the destructors of the thread's keys have begun. */
	bool is_ending;
	/* Whether its next sample is one that a runtime has picked. */
	bool is_picked;
} profx_thread_t;
#define PROFX_THREAD_INITIALIZER {NULL, 0, false, false, false, false}

/* NULL, or what was given to profx_private_t's sample_all_if. */
typedef int (*profx_sample_all_if_t)(void);
extern atomic_p_t profx_sample_all_if;

static inline bool
profx_samples_all(const profx_thread_t *thread) {
	profx_sample_all_if_t ask = (profx_sample_all_if_t)atomic_load_p(
	    &profx_sample_all_if, ATOMIC_RELAXED);
	return thread->sample_all || (ask != NULL && ask());
}

#endif /* JEMALLOC_INTERNAL_PROFX_TYPES_H */
