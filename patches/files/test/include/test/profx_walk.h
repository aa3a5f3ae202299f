#ifndef JEMALLOC_TEST_PROFX_WALK_H
#define JEMALLOC_TEST_PROFX_WALK_H

/* Taking a stack in a test, and judging it. */

#ifdef __GLIBC__
#	undef _Unwind_Backtrace
#	include <unwind.h>
#endif

#define WALK_MAX 256

/* Keeps a call from becoming a jump, and so its caller on the stack. */
#define NO_TAIL_CALL() __asm__ volatile("" ::: "memory")

typedef struct {
	void              *vec[WALK_MAX];
	uintptr_t          cfas[WALK_MAX];
	unsigned           len;
	profx_unwind_end_t end;
} walk_t;

static __thread profx_unwind_thread_t walk_thread;
/* The last that walk_take() took. */
static __thread walk_t walked;

static JEMALLOC_NOINLINE void
walk_take(void) {
	walked.len = profx_unwind(
	    &walk_thread, walked.vec, walked.cfas, WALK_MAX, &walked.end);
	NO_TAIL_CALL();
}

static inline bool
walk_has(const void *addr) {
	for (unsigned i = 0; i < walked.len; i++) {
		if (walked.vec[i] == addr) {
			return true;
		}
	}
	return false;
}

#ifdef __GLIBC__
static inline _Unwind_Reason_Code
walk_libgcc_frame(struct _Unwind_Context *context, void *arg) {
	walk_t *walk = arg;
	if (_Unwind_GetIP(context) == 0 || walk->len == WALK_MAX) {
		return _URC_END_OF_STACK;
	}
	walk->vec[walk->len] = (void *)_Unwind_GetIP(context);
	walk->cfas[walk->len++] = _Unwind_GetCFA(context);
	return _URC_NO_REASON;
}

/* Whether walk_take(), called from the same frame, agrees with libgcc. */
static inline __attribute__((always_inline)) bool
walk_same_as_libgcc(bool with_cfas) {
	static __thread walk_t theirs;
	theirs.len = 0;
	_Unwind_Backtrace(walk_libgcc_frame, &theirs);
	/* Ours has walk_take(); both have this frame, at different calls. */
	return walked.len == theirs.len + 1
	    && memcmp(&walked.vec[2], &theirs.vec[1],
	           (theirs.len - 1) * sizeof(void *))
	    == 0
	    && (!with_cfas
	        || memcmp(&walked.cfas[2], &theirs.cfas[1],
	               (theirs.len - 1) * sizeof(uintptr_t))
	            == 0);
}
#else
/* A musl toolchain need not have a libgcc unwinder that links. */
#	define walk_same_as_libgcc(with_cfas) true
#endif

/* The return address of walk_through(), which its walks must reach. */
static __thread void *walk_landmark;

/*
 * An older frame's pointer would lead a walk past code that has none.  This calls
 * middle(leaf) with no frame pointer in place.
 */
void walk_without_fp(void (*leaf)(void), void (*middle)(void (*)(void)));
__asm__(".pushsection .text\n"
        ".balign 4\n"
        "walk_without_fp:\n"
        ".cfi_startproc\n"
#ifdef __aarch64__
        "stp x29, x30, [sp, #-16]!\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_offset 29, -16\n"
        ".cfi_offset 30, -8\n"
        "mov x29, #0\n"
        "blr x1\n"
        "ldp x29, x30, [sp], #16\n"
#else
        "push %rbp\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_offset 6, -16\n"
        "xor %ebp, %ebp\n"
        "call *%rsi\n"
        "pop %rbp\n"
#endif
        "ret\n"
        ".cfi_endproc\n"
        ".popsection");

static JEMALLOC_NOINLINE void
walk_through(void (*middle)(void (*)(void)), void (*leaf)(void)) {
	walk_landmark = __builtin_return_address(0);
	walked.len = 0;
	walk_without_fp(leaf, middle);
	NO_TAIL_CALL();
}

static inline bool
walk_is_whole(void) {
	return walked.end == profx_unwind_complete && walk_has(walk_landmark);
}

static inline void
walk_and_compare(void) {
	walk_take();
	expect_true(walk_same_as_libgcc(true), "libgcc has other frames");
	NO_TAIL_CALL();
}

/* Twice, as the first walk fills the cache and the second uses it. */
static inline void
expect_whole(void (*middle)(void (*)(void)), const char *what) {
	for (unsigned i = 0; i < 2; i++) {
		walk_through(middle, walk_and_compare);
		expect_true(
		    walk_is_whole(), "Walk %u through %s ends early", i, what);
	}
}

#endif /* JEMALLOC_TEST_PROFX_WALK_H */
