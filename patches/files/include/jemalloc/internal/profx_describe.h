#ifndef JEMALLOC_INTERNAL_PROFX_DESCRIBE_H
#define JEMALLOC_INTERNAL_PROFX_DESCRIBE_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_maps.h"
#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_totals.h"

/*
 * The lines that end a text dump, and say what heap_v2 has no place for.  Each
 * looks like an empty mapping with no code, which every reader passes over.
 */

#define PROFX_LINE "0-0 ---p 0 00:00 0 jemalloc:"
/* This one comes before the maps, so that a dump cut among those shows it. */
#define PROFX_LINE_BEGIN PROFX_LINE "begin\n"

/* The process, as a dump began. */
typedef struct profx_facts_s {
	profx_totals_t totals;
	/* Nanoseconds since 1970, or 0. */
	uint64_t time;
	/* Nanoseconds since sampling began. */
	uint64_t sampled_for;
	bool     paused;
	bool     interrupted;
} profx_facts_t;

void profx_facts_read(
    tsd_t *tsd, const je_prof_status_t *status, profx_facts_t *facts);

/* The names that a dump's stacks hold.  All zeros when empty. */
typedef struct profx_seen_s {
	bool    any;
	uint8_t bits[PROFX_NAMES_RUNTIME / 8];
	/* Those of runtimes exist only because stacks had them: all are listed. */
	bool any_runtime;
} profx_seen_t;

static inline void
profx_seen_add(profx_seen_t *seen, uint64_t frame) {
	uint64_t offset = frame - PROFX_NAMES_START;
	if (offset < JE_PROF_NAMES_SIZE) {
		size_t id = (size_t)offset / PROFX_NAME_SPACING;
		seen->bits[id / 8] |= (uint8_t)(1U << id % 8);
		seen->any = true;
	} else if (profx_is_name(frame)) {
		seen->any_runtime = true;
	}
}

void profx_describe(const profx_facts_t *facts, const profx_maps_t *maps,
    const profx_seen_t *seen, write_cb_t *emit, void *opaque);

#endif /* JEMALLOC_INTERNAL_PROFX_DESCRIBE_H */
