#ifndef JEMALLOC_INTERNAL_PROFX_REGION_H
#define JEMALLOC_INTERNAL_PROFX_REGION_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_hot.h"

/*
 * The region is the range of addresses that holds all slots; see
 * profx_slots.h.  It is reserved at start-up, above where the heap will be, and
 * handed out in units.  Without one, or once it is full, sampled small objects
 * are promoted to pages of their own, as upstream's are.
 */

#define PROFX_LG_UNIT 14
#define PROFX_UNIT (ZU(1) << PROFX_LG_UNIT)
#define PROFX_REGION_UNITS 16384

typedef struct profx_region_s {
	/* No sampled object that a sized free's fast path can meet is lower. */
	atomic_zu_t floor;
	uintptr_t   base;
	/* The bytes from base on that have been made usable.  It only grows. */
	atomic_zu_t size;
	/* Whether it is worth asking for units. */
	atomic_b_t has_room;
	/* Whether the program has made an arena, or given one extent hooks. */
	atomic_b_t custom_arenas;
} profx_region_t;

extern PROFX_HIDDEN profx_region_t profx_region;
extern bool                        profx_opt_compact;

/*
 * Whoever has a sampled object got it after floor and size were changed for it,
 * so these two need no ordering of their own.
 */
JEMALLOC_ALWAYS_INLINE bool
profx_may_be_sampled(const void *ptr) {
	return (uintptr_t)ptr
	    >= atomic_load_zu(&profx_region.floor, ATOMIC_RELAXED);
}

JEMALLOC_ALWAYS_INLINE bool
profx_is_slot(const void *ptr) {
	return config_prof
	    && (uintptr_t)ptr - profx_region.base
	    < atomic_load_zu(&profx_region.size, ATOMIC_RELAXED);
}

/* Runs before any arena has memory. */
void profx_region_boot(void);
void profx_region_note_promotion(size_t usize);
void profx_region_note_custom_arena(void);

/* At most 64 adjacent units.  Returns NULL if there is no room. */
char *profx_region_take(unsigned nunits);
/* Also gives their pages back to the system. */
void profx_region_give(char *start, unsigned nunits);

void profx_region_prefork(void);
void profx_region_postfork(void);

#endif /* JEMALLOC_INTERNAL_PROFX_REGION_H */
