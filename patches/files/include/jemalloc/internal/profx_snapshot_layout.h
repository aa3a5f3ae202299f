#ifndef JEMALLOC_INTERNAL_PROFX_SNAPSHOT_LAYOUT_H
#define JEMALLOC_INTERNAL_PROFX_SNAPSHOT_LAYOUT_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_snapshot.h"

/* This header is for profx_snapshot.c and profx_snapshot_read.c alone. */

static const profx_counts_t no_counts = {0, 0, 0, 0, 0.0, 0.0};

/*
 * The layout of a stack's record.  Most of a snapshot's time goes with its size,
 * so what is not wanted or is zero is left out, and the tag says what is there.
 *
 *   head [id] [libraries] [total] [peak] packed frames
 */

#define TAG_ID 1
#define TAG_LIBRARIES 2
#define TAG_TOTAL 4
#define TAG_PEAK 8
/* In place of all that, a tally_t. */
#define TAG_TALLY 16

typedef struct head_s {
	/* The first until the stack has claimed its rows. */
	union {
		uint64_t           key;
		const profx_row_t *rows;
	} u;
	uint32_t hash;
	uint32_t len;
} head_t;

typedef struct tally_s {
	uint64_t       key;
	uint64_t       thread;
	uint64_t       hash;
	profx_counts_t total;
} tally_t;

#define HEAD_WORDS PROFX_WORDS(sizeof(head_t))
#define COUNTS_WORDS PROFX_WORDS(sizeof(profx_counts_t))
#define TALLY_WORDS PROFX_WORDS(sizeof(tally_t))

static inline size_t
record_words(unsigned tag, size_t npacked) {
	return HEAD_WORDS + ((tag & TAG_ID) != 0) + ((tag & TAG_LIBRARIES) != 0)
	    + ((tag & TAG_TOTAL) ? COUNTS_WORDS : 0)
	    + ((tag & TAG_PEAK) ? COUNTS_WORDS : 0)
	    + PROFX_WORDS(npacked * sizeof(uint32_t));
}

JEMALLOC_ALWAYS_INLINE void
put_stack(profx_tape_t *tape, unsigned parts, const head_t *head,
    const profx_stack_record_t *stack, size_t npacked) {
	unsigned tag = parts
	    & (TAG_ID | (stack->libraries != PROFX_SET_EMPTY ? TAG_LIBRARIES : 0)
	        | (stack->total.samples != 0 ? TAG_TOTAL : 0)
	        | (stack->peak.samples != 0 ? TAG_PEAK : 0));
	uint64_t *words = profx_tape_append(tape, tag, record_words(tag, npacked));
	memcpy(words, head, sizeof(*head));
	words += HEAD_WORDS;
	if (tag & TAG_ID) {
		*words++ = stack->id;
	}
	if (tag & TAG_LIBRARIES) {
		*words++ = stack->libraries;
	}
	if (tag & TAG_TOTAL) {
		memcpy(words, &stack->total, sizeof(stack->total));
		words += COUNTS_WORDS;
	}
	if (tag & TAG_PEAK) {
		memcpy(words, &stack->peak, sizeof(stack->peak));
		words += COUNTS_WORDS;
	}
	memcpy(words, stack->packed, npacked * sizeof(uint32_t));
}

#endif /* JEMALLOC_INTERNAL_PROFX_SNAPSHOT_LAYOUT_H */
