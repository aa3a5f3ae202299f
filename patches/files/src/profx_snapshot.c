#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/prof_data.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_maps.h"
#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_snapshot.h"

/* A step ends after one block of slots, or this many rows or threads. */
#define STEP_MAX 256

static const profx_counts_t no_counts = {0, 0, 0, 0, 0.0, 0.0};

/******************************************************************************/
/*
 * The layout of records.  Text needs neither variances nor peaks, and leaving
 * them out keeps the snapshot smaller than the text.  A stack's counts are also
 * left out when they are zero: most of a snapshot's time goes with its size.
 *
 *   stack: [id] [libraries] [total] [peak] frames
 *   row:   thread live [total]
 */

#define TEXT_COUNTS_WORDS PROFX_WORDS(offsetof(profx_counts_t, objs_variance))

typedef struct layout_s {
	size_t id;
	size_t stack_total;
	size_t peak;
	size_t live;
	size_t row_total;
} layout_t;

static inline layout_t
layout_of(const profx_snapshot_t *snap) {
	size_t   all = PROFX_WORDS(sizeof(profx_counts_t));
	size_t   text = TEXT_COUNTS_WORDS;
	size_t   accum = opt_prof_accum ? text : 0;
	layout_t for_text = {0, accum, 0, text, accum};
	size_t   peak = (snap->flags & PROFX_SNAPSHOT_PEAK) ? all : 0;
	layout_t for_records = {1, all, peak, all, 0};
	layout_t for_both = {1, opt_prof_accum ? all : 0, 0, all, accum};
	if ((snap->flags & PROFX_SNAPSHOT_TEXT) == 0) {
		return for_records;
	}
	return (snap->flags & PROFX_SNAPSHOT_STACKS) ? for_both : for_text;
}

/* At most. */
static inline size_t
stack_words(const layout_t *layout, size_t nframes) {
	return layout->id + 1 + layout->stack_total + layout->peak + nframes;
}

static inline size_t
row_words(const layout_t *layout) {
	return 1 + layout->live + layout->row_total;
}

/* memcpy(), without a call for the lengths that every record has. */
JEMALLOC_ALWAYS_INLINE void
copy_words(void *to, const void *from, size_t nwords) {
	if (nwords == TEXT_COUNTS_WORDS) {
		memcpy(to, from, TEXT_COUNTS_WORDS * sizeof(uint64_t));
	} else if (nwords == PROFX_WORDS(sizeof(profx_counts_t))) {
		memcpy(to, from, sizeof(profx_counts_t));
	} else if (nwords != 0) {
		memcpy(to, from, nwords * sizeof(uint64_t));
	}
}

JEMALLOC_ALWAYS_INLINE uint64_t *
put(uint64_t *words, const void *value, size_t nwords) {
	copy_words(words, value, nwords);
	return words + nwords;
}

JEMALLOC_ALWAYS_INLINE const uint64_t *
get(const uint64_t *words, void *value, size_t nwords) {
	copy_words(value, words, nwords);
	return words + nwords;
}

static void
put_stack(profx_tape_t *tape, const layout_t *layout, uint64_t id,
    const profx_counts_t *total, const profx_counts_t *peak,
    const prof_bt_t *bt) {
	size_t   ntotal = total->samples == 0 ? 0 : layout->stack_total;
	size_t   npeak = peak->samples == 0 ? 0 : layout->peak;
	size_t   nsets = bt->libraries != PROFX_SET_EMPTY;
	unsigned tag = (ntotal == 0 ? 0 : PROFX_TAG_TOTAL)
	    | (npeak == 0 ? 0 : PROFX_TAG_PEAK)
	    | (nsets == 0 ? 0 : PROFX_TAG_LIBRARIES);
	uint64_t *words = profx_tape_append(
	    tape, tag, layout->id + nsets + ntotal + npeak + bt->len);
	if (layout->id != 0) {
		*words++ = id;
	}
	if (nsets != 0) {
		*words++ = bt->libraries;
	}
	words = put(words, total, ntotal);
	words = put(words, peak, npeak);
	if (sizeof(void *) == sizeof(uint64_t)) {
		memcpy(words, bt->vec, bt->len * sizeof(void *));
	} else {
		for (unsigned i = 0; i < bt->len; i++) {
			words[i] = (uintptr_t)bt->vec[i];
		}
	}
}

void
profx_snapshot_stack(const profx_snapshot_t *snap, const profx_reader_t *reader,
    profx_stack_record_t *stack) {
	assert(reader->tag != PROFX_TAG_ROW);
	layout_t layout = layout_of(snap);
	const uint64_t *words = reader->words;
	stack->id = layout.id == 0 ? 0 : *words++;
	stack->libraries = (reader->tag & PROFX_TAG_LIBRARIES)
	    ? (uint32_t)*words++
	    : PROFX_SET_EMPTY;
	stack->total = stack->peak = no_counts;
	if (reader->tag & PROFX_TAG_TOTAL) {
		words = get(words, &stack->total, layout.stack_total);
	}
	if (reader->tag & PROFX_TAG_PEAK) {
		words = get(words, &stack->peak, layout.peak);
	}
	stack->frames = words;
	stack->nframes = reader->nwords - (size_t)(words - reader->words);
}

void
profx_snapshot_row(const profx_snapshot_t *snap, const profx_reader_t *reader,
    profx_row_record_t *row) {
	assert(reader->tag == PROFX_TAG_ROW);
	layout_t layout = layout_of(snap);
	row->live = row->total = no_counts;
	const uint64_t *words = get(reader->words, &row->thread, 1);
	words = get(words, &row->live, layout.live);
	get(words, &row->total, layout.row_total);
}

/******************************************************************************/
/* Stacks. */

typedef struct stack_walk_s {
	profx_tape_t *tape;
	layout_t      layout;
	size_t        epoch;
	unsigned      budget;
	/* The words that the next step must have room for. */
	size_t wanted;
	/* The stack at hand, and whether its record has been written. */
	prof_gctx_t *gctx;
	uint64_t     id;
	bool         written;
	/* Whether any stack has had the lost set of libraries. */
	bool met_lost;
	/* Whether a step ended inside it, and the key of the row to go on at. */
	bool        unfinished;
	prof_tctx_t resume;
} stack_walk_t;

/* Writes the stack's record, unless it and one row do not fit. */
static bool
walk_begin_stack(stack_walk_t *walk) {
	const profx_stack_t *stack = &walk->gctx->stack;
	walk->wanted = stack_words(&walk->layout, walk->gctx->bt.len) + 1
	    + row_words(&walk->layout);
	if (!profx_tape_fits(walk->tape, walk->wanted)) {
		return false;
	}
	bool current = stack->epoch == walk->epoch;
	bool total = current && walk->layout.stack_total != 0;
	bool peak = current && walk->layout.peak != 0;
	put_stack(walk->tape, &walk->layout, stack->id,
	    total ? &stack->total : &no_counts,
	    peak ? profx_peak_counts(stack) : &no_counts, &walk->gctx->bt);
	walk->written = true;
	walk->met_lost |= walk->gctx->bt.libraries == PROFX_SET_LOST;
	return true;
}

/* Returns tctx if the step has to end before it. */
static prof_tctx_t *
walk_row(prof_tctx_tree_t *tree, prof_tctx_t *tctx, void *arg) {
	(void)tree;
	stack_walk_t      *walk = (stack_walk_t *)arg;
	const profx_row_t *row = &tctx->row;
	if (walk->budget == 0) {
		return tctx;
	}
	walk->budget--;
	if (row->epoch != walk->epoch
	    || (row->live.samples == 0
	        && (walk->layout.row_total == 0 || row->total.samples == 0))) {
		return NULL;
	}
	size_t nwords = row_words(&walk->layout);
	if ((!walk->written && !walk_begin_stack(walk))
	    || !profx_tape_fits(walk->tape, nwords)) {
		return tctx;
	}
	uint64_t *words = profx_tape_append(walk->tape, PROFX_TAG_ROW, nwords);
	words = put(words, &tctx->thr_uid, 1);
	words = put(words, &row->live, walk->layout.live);
	put(words, &row->total, walk->layout.row_total);
	return NULL;
}

/* Returns whether all of the stack has been copied. */
static bool
walk_stack(stack_walk_t *walk, prof_gctx_t *gctx) {
	const profx_stack_t *stack = &gctx->stack;
	/* While the lock was dropped, another stack may have got the slot. */
	bool resumed = walk->unfinished && walk->id == stack->id;
	walk->gctx = gctx;
	walk->id = stack->id;
	walk->written = resumed && walk->written;

	prof_tctx_t *stopped = profx_tctx_iter(
	    gctx, resumed ? &walk->resume : NULL, walk_row, walk);
	walk->unfinished = stopped != NULL;
	if (walk->unfinished) {
		walk->resume.thr_uid = stopped->thr_uid;
		walk->resume.thr_discrim = stopped->thr_discrim;
		walk->resume.tctx_uid = stopped->tctx_uid;
		return false;
	}
	bool has_history = !walk->written && stack->epoch == walk->epoch
	    && ((walk->layout.stack_total != 0 && stack->total.samples != 0)
	        || (walk->layout.peak != 0
	            && profx_peak_counts(stack)->samples != 0));
	return !has_history || walk_begin_stack(walk);
}

static inline prof_gctx_t *
gctx_at(profx_block_t *block, uint32_t index) {
	profx_stack_slot_t *slot = (profx_stack_slot_t *)profx_block_slot(
	    block, index);
	return slot == NULL ? NULL : slot->gctx;
}

/* Nearly all of a step is cache misses, so they are made to overlap. */
static void
prefetch_block(profx_block_t *block, uint32_t from) {
	for (uint32_t i = from; i < block->len; i++) {
		prof_gctx_t *gctx = gctx_at(block, i);
		if (gctx != NULL) {
			util_prefetch_read(&gctx->tctxs);
			util_prefetch_read(&gctx->bt);
		}
	}
}

static void
prefetch_stack(prof_gctx_t *gctx) {
	if (gctx == NULL) {
		return;
	}
	util_prefetch_read(&gctx->stack);
	util_prefetch_read(&gctx->stack.total);
	for (unsigned i = 0; i < gctx->bt.len; i += CACHELINE / sizeof(void *)) {
		util_prefetch_read(&gctx->bt.vec[i]);
	}
	prof_tctx_t *tctx = gctx->tctxs.rbt_root;
	if (tctx != NULL) {
		util_prefetch_read(&tctx->thr_uid);
		util_prefetch_read(&tctx->tctx_link);
		util_prefetch_read(&tctx->row);
		util_prefetch_read(&tctx->row.live.bytes_variance);
	}
}

#define PREFETCH_AHEAD 4

/* Copies from *index on.  Returns whether it got to the block's end. */
static bool
walk_block(stack_walk_t *walk, profx_block_t *block, uint32_t *index) {
	walk->budget = STEP_MAX;
	prefetch_block(block, *index);
	for (uint32_t ahead = *index; *index < block->len; (*index)++) {
		for (; ahead < block->len && ahead <= *index + PREFETCH_AHEAD;
		     ahead++) {
			prefetch_stack(gctx_at(block, ahead));
		}
		prof_gctx_t *gctx = gctx_at(block, *index);
		if (gctx != NULL && !walk_stack(walk, gctx)) {
			return false;
		}
	}
	return true;
}

/*
 * Comes between two steps: drops the stripe's lock, and makes room for the next.
 * On error the lock is left unlocked, and the reader's block unpinned.
 */
static bool
pause_for_room(tsd_t *tsd, unsigned stripe_index, profx_slots_t *slots,
    profx_block_t *block, profx_tape_t *tape, size_t nwords) {
	malloc_mutex_t *lock = &gctx_locks[stripe_index];
	malloc_mutex_unlock(tsd_tsdn(tsd), lock);
	bool failed = profx_tape_reserve(tape, nwords);
	malloc_mutex_lock(tsd_tsdn(tsd), lock);
	if (failed) {
		profx_slots_unpin(tsd, slots, block);
		malloc_mutex_unlock(tsd_tsdn(tsd), lock);
	}
	return failed;
}

static bool
copy_stacks(tsd_t *tsd, profx_snapshot_t *snap, bool *met_lost) {
	tsdn_t      *tsdn = tsd_tsdn(tsd);
	stack_walk_t walk;
	memset(&walk, 0, sizeof(walk));
	walk.tape = &snap->stacks;
	walk.layout = layout_of(snap);
	walk.epoch = (size_t)snap->status.resets;
	profx_counts_t overflow = no_counts;

	for (unsigned i = 0; i < PROF_NCTX_LOCKS; i++) {
		profx_stripe_t *stripe = &profx_stripes[i];
		malloc_mutex_lock(tsdn, &gctx_locks[i]);
		if (stripe->overflow_epoch == walk.epoch) {
			profx_counts_add(&overflow, &stripe->overflow);
		}
		profx_slots_t *slots = &stripe->stacks;
		profx_block_t *block = profx_slots_next(tsd, slots, NULL);
		uint32_t       index = 0;
		while (block != NULL) {
			if (walk_block(&walk, block, &index)) {
				block = profx_slots_next(tsd, slots, block);
				index = 0;
			}
			if (block != NULL
			    && pause_for_room(
			        tsd, i, slots, block, walk.tape, walk.wanted)) {
				return true;
			}
		}
		malloc_mutex_unlock(tsdn, &gctx_locks[i]);
	}

	*met_lost = walk.met_lost;
	if (overflow.samples != 0 && !(snap->flags & PROFX_SNAPSHOT_TEXT)) {
		void     *frame = (void *)PROFX_NAME_OTHER_STACKS;
		prof_bt_t bt = {&frame, 1, PROFX_SET_EMPTY};
		if (profx_tape_reserve(
		        walk.tape, stack_words(&walk.layout, 1))) {
			return true;
		}
		put_stack(
		    walk.tape, &walk.layout, 0, &overflow, &no_counts, &bt);
	}
	return false;
}

/* Moves the frames of libraries that are gone out of other libraries' way. */
static void
place_frames(profx_snapshot_t *snap) {
	for (profx_reader_t reader = profx_reader(&snap->stacks);
	     profx_read(&reader);) {
		if ((reader.tag & PROFX_TAG_LIBRARIES) == 0) {
			continue;
		}
		profx_stack_record_t stack;
		profx_snapshot_stack(snap, &reader, &stack);
		if (!profx_maps_lack(&snap->maps, stack.libraries)) {
			continue;
		}
		uint64_t *frames = (uint64_t *)stack.frames;
		for (size_t i = 0; i < stack.nframes; i++) {
			frames[i] = profx_maps_place(
			    &snap->maps, stack.libraries, frames[i]);
		}
	}
}

/******************************************************************************/
/* Samples. */

#define SAMPLE_WORDS PROFX_WORDS(sizeof(je_prof_sample_t))

static void
copy_sample(profx_snapshot_t *snap, const profx_sample_t *sample) {
	/* The stack of a sample that came later may have been missed. */
	if (sample != NULL && sample->time <= snap->status.now
	    && sample->tctx->row.epoch == snap->status.resets) {
		je_prof_sample_t copy = profx_sample_export(sample);
		put(profx_tape_append(&snap->samples, 0, SAMPLE_WORDS), &copy,
		    SAMPLE_WORDS);
	}
}

static bool
copy_samples(tsd_t *tsd, profx_snapshot_t *snap) {
	for (unsigned i = 0; i < PROF_NCTX_LOCKS; i++) {
		profx_slots_t *slots = &profx_stripes[i].samples;
		profx_block_t *block = NULL;
		malloc_mutex_lock(tsd_tsdn(tsd), &gctx_locks[i]);
		while ((block = profx_slots_next(tsd, slots, block)) != NULL) {
			if (pause_for_room(tsd, i, slots, block, &snap->samples,
			        (1 + SAMPLE_WORDS) * block->capacity)) {
				return true;
			}
			for (uint32_t j = 0; j < block->len; j++) {
				copy_sample(snap,
				    (profx_sample_t *)profx_block_slot(block, j));
			}
		}
		malloc_mutex_unlock(tsd_tsdn(tsd), &gctx_locks[i]);
	}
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
	if (tdata->epoch == snap->status.resets) {
		profx_thread_record_t record;
		assert(sizeof(record.name) == sizeof(tdata->thread_name));
		record.uid = tdata->thr_uid;
		/* Its thread renames it without a lock, so it may be torn. */
		memcpy(record.name, tdata->thread_name, sizeof(record.name));
		record.name[sizeof(record.name) - 1] = '\0';
		put(profx_tape_append(&snap->threads, 0, THREAD_WORDS), &record,
		    THREAD_WORDS);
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
	if (text || (flags & PROFX_SNAPSHOT_FACTS)) {
		profx_facts_read(tsd, &snap->status, &snap->facts);
	}
	if ((stacks && copy_stacks(tsd, snap, &met_lost))
	    || ((flags & PROFX_SNAPSHOT_SAMPLES) && copy_samples(tsd, snap))
	    || copy_threads(tsdn, snap)
	    || (text && profx_maps_copy_text(&snap->maps))) {
		return ENOMEM;
	}
	if ((!text || (flags & PROFX_SNAPSHOT_STACKS))
	    && !(flags & PROFX_SNAPSHOT_NO_SUMS)) {
		profx_status_sum(tsd, &snap->status);
	}
	bool needs_maps = text || (flags & PROFX_SNAPSHOT_MAPPINGS)
	    || (stacks && (met_lost || profx_library_count() != 0));
	if (needs_maps && profx_maps_copy(&snap->maps)) {
		return ENOMEM;
	}
	if (!stacks) {
		/* The caller may have the addresses of an earlier snapshot. */
		profx_maps_list_unloaded(&snap->maps);
	} else if (met_lost || snap->maps.nloaded != profx_library_count()) {
		place_frames(snap);
	}
	return snap->maps.failed ? ENOMEM : 0;
}

void
profx_snapshot_free(profx_snapshot_t *snap) {
	profx_tape_free(&snap->stacks);
	profx_tape_free(&snap->threads);
	profx_tape_free(&snap->samples);
	profx_tape_free(&snap->maps.tape);
}
