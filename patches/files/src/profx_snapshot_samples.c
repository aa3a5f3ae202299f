#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/internal/profx_snapshot.h"
#include "jemalloc/internal/profx_stacks.h"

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
	copied_t copy = {stack, sample->tdata->thr_uid,
	    profx_place_counted_size(place), sample->hash, sample->lg_sample,
	    sample->id, 0, sample->time};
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

JEMALLOC_NOINLINE bool
profx_snapshot_copy_samples(
    tsd_t *tsd, profx_snapshot_t *snap, profx_rows_t *rows) {
	sample_walk_t walk;
	walk.snap = snap;
	walk.rows = rows;
	walk.len = walk.lg_sample = 0;
	memset(&walk.counts, 0, sizeof(walk.counts));
	return profx_slots_scan(tsd, copy_sample, add_samples, &walk);
}

void
profx_snapshot_link_samples(profx_snapshot_t *snap) {
	for (profx_reader_t reader = profx_reader(&snap->samples);
	     profx_read(&reader);) {
		const profx_row_t *row = (const profx_row_t *)(uintptr_t)
		                             reader.words[SAMPLE_WORDS];
		uint64_t id = row->key == 0 ? row->u.stack_id : 0;
		memcpy((char *)reader.words + offsetof(je_prof_sample_t, stack_id),
		    &id, sizeof(id));
	}
}
