#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_accum.h"

#define KEY(name, tdata, stack)                                                \
	void     *name##_vec[2] = {(void *)(tdata), (void *)(stack)};          \
	prof_bt_t name = {name##_vec, 2, PROFX_SET_TALLY}

bool
profx_tally_add(tsd_t *tsd, prof_tdata_t *tdata, const profx_stack_t *stack,
    const profx_counts_t *counts) {
	KEY(key, tdata, stack);
	uint32_t       hash = profx_stack_hash(&key);
	profx_stack_t *tally = profx_stack_hold(tsd, &key, hash);
	if (tally == NULL) {
		return false;
	}
	if (tally->live.samples == 0) {
		tally->refs++;
		/* With opt.prof_accum, the stack lasts as long as this epoch. */
		tally->epoch = (uint32_t)tdata->sampler.epoch;
		tally->u.tally.hash = stack->hash;
		tally->u.tally.stack = stack;
		tally->u.tally.tdata = tdata;
		tally->u.tally.next = tdata->sampler.tallies;
		tdata->sampler.tallies = tally;
	}
	profx_counts_add(&tally->live, counts);
	profx_unlock(&profx_stripe_of(hash)->lock);
	return true;
}

void
profx_tally_release(
    tsd_t *tsd, const prof_tdata_t *tdata, const profx_stack_t *stack) {
	KEY(key, tdata, stack);
	uint32_t hash = profx_stack_hash(&key);
	profx_lock(&profx_stripe_of(hash)->lock);
	profx_stack_release(tsd, profx_stack_find(&key, hash));
}

void
profx_tallies_release(tsd_t *tsd, prof_tdata_t *tdata) {
	while (tdata->sampler.tallies != NULL) {
		profx_stack_t *tally = tdata->sampler.tallies;
		tdata->sampler.tallies = tally->u.tally.next;
		profx_lock(&profx_stripe_of(tally->hash)->lock);
		profx_stack_release(tsd, tally);
	}
}
