#ifndef JEMALLOC_INTERNAL_PROFX_UNWIND_H
#define JEMALLOC_INTERNAL_PROFX_UNWIND_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_private.h"

/* Without this, profx_unwind() gives an empty, short stack. */
#if defined(JEMALLOC_PROF) && defined(__linux__) && defined(__LP64__)          \
    && !defined(__ANDROID__)                                                   \
    && (defined(__x86_64__) || defined(__AARCH64EL__))
#	define PROFX_UNWIND
#endif

#define PROFX_UNWIND_NHINTS 4

/*
 * What the unwinder has learnt about one thread.  It starts as all zeros, may
 * be zeroed again between calls, and must never pass to another thread.
 */
struct profx_unwind_thread_s {
	/* [stack_low, stack_top) is the thread's own stack, and readable. */
	uintptr_t stack_low;
	uintptr_t stack_top;
	/* What lies below this is some other stack. */
	uintptr_t stack_floor;
	/* Where the ELF headers of recently met libraries were. */
	uintptr_t hints[PROFX_UNWIND_NHINTS];
	bool      is_main;
	/* Each walk adds to this set; see profx_libraries.h. */
	uint32_t libraries;
	/* NULL, unless profx_runtime_walk() is running. */
	profx_foreign_step_t *foreign_step;
	void                 *foreign_opaque;
	/* NULL, unless walks are to start there and not in their caller. */
	const profx_origin_t *origin;
	/* A filter of the addresses that have held code; see the prefetch. */
	uint64_t code_filter;
	/* The stack pointer of the last walk's outermost frame. */
	uintptr_t last_sp;
	uint64_t  prng_state;
};

/*
 * Walks the calling thread's stack, and returns the number of frames, at most
 * max.  vec gets return addresses, leaf first, starting with the one into the
 * caller.  cfas, unless NULL, gets the stack pointer that each frame has at its
 * call.  These rise, except where the walk crosses to another stack, as it does
 * from a handler on a sigaltstack.
 *
 * Takes no lock, does not call malloc, needs no set-up and preserves errno.
 */
unsigned profx_unwind(profx_unwind_thread_t *thread, void **vec,
    uintptr_t *cfas, unsigned max, profx_unwind_end_t *end);

/* As profx_unwind(), but through the agent's hook.  cfas must not be NULL. */
unsigned profx_runtime_unwind(profx_unwind_thread_t *thread, void **vec,
    uintptr_t *cfas, unsigned max, profx_unwind_end_t *end);

/*
 * A walk learns each address only from the rule before it, so with cold caches
 * it waits for one miss after another.  The first of these asks for the rules of
 * all words on the stack that look like code.  The second teaches it what does.
 */
void profx_unwind_prefetch(const profx_unwind_thread_t *thread);
void profx_unwind_learn(
    profx_unwind_thread_t *thread, void *const *vec, unsigned len);

/* Asks for the pages of the rules in frequent use. */
void profx_unwind_prefetch_pages(void);

/* Adds to thread->libraries for another unwinder's walk of the same thread. */
void profx_unwind_note_libraries(
    profx_unwind_thread_t *thread, void *const *vec, unsigned len);

/* The bytes that the unwinder's process-wide tables take. */
size_t profx_unwind_memory(void);

#endif /* JEMALLOC_INTERNAL_PROFX_UNWIND_H */
