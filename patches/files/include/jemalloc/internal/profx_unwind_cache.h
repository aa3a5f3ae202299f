#ifndef JEMALLOC_INTERNAL_PROFX_UNWIND_CACHE_H
#define JEMALLOC_INTERNAL_PROFX_UNWIND_CACHE_H

#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_unwind_parts.h"
#include "jemalloc/internal/util.h"

/* Rules that fit in a word, and their cache.  Only the walk includes this. */

#ifdef PROFX_UNWIND

/*
 * A rule:
 *
 *   63       48 47       32 31        16 15    0
 *   [ ra slot ] [ fp slot ] [    CFA   ] [flags]
 *
 * All three are words above the stack or the frame pointer, and both slots are
 * below the CFA.  0 is no rule at all.
 */
typedef uint64_t rule_t;
#	define RULE_SIMPLE 0x01
#	define RULE_FROM_FP 0x02
#	define RULE_SAVES_FP 0x04
/* Each of these is a whole rule. */
#	define RULE_OUTERMOST 0x10
#	define RULE_NO_TABLES 0x20
#	define RULE_GENERAL 0x40

#	define WORD ((int32_t)sizeof(uintptr_t))

rule_t profx_rule_of_row(const profx_cfi_row_t *row);

typedef struct {
	uintptr_t cfa;
	uintptr_t ra_slot;
	uintptr_t fp_slot;
} frame_t;

JEMALLOC_ALWAYS_INLINE frame_t
rule_apply(rule_t rule, uintptr_t base) {
	return (frame_t){base + (uintptr_t)((uint32_t)rule >> 16) * WORD,
	    base + (rule >> 48) * WORD,
	    base + (uintptr_t)(uint16_t)(rule >> 32) * WORD};
}

/******************************************************************************/

/*
 * The cache is shared by all threads; each entry is a sequence lock that nobody
 * waits for.  A tag is a key above a version.  An entry that is being written
 * matches no key, and one that a fork() catches in that state is just lost.
 *
 * The key is the return address.  In a library that can be unloaded it is mixed
 * with the library's identity, so nothing ever needs to be invalidated.
 */
#	define CACHE_LG_SETS 12
#	define CACHE_WAYS 4
#	define CACHE_VERSION_BITS 15
#	define CACHE_VERSION_MASK ((UINT64_C(1) << CACHE_VERSION_BITS) - 1)
#	define CACHE_KEY_BITS (64 - CACHE_VERSION_BITS)
/* Above every address that is cached, so that mixed keys are no address. */
#	define CACHE_MIXED (UINT64_C(1) << (CACHE_KEY_BITS - 1))
#	define CACHE_KEY_EMPTY 0
#	define CACHE_KEY_BUSY 1

typedef struct {
	atomic_u64_t tag;
	atomic_u64_t rule;
} cache_entry_t;

extern cache_entry_t profx_cache[1 << CACHE_LG_SETS][CACHE_WAYS];

void profx_cache_put(uintptr_t pc, uint64_t key, rule_t rule);

/*
 * Where an address's set is, in a form that takes few instructions to make and
 * to use.  Calls near each other share a set, and so a cache line.
 */
JEMALLOC_ALWAYS_INLINE uint16_t
cache_place(uintptr_t pc) {
	return (pc ^ (pc >> CACHE_LG_SETS)) & (((1 << CACHE_LG_SETS) - 1) << 4);
}

JEMALLOC_ALWAYS_INLINE cache_entry_t *
cache_set(size_t place) {
	return (cache_entry_t *)((char *)profx_cache
	    + place * (sizeof(profx_cache[0]) >> 4));
}

JEMALLOC_ALWAYS_INLINE rule_t
cache_get_one(cache_entry_t *entry, uint64_t key) {
	uint64_t tag = atomic_load_u64(&entry->tag, ATOMIC_ACQUIRE);
	rule_t   rule = atomic_load_u64(&entry->rule, ATOMIC_ACQUIRE);
	if (unlikely(tag >> CACHE_VERSION_BITS != key)
	    || unlikely(atomic_load_u64(&entry->tag, ATOMIC_RELAXED) != tag)) {
		return 0;
	}
	return rule;
}

JEMALLOC_ALWAYS_INLINE rule_t
cache_get(uintptr_t pc, uint64_t key) {
	cache_entry_t *set = cache_set(cache_place(pc));
	rule_t         rule = 0;
	for (unsigned way = 0; way < CACHE_WAYS && rule == 0; way++) {
		rule = cache_get_one(&set[way], key);
	}
	return rule;
}

static inline uint64_t
cache_mix(const profx_image_t *image) {
	return image->identity == 0
	    ? 0
	    : CACHE_MIXED | (image->identity & (CACHE_MIXED - 1));
}

#endif /* PROFX_UNWIND */
#endif /* JEMALLOC_INTERNAL_PROFX_UNWIND_CACHE_H */
