#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/internal/sz.h"

/* A run with no slots fills 4 KiB. */
#define BARE_CAPACITY ((4096 - sizeof(profx_run_t)) / sizeof(profx_sample_t))
#define RUN_UNITS_MAX 16
/* What a full run should spend on each object, beside the object itself. */
#define OVERHEAD_GOAL 62
/* A step of a scan looks at no more records than this, free ones included. */
#define SCAN_RECORDS_MAX 256

/* A thread moves on if over one in CONTENDED of its tries has had to wait. */
#define CONTENDED 32
#define CONTENTION_MAX (4 * CONTENDED)

profx_shard_t profx_shards[PROFX_NSHARDS];

/* One less than the number of shards that have been used. */
PROFX_HOT_DATA static atomic_u_t last_shard;
/* For each unit of the region, its profx_run_t or NULL. */
static atomic_p_t unit_runs[PROFX_REGION_UNITS];

PROFX_HOT unsigned
profx_shards_used(void) {
	return atomic_load_u(&last_shard, ATOMIC_ACQUIRE) + 1;
}

/******************************************************************************/
/* Runs.  They are made and freed with no lock held. */

static size_t
run_size(size_t capacity) {
	return sizeof(profx_run_t) + capacity * sizeof(profx_sample_t);
}

JEMALLOC_ALWAYS_INLINE uint32_t
run_len(const profx_run_t *run) {
	return atomic_load_u32(&run->len, ATOMIC_RELAXED);
}

/* The fewest units that meet the goal, or else those that come nearest. */
static unsigned
run_units(size_t usize) {
	size_t   stride = profx_stride(usize), least = SIZE_T_MAX;
	unsigned best = 0;
	for (unsigned n = 1; n <= RUN_UNITS_MAX && least > OVERHEAD_GOAL; n++) {
		size_t capacity = n * PROFX_UNIT / stride;
		if (capacity == 0) {
			continue;
		}
		size_t bytes = n * (PROFX_UNIT + sizeof(atomic_p_t))
		    + sz_s2u(run_size(capacity));
		size_t overhead = (bytes + capacity - 1) / capacity - stride;
		if (overhead < least) {
			least = overhead;
			best = n;
		}
	}
	return best;
}

JEMALLOC_ALWAYS_INLINE atomic_p_t *
unit_entry(const void *slot) {
	return &unit_runs[((uintptr_t)slot - profx_region.base) / PROFX_UNIT];
}

static void
run_register(const profx_run_t *run, profx_run_t *value) {
	for (unsigned i = 0; i < run->nunits; i++) {
		atomic_store_p(unit_entry(run->slots) + i, value, ATOMIC_RELEASE);
	}
}

static JEMALLOC_NOINLINE profx_run_t *
run_new(tsd_t *tsd, unsigned shard, unsigned cls, size_t usize) {
	unsigned nunits = cls == 0 ? 0 : run_units(usize);
	size_t   capacity = cls == 0 ? BARE_CAPACITY
	                             : nunits * PROFX_UNIT / profx_stride(usize);
	char    *slots = NULL;
	if (cls != 0 && (slots = profx_region_take(nunits)) == NULL) {
		return NULL;
	}
	profx_run_t *run = (profx_run_t *)profx_alloc(tsd, run_size(capacity));
	if (run == NULL) {
		if (slots != NULL) {
			profx_region_give(slots, nunits);
		}
		return NULL;
	}
	memset(run, 0, sizeof(*run));
	ql_elm_new(run, link);
	ql_elm_new(run, open_link);
	run->slots = slots;
	run->usize = cls == 0 ? 0 : (uint16_t)usize;
	run->capacity = (uint16_t)capacity;
	run->shard = (uint8_t)shard;
	run->cls = (uint8_t)cls;
	run->nunits = (uint8_t)nunits;
	run_register(run, run);
	return run;
}

static JEMALLOC_NOINLINE void
run_free(tsd_t *tsd, profx_run_t *run) {
	if (run->slots != NULL) {
		run_register(run, NULL);
		profx_region_give(run->slots, run->nunits);
	}
	profx_dalloc(tsd, run, run_size(run->capacity));
}

/* Drops the shard's lock, and frees the run if nothing is left to keep it. */
JEMALLOC_ALWAYS_INLINE void
unlock_and_retire(tsd_t *tsd, profx_shard_t *shard, profx_run_t *run) {
	bool unneeded = run->nused == 0 && !run->spare && run->npins == 0;
	if (unlikely(unneeded)) {
		ql_remove(&shard->runs, run, link);
		ql_remove(&shard->open_runs[run->cls], run, open_link);
	}
	profx_unlock(&shard->lock);
	if (unlikely(unneeded)) {
		run_free(tsd, run);
	}
}

/******************************************************************************/
/* Records. */

/* What sampling has added to the object's size: a proxy, or whole pages. */
JEMALLOC_ALWAYS_INLINE size_t
padding_of(unsigned cls, size_t usize) {
	return cls != 0 ? profx_stride(usize)
	                : PAGE_CEILING(usize) + sz_large_pad - usize;
}

JEMALLOC_NOINLINE void
profx_shard_contended(profx_sampler_t *sampler) {
	sampler->contention += CONTENDED;
	if (sampler->contention <= CONTENTION_MAX) {
		return;
	}
	sampler->contention = 0;
	sampler->shard = (sampler->shard + 1) % PROFX_NSHARDS;
	unsigned last = atomic_load_u(&last_shard, ATOMIC_ACQUIRE);
	while (last < sampler->shard
	    && !atomic_compare_exchange_weak_u(&last_shard, &last,
	        sampler->shard, ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
	}
}

PROFX_HOT profx_place_t
profx_place_take(
    tsd_t *tsd, profx_sampler_t *sampler, size_t usize, bool with_slot) {
	unsigned       cls = with_slot ? sz_size2index(usize) + 1 : 0;
	unsigned       index = sampler->shard;
	profx_shard_t *shard = &profx_shards[index];
	assert(cls < PROFX_NCLASSES);

	if (unlikely(profx_lock(&shard->lock))) {
		profx_shard_contended(sampler);
	} else {
		sampler->contention -= sampler->contention != 0;
	}
	profx_run_t *run = ql_first(&shard->open_runs[cls]);
	if (unlikely(run == NULL)) {
		profx_unlock(&shard->lock);
		if ((run = run_new(tsd, index, cls, usize)) == NULL) {
			profx_place_t none = {NULL, NULL};
			return none;
		}
		profx_lock(&shard->lock);
		/* Behind every scan, so that each comes to an end. */
		ql_head_insert(&shard->runs, run, link);
		ql_head_insert(&shard->open_runs[cls], run, open_link);
	}

	profx_sample_t *sample = run->free;
	if (sample != NULL) {
		run->free = sample->u.next;
	} else {
		uint32_t len = run_len(run);
		sample = &run->samples[len];
		atomic_store_p(&sample->stack, NULL, ATOMIC_RELAXED);
		sample->size_or_index = (uint16_t)len;
		atomic_store_u32(&run->len, len + 1, ATOMIC_RELAXED);
	}
	if (run->spare) {
		run->spare = false;
		shard->spares &= ~(KQU(1) << cls);
	}
	if (++run->nused == run->capacity) {
		ql_remove(&shard->open_runs[cls], run, open_link);
	}
	sample->u.usize = usize;
	sample->id = ++shard->nids * PROFX_NSHARDS + index;
	shard->nsamples++;
	shard->padding_bytes += padding_of(cls, usize);
	profx_unlock(&shard->lock);
	if (with_slot) {
		/* Most objects are soon freed, and that starts here. */
		profx_prefetch(unit_entry(run->slots));
	}
	profx_place_t place = {run, sample};
	return place;
}

PROFX_HOT void
profx_place_give(tsd_t *tsd, profx_place_t place) {
	profx_run_t   *run = place.run;
	profx_shard_t *shard = &profx_shards[run->shard];
	size_t         padding = padding_of(run->cls, profx_place_usize(place));
	uint64_t       class_bit = KQU(1) << run->cls;

	profx_lock(&shard->lock);
	atomic_store_p(&place.sample->stack, NULL, ATOMIC_RELAXED);
	place.sample->u.next = run->free;
	run->free = place.sample;
	if (run->nused-- == run->capacity) {
		ql_head_insert(&shard->open_runs[run->cls], run, open_link);
	}
	/* Without a spare, one sample after another could each make a run. */
	if (run->nused == 0 && (shard->spares & class_bit) == 0) {
		run->spare = true;
		shard->spares |= class_bit;
	}
	shard->nsamples--;
	shard->padding_bytes -= padding;
	/* In a full region, this slot is worth another try. */
	if (unlikely(!atomic_load_b(&profx_region.has_room, ATOMIC_RELAXED))
	    && run->cls != 0) {
		atomic_store_b(&profx_region.has_room, true, ATOMIC_RELAXED);
	}
	unlock_and_retire(tsd, shard, run);
}

/******************************************************************************/
/* Slots. */

/*
 * This takes no lock: the caller owns the object, which keeps its run.  Only for
 * a stray address can it meet a record that is not in use.
 */
PROFX_HOT profx_place_t
profx_place_of_slot(const void *slot) {
	profx_place_t place = {
	    (profx_run_t *)atomic_load_p(unit_entry(slot), ATOMIC_ACQUIRE), NULL};
	if (likely(place.run != NULL)) {
		uint32_t index = (uint32_t)((const char *)slot - place.run->slots)
		    / profx_stride(place.run->usize);
		if (likely(index < run_len(place.run)
		        && atomic_load_p(
		               &place.run->samples[index].stack, ATOMIC_RELAXED)
		            != NULL)) {
			place.sample = &place.run->samples[index];
		}
	}
	return place;
}

void *
profx_slot_proxy(const void *slot) {
	profx_place_t place = profx_place_of_slot(slot);
	return place.sample == NULL ? (void *)slot : place.sample->u.proxy;
}

size_t
profx_slot_usize(const void *slot) {
	profx_place_t place = profx_place_of_slot(slot);
	return place.sample == NULL ? 0 : place.run->usize;
}

/* Under the lock, so that a scan never sees a proxy that has been freed. */
static void
proxy_set(profx_place_t place, void *proxy) {
	profx_shard_t *shard = &profx_shards[place.run->shard];
	profx_lock(&shard->lock);
	place.sample->u.proxy = proxy;
	profx_unlock(&shard->lock);
}

void *
profx_slot_vacate(void *slot) {
	profx_place_t place = profx_place_of_slot(slot);
	void         *proxy = place.sample->u.proxy;
	proxy_set(place, NULL);
	return memcpy(proxy, slot, place.run->usize);
}

void
profx_slot_reoccupy(void *slot, void *proxy) {
	proxy_set(profx_place_of_slot(slot), proxy);
}

/******************************************************************************/
/* All shards. */

/* Visits from *index on, and returns whether that was the rest of the run. */
static bool
scan_step(profx_run_t *run, unsigned *index,
    void (*visit)(void *, profx_place_t), void *arg) {
	unsigned limit = *index + SCAN_RECORDS_MAX;
	limit = limit < run_len(run) ? limit : run_len(run);
	for (unsigned n = 0; *index < limit && n < PROFX_SCAN_STEP; (*index)++) {
		profx_place_t place = {run, &run->samples[*index]};
		profx_prefetch(place.sample + PROFX_SCAN_STEP);
		if (atomic_load_p(&place.sample->stack, ATOMIC_ACQUIRE) != NULL) {
			visit(arg, place);
			n++;
		}
	}
	return *index == run_len(run);
}

static bool
scan_shard(tsd_t *tsd, profx_shard_t *shard,
    void (*visit)(void *, profx_place_t), bool (*flush)(void *), void *arg) {
	profx_lock(&shard->lock);
	profx_run_t *run = ql_first(&shard->runs);
	if (run != NULL) {
		run->npins++;
	}
	profx_unlock(&shard->lock);

	bool stopped = false;
	for (unsigned index = 0; run != NULL;) {
		profx_run_t *current = run;
		profx_lock(&shard->lock);
		if (stopped || scan_step(run, &index, visit, arg)) {
			run = stopped ? NULL : ql_next(&shard->runs, run, link);
			if (run != NULL) {
				run->npins++;
			}
			current->npins--;
			index = 0;
		}
		unlock_and_retire(tsd, shard, current);
		stopped = stopped || flush(arg);
	}
	return stopped;
}

bool
profx_slots_scan(tsd_t *tsd, void (*visit)(void *, profx_place_t),
    bool (*flush)(void *), void *arg) {
	for (unsigned i = 0, n = profx_shards_used(); i < n; i++) {
		if (scan_shard(tsd, &profx_shards[i], visit, flush, arg)) {
			return true;
		}
	}
	return false;
}

static void
trim_class(tsd_t *tsd, profx_shard_t *shard, unsigned cls) {
	profx_lock(&shard->lock);
	/* Runs go to the head when they get room, so a spare is seldom there. */
	profx_run_t *run = (shard->spares >> cls & 1) == 0
	    ? NULL
	    : ql_last(&shard->open_runs[cls], open_link);
	while (run != NULL && !run->spare) {
		run = ql_prev(&shard->open_runs[cls], run, open_link);
	}
	if (run == NULL) {
		profx_unlock(&shard->lock);
		return;
	}
	run->spare = false;
	shard->spares &= ~(KQU(1) << cls);
	unlock_and_retire(tsd, shard, run);
}

void
profx_slots_trim(tsd_t *tsd) {
	for (unsigned i = 0, n = profx_shards_used(); i < n; i++) {
		for (unsigned cls = 0; cls < PROFX_NCLASSES; cls++) {
			trim_class(tsd, &profx_shards[i], cls);
		}
	}
}

void
profx_slots_sum(uint64_t *nsamples, uint64_t *padding_bytes) {
	for (unsigned i = 0, n = profx_shards_used(); i < n; i++) {
		profx_lock(&profx_shards[i].lock);
		*nsamples += profx_shards[i].nsamples;
		*padding_bytes += profx_shards[i].padding_bytes;
		profx_unlock(&profx_shards[i].lock);
	}
}

void
profx_slots_prefork(void) {
	for (unsigned i = 0; i < PROFX_NSHARDS; i++) {
		profx_lock(&profx_shards[i].lock);
	}
}

void
profx_slots_postfork(void) {
	for (unsigned i = 0; i < PROFX_NSHARDS; i++) {
		profx_unlock(&profx_shards[i].lock);
	}
}
