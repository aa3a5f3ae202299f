#ifndef JEMALLOC_INTERNAL_PROFX_HOOKS_H
#define JEMALLOC_INTERNAL_PROFX_HOOKS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_records.h"

/*
 * A hook and its version must change together, so they share a word: the low
 * bits of the pointer count the members that it has past the first version's.
 */
typedef struct profx_hook_slot_s {
	atomic_p_t current;
	/* The last one with such members, for when it comes back bare. */
	atomic_p_t extended;
} profx_hook_slot_t;

#define PROFX_HOOK_ADDED_MASK ((uintptr_t)3)
/* Each kind's first version is a function and its argument. */
#define PROFX_HOOK_SIZE_MIN sizeof(je_prof_event_hook_t)

extern profx_hook_slot_t              profx_hook_dump;
extern profx_hook_slot_t              profx_hook_failure;
extern PROFX_HIDDEN profx_hook_slot_t profx_hook_event;
extern PROFX_HIDDEN profx_hook_slot_t profx_hook_backtrace;

static inline je_prof_sized_hook_t
profx_hook_unpack(const void *word) {
	size_t               added = (uintptr_t)word & PROFX_HOOK_ADDED_MASK;
	je_prof_sized_hook_t sized = {(const void *)((uintptr_t)word - added),
	    word == NULL ? 0 : PROFX_HOOK_SIZE_MIN + added * sizeof(void *)};
	return sized;
}

static inline je_prof_sized_hook_t
profx_hook_get(profx_hook_slot_t *slot) {
	return profx_hook_unpack(atomic_load_p(&slot->current, ATOMIC_ACQUIRE));
}

/* Returns the old hook.  A size of 0 means that the caller gave none. */
je_prof_sized_hook_t profx_hook_swap(
    profx_hook_slot_t *slot, je_prof_sized_hook_t sized);

/* prof.dump_interval, in bytes. */
extern PROFX_HIDDEN atomic_zu_t profx_dump_interval;

static inline const je_prof_backtrace_hook_t *
profx_backtrace_hook(void) {
	return (const je_prof_backtrace_hook_t *)profx_hook_get(
	    &profx_hook_backtrace).hook;
}

static inline const je_prof_event_hook_t *
profx_event_hook(void) {
	return (const je_prof_event_hook_t *)profx_hook_get(&profx_hook_event)
	    .hook;
}

/* Gives the event to that hook, if any.  libraries is its stack's set. */
void profx_event(tsd_t *tsd, const je_prof_event_t *event, uint32_t libraries);

/*
 * For the agent's event hook, which is linked into the same library: visits the
 * libraries from dlopen() that the event's stack passes through.  Each has one
 * number for good.  It takes no lock and makes no system call.  Returns false if
 * the table of libraries had no room for them.
 */
bool profx_event_libraries(const je_prof_event_t *event,
    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
    void *opaque);

/*
 * Gives an automatic dump to the dump hook, or tells it that one is due.  Each
 * returns false if none is set.
 */
bool profx_dump_to_hook(tsd_t *tsd, int cause);
/* The same for a dump that the program has asked for. */
bool profx_dump_to_hook_now(tsd_t *tsd, int cause);

/* Tells the failure hook, if any, of an allocation that found no memory. */
void profx_allocation_failed(tsd_t *tsd, size_t size);

/* Counts what the thread has allocated towards prof.dump_interval. */
void profx_dump_tick(tsd_t *tsd);

#endif /* JEMALLOC_INTERNAL_PROFX_HOOKS_H */
