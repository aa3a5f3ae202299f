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

/* These three run under the stack's lock.  shard is the sample's. */
void profx_peak_add(profx_stack_t *stack, profx_shard_t *shard,
    const profx_counts_t *counts, uint64_t now);
void profx_peak_sub(profx_stack_t *stack, profx_shard_t *shard,
    const profx_counts_t *counts, unsigned lg_sample);
const profx_counts_t *profx_peak_counts(const profx_stack_t *stack);

/* Puts the mark where the heap is now. */
void profx_peak_reset(void);
void profx_peak_status(je_prof_status_t *status);

void profx_peak_begin(size_t epoch, uint64_t now);
void profx_peak_prefork(void);
void profx_peak_postfork(void);

#endif /* JEMALLOC_INTERNAL_PROFX_PEAK_H */
