#ifndef JEMALLOC_INTERNAL_PROFX_STACKS_H
#define JEMALLOC_INTERNAL_PROFX_STACKS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_counts.h"
#include "jemalloc/internal/profx_hot.h"
#include "jemalloc/internal/profx_lock.h"
#include "jemalloc/internal/profx_packed.h"
#include "jemalloc/internal/profx_tape.h"

/*
 * The table of stacks.  The top bits of a stack's hash choose its stripe, whose
 * lock protects all that changes in it, and the next ones its bucket there.  So
 * a scan goes by rising hash, and can go on from a hash whatever has been
 * resized meanwhile.
 *
 * A stack stays on record while it has references, a total or a share of the
 * peak.  Counts belong to one epoch: prof.reset starts the next, and samples of
 * earlier ones only hold their stacks.
 */

#define PROFX_LG_NSTRIPES 10
#define PROFX_NSTRIPES (1U << PROFX_LG_NSTRIPES)
#define PROFX_LG_FIRST_BUCKETS 3

/* In place of a set of libraries: this is no stack; see profx_accum.h. */
#define PROFX_SET_TALLY (UINT32_MAX - 1)

typedef struct profx_stack_s profx_stack_t;
struct profx_stack_s {
	/* A sample and its free write only the first two cache lines. */
	size_t   refs;
	uint32_t epoch;
	/* If this is not the current one, the count at the peak is `live`. */
	uint32_t       peak_generation;
	profx_counts_t live;

	/* Zero unless the stack is one of those whose totals are kept. */
	profx_counts_t total;
	/* The past of `live`; see profx_timeline.h. */
	uint64_t changed : 24;
	uint64_t filled : 24;
	uint64_t cell : 16;
	uint32_t libraries;
	uint32_t nwords;

	union {
		profx_counts_t peak;
		struct {
			const profx_stack_t *stack;
			const prof_tdata_t  *tdata;
			profx_stack_t       *next;
			/* That of its stack. */
			uint32_t hash;
		} tally;
	} u;
	uint64_t       id;
	profx_stack_t *next;
	uint32_t       hash;
	uint32_t       len;
	/* See profx_lifetimes.h.  It needs no lock. */
	atomic_u32_t lifetimes;

	/* See profx_packed.h. */
	uint32_t words[];
};

typedef struct profx_stripe_s {
	JEMALLOC_ALIGNED(CACHELINE) profx_lock_t lock;
	/* Also read without the lock. */
	atomic_u32_t count;
	uint32_t     ntallies;
	/* How often its buckets have doubled, and where the next sweep starts. */
	uint32_t ndoublings;
	uint32_t sweep_at;
	/* See profx_heavy.h. */
	uint32_t candidate;
	uint64_t candidate_lead;
	uint64_t nids;
	/* The last stack to fall out of use, kept in case it comes back. */
	profx_stack_t *idle;
	/* Each points to a profx_stack_t.  NULL while first_buckets will do. */
	atomic_p_t *buckets;
	/* The first of the cells that its stacks have given up. */
	uint32_t free_cell;
	/* These may be read without the lock, to prefetch what they point to. */
	JEMALLOC_ALIGNED(CACHELINE)
	atomic_p_t first_buckets[1 << PROFX_LG_FIRST_BUCKETS];
} profx_stripe_t;

extern PROFX_HIDDEN profx_stripe_t profx_stripes[PROFX_NSTRIPES];

JEMALLOC_ALWAYS_INLINE profx_stripe_t *
profx_stripe_of(uint32_t hash) {
	return &profx_stripes[hash >> (32 - PROFX_LG_NSTRIPES)];
}

/* What this reads never changes. */
JEMALLOC_ALWAYS_INLINE bool
profx_stack_is(const profx_stack_t *stack, const prof_bt_t *bt) {
	return stack->len == bt->len && stack->libraries == bt->libraries
	    && profx_packed_equal(stack->words, bt->vec, bt->len);
}

uint32_t profx_stack_hash(const prof_bt_t *bt);

/* Starts to fetch what is probably the stack with this hash. */
void profx_stack_prefetch(uint32_t hash);

/*
 * Finds or makes the stack, adds a reference, and returns it with its stripe
 * locked.  Returns NULL if memory has run out.  This may allocate.
 */
profx_stack_t *profx_stack_hold(tsd_t *tsd, const prof_bt_t *bt, uint32_t hash);
/* Under the stripe's lock. */
profx_stack_t *profx_stack_find(const prof_bt_t *bt, uint32_t hash);
/* Drops a reference, and then the stripe's lock, which the caller holds. */
void profx_stack_release(tsd_t *tsd, profx_stack_t *stack);

/*
 * Shows each stack that is on record all along exactly once, a few at a time.
 * Both callbacks run under its lock: size says at most how many words copy will
 * append to the tape.  Returns true if memory has run out.
 */
bool profx_stacks_scan(profx_tape_t *tape,
    size_t (*size)(void *, const profx_stack_t *),
    void (*copy)(void *, const profx_stack_t *), void *arg);

/* Frees every stack that is no longer needed.  It takes every stripe's lock. */
void profx_stacks_sweep(tsd_t *tsd);
/* A count that takes no lock, and includes some that are not needed. */
size_t profx_stacks_estimate(void);
size_t profx_stacks_count(void);
void   profx_stacks_prefork(void);
void   profx_stacks_postfork(void);

#endif /* JEMALLOC_INTERNAL_PROFX_STACKS_H */
