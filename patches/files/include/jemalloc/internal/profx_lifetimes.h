#ifndef JEMALLOC_INTERNAL_PROFX_LIFETIMES_H
#define JEMALLOC_INTERNAL_PROFX_LIFETIMES_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/atomic.h"

/*
 * By the ages of its live objects alone, a cache that turns over looks like a
 * leak that began one turn ago.  So each stack also keeps the four longest lives
 * of its freed samples, a byte each, the shortest in the lowest byte.
 *
 * A byte is a small float, with an exponent of 5 bits and a fraction of 3.  It
 * counts units of 2^PROFX_LG_LIFETIME_UNIT ns, which is about 17 ms.
 */
#define PROFX_LG_LIFETIME_UNIT 24

void profx_lifetimes_insert(atomic_u32_t *longest, uint64_t ns);

/* It takes no lock, and soon writes only rarely. */
JEMALLOC_ALWAYS_INLINE void
profx_lifetimes_note(atomic_u32_t *longest, uint64_t born, uint64_t now) {
	if (now >= born + (KQU(1) << PROFX_LG_LIFETIME_UNIT)) {
		profx_lifetimes_insert(longest, now - born);
	}
}

/* The longest time that the byte stands for. */
uint64_t profx_lifetime_ns(uint8_t code);

#endif /* JEMALLOC_INTERNAL_PROFX_LIFETIMES_H */
