#ifndef JEMALLOC_INTERNAL_PROFX_RUNTIME_H
#define JEMALLOC_INTERNAL_PROFX_RUNTIME_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_unwind.h"

/*
 * What the agent needs to show the frames of language runtimes.  It is linked
 * into the same library, and declares these again in agent/src/runtimes/ffi.rs.
 */

/* A thread's stack in the making, leaf first. */
typedef struct {
	uintptr_t *frames;
	/* Each frame's stack pointer at its call. */
	uintptr_t             *sps;
	unsigned               len;
	unsigned               max;
	profx_unwind_end_t     end;
	profx_unwind_thread_t *thread;
} profx_runtime_stack_t;

/*
 * Runs for each sample, inside the allocator.  It calls profx_runtime_walk(),
 * and may then edit the stack, but for the allocator's frames at its leaf.
 */
typedef void(profx_runtime_hook_t)(profx_runtime_stack_t *stack);
void profx_runtime_set_hook(profx_runtime_hook_t *hook);
/* Fills the stack.  step is asked about each frame that is in no image. */
void profx_runtime_walk(
    profx_runtime_stack_t *stack, profx_foreign_step_t *step, void *opaque);

/*
 * Whether the walk has met a library from dlopen() whose path ends so.  If it
 * has, range gets the start and the limit of that library's code.
 */
bool profx_runtime_library(
    const profx_runtime_stack_t *stack, const char *ending, uintptr_t range[2]);
/* What the image with this code, which must stay loaded, exports; or 0. */
uintptr_t profx_runtime_variable(
    profx_unwind_thread_t *thread, uintptr_t pc, const char *name);

/* As profx_unwind(), but through the hook.  cfas must not be NULL. */
unsigned profx_runtime_unwind(profx_unwind_thread_t *thread, void **vec,
    uintptr_t *cfas, unsigned max, profx_unwind_end_t *end);

/*
 * For a runtime that counts its own allocator's bytes, and sends only those that
 * it picks to malloc.  The thread's next `skipped` usable bytes are not sampled,
 * and the allocation that goes beyond them is, with the usual weight.
 */
void profx_runtime_sample_after(size_t skipped);
/* The mean number of bytes between samples. */
uint64_t profx_runtime_sample_interval(void);
/* Whether a small object is jemalloc's.  ptr may be any allocator's. */
bool profx_runtime_owns(const void *ptr);

#endif /* JEMALLOC_INTERNAL_PROFX_RUNTIME_H */
