#ifndef JEMALLOC_INTERNAL_PROFX_SLOTS_H
#define JEMALLOC_INTERNAL_PROFX_SLOTS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/ql.h"
#include "jemalloc/internal/tsd_types.h"

/*
 * A pool of equal-sized slots, in blocks that never move.  A reader pins the
 * block that it is in, so it can drop the pool's lock and later go on, and sees
 * every slot that was in use all the while exactly once.  Empty blocks are
 * freed, but for one.  The caller does the locking.
 *
 * A slot in use starts with an aligned pointer.  A free one starts with a link
 * that has its lowest bit set.
 */

#define PROFX_BLOCK_MAX 64

typedef struct profx_block_s profx_block_t;
struct profx_block_s {
	ql_elm(profx_block_t) link;
	ql_elm(profx_block_t) open_link;
	void    *free;
	uint32_t slot_size;
	uint32_t capacity;
	/* How many slots have ever been used, and how many are now. */
	uint32_t len;
	uint32_t nused;
	uint64_t npins;
	uint64_t slots[];
};

/* All zeros when new. */
typedef struct profx_slots_s {
	ql_head(profx_block_t) blocks;
	/* Those that have room. */
	ql_head(profx_block_t) open_blocks;
	size_t nused;
} profx_slots_t;

/* size is a multiple of 8.  Returns NULL if memory has run out. */
void *profx_slots_take(
    tsd_t *tsd, profx_slots_t *slots, size_t size, profx_block_t **r_block);
void profx_slots_give(
    tsd_t *tsd, profx_slots_t *slots, profx_block_t *block, void *slot);

/*
 * Moves a reader's pin from block to the next one, or from NULL to the first.
 * Returns NULL at the end.  A reader that stops earlier must unpin its block.
 */
profx_block_t *profx_slots_next(
    tsd_t *tsd, profx_slots_t *slots, profx_block_t *block);
void profx_slots_unpin(tsd_t *tsd, profx_slots_t *slots, profx_block_t *block);

/* Returns NULL for a free slot. */
static inline void *
profx_block_slot(profx_block_t *block, uint32_t index) {
	void     *slot = (char *)block->slots + (size_t)block->slot_size * index;
	uintptr_t first;
	memcpy(&first, slot, sizeof(first));
	return (first & 1) != 0 ? NULL : slot;
}

#endif /* JEMALLOC_INTERNAL_PROFX_SLOTS_H */
