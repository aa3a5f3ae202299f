#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/profx_hot.h"
#include "jemalloc/internal/profx_lifetimes.h"

JEMALLOC_ALWAYS_INLINE uint32_t
encode(uint64_t ns) {
	uint64_t units = ns >> PROFX_LG_LIFETIME_UNIT;
	if (units < 8) {
		return (uint32_t)units;
	}
	unsigned shift = fls_u64(units) - 3;
	uint64_t code = 8 * shift + (units >> shift);
	return code < UINT8_MAX ? (uint32_t)code : UINT8_MAX;
}

uint64_t
profx_lifetime_ns(uint8_t code) {
	uint64_t units = code < 8 ? code + 1U
	                          : (uint64_t)(9 + code % 8) << (code / 8 - 1);
	return units << PROFX_LG_LIFETIME_UNIT;
}

PROFX_HOT void
profx_lifetimes_insert(atomic_u32_t *longest, uint64_t ns) {
	uint32_t code = encode(ns);
	uint32_t old = atomic_load_u32(longest, ATOMIC_RELAXED);
	while (code > (old & UINT8_MAX)) {
		/* Those that are shorter move down, and the shortest drops out. */
		unsigned shift = 0;
		while (shift < 24 && (old >> (shift + 8) & UINT8_MAX) < code) {
			shift += 8;
		}
		uint32_t below = (1U << shift) - 1;
		uint32_t updated = (old >> 8 & below) | code << shift
		    | (old & ~(below << 8 | UINT8_MAX));
		if (atomic_compare_exchange_weak_u32(
		        longest, &old, updated, ATOMIC_RELAXED, ATOMIC_RELAXED)) {
			return;
		}
	}
}
