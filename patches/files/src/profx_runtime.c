#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/emap.h"
#include "jemalloc/internal/jemalloc_init.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_unwind_parts.h"

static atomic_p_t runtime_hook;

void
profx_runtime_set_hook(profx_runtime_hook_t *hook) {
	profx_backtrace_note_hook();
	atomic_store_p(&runtime_hook, (void *)hook, ATOMIC_RELEASE);
}

void
profx_runtime_walk(
    profx_runtime_stack_t *stack, profx_foreign_step_t *step, void *opaque) {
	stack->thread->foreign_step = step;
	stack->thread->foreign_opaque = opaque;
	stack->len = profx_unwind(stack->thread, (void **)stack->frames,
	    stack->sps, stack->max, &stack->end);
	stack->thread->foreign_step = NULL;
}

bool
profx_runtime_library(const profx_runtime_stack_t *stack, const char *ending,
    uintptr_t range[2]) {
	uint32_t set = stack->thread->libraries;
	while (set != PROFX_SET_EMPTY && set != PROFX_SET_LOST) {
		const profx_module_t *library = profx_library(
		    profx_set_pop(&set));
		size_t len = strlen(library->path), end_len = strlen(ending);
		if (len >= end_len
		    && strcmp(library->path + len - end_len, ending) == 0) {
			range[0] = library->start;
			range[1] = library->limit;
			return true;
		}
	}
	return false;
}

uintptr_t
profx_runtime_variable(
    profx_unwind_thread_t *thread, uintptr_t pc, const char *name) {
#ifdef PROFX_UNWIND
	return profx_image_variable(thread, pc, name);
#else
	(void)thread;
	(void)pc;
	(void)name;
	return 0;
#endif
}

unsigned
profx_runtime_unwind(profx_unwind_thread_t *thread, void **vec, uintptr_t *cfas,
    unsigned max, profx_unwind_end_t *end) {
	profx_runtime_hook_t *hook = (profx_runtime_hook_t *)atomic_load_p(
	    &runtime_hook, ATOMIC_ACQUIRE);
	if (hook == NULL) {
		return profx_unwind(thread, vec, cfas, max, end);
	}
	profx_runtime_stack_t stack = {
	    (uintptr_t *)vec, cfas, 0, max, profx_unwind_short, thread};
	int saved_errno = errno;
	hook(&stack);
	errno = saved_errno;
	*end = stack.end;
	return stack.len;
}

void
profx_runtime_sample_after(size_t skipped) {
	tsd_t *tsd = tsd_fetch();
	if (!config_prof || !opt_prof || !tsd_nominal(tsd)
	    || tsd_reentrancy_level_get(tsd) > 0) {
		return;
	}
	prof_sample_rate_follow(tsd);
	tsd_profxp_get(tsd)->is_picked = true;
	/* Distances are memoryless, so dropping the one that was drawn is fair. */
	profx_sample_after(tsd, (uint64_t)skipped + 1);
}

uint64_t
profx_runtime_sample_interval(void) {
	/* A guest is asked before it has started, and reads no options by then. */
	return (uint64_t)1 << (malloc_initialized() ? lg_prof_sample : opt_lg_prof_sample);
}

bool
profx_runtime_owns(const void *ptr) {
	emap_full_alloc_ctx_t found;
	return profx_is_slot(ptr)
	    || (!emap_full_alloc_ctx_try_lookup(
	            tsdn_fetch(), &arena_emap_global, ptr, &found)
	        && found.edata != NULL && found.szind != SC_NSIZES);
}
