#ifndef JEMALLOC_INTERNAL_PROFX_RECORDS_H
#define JEMALLOC_INTERNAL_PROFX_RECORDS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/jemalloc_prof.h"

/*
 * The records that snapshots copy.  Each belongs to the stripe of its stack's
 * lock, one of gctx_locks, and that lock alone protects it.
 *
 * prof.reset starts a new epoch.  Samples from earlier ones stay on record
 * until they are freed, but no snapshot shows them.
 */

typedef union profx_stack_slot_u {
	prof_gctx_t *gctx;
	uint64_t     padding;
} profx_stack_slot_t;

/* A live sampled object. */
typedef struct profx_sample_s {
	prof_tctx_t   *tctx;
	profx_block_t *block;
	uint64_t       id;
	uint64_t       time;
	uint64_t       objs_shifted;
	uint64_t       usize;
	uint64_t       padding_bytes;
} profx_sample_t;

typedef struct profx_stripe_s {
	profx_slots_t stacks;
	profx_slots_t samples;
	uint64_t      nids;
	size_t        nrows;
	size_t        stack_bytes;
	size_t        padding_bytes;
	/* A queue of the stacks with kept_for_peak set. */
	prof_gctx_t *peak_head;
	prof_gctx_t *peak_tail;
	/* The totals of stacks past opt_prof_totals_max, in one epoch. */
	size_t         overflow_epoch;
	profx_counts_t overflow;
} profx_stripe_t;

extern size_t          profx_opt_totals_max;
extern profx_stripe_t *profx_stripes;

bool     profx_records_boot(tsd_t *tsd, base_t *base);
size_t   profx_epoch(void);
/* Nanoseconds since start-up. */
uint64_t profx_now(void);
/* Times that are shared without a lock must fit a word, for years. */
#define PROFX_NS_PER_TICK (LG_SIZEOF_PTR == 3 ? 1 : 100000000)

/* Returns true on error. */
bool profx_stack_enlist(tsd_t *tsd, prof_gctx_t *gctx);
/* Runs under the gctx's lock. */
void profx_stack_delist(tsd_t *tsd, prof_gctx_t *gctx);

/* These two run under tdatas_mtx, which keeps the epoch from changing. */
void profx_tdata_init(prof_tdata_t *tdata, size_t size);
void profx_tdata_fini(prof_tdata_t *tdata);

void profx_row_init(prof_tctx_t *tctx);

/* These two run with no lock held, while the object keeps its tctx alive. */
void profx_sample_alloc(
    tsd_t *tsd, const void *ptr, size_t usize, edata_t *edata);
void profx_sample_free(
    tsd_t *tsd, const void *ptr, size_t usize, const prof_info_t *info);

/* Under prof_dump_mtx; the first also under tdatas_mtx, the second not. */
void profx_epoch_begin(void);
void profx_epoch_sweep(tsd_t *tsd);

void profx_active_changed(bool active);

/* Sets the accum members of cnts and adds them to all, for prof.dump. */
void profx_stack_accum(prof_gctx_t *gctx, prof_cnt_t *cnts, prof_cnt_t *all);
je_prof_sample_t profx_sample_export(const profx_sample_t *sample);
void profx_counts_add(profx_counts_t *sum, const profx_counts_t *counts);
void profx_counts_sub(profx_counts_t *sum, const profx_counts_t *counts);

static inline double
profx_objects(uint64_t objs_shifted) {
	return (double)objs_shifted / (double)(1 << PROF_LG_CNT_SHIFT);
}

/* All but the sums over the stripes, which profx_status_sum() adds. */
void profx_status_read(tsd_t *tsd, je_prof_status_t *status);
void profx_status_sum(tsd_t *tsd, je_prof_status_t *status);

/*
 * Defined in prof_data.c, beside the tables that they need.  The iterations
 * begin at the first key that is not below start's, or at the first of all.
 */
void         profx_gctx_release(tsd_t *tsd, prof_gctx_t *gctx);
prof_tctx_t *profx_tctx_iter(prof_gctx_t *gctx, prof_tctx_t *start,
    prof_tctx_t *(*visit)(prof_tctx_tree_t *, prof_tctx_t *, void *),
    void *arg);
prof_tdata_t *profx_tdata_iter(prof_tdata_t *start,
    prof_tdata_t *(*visit)(prof_tdata_tree_t *, prof_tdata_t *, void *),
    void *arg);
void profx_unbias(size_t lg_sample, uint64_t objs_shifted, uint64_t bytes,
    uint64_t *r_objs, uint64_t *r_bytes);

#endif /* JEMALLOC_INTERNAL_PROFX_RECORDS_H */
