#ifndef JEMALLOC_INTERNAL_PROFX_TIMELINE_H
#define JEMALLOC_INTERNAL_PROFX_TIMELINE_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/profx_private.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_stacks.h"

/*
 * What each stack has held, at up to 60 points in time that are the same for all
 * stacks and lie closer together towards the present.  The layout is described
 * in ledger/src/timeline/series.rs, which also reads it.
 *
 * No thread takes these readings.  A stack's live bytes stay the same until they
 * next change, so each change first fills in the points that have passed since
 * the last one.
 *
 * The points are in a *cell*, which a stack gets when it first holds memory at
 * one of them.  Cells come from a pool of bounded size.  The stack's stripe's
 * lock covers its cell.
 *
 * Most samples are on stacks that hold nothing at most points, and the cell would
 * be a cache miss for each.  So zeros are filled in only before something else:
 * the cell has the points up to the stack's tick `filled`, those from there up to
 * `changed` are 0, and the later ones are the live bytes.
 */

#define PROFX_NCOARSE 30
#define PROFX_NRINGS 10

#define PROFX_CELL_NONE 0
/* The stack has wanted a cell, and the pool had none for it. */
#define PROFX_CELL_REFUSED 0xffff

/*
 * Samples and frees must both use profx_now_coarse().  With two clocks, a block
 * that is replaced all the time would be missing at every point.
 */
JEMALLOC_ALWAYS_INLINE uint64_t
profx_tick(uint64_t ns) {
	return ns >> PROFX_LG_TICK;
}

/* The coarse points are 2^era ticks apart. */
JEMALLOC_ALWAYS_INLINE unsigned
profx_era(uint64_t tick) {
	unsigned era = fls_u64(tick | 16) - 4;
	return era + (tick >> era > PROFX_NCOARSE);
}

/* How many of the rings are in use. */
JEMALLOC_ALWAYS_INLINE unsigned
profx_rings(unsigned era) {
	return era < 2 ? era : era < 10 ? 2 : era < 18 ? era - 8 : PROFX_NRINGS;
}

/* Whether any point is after the tick from, and not after to. */
JEMALLOC_ALWAYS_INLINE bool
profx_has_point(uint64_t from, uint64_t to) {
	unsigned era = profx_era(to), finest = era - profx_rings(era);
	return from >> finest < to >> finest;
}

/* The tick of a sample at this exact time, or `known` if that will do as well. */
JEMALLOC_ALWAYS_INLINE uint64_t
profx_tick_at(uint64_t exact, uint64_t known) {
	return profx_has_point(known, profx_tick(exact))
	    ? profx_tick(profx_now_coarse())
	    : known;
}

/* A stack has its ticks as small floats.  What they drop is finer than any point. */
JEMALLOC_ALWAYS_INLINE uint32_t
profx_tick_pack(uint64_t tick) {
	unsigned shift = fls_u64(tick | 1U << 17) - 17;
	return (uint32_t)(shift << 18 | tick >> shift);
}

JEMALLOC_ALWAYS_INLINE uint64_t
profx_tick_unpack(uint32_t packed) {
	return (uint64_t)(packed & ((1U << 18) - 1)) << (packed >> 18);
}

/* No point lies between this tick and the last change to the stack's live bytes. */
JEMALLOC_ALWAYS_INLINE uint64_t
profx_tick_changed(const profx_stack_t *stack) {
	return profx_tick_unpack(stack->changed);
}

void profx_timeline_catch_up(profx_stack_t *stack, uint64_t tick);

/* Comes before every change to a stack's live bytes. */
JEMALLOC_ALWAYS_INLINE void
profx_timeline_save(profx_stack_t *stack, uint64_t tick) {
	if (profx_has_point(profx_tick_changed(stack), tick)) {
		if (stack->live.bytes != 0) {
			profx_timeline_catch_up(stack, tick);
		}
		stack->changed = profx_tick_pack(tick) & 0xffffff;
	}
}

/*
 * For bytes that a lease has counted: adds them to the points after from, up to
 * the stack's last change.
 */
void profx_timeline_add(profx_stack_t *stack, uint64_t from, uint64_t bytes);

/* Forgets the stack's past, and gives up its cell. */
void profx_timeline_clear(profx_stack_t *stack);

/* Fills in the timeline's tick, is_refused and points. */
void profx_timeline_copy(const profx_stack_t *stack, profx_timeline_t *timeline);

extern PROFX_HIDDEN atomic_b_t profx_timeline_is_short;
void                           profx_timeline_extend(tsd_t *tsd);

/*
 * Cells are taken under a lock, where nothing can be allocated.  So this follows
 * each sample and each free, with no lock held, and keeps the pool ahead.
 */
JEMALLOC_ALWAYS_INLINE void
profx_timeline_stock(tsd_t *tsd) {
	if (unlikely(atomic_load_b(&profx_timeline_is_short, ATOMIC_RELAXED))) {
		profx_timeline_extend(tsd);
	}
}

#endif /* JEMALLOC_INTERNAL_PROFX_TIMELINE_H */
