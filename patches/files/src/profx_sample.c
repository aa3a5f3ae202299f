#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/ehooks.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/prof_sys.h"
#include "jemalloc/internal/profx_accum.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_heavy.h"
#include "jemalloc/internal/profx_hooks.h"
#include "jemalloc/internal/profx_leases.h"
#include "jemalloc/internal/profx_lifetimes.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_packed.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_sample.h"
#include "jemalloc/internal/profx_timeline.h"
#include "jemalloc/internal/profx_upstream.h"

#ifdef __GNUC__
#	define CALLER() __builtin_return_address(0)
#else
#	define CALLER() NULL
#endif

/* Hooks get a stack of up to this many frames without an allocation. */
#define LOCAL_FRAMES (VARIABLE_ARRAY_SIZE_MAX / sizeof(void *))

JET_MUTABLE uint64_t profx_cold_ns = 20000;

/* An object that is being sampled or freed. */
typedef struct object_s {
	const void *ptr;
	/* The size that was asked for. */
	size_t size;
	size_t usize;
	/* NULL for a slot, for another allocator's object, and in a free. */
	edata_t *edata;
} object_t;

JEMALLOC_ALWAYS_INLINE profx_stack_t *
stack_of(const profx_sample_t *sample) {
	return (profx_stack_t *)atomic_load_p(&sample->stack, ATOMIC_RELAXED);
}

/******************************************************************************/
/* Hooks. */

JEMALLOC_ALWAYS_INLINE bool
anyone_listens(void) {
	return profx_event_hook() != NULL || profx_upstream_wanted();
}

/* They get frames of their own, since a hook can set off another backtrace. */
PROFX_HOT static JEMALLOC_NOINLINE void
announce(tsd_t *tsd, int kind, const profx_sample_t *sample,
    const object_t *object, const profx_counts_t *counts) {
	const profx_stack_t *stack = stack_of(sample);
	size_t               nlocal = stack->len < LOCAL_FRAMES ? stack->len
	                                                        : LOCAL_FRAMES;
	VARIABLE_ARRAY(void *, local, nlocal);
	prof_bt_t bt = {local, stack->len, stack->libraries};
	if (bt.len > nlocal) {
		bt.vec = (void **)profx_alloc(tsd, bt.len * sizeof(void *));
	}
	if (bt.vec != NULL) {
		PROFX_UNPACK(void *, bt.vec, stack->words, bt.len);
	} else {
		/* An event with no stack is better than one that is missing. */
		local[0] = (void *)PROFX_NAME_NO_STACK;
		bt.vec = local;
		bt.len = 1;
	}

	bool            freed = kind == JE_PROF_EVENT_FREE;
	je_prof_event_t event = {kind,
	    {sample->id, stack->id, sample->tdata->thr_uid, sample->time,
	        (size_t)counts->sampled_bytes,
	        profx_objects(counts->objs_shifted)},
	    freed ? profx_now() : sample->time, (uintptr_t)object->ptr,
	    object->size, (const uintptr_t *)bt.vec, bt.len};
	if (freed && profx_upstream_wanted()) {
		profx_upstream_free(tsd, object->ptr, object->size, object->usize,
		    sample->tdata, &bt, event.time - sample->time);
	}
	profx_event(tsd, &event, bt.libraries);
	if (!freed && profx_upstream_wanted()) {
		profx_upstream_alloc(tsd, object->ptr, object->size,
		    object->usize, object->edata, &bt);
	}
	if (bt.vec != local) {
		profx_dalloc(tsd, bt.vec, bt.len * sizeof(void *));
	}
}

/******************************************************************************/
/* The distance to the next sample. */

PROFX_HOT void
profx_sample_after(tsd_t *tsd, uint64_t distance) {
	te_ctx_t ctx;
	te_ctx_get(tsd, &ctx, true);
	uint64_t  last_event = te_ctx_last_event_get(&ctx);
	uint64_t *waits = tsd_te_datap_get_unsafe(tsd)->alloc_wait;
	/* Only counters that were set by hand, as in a test, are this far apart. */
	if (unlikely(
	        te_ctx_current_bytes_get(&ctx) - last_event >= TE_MAX_INTERVAL)) {
		return;
	}
#ifdef JEMALLOC_PROF
	waits[te_alloc_prof_sample] = te_ctx_current_bytes_get(&ctx)
	    - last_event + distance;
#endif
	/* An event that is off has a wait of 0, which wraps around here. */
	uint64_t least = TE_MAX_INTERVAL;
	for (unsigned i = 0; i < te_alloc_count; i++) {
		least = waits[i] - 1 < least ? waits[i] : least;
	}
	/* te_ctx_next_event_set(), without its call. */
	uint64_t next = last_event + least;
	*ctx.next_event = next;
	te_ctx_next_event_fast_set(
	    &ctx, tsd_fast(tsd) && next <= TE_NEXT_EVENT_FAST_MAX ? next : 0);
}

/*
 * Draws it here, so that thread_alloc_event() need not go through the table of
 * events.  Dumps by interval hang on that, though.
 */
JEMALLOC_ALWAYS_INLINE void
restart_countdown(tsd_t *tsd, size_t usize, unsigned lg_sample) {
	if (prof_interval == 0
	    && atomic_load_zu(&profx_dump_interval, ATOMIC_RELAXED) == 0) {
		tsd_profxp_get(tsd)->interval_counted =
		    tsd_thread_allocated_get(tsd) + usize;
		profx_sample_after(tsd,
		    usize
		        + profx_draw_distance(
		            tsd_prng_statep_get(tsd), lg_sample));
	}
}

/******************************************************************************/
/* Sampling. */

/* Comes before a change to the stack's live counts, under its lock. */
JEMALLOC_ALWAYS_INLINE void
save_live(profx_stack_t *stack, uint64_t tick) {
	if (profx_opt_peak) {
		profx_peak_save(profx_peak_generation(), &stack->peak_generation,
		    &stack->u.peak, &stack->live);
	}
	profx_timeline_save(stack, tick);
}

/* Counts a new sample in its stack, which it returns; NULL if that cannot be. */
JEMALLOC_ALWAYS_INLINE profx_stack_t *
count_in_stack(tsd_t *tsd, profx_place_t place, const prof_bt_t *bt,
    uint32_t hash, size_t epoch, const profx_counts_t *counts, bool may_lease) {
	profx_shard_t *shard = &profx_shards[place.run->shard];
	profx_stack_t *stack = profx_stack_hold(tsd, bt, hash);
	if (unlikely(stack == NULL)) {
		return NULL;
	}
	bool current = epoch == profx_epoch();
	if (unlikely(current && stack->epoch != (uint32_t)epoch)) {
		stack->epoch = (uint32_t)epoch;
		memset(&stack->live, 0, sizeof(stack->live));
		stack->total = stack->u.peak = stack->live;
		profx_timeline_clear(stack);
	}
	bool has_total = current && stack->total.samples != 0;
	if (likely(has_total)) {
		profx_counts_add(&stack->total, counts);
	} else if (current && (profx_opt_totals_max != 0 || opt_prof_accum)) {
		profx_heavy_add(stack, counts, place.sample->lg_sample);
	}
	if (current) {
		save_live(stack,
		    profx_tick_at(place.sample->time, profx_tick_changed(stack)));
		profx_counts_add(&stack->live, counts);
	}
	if (current && profx_opt_peak) {
		profx_peak_rise(shard, stack->epoch, counts, place.sample->time);
	}
	profx_unlock(&profx_stripe_of(hash)->lock);
	if (may_lease && has_total) {
		profx_lease_offer(tsd, shard, stack);
	}
	return stack;
}

/* Each of these pages costs a walk of the page tables, and walks can overlap. */
PROFX_HOT void
profx_sample_begin(tsd_t *tsd) {
	const prof_tdata_t *tdata = tsd_prof_tdata_get(tsd);
	profx_prefetch_code(PROFX_PAGE_MIN);
	profx_prefetch(&profx_current_epoch);
	profx_unwind_prefetch_pages();
	profx_prefetch(&profx_shards[tdata->sampler.shard]);
	profx_prefetch(tdata->sampler.last_run);
}

/* Where a sampled object is to live. */
typedef enum {
	home_extent,
	/* A new slot, for which the object is the proxy. */
	home_slot,
	home_slot_with_contents,
	/* Where another allocator has put it. */
	home_foreign
} home_t;

/* Puts a sample on record, and updates object->ptr.  Returns NULL if it cannot. */
JEMALLOC_ALWAYS_INLINE profx_sample_t *
record_sample(tsd_t *tsd, object_t *object, home_t home, void *caller) {
	if (profx_upstream_wanted() && opt_prof_sys_thread_name) {
		prof_sys_thread_name_fetch(tsd);
	}
	prof_tdata_t *tdata = tsd_prof_tdata_get(tsd);
	if (unlikely(tdata == NULL)) {
		return NULL;
	}
	unsigned lg_sample = (unsigned)tsd_prof_lg_sample_get(tsd);
	uint64_t now = profx_now();
	bool     cold = now - tdata->sampler.last_time > profx_cold_ns;
	tdata->sampler.last_time = now;
	if (cold) {
		profx_prefetch_code(CACHELINE);
		profx_unwind_prefetch(&tdata->unwind);
	}
	prof_bt_t bt = {tdata->vec, 0, 0};
	profx_backtrace(tsd, &bt, caller);
	if (home == home_foreign) {
		profx_backtrace_hide(&bt, tdata->unwind.origin);
	}

	/* Threads compete once they have had to spread over the shards. */
	bool     may_lease = !cold && profx_shards_used() > 1;
	uint32_t hash = profx_stack_hash(&bt);
	if (!may_lease) {
		/* The stripe arrives while a record is found, and then the stack. */
		profx_prefetch_write(profx_stripe_of(hash));
		profx_prefetch(profx_stripe_of(hash)->first_buckets);
	}
	if (cold) {
		profx_unwind_learn(&tdata->unwind, bt.vec, bt.len);
	}
	bool has_slot = home != home_extent && home != home_foreign;
	bool pooled = has_slot && tsd_profxp_get(tsd)->is_picked;
	tsd_profxp_get(tsd)->is_picked = false;
	profx_counts_t counts;
	profx_counts_of(&counts, pooled ? object->size : object->usize, lg_sample);

	/* Making a record can set off a high-water dump, which has to wait. */
	prof_busy_enter(tsd);
	profx_place_t place = profx_place_take(
	    tsd, &tdata->sampler, object->usize, has_slot);
	profx_sample_t *sample = place.sample;
	if (unlikely(sample == NULL)) {
		prof_busy_leave(tsd);
		return NULL;
	}
	if (!may_lease) {
		profx_stack_prefetch(hash);
	}
	sample->time = now;
	sample->pooled = pooled;
	sample->lg_sample = (uint8_t)lg_sample;
	tdata->sampler.last_run = place.run;
	size_t         epoch = tdata->sampler.epoch;
	profx_stack_t *stack = may_lease
	    ? profx_lease_add(place, &bt, hash, epoch, &counts)
	    : NULL;
	sample->leased = stack != NULL;
	if (stack == NULL
	    && unlikely((stack = count_in_stack(
	                     tsd, place, &bt, hash, epoch, &counts, may_lease))
	        == NULL)) {
		profx_place_give(tsd, place);
		prof_busy_leave(tsd);
		return NULL;
	}

	profx_tdata_hold(tdata);
	sample->tdata = tdata;
	sample->hash = hash;
	sample->tallied = unlikely(opt_prof_accum) && epoch == profx_epoch()
	    && profx_tally_add(tsd, tdata, stack, &counts);
	if (home == home_extent) {
		prof_info_set(
		    tsd, object->edata, (prof_tctx_t *)sample, object->size);
	} else if (has_slot) {
		sample->u.proxy = (void *)object->ptr;
		sample->size_or_index = (uint16_t)object->size;
		object->ptr = profx_place_slot(place);
		if (home == home_slot_with_contents) {
			memcpy((void *)object->ptr, sample->u.proxy,
			    object->usize);
		}
	}
	atomic_store_p(&sample->stack, stack, ATOMIC_RELEASE);
	profx_timeline_stock(tsd);
	prof_busy_leave(tsd);

	if (anyone_listens()) {
		announce(tsd, JE_PROF_EVENT_ALLOC, sample, object, &counts);
	}
	if (home != home_foreign) {
		restart_countdown(tsd, object->usize, lg_sample);
	}
	return sample;
}

static void *promote(
    tsd_t *tsd, void *ptr, size_t size, size_t usize, void *caller);

/*
 * Returns the object's address.  Its callers jump here, since each frame of ours
 * is one more to unwind.
 */
PROFX_HOT static JEMALLOC_NOINLINE void *
take_sample(tsd_t *tsd, void *ptr, size_t size, size_t usize, home_t home,
    void *caller) {
	object_t object = {ptr, size, usize,
	    home == home_extent
	        ? emap_edata_lookup(tsd_tsdn(tsd), &arena_emap_global, ptr)
	        : NULL};
	if (home == home_foreign) {
		unreachable();
	}
	if (likely(record_sample(tsd, &object, home, caller) != NULL)) {
		return (void *)object.ptr;
	}
	if (home != home_extent) {
		return promote(tsd, ptr, size, usize, caller);
	}
	large_prof_tctx_reset(object.edata);
	return ptr;
}

PROFX_HOT JEMALLOC_NOINLINE void
profx_sample_extent(tsd_t *tsd, const void *ptr, size_t size, size_t usize) {
	take_sample(tsd, (void *)ptr, size, usize, home_extent, CALLER());
}

#ifdef PROFX_GUEST
PROFX_HOT void *
profx_sample_foreign(tsd_t *tsd, const profx_origin_t *origin, const void *ptr,
    size_t size, size_t usize) {
	profx_unwind_thread_t *unwind = &tsd_prof_tdata_get(tsd)->unwind;
	object_t               object = {ptr, size, usize, NULL};
	unwind->origin = origin;
	void *record = record_sample(tsd, &object, home_foreign, NULL);
	unwind->origin = NULL;
	return record;
}
#endif

/* Whether it is all the same to the program where the arena's memory is. */
static bool
is_ordinary(const arena_t *arena) {
	return arena != NULL && arena_is_auto(arena)
	    && ehooks_are_default(arena_get_ehooks(arena));
}

JEMALLOC_ALWAYS_INLINE bool
has_custom_arenas(void) {
	return unlikely(
	    atomic_load_b(&profx_region.custom_arenas, ATOMIC_RELAXED));
}

static JEMALLOC_NOINLINE bool
will_be_ordinary(tsd_t *tsd, unsigned arena_ind) {
	return is_ordinary(arena_ind == ARENA_IND_AUTOMATIC
	        ? arena_choose(tsd, NULL)
	        : arena_get(tsd_tsdn(tsd), arena_ind, false));
}

static JEMALLOC_NOINLINE bool
is_in_ordinary(tsd_t *tsd, const void *ptr) {
	return is_ordinary(iaalloc(tsd_tsdn(tsd), ptr));
}

PROFX_HOT bool
profx_slot_suits(tsd_t *tsd, size_t usize, unsigned arena_ind) {
	if (usize >= PROFX_SLOT_LIMIT || !sz_can_use_slab(usize)
	    || !atomic_load_b(&profx_region.has_room, ATOMIC_RELAXED)
	    || (profx_upstream_wanted() && profx_upstream_needs_extent())) {
		return false;
	}
	return !has_custom_arenas() || will_be_ordinary(tsd, arena_ind);
}

/* For an object that gets no slot after all: moves it to pages of its own. */
static JEMALLOC_NOINLINE void *
promote(tsd_t *tsd, void *ptr, size_t size, size_t usize, void *caller) {
	tsdn_t *tsdn = tsd_tsdn(tsd);
	size_t  bumped = sz_sa2u(usize, PROF_SAMPLE_ALIGNMENT);
	void   *moved = ipalloct_explicit_slab(tsdn, bumped,
	      PROF_SAMPLE_ALIGNMENT, /* zero */ false, /* slab */ false, NULL,
	      iaalloc(tsdn, ptr));
	if (moved == NULL) {
		return ptr;
	}
	memcpy(moved, ptr, usize);
	idalloctm(tsdn, ptr, NULL, NULL, false, true);
	arena_prof_promote(tsdn, moved, usize, bumped);
	return take_sample(tsd, moved, size, usize, home_extent, caller);
}

PROFX_HOT JEMALLOC_NOINLINE void *
profx_sample_small(tsd_t *tsd, void *ptr, size_t size, size_t usize, bool copy) {
	/* A thread cache can hold blocks of any arena, which may then be reset. */
	if (has_custom_arenas() && !is_in_ordinary(tsd, ptr)) {
		return promote(tsd, ptr, size, usize, CALLER());
	}
	return take_sample(tsd, ptr, size, usize,
	    copy ? home_slot_with_contents : home_slot, CALLER());
}

/******************************************************************************/
/* Freeing. */

/* Only this call may change the record, so it is read without the lock. */
PROFX_HOT static JEMALLOC_NOINLINE void
free_sample(tsd_t *tsd, profx_place_t place, const void *ptr, size_t size) {
	const profx_sample_t sample = *place.sample;
	profx_stack_t       *stack = stack_of(&sample);
	profx_stripe_t      *stripe = profx_stripe_of(sample.hash);
	profx_shard_t       *shard = &profx_shards[place.run->shard];
	if (!sample.leased) {
		profx_prefetch_write(stripe);
		profx_prefetch_write(stack);
		profx_prefetch(&stack->total);
		profx_prefetch(&stack->hash);
	}
	profx_prefetch_write(&sample.tdata->sampler);

	object_t       object = {ptr, size, profx_place_usize(place), NULL};
	profx_counts_t counts;
	profx_counts_of(
	    &counts, profx_place_counted_size(place), sample.lg_sample);
	if (anyone_listens()) {
		announce(tsd, JE_PROF_EVENT_FREE, &sample, &object, &counts);
	}

	uint64_t now = profx_now_coarse();
	profx_lifetimes_note(&stack->lifetimes, sample.time, now);

	/* The record goes first: while a scan can see it, it holds the rest. */
	profx_place_give(tsd, place);
	if (unlikely(sample.tallied)) {
		profx_tally_release(tsd, sample.tdata, stack);
	}
	if (!sample.leased || !profx_lease_sub(shard, &sample, &counts, now)) {
		profx_lock(&stripe->lock);
		bool current = sample.tdata->sampler.epoch == profx_epoch();
		if (current) {
			save_live(stack, profx_tick(now));
			profx_counts_sub(&stack->live, &counts);
		}
		if (current && profx_opt_peak) {
			profx_peak_fall(
			    shard, stack->epoch, &counts, sample.lg_sample);
		}
		profx_stack_release(tsd, stack);
	}
	profx_tdata_release(tsd, sample.tdata);
	profx_timeline_stock(tsd);
}

PROFX_HOT void *
profx_free_slot(tsd_t *tsd, void *slot) {
	profx_place_t place = profx_place_of_slot(slot);
	if (unlikely(place.sample == NULL)) {
		safety_check_fail(
		    "Invalid deallocation detected: %p is not a live object, "
		    "possibly because it has been freed already.\n",
		    slot);
		return NULL;
	}
	void *proxy = place.sample->u.proxy;
	if (config_fill && !tsd_fast(tsd) && opt_junk_free) {
		junk_free_callback(slot, place.run->usize);
	}
	free_sample(tsd, place, slot, place.sample->size_or_index);
	return proxy;
}

void
profx_free_extent(tsd_t *tsd, const void *ptr, const prof_info_t *info) {
	free_sample(tsd, profx_place_of_record((profx_sample_t *)info->alloc_tctx),
	    ptr, info->alloc_size);
}

#ifdef PROFX_GUEST
void
profx_free_foreign(tsd_t *tsd, void *record, const void *ptr) {
	profx_place_t place = profx_place_of_record((profx_sample_t *)record);
	free_sample(tsd, place, ptr, profx_place_usize(place));
}
#endif
