#ifndef JEMALLOC_INTERNAL_PROFX_SLOTS_H
#define JEMALLOC_INTERNAL_PROFX_SLOTS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/tsd_types.h"

/*
 * A pool of equal-sized slots, in blocks that are never moved or freed.  So a
 * reader can drop the pool's lock and later go on where it was, and sees every
 * slot that was in use all the while exactly once.
 *
 * A slot in use starts with an aligned pointer.  A free one starts with a link
 * that has its lowest bit set.
 */

#define PROFX_BLOCK_MAX 64

typedef struct profx_block_s profx_block_t;
struct profx_block_s {
	profx_block_t *next;
	uint32_t       capacity;
	uint32_t       len;
	uint64_t       slots[];
};

typedef struct profx_slots_s {
	profx_block_t *blocks;
	void          *free;
	size_t         nused;
} profx_slots_t;

/* size is a multiple of 8.  Returns NULL if memory has run out. */
void *profx_slots_take(tsd_t *tsd, profx_slots_t *slots, size_t size);
void  profx_slots_give(profx_slots_t *slots, void *slot);

/* Returns NULL for a free slot. */
static inline void *
profx_block_slot(profx_block_t *block, size_t size, uint32_t index) {
	void     *slot = (char *)block->slots + size * index;
	uintptr_t first;
	memcpy(&first, slot, sizeof(first));
	return (first & 1) != 0 ? NULL : slot;
}

#endif /* JEMALLOC_INTERNAL_PROFX_SLOTS_H */
