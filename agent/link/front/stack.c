/*
 * The stack that a sample is taken on.  Both libraries also record mappings on it.
 *
 * That is the thread's own, where it is known to have room.  A small one, a fiber's
 * or a signal handler's may have none, so then it is a spare.  Signals wait while a
 * thread is on a spare: the kernel would start a second handler on top of the first,
 * and a garbage collector that stops threads by a signal would scan the wrong memory.
 */

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "front.h"

/* Several times what a sample takes, also in a build that is not optimised. */
#define ROOM ((size_t)48 << 10)
#define SPARE_SIZE ((size_t)128 << 10)
#define GUARD_SIZE ((size_t)64 << 10)
/* How far into a thread's descriptor the bounds of its stack are looked for. */
#define DESCRIPTOR_WORDS 220
/* The kernel leaves at least twice this free below the first thread's stack. */
#define LARGEST_FIRST_STACK ((size_t)64 << 20)

/* The loader's: the top of the first thread's stack. */
extern void *__libc_stack_end;
/* The linker defines these around the library. */
extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char _end[] __attribute__((visibility("hidden")));

__thread front_thread_t front_thread __attribute__((tls_model("initial-exec")));

/* How much of the first thread's stack is surely there.  0 if none is trusted. */
static size_t first_stack_size;
/* Another thread may run on an array in that stack. */
static pthread_t first_thread;

/* In a process that was running already, stacks may lie inside others unknown to us. */
void
front_trust_stacks(void) {
	struct rlimit limit;
	first_thread = pthread_self();
	if (getrlimit(RLIMIT_STACK, &limit) == 0) {
		/* The arguments and the environment take up to a quarter. */
		size_t half = limit.rlim_cur / 2;
		first_stack_size = half < LARGEST_FIRST_STACK ? half : LARGEST_FIRST_STACK;
	}
}

/*
 * glibc tells a thread's bounds only under a lock, and calls malloc for it.  It has
 * them in the thread's descriptor, at the top of that very stack: the start, the size
 * and the size of the guard, side by side.
 */
static void
find_own_stack(void) {
	const uintptr_t *words = (const uintptr_t *)pthread_self();
	uintptr_t        top = (uintptr_t)words;
	front_thread.stack_low = UINTPTR_MAX;
	for (unsigned i = 0; i < DESCRIPTOR_WORDS; i++) {
		uintptr_t start = words[i], size = words[i + 1], guard = words[i + 2];
		if (start >= 4096 && start < top && size >= (size_t)16 << 10
		    && size < (size_t)1 << 40 && start + size - top < GUARD_SIZE
		    && guard < top - start && guard % 4096 == 0) {
			front_thread.stack_low = start + guard;
			return;
		}
	}
}

/* Whether an address is in this thread's own stack, with at least `room` below it. */
static bool
is_on_own_stack(uintptr_t address, size_t room) {
	if (pthread_self() == first_thread) {
		return address < (uintptr_t)__libc_stack_end
		    && (uintptr_t)__libc_stack_end - address + room < first_stack_size;
	}
	if (unlikely(front_thread.stack_low == 0)) {
		find_own_stack();
	}
	return address > front_thread.stack_low && address - front_thread.stack_low > room
	    && address < (uintptr_t)pthread_self();
}

/* Code that runs on an array in some frame would seem to have all the stack below it. */
static void
note_stack(const stack_t *stack) {
	front_thread.has_inner_stack |= is_on_own_stack((uintptr_t)stack->ss_sp, 0);
}

int (*front_real_sigaltstack)(const void *, void *);

int
front_hook_sigaltstack(const void *new, void *old) {
	int result = front_real_sigaltstack(new, old);
	if (result == 0 && new != NULL) {
		note_stack(new);
	}
	return result;
}

void *front_real_makecontext;

__attribute__((used)) static void
note_context(const ucontext_t *context) {
	note_stack(&context->uc_stack);
}

/* makecontext() takes any number of arguments, which only a jump can pass on. */
__asm__(".text\n"
        ".globl front_hook_makecontext\n"
        ".hidden front_hook_makecontext\n"
        ".type front_hook_makecontext, %function\n"
        "front_hook_makecontext:\n"
#ifdef __x86_64__
        "	push %rax; push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9\n"
        "	call note_context\n"
        "	pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi; pop %rax\n"
        "	jmp *front_real_makecontext(%rip)\n"
#else
        "	stp x29, x30, [sp, -80]!\n"
        "	stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]\n"
        "	stp x4, x5, [sp, 48]; stp x6, x7, [sp, 64]\n"
        "	bl note_context\n"
        "	ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32]\n"
        "	ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]\n"
        "	ldp x29, x30, [sp], 80\n"
        "	adrp x16, front_real_makecontext\n"
        "	ldr x16, [x16, :lo12:front_real_makecontext]\n"
        "	br x16\n"
#endif
        ".size front_hook_makecontext, . - front_hook_makecontext\n");

/* Notes its caller's registers in the origin, and runs work(origin) at top, or here. */
__attribute__((visibility("hidden"))) void front_switch(
    profx_origin_t *origin, void (*work)(profx_origin_t *), void *top);
__asm__(".text\n"
        ".globl front_switch\n"
        ".hidden front_switch\n"
        ".type front_switch, %function\n"
        "front_switch:\n"
        ".cfi_startproc\n"
#ifdef __x86_64__
        "	mov (%rsp), %rax\n"
        "	mov %rax, 0(%rdi)\n"
        "	lea 8(%rsp), %rax\n"
        "	mov %rax, 8(%rdi)\n"
        "	mov %rbp, 16(%rdi)\n"
        "	push %rbp\n"
        ".cfi_def_cfa_offset 16\n"
        ".cfi_offset %rbp, -16\n"
        "	mov %rsp, %rbp\n"
        ".cfi_def_cfa_register %rbp\n"
        "	test %rdx, %rdx\n"
        "	cmovnz %rdx, %rsp\n"
        "	call *%rsi\n"
        "	leave\n"
        ".cfi_def_cfa %rsp, 8\n"
#else
        "	mov x9, sp\n"
        "	stp x30, x9, [x0]\n"
        "	str x29, [x0, 16]\n"
        "	stp x29, x30, [sp, -16]!\n"
        "	mov x29, sp\n"
        ".cfi_def_cfa x29, 16\n"
        ".cfi_offset x29, -16\n"
        ".cfi_offset x30, -8\n"
        "	cbz x2, 1f\n"
        "	mov sp, x2\n"
        "1:	blr x1\n"
        "	mov sp, x29\n"
        "	ldp x29, x30, [sp], 16\n"
        ".cfi_def_cfa sp, 0\n"
#endif
        "	ret\n"
        ".cfi_endproc\n"
        ".size front_switch, . - front_switch\n");

/* The guard is a second mapping, since a filter may forbid mprotect(). */
static char *
map_stack(void) {
	int   flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	char *start = mmap(NULL, GUARD_SIZE + SPARE_SIZE, PROT_READ | PROT_WRITE,
	    flags, -1, 0);
	if (start == MAP_FAILED) {
		return NULL;
	}
	mmap(start, GUARD_SIZE, PROT_NONE, flags | MAP_FIXED, -1, 0);
	return start + GUARD_SIZE + SPARE_SIZE;
}

#define BIT(signal) ((uint64_t)1 << ((signal)-1))

/* Signals that the thread causes itself must not wait: that would be fatal. */
uint64_t
front_hold_signals(void) {
	uint64_t old = 0;
	uint64_t mask = ~(BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP)
	    | BIT(SIGSYS));
	syscall(SYS_rt_sigprocmask, (long)SIG_BLOCK, &mask, &old, sizeof(mask));
	return old;
}

void
front_restore_signals(uint64_t mask) {
	syscall(SYS_rt_sigprocmask, (long)SIG_SETMASK, &mask, NULL, sizeof(mask));
}

bool
front_run(profx_origin_t *origin, void (*work)(profx_origin_t *), char **spare) {
	/* Walks start in this frame, so it has to hold all of the caller's registers. */
	__builtin_unwind_init();
	bool has_room = first_stack_size != 0 && !front_thread.has_inner_stack
	    && is_on_own_stack((uintptr_t)__builtin_frame_address(0), ROOM);
	if (!has_room && *spare == NULL && (*spare = map_stack()) == NULL) {
		return false;
	}
	origin->hidden_start = (uintptr_t)__ehdr_start;
	origin->hidden_limit = (uintptr_t)_end;
	uint64_t mask = has_room ? 0 : front_hold_signals();
	front_switch(origin, work, has_room ? NULL : *spare);
	if (!has_room) {
		front_restore_signals(mask);
	}
	return true;
}
