#ifndef JEMALLOC_INTERNAL_PROFX_TAPE_H
#define JEMALLOC_INTERNAL_PROFX_TAPE_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/util.h"

/*
 * An append-only sequence of records, in chunks that never move.  Room is made
 * ahead of time, so that appending under a lock neither maps nor faults.  A
 * record is a run of words, after one that holds its tag and length.
 */

typedef struct profx_chunk_s profx_chunk_t;
struct profx_chunk_s {
	profx_chunk_t *next;
	size_t         capacity;
	size_t         len;
	uint64_t       words[];
};

/* All zeros when empty. */
typedef struct profx_tape_s {
	profx_chunk_t *head;
	profx_chunk_t *tail;
	size_t         size;
} profx_tape_t;

typedef struct profx_reader_s {
	const profx_chunk_t *chunk;
	size_t               index;
	/* The record that profx_read() came to. */
	unsigned        tag;
	size_t          nwords;
	const uint64_t *words;
} profx_reader_t;

#define PROFX_WORDS(size) (((size) + sizeof(uint64_t) - 1) / sizeof(uint64_t))

/* Faults zeroed pages in with one system call, where that is possible. */
void profx_fault_in(void *pages, size_t size);

/* Makes room for a record of nwords.  Returns true if memory has run out. */
bool profx_tape_reserve(profx_tape_t *tape, size_t nwords);
/* Frees the chunks that come before this one; all of them for NULL. */
void profx_tape_free_before(profx_tape_t *tape, const profx_chunk_t *chunk);
void profx_tape_free(profx_tape_t *tape);

static inline bool
profx_tape_fits(const profx_tape_t *tape, size_t nwords) {
	return tape->tail != NULL
	    && tape->tail->capacity - tape->tail->len > nwords;
}

/* Returns the words of a new record, which must fit. */
static inline uint64_t *
profx_tape_append(profx_tape_t *tape, unsigned tag, size_t nwords) {
	uint64_t *header = &tape->tail->words[tape->tail->len];
	*header = (uint64_t)nwords << 8 | tag;
	tape->tail->len += 1 + nwords;
	return header + 1;
}

static inline profx_reader_t
profx_reader(const profx_tape_t *tape) {
	profx_reader_t reader = {tape->head, 0, 0, 0, NULL};
	return reader;
}

#define PROFX_READ_AHEAD 256

/* Moves to the next record, if there is one. */
static inline bool
profx_read(profx_reader_t *reader) {
	while (reader->chunk != NULL && reader->index == reader->chunk->len) {
		reader->chunk = reader->chunk->next;
		reader->index = 0;
	}
	if (reader->chunk == NULL) {
		return false;
	}
	const uint64_t *header = &reader->chunk->words[reader->index];
	reader->tag = (unsigned)(*header & 0xff);
	reader->nwords = (size_t)(*header >> 8);
	reader->words = header + 1;
	reader->index += 1 + reader->nwords;
	/* Each record says where the next is, so the misses would not overlap. */
	if (reader->index + PROFX_READ_AHEAD + 1 < reader->chunk->len) {
		const uint64_t *ahead = reader->words + PROFX_READ_AHEAD;
		for (size_t i = 0; i <= reader->nwords;
		     i += CACHELINE / sizeof(uint64_t)) {
			util_prefetch_read((void *)(ahead + i));
		}
	}
	return true;
}

#endif /* JEMALLOC_INTERNAL_PROFX_TAPE_H */
