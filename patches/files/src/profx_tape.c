#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/pages.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_tape.h"

/*
 * Mapping, filling and unmapping a chunk can each hold up another thread's
 * mmap(), so no chunk is large.
 */
#define CHUNK_FIRST ((size_t)16 << 10)
#define CHUNK_MIN ((size_t)64 << 10)
#define CHUNK_MAX ((size_t)512 << 10)

static size_t
chunk_size(size_t nwords) {
	return sizeof(profx_chunk_t) + nwords * sizeof(uint64_t);
}

void
profx_fault_in(void *pages, size_t size) {
#if defined(__linux__) && defined(MADV_POPULATE_WRITE)
	if (madvise(pages, size, MADV_POPULATE_WRITE) == 0) {
		return;
	}
#endif
	for (size_t i = 0; i < size; i += os_page) {
		((volatile char *)pages)[i] = 0;
	}
}

bool
profx_tape_reserve(profx_tape_t *tape, size_t nwords) {
	if (profx_tape_fits(tape, nwords)) {
		return false;
	}
	/* The last chunk's unused part stays a small share of the whole. */
	size_t size = CHUNK_FIRST + tape->size / 8;
	/* Three system calls cost as much as filling several pages. */
	if (tape->size != 0 && size < CHUNK_MIN) {
		size = CHUNK_MIN;
	}
	if (size > CHUNK_MAX) {
		size = CHUNK_MAX;
	}
	if (size < chunk_size(1 + nwords)) {
		size = chunk_size(1 + nwords);
	}
	size = PAGE_CEILING(size);
	profx_chunk_t *chunk = (profx_chunk_t *)profx_map(size);
	if (chunk == NULL) {
		return true;
	}
	profx_fault_in(chunk, size);
	chunk->capacity = (size - sizeof(profx_chunk_t)) / sizeof(uint64_t);
	if (tape->tail == NULL) {
		tape->head = chunk;
	} else {
		tape->tail->next = chunk;
	}
	tape->tail = chunk;
	tape->size += size;
	return false;
}

void
profx_tape_free_before(profx_tape_t *tape, const profx_chunk_t *chunk) {
	while (tape->head != chunk) {
		profx_chunk_t *first = tape->head;
		tape->head = first->next;
		profx_unmap(first, chunk_size(first->capacity));
	}
}

void
profx_tape_free(profx_tape_t *tape) {
	profx_tape_free_before(tape, NULL);
	tape->tail = NULL;
	tape->size = 0;
}
