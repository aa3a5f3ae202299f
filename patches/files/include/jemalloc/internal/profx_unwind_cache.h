#ifndef JEMALLOC_INTERNAL_PROFX_UNWIND_CACHE_H
#define JEMALLOC_INTERNAL_PROFX_UNWIND_CACHE_H

#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_hot.h"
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
 * A cold walk pays for each page that it touches, so the rules in frequent use
 * are also in a front cache of four pages.  Its entries are single words:
 *
 *   63      24     23    22     13 12      3 2           0
 *   [  tag   ] [from fp] [  CFA  ] [   ra  ] [fp below ra]
 *
 * A CFA of 0 is RULE_OUTERMOST, and an fp slot that is the ra slot is not saved.
 *
 * Each frame of a walk waits for the one before: its address gives a set, and
 * the entry gives the place of the next address.  So both take just a mask.
 */
#	define FRONT_LG_SETS 10
/* A set is 16 bytes, and stands for 16 bytes of code. */
#	define FRONT_LG_SET_BYTES 4
#	define FRONT_TAG_SHIFT 24
#	define FRONT_OFFSET_MASK 1023
#	define FRONT_GAP_MASK 7

extern PROFX_HIDDEN atomic_u64_t profx_front[1 << FRONT_LG_SETS][2];

JEMALLOC_ALWAYS_INLINE atomic_u64_t *
front_set(uintptr_t pc) {
	return (atomic_u64_t *)((char *)profx_front
	    + (pc & (((1 << FRONT_LG_SETS) - 1) << FRONT_LG_SET_BYTES)));
}

/*
 * The key's lowest bits are added to some that the set stands for, so two keys
 * of one set never have one tag.  No address of code has an empty entry's, 0.
 */
JEMALLOC_ALWAYS_INLINE uint64_t
front_tag(uint64_t key) {
	return (key >> FRONT_LG_SETS) + (key & ((1 << FRONT_LG_SET_BYTES) - 1));
}

/* Returns whether the key is there. */
JEMALLOC_ALWAYS_INLINE bool
front_get(uintptr_t pc, uint64_t key, uint64_t *entry) {
	const atomic_u64_t *set = front_set(pc);
	uint64_t            tag = front_tag(key);
	*entry = atomic_load_u64(&set[0], ATOMIC_RELAXED);
	if (likely(*entry >> FRONT_TAG_SHIFT == tag)) {
		return true;
	}
	*entry = atomic_load_u64(&set[1], ATOMIC_RELAXED);
	return *entry >> FRONT_TAG_SHIFT == tag;
}

/* A rule taken apart.  The offsets are in bytes; a CFA of 0 means no step. */
typedef struct {
	uintptr_t cfa;
	uintptr_t ra_slot;
	uintptr_t fp_slot;
	bool      from_fp;
	bool      saves_fp;
} offsets_t;

JEMALLOC_ALWAYS_INLINE offsets_t
offsets_of_entry(uint64_t entry) {
	uintptr_t ra_slot = (entry >> 3 & FRONT_OFFSET_MASK) * WORD;
	uintptr_t gap = (entry & FRONT_GAP_MASK) * WORD;
	return (offsets_t){(entry >> 13 & FRONT_OFFSET_MASK) * WORD, ra_slot,
	    ra_slot - gap, (entry >> 23 & 1) != 0, gap != 0};
}

JEMALLOC_ALWAYS_INLINE offsets_t
offsets_of_rule(rule_t rule) {
	frame_t frame = rule_apply(rule, 0);
	return (offsets_t){frame.cfa, frame.ra_slot, frame.fp_slot,
	    (rule & RULE_FROM_FP) != 0, (rule & RULE_SAVES_FP) != 0};
}

/* Looks in the main cache, and offers what it finds to the front.  0 if none. */
rule_t profx_cache_get(profx_unwind_thread_t *thread, uintptr_t pc, uint64_t key);

static inline uint64_t
cache_mix(const profx_image_t *image) {
	return image->identity == 0
	    ? 0
	    : CACHE_MIXED | (image->identity & (CACHE_MIXED - 1));
}

#endif /* PROFX_UNWIND */
#endif /* JEMALLOC_INTERNAL_PROFX_UNWIND_CACHE_H */
