#ifndef JEMALLOC_INTERNAL_PROFX_RECORDS_H
#define JEMALLOC_INTERNAL_PROFX_RECORDS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_hot.h"
#include "jemalloc/jemalloc_prof.h"

/*
 * What the records have in common: their clock, their epochs, their threads and
 * fork().  The records themselves are in profx_slots.h and profx_stacks.h.
 *
 * prof.reset starts a new epoch.  Samples from earlier ones stay on record
 * until they are freed, but no snapshot shows them.
 */

extern PROFX_HIDDEN atomic_zu_t profx_current_epoch;

JEMALLOC_ALWAYS_INLINE size_t
profx_epoch(void) {
	return atomic_load_zu(&profx_current_epoch, ATOMIC_ACQUIRE);
}

void profx_records_boot(void);
/* Nanoseconds since start-up. */
uint64_t profx_now(void);
/* The same at a fifth of the cost, and up to 10 ms behind. */
uint64_t profx_now_coarse(void);
/* Times that are shared without a lock must fit a word, for years. */
#define PROFX_NS_PER_TICK (LG_SIZEOF_PTR == 3 ? 1 : 100000000)

/* These two run under tdatas_mtx, which keeps the epoch from changing. */
void profx_tdata_init(prof_tdata_t *tdata, size_t size);
void profx_tdata_fini(prof_tdata_t *tdata);
/* The tdata's thread is done with it. */
void profx_tdata_leave(tsd_t *tsd, prof_tdata_t *tdata);
/* Defined in prof_data.c, for when neither its thread nor a sample holds it. */
void profx_tdata_abandon(tsd_t *tsd, prof_tdata_t *tdata);

JEMALLOC_ALWAYS_INLINE void
profx_tdata_hold(prof_tdata_t *tdata) {
	atomic_fetch_add_zu(&tdata->sampler.refs, 1, ATOMIC_RELAXED);
}

JEMALLOC_ALWAYS_INLINE void
profx_tdata_release(tsd_t *tsd, prof_tdata_t *tdata) {
	if (atomic_fetch_sub_zu(&tdata->sampler.refs, 1, ATOMIC_ACQ_REL) == 1) {
		profx_tdata_abandon(tsd, tdata);
	}
}

/* Under prof_dump_mtx; the first also under tdatas_mtx, the second not. */
void profx_epoch_begin(void);
void profx_epoch_sweep(tsd_t *tsd);

void profx_active_changed(bool active);

/* All but the sums over the records, which profx_status_sum() adds. */
void profx_status_read(tsd_t *tsd, je_prof_status_t *status);
void profx_status_sum(je_prof_status_t *status);

/* These take and drop every profx_lock_t, inside jemalloc's own locks. */
void profx_prefork(void);
void profx_postfork(void);

/* Defined in prof_data.c.  It begins at the first key not below start's. */
prof_tdata_t *profx_tdata_iter(prof_tdata_t *start,
    prof_tdata_t *(*visit)(prof_tdata_tree_t *, prof_tdata_t *, void *),
    void *arg);

#endif /* JEMALLOC_INTERNAL_PROFX_RECORDS_H */
