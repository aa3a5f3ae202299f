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
#include "jemalloc/internal/profx_snapshot.h"

/*
 * The samples are copied first, and added up into rows.  Then the stacks are,
 * and each claims its rows.  A row that none claims was of samples that have
 * been freed meanwhile.
 */

/* A step ends after this many threads. */
#define STEP_MAX 256

static const profx_counts_t no_counts = {0, 0, 0, 0, 0.0, 0.0};

/******************************************************************************/
/*
 * The layout of a stack's record.  Most of a snapshot's time goes with its size,
 * so what is not wanted or is zero is left out, and the tag says what is there.
 *
 *   head [id] [libraries] [total] [peak] packed frames
 */

#define TAG_ID 1
#define TAG_LIBRARIES 2
#define TAG_TOTAL 4
#define TAG_PEAK 8
/* In place of all that, a tally_t. */
#define TAG_TALLY 16

typedef struct head_s {
	/* The first until the stack has claimed its rows. */
	union {
		uint64_t           key;
		const profx_row_t *rows;
	} u;
	uint32_t hash;
	uint32_t len;
} head_t;

typedef struct tally_s {
	uint64_t       key;
	uint64_t       thread;
	uint64_t       hash;
	profx_counts_t total;
} tally_t;

#define HEAD_WORDS PROFX_WORDS(sizeof(head_t))
#define COUNTS_WORDS PROFX_WORDS(sizeof(profx_counts_t))
#define TALLY_WORDS PROFX_WORDS(sizeof(tally_t))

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

static inline size_t
record_words(unsigned tag, size_t npacked) {
	return HEAD_WORDS + ((tag & TAG_ID) != 0) + ((tag & TAG_LIBRARIES) != 0)
	    + ((tag & TAG_TOTAL) ? COUNTS_WORDS : 0)
	    + ((tag & TAG_PEAK) ? COUNTS_WORDS : 0)
	    + PROFX_WORDS(npacked * sizeof(uint32_t));
}

JEMALLOC_ALWAYS_INLINE void
put_stack(profx_tape_t *tape, unsigned parts, const head_t *head,
    const profx_stack_record_t *stack, size_t npacked) {
	unsigned tag = parts
	    & (TAG_ID | (stack->libraries != PROFX_SET_EMPTY ? TAG_LIBRARIES : 0)
	        | (stack->total.samples != 0 ? TAG_TOTAL : 0)
	        | (stack->peak.samples != 0 ? TAG_PEAK : 0));
	uint64_t *words = profx_tape_append(tape, tag, record_words(tag, npacked));
	memcpy(words, head, sizeof(*head));
	words += HEAD_WORDS;
	if (tag & TAG_ID) {
		*words++ = stack->id;
	}
	if (tag & TAG_LIBRARIES) {
		*words++ = stack->libraries;
	}
	if (tag & TAG_TOTAL) {
		memcpy(words, &stack->total, sizeof(stack->total));
		words += COUNTS_WORDS;
	}
	if (tag & TAG_PEAK) {
		memcpy(words, &stack->peak, sizeof(stack->peak));
		words += COUNTS_WORDS;
	}
	memcpy(words, stack->packed, npacked * sizeof(uint32_t));
}

/* The rows are in another order, so each stack asks for the next one's. */
static inline void
prefetch_next_rows(const profx_reader_t *reader) {
	if (reader->index < reader->chunk->len) {
		const head_t *next = (const head_t *)&reader->chunk
		                         ->words[reader->index + 1];
		profx_prefetch(next->u.rows);
		profx_prefetch((const void *)((uintptr_t)next->u.rows
		    + sizeof(profx_row_t) + sizeof(profx_counts_t) - 1));
	}
}

bool
profx_snapshot_next(profx_reader_t *reader, profx_stack_record_t *stack) {
	const head_t *head;
	do {
		if (!profx_read(reader)) {
			return false;
		}
		head = (const head_t *)reader->words;
	} while (reader->tag == TAG_TALLY
	    || (head->u.rows == NULL && !(reader->tag & (TAG_TOTAL | TAG_PEAK))));
	prefetch_next_rows(reader);

	const uint64_t *words = reader->words + HEAD_WORDS;
	stack->rows = head->u.rows;
	stack->nframes = head->len;
	stack->id = (reader->tag & TAG_ID) ? *words++ : 0;
	stack->libraries = (reader->tag & TAG_LIBRARIES) ? (uint32_t)*words++
	                                                 : PROFX_SET_EMPTY;
	stack->total = stack->peak = no_counts;
	if (reader->tag & TAG_TOTAL) {
		memcpy(&stack->total, words, sizeof(stack->total));
		words += COUNTS_WORDS;
	}
	if (reader->tag & TAG_PEAK) {
		memcpy(&stack->peak, words, sizeof(stack->peak));
		words += COUNTS_WORDS;
	}
	stack->packed = (const uint32_t *)words;
	return true;
}

void
profx_snapshot_frames(const profx_snapshot_t *snap,
    const profx_stack_record_t *stack, uint64_t *frames) {
	PROFX_UNPACK(uint64_t, frames, stack->packed, stack->nframes);
	if (stack->libraries != PROFX_SET_EMPTY
	    && profx_maps_lack(&snap->maps, stack->libraries)) {
		/* After list_unloaded(), this no longer changes the maps. */
		for (size_t i = 0; i < stack->nframes; i++) {
			frames[i] = profx_maps_place((profx_maps_t *)&snap->maps,
			    stack->libraries, frames[i]);
		}
	}
}

/******************************************************************************/
/* Samples. */

/* A sample on the tape is followed by its row. */
#define SAMPLE_WORDS PROFX_WORDS(sizeof(je_prof_sample_t))

typedef struct copied_s {
	const void *stack;
	uint64_t    thread;
	size_t      usize;
	uint32_t    hash;
	unsigned    lg_sample;
	/* Only for a snapshot of single samples. */
	uint64_t id;
	uint64_t stack_id;
	uint64_t time;
} copied_t;

typedef struct sample_walk_s {
	profx_snapshot_t *snap;
	/* NULL if no stacks are wanted. */
	profx_rows_t *rows;
	unsigned      len;
	copied_t      copies[PROFX_SCAN_STEP];
	/* The last counts that were worked out; the next often repeat them. */
	profx_counts_t counts;
	unsigned       lg_sample;
} sample_walk_t;

static void
copy_sample(void *arg, profx_place_t place) {
	sample_walk_t        *walk = (sample_walk_t *)arg;
	const profx_sample_t *sample = place.sample;
	if (sample->tdata->sampler.epoch != walk->snap->status.resets) {
		return;
	}
	const profx_stack_t *stack = (const profx_stack_t *)atomic_load_p(
	    &sample->stack, ATOMIC_RELAXED);
	copied_t copy = {stack, sample->tdata->thr_uid, profx_place_usize(place),
	    sample->hash, sample->lg_sample, sample->id, 0, sample->time};
	if (walk->rows == NULL) {
		copy.stack_id = stack->id;
	} else {
		profx_prefetch(profx_rows_bucket(walk->rows, copy.hash));
	}
	walk->copies[walk->len++] = copy;
}

/* Returns true if memory has run out. */
static bool
add_sample(sample_walk_t *walk, const copied_t *copy) {
	profx_snapshot_t *snap = walk->snap;
	if (walk->counts.sampled_bytes != copy->usize
	    || walk->lg_sample != copy->lg_sample) {
		walk->lg_sample = copy->lg_sample;
		profx_counts_of(&walk->counts, copy->usize, copy->lg_sample);
	}
	profx_row_t *row = NULL;
	if (walk->rows != NULL) {
		row = profx_rows_get(walk->rows,
		    profx_row_key(copy->stack, copy->hash), copy->hash,
		    copy->thread);
		if (row == NULL) {
			return true;
		}
		profx_counts_add(&row->counts[0], &walk->counts);
	}
	if ((snap->flags & PROFX_SNAPSHOT_SAMPLES)
	    && copy->time <= snap->status.now) {
		if (profx_tape_reserve(&snap->samples, SAMPLE_WORDS + 1)) {
			return true;
		}
		je_prof_sample_t sample = {copy->id, copy->stack_id, copy->thread,
		    copy->time, copy->usize,
		    profx_objects(walk->counts.objs_shifted)};
		uint64_t *words = profx_tape_append(
		    &snap->samples, 0, SAMPLE_WORDS + 1);
		memcpy(words, &sample, sizeof(sample));
		words[SAMPLE_WORDS] = (uintptr_t)row;
	}
	return false;
}

static bool
add_samples(void *arg) {
	sample_walk_t *walk = (sample_walk_t *)arg;
	for (unsigned i = 0; walk->rows != NULL && i < walk->len; i++) {
		profx_prefetch(*profx_rows_bucket(walk->rows, walk->copies[i].hash));
	}
	for (unsigned i = 0; i < walk->len; i++) {
		if (add_sample(walk, &walk->copies[i])) {
			return true;
		}
	}
	walk->len = 0;
	return false;
}

static JEMALLOC_NOINLINE bool
copy_samples(tsd_t *tsd, profx_snapshot_t *snap, profx_rows_t *rows) {
	sample_walk_t walk;
	walk.snap = snap;
	walk.rows = rows;
	walk.len = walk.lg_sample = 0;
	walk.counts = no_counts;
	return profx_slots_scan(tsd, copy_sample, add_samples, &walk);
}

/* Comes after the stacks have claimed their rows. */
static void
name_stacks_of_samples(profx_snapshot_t *snap) {
	for (profx_reader_t reader = profx_reader(&snap->samples);
	     profx_read(&reader);) {
		const profx_row_t *row = (const profx_row_t *)(uintptr_t)
		                             reader.words[SAMPLE_WORDS];
		uint64_t id = row->key == 0 ? row->u.stack_id : 0;
		memcpy((char *)reader.words + offsetof(je_prof_sample_t, stack_id),
		    &id, sizeof(id));
	}
}

/******************************************************************************/
/* Stacks. */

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
	    || copy_samples(tsd, snap, &rows);
	/* After the samples, so that the totals include each of those. */
	profx_leases_end();
	failed = failed
	    || profx_stacks_scan(&snap->stacks, stack_words, copy_stack, &walk)
	    || (tallies && add_tallies(snap, &rows));
	if (!failed) {
		claim_rows(snap, &rows);
		name_stacks_of_samples(snap);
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
	if (text || (flags & PROFX_SNAPSHOT_FACTS)) {
		profx_facts_read(tsd, &snap->status, &snap->facts);
	}
	if ((stacks ? copy_stacks(tsd, snap, &met_lost)
	            : (flags & PROFX_SNAPSHOT_SAMPLES)
	                && copy_samples(tsd, snap, NULL))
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
