#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_packed.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_stacks.h"
#include "jemalloc/internal/profx_timeline.h"

#define NFIRST (1U << PROFX_LG_FIRST_BUCKETS)
#define LG_BUCKETS_MAX (32 - PROFX_LG_NSTRIPES)
/* Stacks for each bucket, at most. */
#define LOAD_MAX 2
/* The buckets that a scan or a sweep goes through before it drops the lock. */
#define STEP_BUCKETS 16
/* How many stacks are looked at for each that only the peak keeps. */
#define SWEEP_STACKS 4

profx_stripe_t profx_stripes[PROFX_NSTRIPES];

/******************************************************************************/
/* Buckets.  All of this runs under the stripe's lock. */

JEMALLOC_ALWAYS_INLINE uint32_t
count_of(const profx_stripe_t *stripe) {
	return atomic_load_u32(&stripe->count, ATOMIC_RELAXED);
}

JEMALLOC_ALWAYS_INLINE unsigned
lg_nbuckets(const profx_stripe_t *stripe) {
	return PROFX_LG_FIRST_BUCKETS + stripe->ndoublings;
}

JEMALLOC_ALWAYS_INLINE size_t
index_of(uint32_t hash, unsigned lg) {
	return (uint32_t)(hash << PROFX_LG_NSTRIPES) >> (32 - lg);
}

JEMALLOC_ALWAYS_INLINE atomic_p_t *
buckets_of(profx_stripe_t *stripe) {
	return stripe->buckets == NULL ? stripe->first_buckets : stripe->buckets;
}

JEMALLOC_ALWAYS_INLINE atomic_p_t *
bucket_of(profx_stripe_t *stripe, uint32_t hash) {
	return &buckets_of(stripe)[index_of(hash, lg_nbuckets(stripe))];
}

JEMALLOC_ALWAYS_INLINE profx_stack_t *
head_of(const atomic_p_t *bucket) {
	return (profx_stack_t *)atomic_load_p(bucket, ATOMIC_RELAXED);
}

static void
link_stack(profx_stripe_t *stripe, profx_stack_t *stack) {
	atomic_p_t *bucket = bucket_of(stripe, stack->hash);
	stack->next = head_of(bucket);
	atomic_store_p(bucket, stack, ATOMIC_RELAXED);
}

static size_t
buckets_size(unsigned ndoublings) {
	return (sizeof(atomic_p_t) * NFIRST) << ndoublings;
}

/* What has left the table, to be freed once the lock is dropped. */
typedef struct garbage_s {
	profx_stack_t *stacks;
	atomic_p_t    *buckets;
	unsigned       ndoublings;
} garbage_t;

/* Moves every stack to these empty buckets; with NULL, to the first ones. */
static void
rehash(profx_stripe_t *stripe, atomic_p_t *buckets, unsigned ndoublings,
    garbage_t *garbage) {
	atomic_p_t *old = buckets_of(stripe);
	size_t      nold = ZU(1) << lg_nbuckets(stripe);
	garbage->buckets = stripe->buckets;
	garbage->ndoublings = stripe->ndoublings;
	stripe->buckets = buckets;
	stripe->ndoublings = ndoublings;
	for (size_t i = 0; i < nold; i++) {
		if (i + NFIRST < nold && head_of(&old[i + NFIRST]) != NULL) {
			profx_prefetch_write(&head_of(&old[i + NFIRST])->next);
		}
		profx_stack_t *stack = head_of(&old[i]);
		atomic_store_p(&old[i], NULL, ATOMIC_RELAXED);
		while (stack != NULL) {
			profx_stack_t *next = stack->next;
			link_stack(stripe, stack);
			stack = next;
		}
	}
}

static void
evict(profx_stripe_t *stripe, profx_stack_t *stack, garbage_t *garbage) {
	atomic_p_t    *bucket = bucket_of(stripe, stack->hash);
	profx_stack_t *before = head_of(bucket);
	if (before == stack) {
		atomic_store_p(bucket, stack->next, ATOMIC_RELAXED);
	} else {
		while (before->next != stack) {
			before = before->next;
		}
		before->next = stack->next;
	}
	atomic_store_u32(&stripe->count, count_of(stripe) - 1, ATOMIC_RELAXED);
	stripe->ntallies -= stack->libraries == PROFX_SET_TALLY;
	if (stripe->idle == stack) {
		stripe->idle = NULL;
	}
	profx_timeline_clear(stack);
	stack->next = garbage->stacks;
	garbage->stacks = stack;
}

static size_t
stack_size(size_t nwords) {
	return offsetof(profx_stack_t, words) + nwords * sizeof(uint32_t);
}

static void
unlock_and_free(tsd_t *tsd, profx_stripe_t *stripe, garbage_t *garbage) {
	if (stripe->buckets != NULL && garbage->buckets == NULL
	    && count_of(stripe) <= NFIRST / 2) {
		rehash(stripe, NULL, 0, garbage);
	}
	profx_unlock(&stripe->lock);
	while (garbage->stacks != NULL) {
		profx_stack_t *stack = garbage->stacks;
		garbage->stacks = stack->next;
		profx_dalloc(tsd, stack, stack_size(stack->nwords));
	}
	if (garbage->buckets != NULL) {
		profx_dalloc(
		    tsd, garbage->buckets, buckets_size(garbage->ndoublings));
	}
}

/******************************************************************************/
/* Finding and making stacks. */

JEMALLOC_ALWAYS_INLINE uint64_t
mix(uint64_t state, uint64_t word) {
	state = (state ^ word) * KQU(0x9e3779b97f4a7c15);
	return state << 27 | state >> 37;
}

PROFX_HOT uint32_t
profx_stack_hash(const prof_bt_t *bt) {
	/* Four chains, so that their multiplications overlap. */
	uint64_t     a = bt->len, b = bt->libraries, c = 2, d = 3;
	void *const *vec = bt->vec, *const *end = vec + bt->len;
	PROFX_NO_UNROLL
	for (; end - vec >= 4; vec += 4) {
		a = mix(a, (uintptr_t)vec[0]);
		b = mix(b, (uintptr_t)vec[1]);
		c = mix(c, (uintptr_t)vec[2]);
		d = mix(d, (uintptr_t)vec[3]);
	}
	PROFX_NO_UNROLL
	for (; vec != end; vec++) {
		a = mix(a, (uintptr_t)*vec);
	}
	uint64_t all = mix(mix(0, a), b) + 3 * mix(mix(0, c), d);
	return (uint32_t)((all * KQU(0xd6e8feb86659fd93)) >> 32);
}

PROFX_HOT void
profx_stack_prefetch(uint32_t hash) {
	const char *stack = (const char *)head_of(
	    &profx_stripe_of(hash)
	         ->first_buckets[index_of(hash, PROFX_LG_FIRST_BUCKETS)]);
	if (stack != NULL) {
		profx_prefetch_write(stack);
		profx_prefetch_write(stack + CACHELINE);
		for (unsigned line = 2; line < 6; line++) {
			profx_prefetch(stack + line * CACHELINE);
		}
	}
}

PROFX_HOT profx_stack_t *
profx_stack_find(const prof_bt_t *bt, uint32_t hash) {
	profx_stack_t *stack = head_of(bucket_of(profx_stripe_of(hash), hash));
	while (stack != NULL
	    && (stack->hash != hash || !profx_stack_is(stack, bt))) {
		stack = stack->next;
	}
	return stack;
}

static profx_stack_t *
stack_new(tsd_t *tsd, const prof_bt_t *bt, uint32_t hash) {
	size_t         nwords = profx_packed_size(bt->vec, bt->len);
	profx_stack_t *stack = (profx_stack_t *)profx_alloc(
	    tsd, stack_size(nwords));
	if (stack != NULL) {
		memset(stack, 0, stack_size(0));
		stack->libraries = bt->libraries;
		stack->nwords = (uint32_t)nwords;
		stack->hash = hash;
		stack->len = bt->len;
		profx_pack(stack->words, bt->vec, bt->len);
	}
	return stack;
}

/* Without memory for more buckets, the chains just get longer. */
static void
grow(tsd_t *tsd, profx_stripe_t *stripe, unsigned ndoublings) {
	garbage_t garbage = {NULL,
	    (atomic_p_t *)profx_alloc(tsd, buckets_size(ndoublings)), ndoublings};
	if (garbage.buckets == NULL) {
		return;
	}
	memset(garbage.buckets, 0, buckets_size(ndoublings));
	profx_lock(&stripe->lock);
	if (stripe->ndoublings + 1 == ndoublings) {
		rehash(stripe, garbage.buckets, ndoublings, &garbage);
	}
	unlock_and_free(tsd, stripe, &garbage);
}

/* Comes with the lock held, and returns with it, unless it returns NULL. */
static JEMALLOC_NOINLINE profx_stack_t *
insert(tsd_t *tsd, const prof_bt_t *bt, uint32_t hash) {
	profx_stripe_t *stripe = profx_stripe_of(hash);
	unsigned        ndoublings = stripe->ndoublings;
	bool crowded = count_of(stripe) >= (LOAD_MAX * NFIRST) << ndoublings
	    && lg_nbuckets(stripe) < LG_BUCKETS_MAX;
	profx_unlock(&stripe->lock);
	if (crowded) {
		grow(tsd, stripe, ndoublings + 1);
	}
	profx_stack_t *fresh = stack_new(tsd, bt, hash);
	if (fresh == NULL) {
		return NULL;
	}

	profx_lock(&stripe->lock);
	profx_stack_t *found = profx_stack_find(bt, hash);
	if (found != NULL) {
		/* Another thread was first.  A reference keeps its stack. */
		found->refs++;
		if (stripe->idle == found) {
			stripe->idle = NULL;
		}
		profx_unlock(&stripe->lock);
		profx_dalloc(tsd, fresh, stack_size(fresh->nwords));
		profx_lock(&stripe->lock);
		found->refs--;
		return found;
	}
	fresh->id = ++stripe->nids * PROFX_NSTRIPES
	    + (uint64_t)(stripe - profx_stripes);
	link_stack(stripe, fresh);
	atomic_store_u32(&stripe->count, count_of(stripe) + 1, ATOMIC_RELAXED);
	stripe->ntallies += bt->libraries == PROFX_SET_TALLY;
	return fresh;
}

PROFX_HOT profx_stack_t *
profx_stack_hold(tsd_t *tsd, const prof_bt_t *bt, uint32_t hash) {
	profx_stripe_t *stripe = profx_stripe_of(hash);
	profx_lock(&stripe->lock);
	profx_stack_t *stack = profx_stack_find(bt, hash);
	if (unlikely(stack == NULL) && (stack = insert(tsd, bt, hash)) == NULL) {
		return NULL;
	}
	if (stripe->idle == stack) {
		stripe->idle = NULL;
	}
	stack->refs++;
	return stack;
}

/******************************************************************************/
/* Letting stacks go. */

JEMALLOC_ALWAYS_INLINE bool
has_total(const profx_stack_t *stack) {
	return stack->total.samples != 0
	    && stack->epoch == (uint32_t)profx_epoch();
}

static bool
is_needed(const profx_stack_t *stack) {
	return stack->refs != 0 || has_total(stack)
	    || (stack->libraries != PROFX_SET_TALLY
	        && stack->epoch == (uint32_t)profx_epoch()
	        && profx_peak_counts(stack)->samples != 0);
}

/* Returns how many stacks it has looked at. */
static unsigned
sweep_bucket(profx_stripe_t *stripe, size_t index, garbage_t *garbage) {
	unsigned       n = 0;
	profx_stack_t *next = head_of(&buckets_of(stripe)[index]);
	for (profx_stack_t *stack; (stack = next) != NULL; n++) {
		next = stack->next;
		if (!is_needed(stack)) {
			evict(stripe, stack, garbage);
		}
	}
	return n;
}

static JEMALLOC_NOINLINE void
release_last(tsd_t *tsd, profx_stripe_t *stripe, profx_stack_t *stack) {
	garbage_t garbage = {NULL, NULL, 0};
	if (stack->libraries == PROFX_SET_TALLY) {
		evict(stripe, stack, &garbage);
	} else if (!is_needed(stack)) {
		if (stripe->idle != NULL) {
			evict(stripe, stripe->idle, &garbage);
		}
		stripe->idle = stack;
	} else {
		/*
		 * It is part of the peak, and nothing will tell when it no
		 * longer is.  Others that have come to that go in exchange.
		 */
		size_t   mask = (ZU(1) << lg_nbuckets(stripe)) - 1;
		unsigned seen = 0;
		for (unsigned i = 0; i < NFIRST && seen < SWEEP_STACKS; i++) {
			seen += sweep_bucket(
			    stripe, stripe->sweep_at++ & mask, &garbage);
		}
	}
	unlock_and_free(tsd, stripe, &garbage);
}

PROFX_HOT void
profx_stack_release(tsd_t *tsd, profx_stack_t *stack) {
	profx_stripe_t *stripe = profx_stripe_of(stack->hash);
	if (--stack->refs != 0 || has_total(stack)) {
		profx_unlock(&stripe->lock);
	} else {
		release_last(tsd, stripe, stack);
	}
}

/******************************************************************************/
/* All stripes. */

/* A step of a scan or a sweep: some buckets, and the hashes that they hold. */
typedef struct step_s {
	size_t   first;
	size_t   limit;
	uint64_t next_hash;
} step_t;

static step_t
step_from(const profx_stripe_t *stripe, uint32_t hash) {
	unsigned lg = lg_nbuckets(stripe);
	step_t   step = {index_of(hash, lg), 0, 0};
	step.limit = step.first + STEP_BUCKETS;
	step.limit = step.limit < ZU(1) << lg ? step.limit : ZU(1) << lg;
	step.next_hash = ((uint64_t)(stripe - profx_stripes) << LG_BUCKETS_MAX)
	    + ((uint64_t)step.limit << (LG_BUCKETS_MAX - lg));
	return step;
}

/* Nearly all of a step is cache misses, so they are made to overlap. */
static void
prefetch_heads(const atomic_p_t *buckets, size_t first, size_t limit) {
	for (size_t i = first; i < limit; i++) {
		const profx_stack_t *stack = head_of(&buckets[i]);
		if (stack != NULL) {
			profx_prefetch(&stack->next);
		}
	}
}

/* The stacks of a step are gathered level by level, down all chains at once. */
#define GATHER_MAX (8 * STEP_BUCKETS)

static void
prefetch_step(const atomic_p_t *buckets, step_t step) {
	const profx_stack_t *queue[GATHER_MAX];
	size_t               len = 0;
	prefetch_heads(buckets, step.first, step.limit);
	for (size_t i = step.first; i < step.limit; i++) {
		queue[len] = head_of(&buckets[i]);
		len += queue[len] != NULL;
	}
	for (size_t i = 0; i < len; i++) {
		const profx_stack_t *next = queue[i]->next;
		if (next != NULL && len < GATHER_MAX) {
			profx_prefetch(&next->next);
			queue[len++] = next;
		}
		const char *start = (const char *)queue[i];
		size_t      size = stack_size(queue[i]->len);
		for (size_t at = 0; at < size + CACHELINE / 2; at += CACHELINE) {
			profx_prefetch(start + at);
		}
	}
}

#define FOR_EACH_STACK(stack, buckets, step)                                   \
	for (size_t i_ = (step).first; i_ < (step).limit; i_++)                \
		for (const profx_stack_t *stack = head_of(&(buckets)[i_]);     \
		     stack != NULL; stack = stack->next)

bool
profx_stacks_scan(profx_tape_t *tape,
    size_t (*size)(void *, const profx_stack_t *),
    void (*copy)(void *, const profx_stack_t *), void *arg) {
	for (uint64_t hash = 0; hash <= UINT32_MAX;) {
		profx_stripe_t *stripe = profx_stripe_of((uint32_t)hash);
		if (stripe + 2 < profx_stripes + PROFX_NSTRIPES) {
			prefetch_heads(stripe[2].first_buckets, 0, NFIRST);
		}
		if (count_of(stripe) == 0) {
			hash = (uint64_t)(stripe + 1 - profx_stripes)
			    << LG_BUCKETS_MAX;
			continue;
		}

		profx_lock(&stripe->lock);
		const atomic_p_t *buckets = buckets_of(stripe);
		step_t            step = step_from(stripe, (uint32_t)hash);
		size_t            nwords = 0;
		prefetch_step(buckets, step);
		FOR_EACH_STACK(stack, buckets, step) {
			nwords += size(arg, stack);
		}
		bool fits = nwords == 0 || profx_tape_fits(tape, nwords);
		if (fits) {
			/* After a shrink, the first bucket has some already seen. */
			FOR_EACH_STACK(stack, buckets, step) {
				if (stack->hash >= hash) {
					copy(arg, stack);
				}
			}
			hash = step.next_hash;
		}
		profx_unlock(&stripe->lock);
		if (!fits && profx_tape_reserve(tape, nwords)) {
			return true;
		}
	}
	return false;
}

void
profx_stacks_sweep(tsd_t *tsd) {
	for (uint64_t hash = 0; hash <= UINT32_MAX;) {
		profx_stripe_t *stripe = profx_stripe_of((uint32_t)hash);
		garbage_t       garbage = {NULL, NULL, 0};
		profx_lock(&stripe->lock);
		step_t step = step_from(stripe, (uint32_t)hash);
		for (size_t i = step.first; i < step.limit; i++) {
			sweep_bucket(stripe, i, &garbage);
		}
		hash = step.next_hash;
		unlock_and_free(tsd, stripe, &garbage);
	}
}

size_t
profx_stacks_estimate(void) {
	size_t count = 0;
	for (unsigned i = 0; i < PROFX_NSTRIPES; i++) {
		count += count_of(&profx_stripes[i]);
	}
	return count;
}

size_t
profx_stacks_count(void) {
	size_t count = 0;
	for (unsigned i = 0; i < PROFX_NSTRIPES; i++) {
		profx_stripe_t *stripe = &profx_stripes[i];
		if (count_of(stripe) != 0) {
			profx_lock(&stripe->lock);
			count += count_of(stripe) - stripe->ntallies
			    - (stripe->idle != NULL);
			profx_unlock(&stripe->lock);
		}
	}
	return count;
}

void
profx_stacks_prefork(void) {
	for (unsigned i = 0; i < PROFX_NSTRIPES; i++) {
		profx_lock(&profx_stripes[i].lock);
	}
}

void
profx_stacks_postfork(void) {
	for (unsigned i = 0; i < PROFX_NSTRIPES; i++) {
		profx_unlock(&profx_stripes[i].lock);
	}
}
