#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/prof_data.h"
#include "jemalloc/internal/profx_heavy.h"
#include "jemalloc/internal/profx_leases.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_maps.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_packed.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_snapshot_layout.h"

/*
 * The samples are copied first, and added up into rows.  Then the stacks are,
 * and each claims its rows.  A row that none claims was of samples that have
 * been freed meanwhile.
 */

/* A step ends after this many threads. */
#define STEP_MAX 256

/******************************************************************************/
/* Stacks. */

static bool
is_for_text(const profx_snapshot_t *snap) {
	return (snap->flags & PROFX_SNAPSHOT_TEXT) != 0;
}

/* The parts that the snapshot's stacks may have. */
static unsigned
parts_of(const profx_snapshot_t *snap) {
	bool text = is_for_text(snap);
	return TAG_LIBRARIES | ((snap->flags & PROFX_SNAPSHOT_STACKS) ? TAG_ID : 0)
	    | (!text || opt_prof_accum ? TAG_TOTAL : 0)
	    | (!text && (snap->flags & PROFX_SNAPSHOT_PEAK) ? TAG_PEAK : 0)
	    | (text && opt_prof_accum ? TAG_TALLY : 0);
}

typedef struct stack_walk_s {
	profx_snapshot_t *snap;
	unsigned          parts;
	uint32_t          epoch;
	/* Whether any stack has had the lost set of libraries. */
	bool met_lost;
} stack_walk_t;

static size_t
stack_words(void *arg, const profx_stack_t *stack) {
	const stack_walk_t *walk = (const stack_walk_t *)arg;
	if (stack->epoch != walk->epoch) {
		return 0;
	}
	return 1
	    + (stack->libraries == PROFX_SET_TALLY
	            ? TALLY_WORDS
	            : record_words(walk->parts, stack->nwords));
}

static void
copy_tally(profx_tape_t *tape, const profx_stack_t *tally) {
	tally_t copy = {profx_row_key(tally->u.tally.stack, tally->u.tally.hash),
	    tally->u.tally.tdata->thr_uid, tally->u.tally.hash, tally->live};
	memcpy(profx_tape_append(tape, TAG_TALLY, TALLY_WORDS), &copy,
	    sizeof(copy));
}

static void
copy_stack(void *arg, const profx_stack_t *stack) {
	stack_walk_t     *walk = (stack_walk_t *)arg;
	profx_snapshot_t *snap = walk->snap;
	if (stack->epoch != walk->epoch) {
		return;
	}
	if (stack->libraries == PROFX_SET_TALLY) {
		if (walk->parts & TAG_TALLY) {
			copy_tally(&snap->stacks, stack);
		}
		return;
	}
	profx_stack_record_t record = {stack->id, stack->libraries, stack->total,
	    (walk->parts & TAG_PEAK) ? *profx_peak_counts(stack) : no_counts,
	    NULL, stack->words, stack->len};
	if (stack->refs == 0 && record.peak.samples == 0
	    && (!(walk->parts & TAG_TOTAL) || record.total.samples == 0)) {
		return;
	}
	head_t head = {
	    {profx_row_key(stack, stack->hash)}, stack->hash, stack->len};
	put_stack(&snap->stacks, walk->parts, &head, &record, stack->nwords);
	snap->max_frames = max_zu(snap->max_frames, stack->len);
	walk->met_lost |= stack->libraries == PROFX_SET_LOST;
}

static bool
add_tallies(profx_snapshot_t *snap, profx_rows_t *rows) {
	for (profx_reader_t reader = profx_reader(&snap->stacks);
	     profx_read(&reader);) {
		if (reader.tag != TAG_TALLY) {
			continue;
		}
		tally_t tally;
		memcpy(&tally, reader.words, sizeof(tally));
		profx_row_t *row = profx_rows_get(
		    rows, tally.key, (uint32_t)tally.hash, tally.thread);
		if (row == NULL) {
			return true;
		}
		row->counts[1] = tally.total;
	}
	return false;
}

/* Stacks come in the order of their buckets, so it is known whose rows are next. */
#define CLAIM_AHEAD 32

static void
claim_rows(profx_snapshot_t *snap, profx_rows_t *rows) {
	profx_row_t **ahead = rows->first;
	for (profx_reader_t reader = profx_reader(&snap->stacks);
	     profx_read(&reader);) {
		if (reader.tag == TAG_TALLY) {
			continue;
		}
		head_t       *head = (head_t *)reader.words;
		profx_row_t **bucket = profx_rows_bucket(rows, head->hash);
		for (; ahead < rows->others && ahead - bucket < CLAIM_AHEAD;
		     ahead++) {
			if (*ahead != NULL) {
				profx_prefetch_write(*ahead);
			}
			/* That of half way back has come, and says which is second. */
			const profx_row_t *first = ahead - rows->first < CLAIM_AHEAD / 2
			    ? NULL
			    : ahead[-CLAIM_AHEAD / 2];
			if (first != NULL && first->u.next != NULL) {
				profx_prefetch_write(first->u.next);
			}
		}
		head->u.rows = profx_rows_claim(rows, head->u.key, head->hash,
		    (reader.tag & TAG_ID) ? reader.words[HEAD_WORDS] : 0);
	}
}

static bool
add_overflow(profx_snapshot_t *snap) {
	void                *frame = (void *)PROFX_NAME_OTHER_STACKS;
	uint32_t             packed[PROFX_PACKED_HEAD + 1];
	head_t               head = {{0}, 0, 1};
	profx_stack_record_t record = {
	    0, PROFX_SET_EMPTY, no_counts, no_counts, NULL, packed, 1};
	profx_heavy_overflow((size_t)snap->status.resets, &record.total);
	if (record.total.samples == 0) {
		return false;
	}
	unsigned parts = parts_of(snap);
	if (profx_tape_reserve(
	        &snap->stacks, record_words(parts, PROFX_PACKED_HEAD + 1))) {
		return true;
	}
	profx_pack(packed, &frame, 1);
	put_stack(&snap->stacks, parts, &head, &record, PROFX_PACKED_HEAD + 1);
	snap->max_frames = max_zu(snap->max_frames, 1);
	return false;
}

/* Nearly always there are no more rows than samples, or than a few a stack. */
static size_t
expected_rows(void) {
	uint64_t nsamples = 0, padding = 0;
	size_t   nstacks = profx_stacks_estimate();
	profx_slots_sum(&nsamples, &padding);
	return opt_prof_accum ? nstacks
	                      : min_zu((size_t)nsamples, 8 * nstacks + 4096);
}

static bool
copy_stacks(tsd_t *tsd, profx_snapshot_t *snap, bool *met_lost) {
	stack_walk_t walk = {
	    snap, parts_of(snap), (uint32_t)snap->status.resets, false};
	bool         tallies = (walk.parts & TAG_TALLY) != 0;
	profx_rows_t rows;
	bool failed = profx_rows_init(
	                  &rows, &snap->rows, expected_rows(), tallies ? 2 : 1)
	    || profx_snapshot_copy_samples(tsd, snap, &rows);
	/* After the samples, so that the totals include each of those. */
	profx_leases_end();
	failed = failed
	    || profx_stacks_scan(&snap->stacks, stack_words, copy_stack, &walk)
	    || (tallies && add_tallies(snap, &rows));
	if (!failed) {
		claim_rows(snap, &rows);
		profx_snapshot_link_samples(snap);
	}
	profx_rows_fini(&rows);
	*met_lost = walk.met_lost;
	return failed || (!is_for_text(snap) && add_overflow(snap));
}

/* Adds the mappings to which the frames of libraries that are gone will move. */
static bool
list_unloaded(profx_snapshot_t *snap) {
	size_t    size = (snap->max_frames + 1) * sizeof(uint64_t);
	uint64_t *frames = (uint64_t *)profx_map(size);
	if (frames == NULL) {
		return true;
	}
	profx_stack_record_t stack;
	for (profx_reader_t reader = profx_reader(&snap->stacks);
	     profx_snapshot_next(&reader, &stack);) {
		if (stack.libraries != PROFX_SET_EMPTY) {
			profx_snapshot_frames(snap, &stack, frames);
		}
	}
	profx_unmap(frames, size);
	return false;
}

/******************************************************************************/
/* Threads. */

#define THREAD_WORDS PROFX_WORDS(sizeof(profx_thread_record_t))

typedef struct thread_walk_s {
	profx_snapshot_t *snap;
	unsigned          budget;
} thread_walk_t;

/* Returns tdata if the step has to end before it. */
static prof_tdata_t *
walk_thread(prof_tdata_tree_t *tree, prof_tdata_t *tdata, void *arg) {
	(void)tree;
	thread_walk_t    *walk = (thread_walk_t *)arg;
	profx_snapshot_t *snap = walk->snap;
	if (walk->budget == 0
	    || !profx_tape_fits(&snap->threads, THREAD_WORDS)) {
		return tdata;
	}
	walk->budget--;
	if (tdata->sampler.epoch == snap->status.resets) {
		profx_thread_record_t record;
		assert(sizeof(record.name) == sizeof(tdata->thread_name));
		record.uid = tdata->thr_uid;
		/* Its thread renames it without a lock, so it may be torn. */
		memcpy(record.name, tdata->thread_name, sizeof(record.name));
		record.name[sizeof(record.name) - 1] = '\0';
		memcpy(profx_tape_append(&snap->threads, 0, THREAD_WORDS),
		    &record, sizeof(record));
		snap->nthreads++;
	}
	return NULL;
}

static bool
copy_threads(tsdn_t *tsdn, profx_snapshot_t *snap) {
	prof_tdata_t  key;
	prof_tdata_t *start = NULL;
	do {
		if (profx_tape_reserve(&snap->threads, THREAD_WORDS)) {
			return true;
		}
		thread_walk_t walk = {snap, STEP_MAX};
		malloc_mutex_lock(tsdn, &tdatas_mtx);
		start = profx_tdata_iter(start, walk_thread, &walk);
		if (start != NULL) {
			key.thr_uid = start->thr_uid;
			key.thr_discrim = start->thr_discrim;
			start = &key;
		}
		malloc_mutex_unlock(tsdn, &tdatas_mtx);
	} while (start != NULL);
	return false;
}

/******************************************************************************/

int
profx_snapshot_take(tsd_t *tsd, profx_snapshot_t *snap, unsigned flags) {
	tsdn_t *tsdn = tsd_tsdn(tsd);
	memset(snap, 0, sizeof(*snap));
	snap->flags = flags;
	profx_status_read(tsd, &snap->status);
	snap->lg_sample = ffs_u64(snap->status.sample_interval);

	bool text = (flags & PROFX_SNAPSHOT_TEXT) != 0;
	bool stacks = text || (flags & PROFX_SNAPSHOT_STACKS);
	bool met_lost = false;
	if (text) {
		profx_facts_read(tsd, &snap->status, &snap->facts);
	}
	if ((stacks ? copy_stacks(tsd, snap, &met_lost)
	            : (flags & PROFX_SNAPSHOT_SAMPLES)
	                && profx_snapshot_copy_samples(tsd, snap, NULL))
	    || copy_threads(tsdn, snap)
	    || (text && !(flags & PROFX_SNAPSHOT_NO_MAPS_TEXT)
	        && profx_maps_copy_text(&snap->maps))) {
		return ENOMEM;
	}
	if ((!text || (flags & PROFX_SNAPSHOT_STACKS))
	    && !(flags & PROFX_SNAPSHOT_NO_SUMS)) {
		profx_status_sum(&snap->status);
	}
	bool needs_maps = text || (flags & PROFX_SNAPSHOT_MAPPINGS)
	    || (stacks && (met_lost || profx_library_count() != 0));
	if (needs_maps && profx_maps_copy(&snap->maps)) {
		return ENOMEM;
	}
	if (!stacks) {
		/* The caller may have the addresses of an earlier snapshot. */
		profx_maps_list_unloaded(&snap->maps);
	} else if ((met_lost || snap->maps.nloaded != profx_library_count())
	    && list_unloaded(snap)) {
		return ENOMEM;
	}
	return snap->maps.failed ? ENOMEM : 0;
}

void
profx_snapshot_free(profx_snapshot_t *snap) {
	profx_tape_free(&snap->stacks);
	profx_tape_free(&snap->rows);
	profx_tape_free(&snap->threads);
	profx_tape_free(&snap->samples);
	profx_tape_free(&snap->maps.tape);
}
