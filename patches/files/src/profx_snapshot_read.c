#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_maps.h"
#include "jemalloc/internal/profx_packed.h"
#include "jemalloc/internal/profx_snapshot_layout.h"

/* The rows are in another order, so each stack asks for the next one's. */
static inline void
prefetch_next_rows(const profx_reader_t *reader) {
	if (reader->index < reader->chunk->len) {
		const head_t *next = (const head_t *)&reader->chunk
		                         ->words[reader->index + 1];
		profx_prefetch(next->u.rows);
		profx_prefetch((const void *)((uintptr_t)next->u.rows
		    + sizeof(profx_row_t) + sizeof(profx_counts_t) - 1));
	}
}

bool
profx_snapshot_next(profx_reader_t *reader, profx_stack_record_t *stack) {
	const head_t *head;
	do {
		if (!profx_read(reader)) {
			return false;
		}
		head = (const head_t *)reader->words;
	} while (reader->tag == TAG_TALLY
	    || (head->u.rows == NULL && !(reader->tag & (TAG_TOTAL | TAG_PEAK))));
	prefetch_next_rows(reader);

	const uint64_t *words = reader->words + HEAD_WORDS;
	stack->rows = head->u.rows;
	stack->nframes = head->len;
	stack->id = (reader->tag & TAG_ID) ? *words++ : 0;
	stack->libraries = (reader->tag & TAG_LIBRARIES) ? (uint32_t)*words++
	                                                 : PROFX_SET_EMPTY;
	stack->total = stack->peak = no_counts;
	if (reader->tag & TAG_TOTAL) {
		memcpy(&stack->total, words, sizeof(stack->total));
		words += COUNTS_WORDS;
	}
	if (reader->tag & TAG_PEAK) {
		memcpy(&stack->peak, words, sizeof(stack->peak));
		words += COUNTS_WORDS;
	}
	stack->packed = (const uint32_t *)words;
	return true;
}

void
profx_snapshot_frames(const profx_snapshot_t *snap,
    const profx_stack_record_t *stack, uint64_t *frames) {
	PROFX_UNPACK(uint64_t, frames, stack->packed, stack->nframes);
	if (stack->libraries != PROFX_SET_EMPTY
	    && profx_maps_lack(&snap->maps, stack->libraries)) {
		/* After list_unloaded(), this no longer changes the maps. */
		for (size_t i = 0; i < stack->nframes; i++) {
			frames[i] = profx_maps_place((profx_maps_t *)&snap->maps,
			    stack->libraries, frames[i]);
		}
	}
}
