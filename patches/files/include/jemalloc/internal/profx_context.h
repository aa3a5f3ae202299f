#ifndef JEMALLOC_INTERNAL_PROFX_CONTEXT_H
#define JEMALLOC_INTERNAL_PROFX_CONTEXT_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/jemalloc_prof.h"

/*
 * Makes a context that reaches into `more` fit a je_prof_context_t.  The
 * innermost label of each key stays, and so do the frames at both ends.
 */
void profx_context_condense(
    const je_prof_deep_context_t *deep, je_prof_context_t *condensed);

/* Counts a sample that has lost some of its context, and gives the count. */
void   profx_context_count_cut(void);
size_t profx_context_ncut(void);

#endif /* JEMALLOC_INTERNAL_PROFX_CONTEXT_H */
