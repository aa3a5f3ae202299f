#ifndef JEMALLOC_INTERNAL_PROFX_LOCK_H
#define JEMALLOC_INTERNAL_PROFX_LOCK_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/util.h"

/*
 * A mutex in four bytes, unlocked when zero, that calls nothing unless it is
 * contended.  A malloc_mutex_t takes two cache lines and calls into libc.
 *
 * These rank above all of jemalloc's locks: nothing allocates or frees under
 * one.  Where they nest, the order is a shard's, a stripe's, the peak's.
 */
typedef struct profx_lock_s {
	atomic_u32_t state;
} profx_lock_t;

#define PROFX_LOCK_FREE 0
#define PROFX_LOCK_HELD 1
#define PROFX_LOCK_AWAITED 2

void profx_lock_wait(profx_lock_t *lock);
void profx_lock_wake(profx_lock_t *lock);

static inline bool
profx_lock_try(profx_lock_t *lock) {
	uint32_t expected = PROFX_LOCK_FREE;
	return atomic_compare_exchange_strong_u32(&lock->state, &expected,
	    PROFX_LOCK_HELD, ATOMIC_ACQUIRE, ATOMIC_RELAXED);
}

/* Returns whether it had to wait. */
JEMALLOC_ALWAYS_INLINE bool
profx_lock(profx_lock_t *lock) {
	if (likely(profx_lock_try(lock))) {
		return false;
	}
	profx_lock_wait(lock);
	return true;
}

JEMALLOC_ALWAYS_INLINE void
profx_unlock(profx_lock_t *lock) {
	if (unlikely(atomic_exchange_u32(
	                 &lock->state, PROFX_LOCK_FREE, ATOMIC_RELEASE)
	        == PROFX_LOCK_AWAITED)) {
		profx_lock_wake(lock);
	}
}

#endif /* JEMALLOC_INTERNAL_PROFX_LOCK_H */
