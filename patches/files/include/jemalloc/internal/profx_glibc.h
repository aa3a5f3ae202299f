#ifndef JEMALLOC_INTERNAL_PROFX_GLIBC_H
#define JEMALLOC_INTERNAL_PROFX_GLIBC_H

#include "jemalloc/internal/jemalloc_preamble.h"

/*
 * A build with -DPROFX_AS_GLIBC is the malloc of programs that were written
 * for glibc's.  It takes the alignments that glibc takes, and has those of
 * glibc's functions that would otherwise work on glibc's own, empty heap.
 */
#if defined(PROFX_AS_GLIBC) && defined(JEMALLOC_IS_MALLOC)                     \
    && defined(__GLIBC__) && !defined(JEMALLOC_JET)
#	define PROFX_GLIBC
#endif

/* What glibc makes of an alignment that is no power of two. */
size_t profx_glibc_round(size_t alignment, bool is_aligned_alloc);

static inline size_t
profx_glibc_alignment(size_t alignment, bool is_aligned_alloc) {
#ifdef PROFX_GLIBC
	if (unlikely(alignment == 0 || (alignment & (alignment - 1)) != 0)) {
		return profx_glibc_round(alignment, is_aligned_alloc);
	}
#endif
	(void)is_aligned_alloc;
	return alignment;
}

#endif /* JEMALLOC_INTERNAL_PROFX_GLIBC_H */
