#ifndef JEMALLOC_INTERNAL_PROFX_PEAK_H
#define JEMALLOC_INTERNAL_PROFX_PEAK_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_records.h"

/*
 * What each stack held when the estimate of the live heap was highest.  The
 * peak costs nothing to take: moving the mark only starts a generation, and
 * each stack saves its live counts the first time that they change in it.
 */

/* How many stacks kept for an old peak are looked at for each new one. */
#define PROFX_PEAK_RELEASES 2

extern bool profx_opt_peak;

/*
 * These three run under the stack's lock.  profx_peak_sub() returns how many
 * stacks the caller must pass to profx_gctx_release() after dropping it.
 */
void profx_peak_add(
    profx_stack_t *stack, const profx_counts_t *counts, uint64_t now);
unsigned profx_peak_sub(profx_stripe_t *stripe, prof_gctx_t *gctx,
    const profx_counts_t *counts, prof_gctx_t *releases[PROFX_PEAK_RELEASES]);
const profx_counts_t *profx_peak_counts(const profx_stack_t *stack);

/* Puts the mark where the heap is now. */
void profx_peak_reset(void);
void profx_peak_status(je_prof_status_t *status);

/* The peak's parts of profx_epoch_begin() and profx_epoch_sweep(). */
void profx_peak_begin(size_t epoch, uint64_t now);
void profx_peak_sweep(tsd_t *tsd, unsigned stripe_index, size_t epoch);

#endif /* JEMALLOC_INTERNAL_PROFX_PEAK_H */
