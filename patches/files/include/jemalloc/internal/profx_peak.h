#ifndef JEMALLOC_INTERNAL_PROFX_PEAK_H
#define JEMALLOC_INTERNAL_PROFX_PEAK_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/internal/profx_stacks.h"
#include "jemalloc/jemalloc_prof.h"

/*
 * What each stack held when the estimate of the live heap was highest.  The
 * peak costs nothing to take: moving the mark only starts a generation, and
 * each stack saves its live counts the first time that they change in it.
 */

extern PROFX_HIDDEN bool profx_opt_peak;

extern PROFX_HIDDEN atomic_zu_t profx_peak_generations;

JEMALLOC_ALWAYS_INLINE uint32_t
profx_peak_generation(void) {
	return (uint32_t)atomic_load_zu(&profx_peak_generations, ATOMIC_RELAXED);
}

/* Comes before every change to the live counts of a stack or a lease. */
JEMALLOC_ALWAYS_INLINE void
profx_peak_save(uint32_t generation, uint32_t *saved_in, profx_counts_t *peak,
    const profx_counts_t *live) {
	if (*saved_in != generation) {
		*saved_in = generation;
		*peak = *live;
	}
}

/* Under the stack's lock. */
static inline const profx_counts_t *
profx_peak_counts(const profx_stack_t *stack) {
	return stack->peak_generation == profx_peak_generation() ? &stack->u.peak
	                                                         : &stack->live;
}

/*
 * One of these comes after every such change, under the lock that covers it and
 * in the current epoch.  shard is the sample's.
 */
void profx_peak_rise(profx_shard_t *shard, uint32_t epoch,
    const profx_counts_t *counts, uint64_t now);
void profx_peak_fall(profx_shard_t *shard, uint32_t epoch,
    const profx_counts_t *counts, unsigned lg_sample);

/* Puts the mark where the heap is now. */
void profx_peak_reset(void);
void profx_peak_status(je_prof_status_t *status);

void profx_peak_begin(size_t epoch, uint64_t now);
void profx_peak_prefork(void);
void profx_peak_postfork(void);

#endif /* JEMALLOC_INTERNAL_PROFX_PEAK_H */
