#ifndef JEMALLOC_INTERNAL_PROFX_HOT_H
#define JEMALLOC_INTERNAL_PROFX_HOT_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/jemalloc_internal_types.h"

/*
 * Samples are rare, so each finds its code and data gone from the caches and
 * the TLB, and its cost is the number of pages that it touches.  These put the
 * functions that every sample runs side by side, and likewise the small
 * variables that it reads.
 */
#if defined(__ELF__) && defined(__GNUC__)
#	define PROFX_HOT __attribute__((section("jemalloc_sample_text")))
#	define PROFX_HOT_DATA __attribute__((section("jemalloc_sample_data")))
/* On a declaration, this spares each use a look at the GOT. */
#	define PROFX_HIDDEN __attribute__((visibility("hidden")))
#else
#	define PROFX_HOT
#	define PROFX_HOT_DATA
#	define PROFX_HIDDEN
#endif

/* jemalloc is built with -funroll-loops, and each line of code is a miss too. */
#if defined(__clang__) || (defined(__GNUC__) && __GNUC__ >= 8)
#	define PROFX_NO_UNROLL _Pragma("GCC unroll 1")
#else
#	define PROFX_NO_UNROLL
#endif

/* Unlike upstream's, these two take any address, also one that is stale. */
static inline void
profx_prefetch(const void *address) {
#ifdef __GNUC__
	__builtin_prefetch(address);
#else
	(void)address;
#endif
}

static inline void
profx_prefetch_write(const void *address) {
#if defined(__GNUC__) && defined(__x86_64__)
	/* Compilers leave this instruction out unless they know the processor. */
	__asm__ volatile("prefetchw (%0)" : : "r"(address));
#elif defined(__GNUC__)
	__builtin_prefetch(address, 1);
#else
	(void)address;
#endif
}

#define PROFX_PAGE_MIN 4096

/* Asks for one cache line of the PROFX_HOT code in each stride bytes. */
JEMALLOC_ALWAYS_INLINE void
profx_prefetch_code(size_t stride) {
#if defined(__ELF__) && defined(__GNUC__)
	/* The linker defines these. */
	extern PROFX_HIDDEN const char __start_jemalloc_sample_text[];
	extern PROFX_HIDDEN const char __stop_jemalloc_sample_text[];
	PROFX_NO_UNROLL
	for (uintptr_t at = (uintptr_t)__start_jemalloc_sample_text & -stride;
	     at < (uintptr_t)__stop_jemalloc_sample_text; at += stride) {
		/* For the second level: the first has another cache for code. */
		__builtin_prefetch((const void *)at, 0, 2);
	}
#else
	(void)stride;
#endif
}

#endif /* JEMALLOC_INTERNAL_PROFX_HOT_H */
