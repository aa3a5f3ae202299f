#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"

/*
 * One count of the live bytes would be written by every sample of every thread.
 * So `granted` is the live bytes plus the credit that the shards hold.  A free
 * adds to its shard's credit, and a sample draws on that.  Since granted stays
 * below the height at which the mark would move, such a sample cannot be a new
 * peak.  Any other takes the lock, and if granted then goes over that height, it
 * calls in all credit to learn the true count.
 *
 * Credit is indexed by the epoch's parity, because a thread can still be adding
 * to the old epoch's after a reset.  By the next reset, the sweep has taken
 * every shard's and stripe's lock, so that thread is done.
 */

/*
 * The mark moves once the heap is 1/64 above it.  At every new byte, it would
 * move all through any snapshot of a growing heap.
 */
#define LG_STEP 6
/* A shard is given this many samples' worth ahead, and may hold twice that. */
#define CREDIT_SAMPLES 8
#define CREDIT_BYTES_MIN (ZU(64) << 10)

PROFX_HOT_DATA bool profx_opt_peak = false;

/* These two change under the lock. */
PROFX_HOT_DATA atomic_zu_t profx_peak_generations;
static atomic_zu_t         peak_time;

PROFX_HOT_DATA static struct {
	JEMALLOC_ALIGNED(CACHELINE) profx_lock_t lock;
	uint32_t epoch;
	size_t   granted;
	size_t   mark;
} heap;

static void
move_mark(uint64_t now) {
	heap.mark = heap.granted;
	atomic_store_zu(
	    &peak_time, (size_t)(now / PROFX_NS_PER_TICK), ATOMIC_RELAXED);
	atomic_fetch_add_zu(&profx_peak_generations, 1, ATOMIC_RELAXED);
}

static JEMALLOC_NOINLINE void
call_in_credit(void) {
	for (unsigned i = 0, n = profx_shards_used(); i < n; i++) {
		atomic_zu_t *credit = &profx_shards[i].credit[heap.epoch & 1];
		if (atomic_load_zu(credit, ATOMIC_RELAXED) != 0) {
			heap.granted -= atomic_exchange_zu(
			    credit, 0, ATOMIC_RELAXED);
		}
	}
}

static JEMALLOC_NOINLINE void
grant(uint32_t epoch, atomic_zu_t *credit, size_t bytes, uint64_t now) {
	profx_lock(&heap.lock);
	if (epoch == heap.epoch) {
		size_t height = heap.mark + (heap.mark >> LG_STEP);
		heap.granted += bytes;
		if (heap.granted > height) {
			call_in_credit();
		}
		if (heap.granted > height) {
			move_mark(now);
		} else {
			size_t ahead = (height - heap.granted)
			    / (2 * profx_shards_used());
			if (ahead / CREDIT_SAMPLES > bytes) {
				ahead = CREDIT_SAMPLES * bytes;
			}
			heap.granted += ahead;
			atomic_fetch_add_zu(credit, ahead, ATOMIC_RELAXED);
		}
	}
	profx_unlock(&heap.lock);
}

/* Takes back all of a shard's credit but keep. */
static JEMALLOC_NOINLINE void
take_back(uint32_t epoch, atomic_zu_t *credit, size_t keep) {
	profx_lock(&heap.lock);
	if (epoch == heap.epoch) {
		size_t held = atomic_exchange_zu(credit, 0, ATOMIC_RELAXED);
		keep = keep < held ? keep : held;
		heap.granted -= held - keep;
		atomic_fetch_add_zu(credit, keep, ATOMIC_RELAXED);
	}
	profx_unlock(&heap.lock);
}

PROFX_HOT void
profx_peak_rise(profx_shard_t *shard, uint32_t epoch,
    const profx_counts_t *counts, uint64_t now) {
	atomic_zu_t *credit = &shard->credit[epoch & 1];
	size_t       bytes = (size_t)counts->bytes;
	size_t       held = atomic_load_zu(credit, ATOMIC_RELAXED);
	do {
		if (held < bytes) {
			grant(epoch, credit, bytes, now);
			return;
		}
	} while (!atomic_compare_exchange_weak_zu(
	    credit, &held, held - bytes, ATOMIC_RELAXED, ATOMIC_RELAXED));
}

PROFX_HOT void
profx_peak_fall(profx_shard_t *shard, uint32_t epoch,
    const profx_counts_t *counts, unsigned lg_sample) {
	atomic_zu_t *credit = &shard->credit[epoch & 1];
	size_t       bytes = (size_t)counts->bytes;
	size_t held = atomic_fetch_add_zu(credit, bytes, ATOMIC_RELAXED) + bytes;
	size_t usual = (ZU(CREDIT_SAMPLES) << (lg_sample < 26 ? lg_sample : 26))
	    + CREDIT_BYTES_MIN;
	if (unlikely(held > 2 * usual)) {
		take_back(epoch, credit, usual);
	}
}

void
profx_peak_reset(void) {
	uint64_t now = profx_now();
	profx_lock(&heap.lock);
	call_in_credit();
	move_mark(now);
	profx_unlock(&heap.lock);
}

void
profx_peak_status(je_prof_status_t *status) {
	status->peak_generation = atomic_load_zu(
	    &profx_peak_generations, ATOMIC_RELAXED);
	status->peak_time = (uint64_t)atomic_load_zu(&peak_time, ATOMIC_RELAXED)
	    * PROFX_NS_PER_TICK;
}

void
profx_peak_begin(size_t epoch, uint64_t now) {
	profx_lock(&heap.lock);
	heap.epoch = (uint32_t)epoch;
	call_in_credit();
	heap.granted = 0;
	move_mark(now);
	profx_unlock(&heap.lock);
}

void
profx_peak_prefork(void) {
	profx_lock(&heap.lock);
}

void
profx_peak_postfork(void) {
	profx_unlock(&heap.lock);
}
