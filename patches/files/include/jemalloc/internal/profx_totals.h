#ifndef JEMALLOC_INTERNAL_PROFX_TOTALS_H
#define JEMALLOC_INTERNAL_PROFX_TOTALS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/mutex.h"
#include "jemalloc/internal/profx_private.h"

/* Bytes by name: those of the stats.* mallctls, and the resident set. */
typedef struct profx_totals_s {
	unsigned      len;
	profx_total_t items[7];
} profx_totals_t;

/*
 * Leaves out what cannot be had.  It may run inside an allocation, but under
 * none of the profiler's locks.
 */
void profx_totals_read(tsdn_t *tsdn, profx_totals_t *totals);

/* Defined in ctl.c.  No arena is destroyed while this is held. */
malloc_mutex_t *profx_ctl_mutex(void);

#endif /* JEMALLOC_INTERNAL_PROFX_TOTALS_H */
