#ifndef JEMALLOC_INTERNAL_PROFX_HEAVY_H
#define JEMALLOC_INTERNAL_PROFX_HEAVY_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_stacks.h"

/*
 * Which stacks have their cumulative totals kept: the first opt.prof_totals_max
 * of an epoch, and after those the ones that prove heavy.  What any other stack
 * allocates adds up in one overflow entry.
 *
 * No total ever moves.  Evicting a stack would make the overflow entry jump,
 * which whoever subtracts two profiles takes for new allocation.  Instead there
 * is a reserve of places, and the fewer are left, the heavier a stack must be.
 */

extern PROFX_HIDDEN size_t profx_opt_totals_max;

/*
 * Counts a sample of a stack with no total yet, there or in the overflow entry.
 * Runs under the stack's lock.
 */
void profx_heavy_add(
    profx_stack_t *stack, const profx_counts_t *counts, unsigned lg_sample);

/* Takes every stripe's lock, if there has been any overflow. */
void   profx_heavy_overflow(size_t epoch, profx_counts_t *sum);
size_t profx_heavy_count(size_t epoch);
void   profx_heavy_begin(size_t epoch);

#endif /* JEMALLOC_INTERNAL_PROFX_HEAVY_H */
