#ifndef JEMALLOC_INTERNAL_PROFX_MODULES_H
#define JEMALLOC_INTERNAL_PROFX_MODULES_H

#include "jemalloc/internal/jemalloc_preamble.h"

/* Without this, profx_modules_iterate() visits nothing and succeeds. */
#if defined(JEMALLOC_PROF) && defined(__linux__)
#	define PROFX_MODULES
#endif

/* One executable segment.  The pointers last only for the visit. */
typedef struct {
	/* Rounded to pages, as in /proc/self/maps. */
	uintptr_t start;
	uintptr_t limit;
	uint64_t  offset;
	/*
	 * Never NULL, and absolute where that can be had; "[vdso]" for the
	 * kernel's.  As in /proc/self/maps, the executable's ends in
	 * " (deleted)" once its file has been removed or replaced.
	 */
	const char    *path;
	const uint8_t *build_id;
	size_t         build_id_len;
	/* Tells it from any other code that has been, or will be, there. */
	uint64_t identity;
	/* Whether it is known to stay loaded. */
	bool permanent;
} profx_module_t;

/*
 * Visits the code that is loaded, the main executable first.  A library that
 * is loaded or unloaded meanwhile may be left out; all others are visited once.
 *
 * Takes no lock, does not call malloc, needs neither /proc nor a descriptor,
 * and preserves errno.  Returns true if visit did, which stops the iteration,
 * or if scratch memory could not be mapped.
 */
bool profx_modules_iterate(
    bool (*visit)(void *arg, const profx_module_t *module), void *arg);

#endif /* JEMALLOC_INTERNAL_PROFX_MODULES_H */
