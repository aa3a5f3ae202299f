#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_unwind.h"

#ifdef PROFX_UNWIND
#	include <alloca.h>
#	include <signal.h>
#	include <sys/auxv.h>
#	include <sys/time.h>

#	include "test/profx_library.h"
#	include "test/profx_walk.h"

typedef void(leaf_t)(void);

/* What a walk must find, as the compiler knows it. */
#	define DEPTH 40
static __thread void     *returns[DEPTH];
static __thread uintptr_t locals[DEPTH];

static JEMALLOC_NOINLINE void
recurse(unsigned depth, leaf_t *leaf) {
	volatile char local = 0;
	returns[depth] = __builtin_return_address(0);
	locals[depth] = (uintptr_t)&local;
	/* Through a pointer, so that no level is inlined. */
	void (*volatile again)(unsigned, leaf_t *) = recurse;
	if (depth == 0) {
		leaf();
	} else {
		again(depth - 1, leaf);
	}
	NO_TAIL_CALL();
}

static void
deep(leaf_t *leaf) {
	recurse(DEPTH - 1, leaf);
}

static void *
check_known_frames(void *unused) {
	for (unsigned round = 0; round < 2; round++) {
		errno = EDOM;
		walk_through(deep, walk_take);
		expect_d_eq(errno, EDOM, "errno changed");
		expect_true(walk_is_whole(), "The walk ends early");
		/* Frame 0 is walk_take(), and 1 the innermost recurse(). */
		for (unsigned i = 0; i < DEPTH; i++) {
			expect_ptr_eq(
			    walked.vec[i + 2], returns[i], "At %u", i);
			expect_true(walked.cfas[i + 1] <= locals[i]
			        && locals[i] < walked.cfas[i + 2],
			    "Frame %u does not hold its own variable", i);
		}
	}
	expect_whole(deep, "recursion");
	return NULL;
}

TEST_BEGIN(test_known_frames) {
	thd_t threads[4];
	for (unsigned i = 0; i < 4; i++) {
		thd_create(&threads[i], check_known_frames, NULL);
	}
	check_known_frames(NULL);
	for (unsigned i = 0; i < 4; i++) {
		thd_join(threads[i], NULL);
	}
	expect_zu_gt(profx_unwind_memory(), 0, "The cache is not counted");
}
TEST_END

static bool
knows_own_stack(void) {
	memset(&walk_thread, 0, sizeof(walk_thread));
	walk_through(deep, walk_take);
	return walk_is_whole() && walk_thread.stack_low <= walked.cfas[0]
	    && walked.cfas[walked.len - 1] <= walk_thread.stack_top;
}

static void *
check_own_stack(void *unused) {
	expect_true(knows_own_stack(), "Wrong bounds");
	expect_d_eq(in_child(knows_own_stack), 0, "Wrong bounds after fork()");
	return NULL;
}

TEST_BEGIN(test_own_stack) {
	thd_t thread;
	thd_create(&thread, check_own_stack, NULL);
	thd_join(thread, NULL);
	check_own_stack(NULL);
}
TEST_END

static void
check_truncation(void) {
	void              *vec[WALK_MAX];
	profx_unwind_end_t end;
	unsigned all = profx_unwind(&walk_thread, vec, NULL, WALK_MAX, &end);
	for (unsigned max = 0; max <= all + 1; max++) {
		vec[max] = vec;
		unsigned len = profx_unwind(&walk_thread, vec, NULL, max, &end);
		expect_u_eq(len, max < all ? max : all, "Length");
		expect_d_eq(end,
		    max < all ? profx_unwind_truncated : profx_unwind_complete,
		    "End with room for %u of %u", max, all);
		expect_ptr_eq(vec[max], vec, "Wrote past the end");
	}
}

TEST_BEGIN(test_truncation) {
	deep(check_truncation);
}
TEST_END

static volatile size_t dynamic_size = 1000;

#	define USE(pointer) __asm__ volatile("" ::"r"(pointer) : "memory")

static JEMALLOC_NOINLINE void
with_alloca(leaf_t *leaf) {
	USE(alloca(dynamic_size));
	deep(leaf);
	NO_TAIL_CALL();
}

/* On x86_64, gcc describes this frame with expressions. */
static JEMALLOC_NOINLINE void
with_realigned_stack(leaf_t *leaf) {
	JEMALLOC_ALIGNED(256) char aligned[256];
	USE(aligned);
	USE(alloca(dynamic_size));
	with_alloca(leaf);
	NO_TAIL_CALL();
}

static JEMALLOC_NOINLINE void
with_huge_frame(leaf_t *leaf) {
	char huge[600 << 10];
	USE(huge);
	leaf();
	NO_TAIL_CALL();
}

/* Its CFA is in a register that a quick walk does not track. */
void with_odd_register(leaf_t *leaf);
__asm__(
    ".pushsection .text\n"
    ".p2align 2\n"
    ".globl with_odd_register\n"
    "with_odd_register:\n"
    ".cfi_startproc\n"
#	ifdef __x86_64__
    "push %rbx\n"
    ".cfi_def_cfa_offset 16\n"
    ".cfi_offset rbx, -16\n"
    "mov %rsp, %rbx\n"
    ".cfi_def_cfa_register rbx\n"
    "sub $64, %rsp\n"
    "call *%rdi\n"
    "mov %rbx, %rsp\n"
    "pop %rbx\n"
#	else
    "stp x19, x30, [sp, #-16]!\n"
    ".cfi_def_cfa_offset 16\n"
    ".cfi_offset x19, -16\n"
    ".cfi_offset x30, -8\n"
    "mov x19, sp\n"
    ".cfi_def_cfa_register x19\n"
    "sub sp, sp, #64\n"
    "blr x0\n"
    "mov sp, x19\n"
    "ldp x19, x30, [sp], #16\n"
#	endif
    "ret\n"
    ".cfi_endproc\n"
    ".popsection");

#	ifdef __aarch64__
/* It keeps three SVE vectors, so its CFA is sp + 16 + 24 * VG, register 46. */
void with_vectors(leaf_t *leaf);
__asm__(
    ".pushsection .text\n"
    ".arch_extension sve\n"
    ".p2align 2\n"
    ".globl with_vectors\n"
    "with_vectors:\n"
    ".cfi_startproc\n"
    "stp x29, x30, [sp, #-16]!\n"
    ".cfi_def_cfa_offset 16\n"
    ".cfi_offset x29, -16\n"
    ".cfi_offset x30, -8\n"
    "addvl sp, sp, #-3\n"
    ".cfi_escape 0x0f, 10, 0x8f, 0, 0x92, 46, 0, 0x48, 0x1e, 0x23, 16, 0x22\n"
    "blr x0\n"
    "addvl sp, sp, #3\n"
    "ldp x29, x30, [sp], #16\n"
    "ret\n"
    ".cfi_endproc\n"
    ".popsection");

/* PACIASP and AUTIASP, whatever flags this file is compiled with. */
void with_signed_return(leaf_t *leaf);
__asm__(
    ".pushsection .text\n"
    ".p2align 2\n"
    ".globl with_signed_return\n"
    "with_signed_return:\n"
    ".cfi_startproc\n"
    "hint #25\n"
    ".cfi_escape 0x2d\n"
    "stp x29, x30, [sp, #-16]!\n"
    ".cfi_def_cfa_offset 16\n"
    ".cfi_offset x29, -16\n"
    ".cfi_offset x30, -8\n"
    "blr x0\n"
    "ldp x29, x30, [sp], #16\n"
    "hint #29\n"
    "ret\n"
    ".cfi_endproc\n"
    ".popsection");
#	endif

TEST_BEGIN(test_kinds_of_frame) {
	expect_whole(with_alloca, "alloca()");
	expect_whole(with_realigned_stack, "a realigned frame");
	expect_whole(with_huge_frame, "a huge frame");
	expect_whole(with_odd_register, "assembly");
#	ifdef __aarch64__
	expect_whole(with_signed_return, "pointer authentication");
	if ((getauxval(AT_HWCAP) & HWCAP_SVE) != 0) {
		walk_through(with_vectors, walk_take);
		expect_true(walk_is_whole(), "The walk ends at SVE vectors");
	}
#	endif
}
TEST_END

/* musl has no tables, so a walk that enters it ends there. */
#	ifdef __GLIBC__
#		define LIBC_HAS_TABLES true
#	else
#		define LIBC_HAS_TABLES false
#	endif

static leaf_t *pending_leaf;

static int
compare_and_call(const void *a, const void *b) {
	pending_leaf();
	return *(const int *)a - *(const int *)b;
}

static void
with_qsort(leaf_t *leaf) {
	int numbers[] = {5, 3, 4, 1, 2};
	pending_leaf = leaf;
	qsort(numbers, 5, sizeof(int), compare_and_call);
}

TEST_BEGIN(test_libc_callback) {
	if (LIBC_HAS_TABLES) {
		expect_whole(with_qsort, "qsort()");
	} else {
		walk_through(with_qsort, walk_take);
		expect_true(walk_is_whole() || walked.end == profx_unwind_short,
		    "A walk that ends early is not marked");
	}
}
TEST_END

static volatile sig_atomic_t nsignals, nwrong;
static volatile sig_atomic_t spinning;

static void
on_timer(int signo) {
	if (spinning) {
		walk_take();
		/* On aarch64, libgcc makes up a CFA for the signal's frame. */
		nwrong += !walk_is_whole() || !walk_same_as_libgcc(false);
		nsignals++;
	}
}

static void
nothing(void) {}

static void
spin(leaf_t *leaf) {
	spinning = true;
	while (nsignals < 200) {
		recurse(3, leaf);
	}
	spinning = false;
}

/* Signals strike in prologues, epilogues and functions with no frame. */
static void
expect_whole_from_signals(int flags) {
	struct sigaction action = {.sa_handler = on_timer, .sa_flags = flags};
	struct itimerval on = {{0, 1000}, {0, 1000}}, off = {{0, 0}, {0, 0}};
	nsignals = nwrong = 0;
	assert_d_eq(sigaction(SIGPROF, &action, NULL), 0, "sigaction() failed");
	setitimer(ITIMER_PROF, &on, NULL);
	walk_through(spin, nothing);
	setitimer(ITIMER_PROF, &off, NULL);
	expect_d_eq(nwrong, 0, "Walks from a handler went wrong");
}

TEST_BEGIN(test_signal_handler) {
	expect_whole_from_signals(0);
}
TEST_END

#	define OTHER_STACK_SIZE (128 << 10)

/* Between two inaccessible regions of its own size. */
static char *
other_stack_map(void) {
	char *base = mmap(NULL, 3 * OTHER_STACK_SIZE, PROT_NONE,
	    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ptr_ne(base, MAP_FAILED, "mmap() failed");
	mprotect(
	    base + OTHER_STACK_SIZE, OTHER_STACK_SIZE, PROT_READ | PROT_WRITE);
	return base + OTHER_STACK_SIZE;
}

static void
other_stack_unmap(char *stack) {
	munmap(stack - OTHER_STACK_SIZE, 3 * OTHER_STACK_SIZE);
}

TEST_BEGIN(test_sigaltstack) {
	stack_t on = {.ss_sp = other_stack_map(), .ss_size = OTHER_STACK_SIZE};
	stack_t off = {.ss_flags = SS_DISABLE};
	assert_d_eq(sigaltstack(&on, NULL), 0, "sigaltstack() failed");
	expect_whole_from_signals(SA_ONSTACK);
	sigaltstack(&off, NULL);
	other_stack_unmap(on.ss_sp);
}
TEST_END

/*
 * Calls leaf on another stack, as fiber libraries do.  Its tables know nothing
 * of that, and put the caller's frame just past the new stack's top.
 */
void on_fiber(leaf_t *leaf, char *top);
__asm__(
    ".pushsection .text\n"
    ".p2align 2\n"
    ".globl on_fiber\n"
    "on_fiber:\n"
    ".cfi_startproc\n"
#	ifdef __x86_64__
    "push %rbx\n"
    ".cfi_def_cfa_offset 16\n"
    "mov %rsp, %rbx\n"
    "mov %rsi, %rsp\n"
    "call *%rdi\n"
    "mov %rbx, %rsp\n"
    "pop %rbx\n"
#	else
    "stp x19, x30, [sp, #-16]!\n"
    ".cfi_def_cfa_offset 16\n"
    ".cfi_offset x30, -8\n"
    "mov x19, sp\n"
    "mov sp, x1\n"
    "blr x0\n"
    "mov sp, x19\n"
    "ldp x19, x30, [sp], #16\n"
#	endif
    "ret\n"
    ".cfi_endproc\n"
    ".popsection");

static void
fiber_main(void) {
	char pages[3 * 4096];
	USE(pages);
	deep(walk_take);
	NO_TAIL_CALL();
}

static void *
check_fibers(void *unused) {
	/* The stack shrinks each time: what was readable no longer is. */
	char *stack = other_stack_map();
	for (size_t size = OTHER_STACK_SIZE; size >= 65536; size -= 65536) {
		mprotect(stack + size, OTHER_STACK_SIZE - size, PROT_NONE);
		on_fiber(fiber_main, stack + size);
		expect_d_eq(walked.end, profx_unwind_short, "Not marked");
		expect_true(
		    walk_has(returns[DEPTH - 1]), "Lost its own frames");
	}
	other_stack_unmap(stack);
	expect_whole(deep, "the thread's own stack");
	return NULL;
}

TEST_BEGIN(test_fibers) {
	thd_t thread;
	thd_create(&thread, check_fibers, NULL);
	thd_join(thread, NULL);
	check_fibers(NULL);
}
TEST_END

TEST_BEGIN(test_garbage_above_a_fiber) {
	/* Return addresses with all kinds of rule, and values that are none. */
	uintptr_t pool[WALK_MAX + 4];
	char     *stack = other_stack_map();
	walk_through(with_realigned_stack, walk_take);
	unsigned n = walked.len;
	memcpy(pool, walked.vec, n * sizeof(pool[0]));
	pool[n++] = 0;
	pool[n++] = UINTPTR_MAX;

	sfmt_t    *rng = init_gen_rand(7);
	uintptr_t *garbage = (uintptr_t *)(stack + OTHER_STACK_SIZE) - 128;
	for (unsigned round = 0; round < 2000; round++) {
		for (unsigned i = 0; i < 128; i++) {
			uint64_t  r = gen_rand64(rng);
			uintptr_t choices[] = {r, pool[(r >> 8) % n],
			    pool[(r >> 8) % n] + (r >> 32) % 512,
			    (uintptr_t)garbage + (r >> 8) % 2048};
			garbage[i] = choices[r % 4];
		}
		on_fiber(fiber_main, (char *)garbage);
		assert_true(
		    walk_has(returns[DEPTH - 1]), "Lost its own frames");
	}
	fini_gen_rand(rng);
	other_stack_unmap(stack);
}
TEST_END

static void
take_with_new_state(void) {
	memset(&walk_thread, 0, sizeof(walk_thread));
	with_odd_register(walk_take);
}

TEST_BEGIN(test_stack_use) {
	char *stack = other_stack_map();
	memset(stack, 0x5a, OTHER_STACK_SIZE);
	on_fiber(take_with_new_state, stack + OTHER_STACK_SIZE);
	size_t unused = 0;
	while (stack[unused] == 0x5a) {
		unused++;
	}
	expect_zu_le(OTHER_STACK_SIZE - unused, 4096, "Too much stack");
	other_stack_unmap(stack);
}
TEST_END

TEST_BEGIN(test_jit_code) {
	uint8_t *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE,
	    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ptr_ne(code, MAP_FAILED, "mmap() failed");
	library_code(code, 32);
	__builtin___clear_cache((char *)code, (char *)code + 32);
	test_skip_if(mprotect(code, 4096, PROT_READ | PROT_EXEC) != 0);

	walk_through((library_function_t *)code, walk_take);
	expect_d_eq(walked.end, profx_unwind_short, "Not marked");
	expect_u_eq(walked.len, 2, "Length");
	expect_zu_lt((uintptr_t)walked.vec[1] - (uintptr_t)code, 32,
	    "The last frame is not the generated code's");
	munmap(code, 4096);
}
TEST_END

int
main(void) {
	alarm(300);
	return test_no_reentrancy(test_known_frames, test_own_stack,
	    test_truncation, test_kinds_of_frame, test_libc_callback,
	    test_signal_handler, test_sigaltstack, test_fibers,
	    test_garbage_above_a_fiber, test_stack_use, test_jit_code);
}

#else

int
main(void) {
	return test_status_skip;
}

#endif
