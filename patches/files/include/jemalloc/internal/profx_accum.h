#ifndef JEMALLOC_INTERNAL_PROFX_ACCUM_H
#define JEMALLOC_INTERNAL_PROFX_ACCUM_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_stacks.h"

/*
 * With opt.prof_accum, a text dump also says what each thread has allocated on
 * each stack.  That is kept in a tally: an entry of the table of stacks whose
 * frames are a stack's and a tdata's addresses, and whose `live` counts only
 * rise.  The thread holds a reference to it, and so does each live sample.
 *
 * None of these runs under a lock.
 */

/* Returns whether the sample is counted, and must be passed to release. */
bool profx_tally_add(tsd_t *tsd, prof_tdata_t *tdata, const profx_stack_t *stack,
    const profx_counts_t *counts);
void profx_tally_release(
    tsd_t *tsd, const prof_tdata_t *tdata, const profx_stack_t *stack);
/* Drops the thread's own references. */
void profx_tallies_release(tsd_t *tsd, prof_tdata_t *tdata);

#endif /* JEMALLOC_INTERNAL_PROFX_ACCUM_H */
