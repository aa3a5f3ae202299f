#ifndef JEMALLOC_INTERNAL_PROFX_ROWS_H
#define JEMALLOC_INTERNAL_PROFX_ROWS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_counts.h"
#include "jemalloc/internal/profx_tape.h"

/*
 * A row is what one thread has on one stack.  The allocator keeps none: each
 * snapshot adds them up from its copies of the samples, with no lock held.
 */

typedef struct profx_row_s profx_row_t;
struct profx_row_s {
	/* Tells its stack from all others; 0 once that stack has claimed it. */
	uint64_t key;
	uint64_t thread;
	/* In its bucket of the index; in a claimed row, the stack's id. */
	union {
		profx_row_t *next;
		uint64_t     stack_id;
	} u;
	/* The stack's next row. */
	profx_row_t *sibling;
	/* The live counts, and with opt.prof_accum the total. */
	profx_counts_t counts[];
};

/* Finds the rows while they are being added up. */
typedef struct profx_rows_s {
	profx_tape_t *tape;
	size_t        row_words;
	unsigned      lg_nbuckets;
	/* Each stack's first row, by the stack's hash; then all the others. */
	profx_row_t **first;
	profx_row_t **others;
} profx_rows_t;

/*
 * A stack may be freed after its samples were copied, and another made at its
 * address.  With the bits of the hash that choose a bucket, this tells the two
 * apart.
 */
static inline uint64_t
profx_row_key(const void *stack, uint32_t hash) {
	return (uint64_t)(uintptr_t)stack ^ (uint64_t)hash << 48;
}

/* The rows go onto tape.  Returns true if memory has run out. */
bool profx_rows_init(
    profx_rows_t *rows, profx_tape_t *tape, size_t expected, unsigned ncounts);
void profx_rows_fini(profx_rows_t *rows);

static inline profx_row_t **
profx_rows_bucket(const profx_rows_t *rows, uint32_t hash) {
	return &rows->first[hash >> (32 - rows->lg_nbuckets)];
}

/* Makes the row if it is new.  Returns NULL if memory has run out. */
profx_row_t *profx_rows_get(
    profx_rows_t *rows, uint64_t key, uint32_t hash, uint64_t thread);
/* Gives a stack its rows, if any.  No row may be got after this. */
profx_row_t *profx_rows_claim(
    profx_rows_t *rows, uint64_t key, uint32_t hash, uint64_t stack_id);

#endif /* JEMALLOC_INTERNAL_PROFX_ROWS_H */
