#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_hot.h"
#include "jemalloc/internal/profx_unwind_parts.h"

#ifdef PROFX_UNWIND
#	include <sys/auxv.h>
#	include <sys/syscall.h>

/*
 * Which memory a walk may read.  glibc tells a thread's bounds only through
 * locks, malloc or /proc, so they are found by asking the kernel which blocks
 * are readable.  For the thread's own stack the answers are kept.  Any other
 * stack (a fiber's, a sigaltstack) may be freed, and is tested in each walk.
 */

/* The largest gap to the known part of the stack that is tested in one go. */
#	define STACK_MAX_GROWTH ((uintptr_t)8 << 20)
/* What musl's start-up frames take, at most. */
#	define STACK_START_SIZE 512

/* The main thread's pthread_self(), or 0 if that is not known. */
static atomic_zu_t stack_main_thread;

/*
 * Whether this thread runs on the stack that the kernel made.  Ids alone cannot
 * say: after fork(), whichever thread called it has the process's id.
 */
static bool
stack_thread_is_main(void) {
	size_t main_thread = atomic_load_zu(&stack_main_thread, ATOMIC_RELAXED);
	return main_thread != 0 ? main_thread == (size_t)pthread_self()
	                        : syscall(SYS_gettid) == syscall(SYS_getpid);
}

JEMALLOC_ATTR(constructor)
static void
stack_note_main_thread(void) {
	if (stack_thread_is_main()) {
		atomic_store_zu(
		    &stack_main_thread, (size_t)pthread_self(), ATOMIC_RELAXED);
	}
}

/* An address on the thread's own stack that is above all its frames. */
static uintptr_t
stack_find_top(bool is_main) {
	if (is_main) {
		/* The kernel puts these bytes above the arguments. */
		return getauxval(AT_RANDOM);
	}
#	ifdef __GLIBC__
	/* The thread's descriptor is at the top of its stack's memory. */
	return (uintptr_t)pthread_self();
#	else
	/* In musl this only copies fields, except on the main thread. */
	pthread_attr_t attr;
	void          *low;
	size_t         size;
	if (pthread_getattr_np(pthread_self(), &attr) != 0
	    || pthread_attr_getstack(&attr, &low, &size) != 0) {
		return 0;
	}
	return (uintptr_t)low + size;
#	endif
}

/*
 * sp is on the thread's own stack if all from there to the top is readable:
 * below that stack is a guard page.
 */
static JEMALLOC_NOINLINE void
stack_learn(profx_unwind_thread_t *thread, uintptr_t sp) {
	if (thread->stack_top == 0) {
		int saved_errno = errno;
		thread->is_main = stack_thread_is_main();
		uintptr_t top = stack_find_top(thread->is_main);
		/* With no top, every stack counts as some other one. */
		thread->stack_low = thread->stack_top = top != 0 ? top : 1;
		errno = saved_errno;
	}
	uintptr_t low = PROFX_BLOCK_BASE(sp);
	if (sp >= thread->stack_low || sp < thread->stack_floor
	    || thread->stack_low - low > STACK_MAX_GROWTH) {
		return;
	}
	/* Upwards, as a test below the main stack would make it grow. */
	for (uintptr_t at = low + PROFX_BLOCK; at < thread->stack_low;
	    at += PROFX_BLOCK) {
		if (!profx_peek_readable(at)) {
			thread->stack_floor = at;
			return;
		}
	}
	thread->stack_low = low;
}

JEMALLOC_ALWAYS_INLINE bool
stack_enter_own(profx_window_t *stack, uintptr_t addr, size_t size) {
	const profx_unwind_thread_t *thread = stack->thread;
	if (addr < thread->stack_low || addr + size > thread->stack_top) {
		return false;
	}
	stack->low = thread->stack_low;
	stack->high = thread->stack_top;
	return true;
}

PROFX_HOT void
profx_window_init(
    profx_window_t *stack, profx_unwind_thread_t *thread, uintptr_t sp) {
	stack->thread = thread;
	if (stack_enter_own(stack, sp, sizeof(uintptr_t))) {
		return;
	}
	stack_learn(thread, sp);
	if (!stack_enter_own(stack, sp, sizeof(uintptr_t))) {
		stack->low = PROFX_BLOCK_BASE(sp);
		stack->high = stack->low + PROFX_BLOCK;
	}
}

bool
profx_window_read(
    profx_window_t *stack, uintptr_t addr, size_t size, uintptr_t *value) {
	if (addr > UINTPTR_MAX - 2 * PROFX_BLOCK) {
		return true;
	}
	if ((addr < stack->low || addr + size > stack->high)
	    && !stack_enter_own(stack, addr, size)) {
		uintptr_t first = PROFX_BLOCK_BASE(addr);
		uintptr_t last = PROFX_BLOCK_BASE(addr + size - 1);
		if (!profx_peek_readable(first)
		    || (last != first && !profx_peek_readable(last))) {
			return true;
		}
		if (first != stack->high) {
			stack->low = first;
		}
		stack->high = last + PROFX_BLOCK;
	}
	*value = 0;
	memcpy(value, (const void *)addr, size);
	return false;
}

#	ifdef __GLIBC__
bool
profx_window_is_start(profx_window_t *stack, uintptr_t sp) {
	/* glibc's tables mark the outermost frame. */
	(void)stack;
	(void)sp;
	return false;
}
#	else
/* musl is built without tables, so position is all there is to go by. */
bool
profx_window_is_start(profx_window_t *stack, uintptr_t sp) {
	const profx_unwind_thread_t *thread = stack->thread;
	if (!thread->is_main) {
		return thread->stack_top - sp <= STACK_START_SIZE;
	}
	/* Above the main thread's frames come argc, argv[] and a NULL. */
	const size_t word = sizeof(uintptr_t);
	for (uintptr_t at = sp; at < sp + STACK_START_SIZE; at += word) {
		uintptr_t argc, value;
		if (!profx_window_read(stack, at + word, word, &value)
		    && value == (uintptr_t)program_invocation_name
		    && !profx_window_read(stack, at, word, &argc) && argc != 0
		    && argc < (thread->stack_top - at) / word
		    && !profx_window_read(
		        stack, at + (1 + argc) * word, word, &value)
		    && value == 0) {
			return true;
		}
	}
	return false;
}
#	endif

#endif /* PROFX_UNWIND */
