#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_leases.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_timeline.h"

#define NSETS 128
#define NWAYS 4
/* A full set takes one in this many of the stacks that it is offered. */
#define PATIENCE 8

/* It holds one reference to its stack, which stands for those of its samples. */
typedef struct lease_s {
	/* Samples with a lower id were taken before it began. */
	uint64_t first_id;
	/* The stack's timeline has `live` up to this tick. */
	uint64_t       tick;
	uint32_t       epoch;
	uint32_t       peak_generation;
	profx_counts_t live;
	profx_counts_t total;
	profx_counts_t peak;
} lease_t;

typedef struct set_s {
	/* NULL for a way that is free. */
	profx_stack_t *stacks[NWAYS];
	uint32_t       hashes[NWAYS];
} set_t;

typedef struct profx_leases_s {
	unsigned noffers;
	set_t    sets[NSETS];
	lease_t  leases[NSETS][NWAYS];
} profx_leases_t;

/* Under the shard's lock.  Returns NULL if no stack with this hash is leased. */
JEMALLOC_ALWAYS_INLINE lease_t *
find(profx_leases_t *table, uint32_t hash, profx_stack_t **r_stack) {
	for (unsigned way = 0; table != NULL && way < NWAYS; way++) {
		const set_t *set = &table->sets[hash % NSETS];
		if (set->hashes[way] == hash && set->stacks[way] != NULL) {
			*r_stack = set->stacks[way];
			return &table->leases[hash % NSETS][way];
		}
	}
	return NULL;
}

JEMALLOC_ALWAYS_INLINE void
save_peak(lease_t *lease, uint32_t generation) {
	profx_peak_save(
	    generation, &lease->peak_generation, &lease->peak, &lease->live);
}

/* Under the locks of the shard and the stripe. */
static void
add_to_timeline(lease_t *lease, profx_stack_t *stack, uint64_t tick) {
	if (stack->epoch == lease->epoch) {
		profx_timeline_save(stack, tick);
		profx_timeline_add(stack, lease->tick, lease->live.bytes);
	}
	uint64_t changed = profx_tick_changed(stack);
	lease->tick = tick > changed ? tick : changed;
}

/* Comes before a change to the lease's live counts. */
JEMALLOC_ALWAYS_INLINE void
save_live(lease_t *lease, profx_stack_t *stack, uint64_t tick) {
	save_peak(lease, profx_peak_generation());
	if (!profx_has_point(lease->tick, tick)) {
		return;
	}
	if (lease->live.bytes == 0) {
		lease->tick = tick;
	} else {
		profx_stripe_t *stripe = profx_stripe_of(stack->hash);
		profx_lock(&stripe->lock);
		add_to_timeline(lease, stack, tick);
		profx_unlock(&stripe->lock);
	}
}

profx_stack_t *
profx_lease_add(profx_place_t place, const prof_bt_t *bt, uint32_t hash,
    size_t epoch, const profx_counts_t *counts) {
	profx_shard_t *shard = &profx_shards[place.run->shard];
	profx_stack_t *stack = NULL;
	profx_lock(&shard->lock);
	lease_t *lease = find(shard->leases, hash, &stack);
	if (lease == NULL || place.sample->id < lease->first_id
	    || lease->epoch != (uint32_t)epoch || epoch != profx_epoch()
	    || !profx_stack_is(stack, bt)) {
		profx_unlock(&shard->lock);
		return NULL;
	}
	save_live(lease, stack, profx_tick_at(place.sample->time, lease->tick));
	profx_counts_add(&lease->live, counts);
	profx_counts_add(&lease->total, counts);
	if (profx_opt_peak) {
		profx_peak_rise(shard, lease->epoch, counts, place.sample->time);
	}
	profx_unlock(&shard->lock);
	return stack;
}

bool
profx_lease_sub(profx_shard_t *shard, const profx_sample_t *sample,
    const profx_counts_t *counts, uint64_t now) {
	profx_stack_t *stack = NULL;
	profx_lock(&shard->lock);
	lease_t *lease = find(shard->leases, sample->hash, &stack);
	bool     found = lease != NULL && sample->id >= lease->first_id;
	if (found) {
		/* A set has one lease for each hash, so this is the sample's. */
		assert(stack == atomic_load_p(&sample->stack, ATOMIC_RELAXED));
		save_live(lease, stack, profx_tick(now));
		profx_counts_sub(&lease->live, counts);
		if (profx_opt_peak && lease->epoch == (uint32_t)profx_epoch()) {
			profx_peak_fall(
			    shard, lease->epoch, counts, sample->lg_sample);
		}
	}
	profx_unlock(&shard->lock);
	return found;
}

/*
 * Under the shard's lock.  If this drops the stack's last reference, the stack
 * either has a total or is of an old epoch, whose sweep is yet to come.
 */
static void
end_lease(profx_leases_t *table, unsigned index, unsigned way) {
	profx_stack_t *stack = table->sets[index].stacks[way];
	lease_t       *lease = &table->leases[index][way];
	if (stack == NULL) {
		return;
	}
	table->sets[index].stacks[way] = NULL;
	uint64_t        tick = profx_tick(profx_now_coarse());
	profx_stripe_t *stripe = profx_stripe_of(stack->hash);
	profx_lock(&stripe->lock);
	stack->refs += (size_t)lease->live.samples - 1;
	add_to_timeline(lease, stack, tick);
	if (stack->epoch == lease->epoch && profx_opt_peak) {
		uint32_t generation = profx_peak_generation();
		save_peak(lease, generation);
		profx_peak_save(generation, &stack->peak_generation,
		    &stack->u.peak, &stack->live);
		profx_counts_add(&stack->u.peak, &lease->peak);
	}
	if (stack->epoch == lease->epoch) {
		profx_counts_add(&stack->total, &lease->total);
		profx_counts_add(&stack->live, &lease->live);
	}
	profx_unlock(&stripe->lock);
}

/* Under the shard's lock. */
static void
begin_lease(profx_shard_t *shard, profx_stack_t *stack) {
	profx_leases_t *table = shard->leases;
	unsigned        index = stack->hash % NSETS, way = 0;
	set_t          *set = &table->sets[index];
	profx_stack_t  *other;
	if (find(table, stack->hash, &other) != NULL) {
		return;
	}
	while (way < NWAYS && set->stacks[way] != NULL) {
		way++;
	}
	if (way == NWAYS) {
		if (++table->noffers % PATIENCE != 0) {
			return;
		}
		way = table->noffers / PATIENCE % NWAYS;
		end_lease(table, index, way);
	}

	/* A reset that comes after this finds the lease, by the shard's lock. */
	uint32_t        epoch = (uint32_t)profx_epoch();
	profx_stripe_t *stripe = profx_stripe_of(stack->hash);
	profx_lock(&stripe->lock);
	bool granted = stack->epoch == epoch && stack->total.samples != 0;
	stack->refs += granted;
	profx_unlock(&stripe->lock);
	if (granted) {
		lease_t *lease = &table->leases[index][way];
		memset(lease, 0, sizeof(*lease));
		lease->first_id = (shard->nids + 1) * PROFX_NSHARDS;
		lease->epoch = epoch;
		set->stacks[way] = stack;
		set->hashes[way] = stack->hash;
	}
}

void
profx_lease_offer(tsd_t *tsd, profx_shard_t *shard, profx_stack_t *stack) {
	profx_leases_t *table = NULL;
	profx_lock(&shard->lock);
	if (shard->leases == NULL) {
		profx_unlock(&shard->lock);
		table = (profx_leases_t *)profx_alloc(tsd, sizeof(*table));
		if (table == NULL) {
			return;
		}
		memset(table, 0, offsetof(profx_leases_t, leases));
		profx_lock(&shard->lock);
		if (shard->leases == NULL) {
			shard->leases = table;
			table = NULL;
		}
	}
	begin_lease(shard, stack);
	profx_unlock(&shard->lock);
	if (table != NULL) {
		profx_dalloc(tsd, table, sizeof(*table));
	}
}

static void
end_set(profx_leases_t *table, unsigned index) {
	for (unsigned way = 0; way < NWAYS; way++) {
		end_lease(table, index, way);
	}
}

void
profx_leases_end(void) {
	for (unsigned i = 0, n = profx_shards_used(); i < n; i++) {
		profx_shard_t *shard = &profx_shards[i];
		bool           has_table = true;
		for (unsigned index = 0; has_table && index < NSETS; index++) {
			profx_lock(&shard->lock);
			has_table = shard->leases != NULL;
			if (has_table) {
				end_set(shard->leases, index);
			}
			profx_unlock(&shard->lock);
		}
	}
}

void
profx_leases_free(tsd_t *tsd) {
	/* After this, few are left to end under one hold of the lock. */
	profx_leases_end();
	for (unsigned i = 0, n = profx_shards_used(); i < n; i++) {
		profx_shard_t *shard = &profx_shards[i];
		profx_lock(&shard->lock);
		profx_leases_t *table = shard->leases;
		for (unsigned index = 0; table != NULL && index < NSETS; index++) {
			end_set(table, index);
		}
		shard->leases = NULL;
		profx_unlock(&shard->lock);
		if (table != NULL) {
			profx_dalloc(tsd, table, sizeof(*table));
		}
	}
}
