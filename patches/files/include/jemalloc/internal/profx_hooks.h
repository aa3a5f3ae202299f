#ifndef JEMALLOC_INTERNAL_PROFX_HOOKS_H
#define JEMALLOC_INTERNAL_PROFX_HOOKS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_records.h"

/* Each is NULL, or points to a je_prof_*_hook_t that is never freed. */
extern atomic_p_t              profx_hook_dump;
extern atomic_p_t              profx_hook_dump_due;
extern atomic_p_t              profx_hook_failure;
extern PROFX_HIDDEN atomic_p_t profx_hook_event;
extern PROFX_HIDDEN atomic_p_t profx_hook_backtrace;

/* prof.dump_interval, in bytes. */
extern PROFX_HIDDEN atomic_zu_t profx_dump_interval;

static inline const je_prof_backtrace_hook_t *
profx_backtrace_hook(void) {
	return (const je_prof_backtrace_hook_t *)atomic_load_p(
	    &profx_hook_backtrace, ATOMIC_ACQUIRE);
}

static inline const je_prof_event_hook_t *
profx_event_hook(void) {
	return (const je_prof_event_hook_t *)atomic_load_p(
	    &profx_hook_event, ATOMIC_ACQUIRE);
}

/* Gives the event to that hook, if any.  libraries is its stack's set. */
void profx_event(tsd_t *tsd, const je_prof_event_t *event, uint32_t libraries);
/* See profx_private_t's event_set and set_libraries. */
uint32_t profx_event_set(const je_prof_event_t *event);
bool     profx_set_libraries(uint32_t set,
        void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
        void *opaque);

/*
 * Tells prof.dump_due_hook of an automatic dump, or else gives the dump to
 * prof.dump_hook.  Returns false if neither is set.
 */
bool profx_dump_to_hook(tsd_t *tsd, int cause);
/* Gives prof.dump_hook a dump.  Returns false if that is not set. */
bool profx_dump_to_hook_now(tsd_t *tsd, int cause);

/* Tells the failure hook, if any, of an allocation that found no memory. */
void profx_allocation_failed(tsd_t *tsd, size_t size);

/* Counts what the thread has allocated towards prof.dump_interval. */
void profx_dump_tick(tsd_t *tsd);

#endif /* JEMALLOC_INTERNAL_PROFX_HOOKS_H */
