#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_timeline.h"

#define NCOARSE PROFX_NCOARSE
#define NRINGS PROFX_NRINGS
#define RING 3

typedef struct cell_s {
	/* In a free cell, the first is the number of the next free one. */
	uint16_t coarse[NCOARSE];
	uint16_t rings[NRINGS][RING];
} cell_t;

/******************************************************************************/
/* The pool.  Cells are numbered from 1. */

#define CHUNK_CELLS ((32U << 10) / (unsigned)sizeof(cell_t))
#define NCHUNKS 240
#define NCELLS (NCHUNKS * CHUNK_CELLS)
/* The last quarter of the cells is for stacks that hold this much. */
#define HEAVY_BYTES (KQU(4) << 20)

static cell_t     first_chunk[CHUNK_CELLS];
static atomic_p_t later_chunks[NCHUNKS - 1];
/* How many cells have ever been handed out. */
static atomic_u32_t ntaken;

PROFX_HOT_DATA atomic_b_t profx_timeline_is_short;

/* Returns NULL if the chunk has not been allocated. */
JEMALLOC_ALWAYS_INLINE cell_t *
chunk_at(unsigned index) {
	return index == 0
	    ? first_chunk
	    : (cell_t *)atomic_load_p(&later_chunks[index - 1], ATOMIC_ACQUIRE);
}

JEMALLOC_ALWAYS_INLINE cell_t *
cell_at(unsigned number) {
	return &chunk_at((number - 1) / CHUNK_CELLS)[(number - 1) % CHUNK_CELLS];
}

JEMALLOC_ALWAYS_INLINE bool
has_cell(const profx_stack_t *stack) {
	return stack->cell != PROFX_CELL_NONE && stack->cell != PROFX_CELL_REFUSED;
}

/* The chunk that should be there by now: that of half a chunk further on. */
static unsigned
next_chunk(uint32_t taken) {
	unsigned index = (taken + CHUNK_CELLS / 2) / CHUNK_CELLS;
	return index < NCHUNKS ? index : NCHUNKS - 1;
}

void
profx_timeline_extend(tsd_t *tsd) {
	atomic_store_b(&profx_timeline_is_short, false, ATOMIC_RELAXED);
	unsigned index = next_chunk(atomic_load_u32(&ntaken, ATOMIC_RELAXED));
	if (chunk_at(index) != NULL) {
		return;
	}
	/* The caller may hold a lock that a high-water dump needs. */
	++*tsd_prof_busyp_get(tsd);
	void *chunk = profx_alloc(tsd, sizeof(first_chunk)), *none = NULL;
	--*tsd_prof_busyp_get(tsd);
	if (chunk != NULL
	    && !atomic_compare_exchange_strong_p(&later_chunks[index - 1], &none,
	        chunk, ATOMIC_RELEASE, ATOMIC_RELAXED)) {
		profx_dalloc(tsd, chunk, sizeof(first_chunk));
	}
}

static unsigned
take_cell(profx_stripe_t *stripe, uint64_t bytes) {
	unsigned number = stripe->free_cell;
	if (number != PROFX_CELL_NONE) {
		stripe->free_cell = cell_at(number)->coarse[0];
		return number;
	}
	uint32_t limit = bytes >= HEAVY_BYTES ? NCELLS : NCELLS / 4 * 3;
	uint32_t taken = atomic_load_u32(&ntaken, ATOMIC_RELAXED);
	do {
		if (chunk_at(next_chunk(taken)) == NULL) {
			atomic_store_b(
			    &profx_timeline_is_short, true, ATOMIC_RELAXED);
		}
		if (taken >= limit || chunk_at(taken / CHUNK_CELLS) == NULL) {
			return PROFX_CELL_REFUSED;
		}
	} while (!atomic_compare_exchange_weak_u32(
	    &ntaken, &taken, taken + 1, ATOMIC_RELAXED, ATOMIC_RELAXED));
	return taken + 1;
}

void
profx_timeline_clear(profx_stack_t *stack) {
	if (has_cell(stack)) {
		profx_stripe_t *stripe = profx_stripe_of(stack->hash);
		cell_at(stack->cell)->coarse[0] = (uint16_t)stripe->free_cell;
		stripe->free_cell = stack->cell;
	}
	stack->cell = PROFX_CELL_NONE;
}

/******************************************************************************/
/* Points. */

/* A point is a small float, with an exponent of 5 bits and a fraction of 11. */
JEMALLOC_ALWAYS_INLINE uint16_t
encode(uint64_t bytes) {
	unsigned shift = fls_u64(bytes | 2048) - 11;
	uint64_t code = ((uint64_t)shift << 11)
	    + ((bytes + (KQU(1) << shift >> 1)) >> shift);
	return code < UINT16_MAX ? (uint16_t)code : UINT16_MAX;
}

static uint64_t
decode(uint16_t code) {
	return code < 2048 ? code
	                   : (uint64_t)(2048 + code % 2048) << (code / 2048 - 1);
}

/* Adds bytes to the points after from, up to to; or, with 0, sets them to code. */
JEMALLOC_ALWAYS_INLINE void
visit(cell_t *cell, unsigned era, uint64_t from, uint64_t to, uint16_t code,
    uint64_t bytes) {
#define UPDATE(point) (point) = bytes == 0 ? code : encode(decode(point) + bytes)
	PROFX_NO_UNROLL
	for (unsigned ring = profx_rings(era); ring-- > 0;) {
		unsigned shift = era - 1 - ring;
		/* In these units, both are below 2^15. */
		unsigned first = (unsigned)(from >> shift);
		unsigned last = (unsigned)(to >> shift);
		if (first == last) {
			return;
		}
		unsigned at = (first + 1) / 2, end = (last + 1) / 2;
		PROFX_NO_UNROLL
		for (at = at + RING < end ? end - RING : at; at < end; at++) {
			UPDATE(cell->rings[ring][at % RING]);
		}
	}
	uint64_t ncoarse = to >> era;
	PROFX_NO_UNROLL
	for (uint64_t at = from >> era; at < ncoarse; at++) {
		UPDATE(cell->coarse[at]);
	}
#undef UPDATE
}

/* Drops every other coarse point, but for the last three, and the finest ring. */
static void
end_era(cell_t *cell) {
	memmove(cell->rings[1], cell->rings[0],
	    (NRINGS - 1) * sizeof(cell->rings[0]));
	for (unsigned i = 0; i < RING; i++) {
		cell->rings[0][i] = cell->coarse[NCOARSE - 2 * (RING - i)];
	}
	for (unsigned i = 0; i < NCOARSE / 2; i++) {
		cell->coarse[i] = cell->coarse[2 * i + 1];
	}
}

/* Sets the points after from, up to to, and moves the cell on to that era. */
static void
fill(cell_t *cell, uint64_t from, uint64_t to, uint16_t code) {
	for (unsigned era = profx_era(from);; era++) {
		uint64_t last = ((uint64_t)(NCOARSE + 1) << era) - 1;
		visit(cell, era, from, to < last ? to : last, code, 0);
		if (to <= last) {
			return;
		}
		end_era(cell);
		from = last;
	}
}

/* Returns whether the stack has a cell now.  It holds this many bytes. */
static JEMALLOC_NOINLINE bool
get_cell(profx_stack_t *stack, uint64_t bytes) {
	/* Where the past is unknown, it must not look like growth. */
	uint16_t past = stack->cell == PROFX_CELL_REFUSED ? encode(bytes) : 0;
	stack->cell = (uint16_t)take_cell(profx_stripe_of(stack->hash), bytes);
	if (!has_cell(stack)) {
		return false;
	}
	uint16_t points[PROFX_POINTS];
	for (unsigned i = 0; i < PROFX_POINTS; i++) {
		points[i] = past;
	}
	memcpy(cell_at(stack->cell), points, sizeof(cell_t));
	stack->filled = stack->changed;
	return true;
}

/* Fills in the zeros that have been put off.  cell may be a copy of the stack's. */
static void
fill_zeros(const profx_stack_t *stack, cell_t *cell) {
	if (stack->filled != stack->changed) {
		fill(cell, profx_tick_unpack(stack->filled),
		    profx_tick_changed(stack), 0);
	}
}

void
profx_timeline_catch_up(profx_stack_t *stack, uint64_t tick) {
	if (has_cell(stack) || get_cell(stack, stack->live.bytes)) {
		cell_t *cell = cell_at(stack->cell);
		fill_zeros(stack, cell);
		fill(cell, profx_tick_changed(stack), tick, encode(stack->live.bytes));
		stack->filled = profx_tick_pack(tick) & 0xffffff;
	}
}

void
profx_timeline_add(profx_stack_t *stack, uint64_t from, uint64_t bytes) {
	uint64_t to = profx_tick_changed(stack);
	if (bytes != 0 && profx_has_point(from, to)
	    && (has_cell(stack) || get_cell(stack, stack->live.bytes + bytes))) {
		cell_t *cell = cell_at(stack->cell);
		fill_zeros(stack, cell);
		stack->filled = stack->changed;
		visit(cell, profx_era(to), from, to, 0, bytes);
	}
}

void
profx_timeline_copy(const profx_stack_t *stack, profx_timeline_t *timeline) {
	cell_t copy = {{0}, {{0}}};
	assert(sizeof(timeline->points) == sizeof(copy));
	if (has_cell(stack)) {
		copy = *cell_at(stack->cell);
		fill_zeros(stack, &copy);
	}
	memcpy(timeline->points, &copy, sizeof(copy));
	timeline->tick = profx_tick_changed(stack);
	timeline->is_refused = stack->cell == PROFX_CELL_REFUSED;
}
