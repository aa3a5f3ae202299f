#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_census.h"
#include "jemalloc/internal/profx_leases.h"
#include "jemalloc/internal/profx_lifetimes.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/internal/profx_stacks.h"
#include "jemalloc/internal/profx_timeline.h"

typedef struct sample_walk_s {
	int (*give)(void *, const profx_census_sample_t *);
	void                 *opaque;
	size_t                epoch;
	unsigned              len;
	profx_census_sample_t samples[PROFX_SCAN_STEP];
	uint8_t               lg_samples[PROFX_SCAN_STEP];
} sample_walk_t;

static void
copy_sample(void *arg, profx_place_t place) {
	sample_walk_t        *walk = (sample_walk_t *)arg;
	const profx_sample_t *sample = place.sample;
	if (sample->tdata->sampler.epoch == walk->epoch) {
		const profx_stack_t *stack = (const profx_stack_t *)atomic_load_p(
		    &sample->stack, ATOMIC_RELAXED);
		profx_census_sample_t copy = {stack->id, sample->time,
		    profx_place_usize(place), 0.0,
		    place.run->cls == 0 ? 0 : (uintptr_t)sample->u.proxy};
		walk->lg_samples[walk->len] = sample->lg_sample;
		walk->samples[walk->len++] = copy;
	}
}

static bool
give_samples(void *arg) {
	sample_walk_t *walk = (sample_walk_t *)arg;
	for (unsigned i = 0; i < walk->len; i++) {
		profx_census_sample_t *sample = &walk->samples[i];
		profx_counts_t         counts;
		profx_counts_of(&counts, (size_t)sample->size, walk->lg_samples[i]);
		sample->weight = profx_objects(counts.objs_shifted);
		if (walk->give(walk->opaque, sample) != 0) {
			return true;
		}
	}
	walk->len = 0;
	return false;
}

int
profx_census_samples(
    int (*give)(void *, const profx_census_sample_t *), void *opaque) {
	sample_walk_t walk;
	walk.give = give;
	walk.opaque = opaque;
	walk.epoch = profx_epoch();
	walk.len = 0;
	return profx_slots_scan(tsd_fetch(), copy_sample, give_samples, &walk)
	    ? ECANCELED
	    : 0;
}

/******************************************************************************/

/* A stack's id and its lifetimes. */
#define LIFETIME_WORDS 2

static size_t
lifetime_words(void *arg, const profx_stack_t *stack) {
	(void)arg;
	(void)stack;
	return 1 + LIFETIME_WORDS;
}

static void
copy_lifetimes(void *tape, const profx_stack_t *stack) {
	uint32_t longest = atomic_load_u32(&stack->lifetimes, ATOMIC_RELAXED);
	if (longest != 0) {
		uint64_t *words = profx_tape_append(
		    (profx_tape_t *)tape, 0, LIFETIME_WORDS);
		words[0] = stack->id;
		words[1] = longest;
	}
}

int
profx_census_lifetimes(int (*give)(void *, uint64_t, uint64_t), void *opaque) {
	profx_tape_t tape = {NULL, NULL, 0};
	int err = profx_stacks_scan(&tape, lifetime_words, copy_lifetimes, &tape)
	    ? ENOMEM
	    : 0;
	for (profx_reader_t reader = profx_reader(&tape);
	     err == 0 && profx_read(&reader);) {
		for (uint64_t rest = reader.words[1]; err == 0 && rest != 0; rest >>= 8) {
			if ((uint8_t)rest != 0
			    && give(opaque, reader.words[0],
			           profx_lifetime_ns((uint8_t)rest))
			        != 0) {
				err = ECANCELED;
			}
		}
	}
	profx_tape_free(&tape);
	return err;
}

/******************************************************************************/

#define TIMELINE_WORDS PROFX_WORDS(sizeof(profx_timeline_t))

typedef struct timeline_walk_s {
	profx_tape_t tape;
	uint32_t     epoch;
} timeline_walk_t;

static uint64_t
peak_bytes(const profx_stack_t *stack) {
	return profx_opt_peak ? profx_peak_counts(stack)->bytes : 0;
}

static size_t
timeline_words(void *arg, const profx_stack_t *stack) {
	(void)arg;
	(void)stack;
	return 1 + TIMELINE_WORDS;
}

static void
copy_timeline(void *arg, const profx_stack_t *stack) {
	timeline_walk_t *walk = (timeline_walk_t *)arg;
	if (stack->epoch != walk->epoch || stack->libraries == PROFX_SET_TALLY
	    || (stack->cell == PROFX_CELL_NONE && stack->live.bytes == 0
	        && peak_bytes(stack) == 0)) {
		return;
	}
	profx_timeline_t timeline;
	timeline.stack_id = stack->id;
	timeline.live = stack->live.bytes;
	timeline.peak = peak_bytes(stack);
	profx_timeline_copy(stack, &timeline);
	memcpy(profx_tape_append(&walk->tape, 0, TIMELINE_WORDS), &timeline,
	    sizeof(timeline));
}

int
profx_census_timelines(
    int (*give)(void *, const profx_timeline_t *), void *opaque) {
	timeline_walk_t walk = {{NULL, NULL, 0}, (uint32_t)profx_epoch()};
	profx_leases_end();
	int err = profx_stacks_scan(&walk.tape, timeline_words, copy_timeline, &walk)
	    ? ENOMEM
	    : 0;
	for (profx_reader_t reader = profx_reader(&walk.tape);
	     err == 0 && profx_read(&reader);) {
		profx_timeline_t timeline;
		memcpy(&timeline, reader.words, sizeof(timeline));
		err = give(opaque, &timeline) != 0 ? ECANCELED : 0;
	}
	profx_tape_free(&walk.tape);
	return err;
}

uintptr_t
profx_census_proxy(uintptr_t address) {
	const void *object = (const void *)address;
	return profx_is_slot(object) ? (uintptr_t)profx_slot_proxy(object) : 0;
}
