#ifndef JEMALLOC_INTERNAL_PROFX_HOOKS_H
#define JEMALLOC_INTERNAL_PROFX_HOOKS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_records.h"

/* Each points to the user's structure of that name, or is NULL. */
extern atomic_p_t profx_hook_dump;
extern atomic_p_t profx_hook_event;
extern atomic_p_t profx_hook_backtrace;

/* prof.dump_interval, in bytes. */
extern atomic_zu_t profx_dump_interval;

static inline const je_prof_backtrace_hook_t *
profx_backtrace_hook(void) {
	return (const je_prof_backtrace_hook_t *)atomic_load_p(
	    &profx_hook_backtrace, ATOMIC_ACQUIRE);
}

void profx_event(tsd_t *tsd, int kind, const profx_sample_t *sample,
    const void *ptr, size_t size);

/* Gives an automatic dump to the dump hook.  Returns false if none is set. */
bool profx_dump_to_hook(tsd_t *tsd, int cause);

/* Counts what the thread has allocated towards prof.dump_interval. */
void profx_dump_tick(tsd_t *tsd);

#endif /* JEMALLOC_INTERNAL_PROFX_HOOKS_H */
