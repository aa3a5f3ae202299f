#ifndef JEMALLOC_INTERNAL_PROFX_NAMES_H
#define JEMALLOC_INTERNAL_PROFX_NAMES_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_private.h"
#include "jemalloc/internal/tsd_types.h"

/*
 * Named frames and labels, which are never forgotten.  Nothing here waits for
 * another thread, so it is safe in hooks and across fork().
 *
 * Their addresses are spaced out and point into the middle of the gap, because
 * tools subtract 1 from return addresses.  Labels follow the frames, and
 * are followed by the frames that the agent reads from language runtimes.  Those
 * lie beyond the public range, so prof.name_intern never gives one.
 */

#if LG_SIZEOF_PTR == 3
#	define PROFX_NAMES_START ((uintptr_t)JE_PROF_NAMES_START_64)
#else
#	define PROFX_NAMES_START ((uintptr_t)JE_PROF_NAMES_START_32)
#endif
#define PROFX_NAME(id)                                                         \
	(PROFX_NAMES_START + (uintptr_t)(id) * PROFX_NAME_SPACING + 4)

/* The frames that mark where something is missing. */
#define PROFX_NAME_TOO_MANY PROFX_NAME(0)
#define PROFX_NAME_TRUNCATED PROFX_NAME(1)
#define PROFX_NAME_SHORT PROFX_NAME(2)
#define PROFX_NAME_NO_STACK PROFX_NAME(3)
#define PROFX_NAME_MORE_FRAMES PROFX_NAME(4)
#define PROFX_NAME_OTHER_STACKS PROFX_NAME(5)

/* The first id of each range.  One family of names may take half of a range. */
#define PROFX_NAMES_LABELS (JE_PROF_NAMES_SIZE / 2 / PROFX_NAME_SPACING)
#define PROFX_NAMES_RUNTIME (2 * PROFX_NAMES_LABELS)
#if LG_SIZEOF_PTR == 3
#	define PROFX_NAMES_NIDS (1 << 20)
#else
#	define PROFX_NAMES_NIDS PROFX_NAMES_RUNTIME
#endif

/* The first two are numbered as the kinds are. */
typedef enum {
	profx_range_frames,
	profx_range_labels,
	profx_range_runtime
} profx_range_t;
#define PROFX_NRANGES 3

/* The longest text that a family of frames is known by. */
#define PROFX_STEM_MAX 128

static inline bool
profx_is_name(uint64_t address) {
	return address - PROFX_NAMES_START
	    < (uint64_t)PROFX_NAMES_NIDS * PROFX_NAME_SPACING;
}

static inline bool
profx_name_is_label(uintptr_t address) {
	return address - PROFX_NAME(PROFX_NAMES_LABELS) < JE_PROF_NAMES_SIZE / 2;
}

/* Both return 0 or an error number. */
int profx_name_intern(tsd_t *tsd, const je_prof_name_t *name, uintptr_t *address);
int profx_name_lookup(uintptr_t address, je_prof_name_t *name);

/* No name has this id, or a higher one. */
uint32_t profx_names_end(void);

#endif /* JEMALLOC_INTERNAL_PROFX_NAMES_H */
