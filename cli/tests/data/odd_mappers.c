/*
 * Maps memory in ways that are sound for a program alone, and that a hook could break.
 * The argument chooses one.  It exits with 0 if all went as it should.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

static void *(*next_mmap)(void *, size_t, int, int, int, off_t);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
void *volatile kept;

#ifdef WRAPS
void *
mmap(void *place, size_t len, int access, int flags, int file, off_t offset) {
	if (next_mmap == NULL) {
		return (void *)syscall(SYS_mmap, place, len, access, flags, file, offset);
	}
	pthread_mutex_lock(&lock);
	void *start = next_mmap(place, len, access, flags, file, offset);
	pthread_mutex_unlock(&lock);
	return start;
}
#endif

static char *
map(void *place, size_t len, int flags) {
	flags |= MAP_PRIVATE | MAP_ANONYMOUS;
	char *start = mmap(place, len, PROT_READ | PROT_WRITE, flags, -1, 0);
	CHECK(start != MAP_FAILED);
	return start;
}

static void
map_briefly(int unused) {
	(void)unused;
	munmap(map(NULL, 4096, 0), 4096);
}

static void
in_thread(void *(*work)(void *), size_t stack_size) {
	pthread_attr_t attributes;
	pthread_t      thread;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, stack_size);
	CHECK(pthread_create(&thread, &attributes, work, NULL) == 0);
	pthread_join(thread, NULL);
}

static void *
map_once(void *unused) {
	map(NULL, MIB, 0);
	return unused;
}

static void
wrap(void) {
	next_mmap = dlsym(RTLD_NEXT, "mmap");
	CHECK(pthread_mutex_trylock(&lock) == 0 && pthread_mutex_unlock(&lock) == 0);
	in_thread(map_once, MIB);
	in_thread(map_once, 32 << 10 > PTHREAD_STACK_MIN ? 32 << 10 : PTHREAD_STACK_MIN);
}

static char *hole;

static void
take_again(void) {
	munmap(hole, 8 * MIB);
	for (size_t at = 0; at < 8; at++) {
		CHECK(map(hole + at * MIB, MIB, MAP_FIXED_NOREPLACE) == hole + at * MIB);
	}
}

/* On a fiber, where a record needs a spare stack.  The kernel has no higher hole for that. */
static void
reuse_hole(void) {
	static char stack[64 << 10];
	ucontext_t  caller, fiber;
	for (int i = 0; i < 200; i++) map(NULL, 128 << 10, 0);
	hole = map(NULL, 8 * MIB, 0);
	getcontext(&fiber);
	fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
	fiber.uc_link = &caller;
	makecontext(&fiber, take_again, 0);
	swapcontext(&caller, &fiber);
}

static sigjmp_buf timeout;
static void give_up(int signal) { siglongjmp(timeout, signal); }

/* What it allocates afterwards is still sampled. */
static void
jump_out(void) {
	static volatile int jumps;
	signal(SIGALRM, give_up);
	sigsetjmp(timeout, 1);
	if (jumps++ < 300) {
		setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 200}}, NULL);
		for (;;) map_briefly(0);
	}
}

static void *
fork_thrice(void *unused) {
	sigset_t none;
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	for (int i = 0; i < 3; i++) {
		if (fork() == 0) _exit(0);
	}
	while (wait(NULL) > 0) {}
	return unused;
}

/* A child's end interrupts the next fork, in a thread that has never allocated. */
static void
map_in_fork(void) {
	sigset_t child;
	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &child, NULL);
	signal(SIGCHLD, map_briefly);
	for (int i = 0; i < 100; i++) in_thread(fork_thrice, MIB);
}

int
main(int argc, char **argv) {
	CHECK(argc == 2);
	if (strcmp(argv[1], "wrap") == 0) wrap();
	if (strcmp(argv[1], "reuse_hole") == 0) reuse_hole();
	if (strcmp(argv[1], "jump_out") == 0) jump_out();
	if (strcmp(argv[1], "map_in_fork") == 0) map_in_fork();
	kept = malloc(64 * MIB);
	return 0;
}
