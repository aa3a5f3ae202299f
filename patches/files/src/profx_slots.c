#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_slots.h"

#define BLOCK_MIN 2

static size_t
block_size(size_t slot_size, size_t capacity) {
	return sizeof(profx_block_t) + slot_size * capacity;
}

static profx_block_t *
block_new(tsd_t *tsd, profx_slots_t *slots, size_t size) {
	size_t capacity = BLOCK_MIN + slots->nused;
	if (capacity > PROFX_BLOCK_MAX) {
		capacity = PROFX_BLOCK_MAX;
	}
	profx_block_t *block = (profx_block_t *)profx_alloc(
	    tsd, block_size(size, capacity));
	if (block != NULL) {
		memset(block, 0, sizeof(*block));
		block->slot_size = (uint32_t)size;
		block->capacity = (uint32_t)capacity;
		ql_elm_new(block, link);
		ql_elm_new(block, open_link);
		/* Behind every reader, so that each comes to an end. */
		ql_head_insert(&slots->blocks, block, link);
		ql_head_insert(&slots->open_blocks, block, open_link);
	}
	return block;
}

/* The last open block stays, or one sample after another would each make one. */
static void
block_try_free(tsd_t *tsd, profx_slots_t *slots, profx_block_t *block) {
	if (block->nused == 0 && block->npins == 0
	    && qr_next(block, open_link) != block) {
		ql_remove(&slots->blocks, block, link);
		ql_remove(&slots->open_blocks, block, open_link);
		profx_dalloc(
		    tsd, block, block_size(block->slot_size, block->capacity));
	}
}

void *
profx_slots_take(
    tsd_t *tsd, profx_slots_t *slots, size_t size, profx_block_t **r_block) {
	profx_block_t *block = ql_first(&slots->open_blocks);
	if (block == NULL && (block = block_new(tsd, slots, size)) == NULL) {
		return NULL;
	}
	assert(block->slot_size == size);
	void *slot = block->free;
	if (slot == NULL) {
		slot = (char *)block->slots + size * block->len++;
	} else {
		uintptr_t link;
		memcpy(&link, slot, sizeof(link));
		block->free = (void *)(link & ~(uintptr_t)1);
	}
	if (++block->nused == block->capacity) {
		ql_remove(&slots->open_blocks, block, open_link);
	}
	slots->nused++;
	*r_block = block;
	return slot;
}

void
profx_slots_give(
    tsd_t *tsd, profx_slots_t *slots, profx_block_t *block, void *slot) {
	uintptr_t link = (uintptr_t)block->free | 1;
	memcpy(slot, &link, sizeof(link));
	block->free = slot;
	if (block->nused-- == block->capacity) {
		ql_head_insert(&slots->open_blocks, block, open_link);
	}
	slots->nused--;
	block_try_free(tsd, slots, block);
}

profx_block_t *
profx_slots_next(tsd_t *tsd, profx_slots_t *slots, profx_block_t *block) {
	profx_block_t *next = block == NULL
	    ? ql_first(&slots->blocks)
	    : ql_next(&slots->blocks, block, link);
	if (next != NULL) {
		next->npins++;
	}
	if (block != NULL) {
		profx_slots_unpin(tsd, slots, block);
	}
	return next;
}

void
profx_slots_unpin(tsd_t *tsd, profx_slots_t *slots, profx_block_t *block) {
	block->npins--;
	block_try_free(tsd, slots, block);
}
