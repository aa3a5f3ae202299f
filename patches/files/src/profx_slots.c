#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_slots.h"

#define BLOCK_MIN 2

void *
profx_slots_take(tsd_t *tsd, profx_slots_t *slots, size_t size) {
	void *slot = slots->free;
	if (slot != NULL) {
		uintptr_t link;
		memcpy(&link, slot, sizeof(link));
		slots->free = (void *)(link & ~(uintptr_t)1);
		slots->nused++;
		return slot;
	}

	profx_block_t *block = slots->blocks;
	if (block == NULL || block->len == block->capacity) {
		uint32_t capacity = block == NULL ? BLOCK_MIN
		                                  : block->capacity * 2;
		if (capacity > PROFX_BLOCK_MAX) {
			capacity = PROFX_BLOCK_MAX;
		}
		block = (profx_block_t *)profx_alloc(
		    tsd, sizeof(profx_block_t) + size * capacity);
		if (block == NULL) {
			return NULL;
		}
		block->next = slots->blocks;
		block->capacity = capacity;
		block->len = 0;
		slots->blocks = block;
	}
	slots->nused++;
	return (char *)block->slots + size * block->len++;
}

void
profx_slots_give(profx_slots_t *slots, void *slot) {
	uintptr_t link = (uintptr_t)slots->free | 1;
	memcpy(slot, &link, sizeof(link));
	slots->free = slot;
	slots->nused--;
}
