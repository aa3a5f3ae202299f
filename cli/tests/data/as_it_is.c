/*
 * What programs do with glibc's malloc, and must go on doing under the agent.  The
 * argument names one case.  Each block is large enough to be sampled for certain.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define BLOCK (32 << 20)
#define CHECK(condition)                                                       \
	if (!(condition)) {                                                    \
		fprintf(stderr, "line %d: %s\n", __LINE__, #condition);        \
		_exit(99);                                                     \
	}

void *volatile kept;

__attribute__((noinline)) void
load_catalog(void) {
	kept = malloc(BLOCK);
}

/* Leaves the address in `kept`, for the caller to free. */
__attribute__((noinline)) void
fill_session(void) {
	kept = malloc(BLOCK);
}

static void
pause_here(void) {
	char byte;
	CHECK(write(1, "ready\n", 6) == 6 && read(0, &byte, 1) >= 0);
}

/* Eight blocks, each from another function, and one that a failure has left. */
__attribute__((noinline)) void
use_every_function(void) {
	void *block = NULL;
	errno = EDOM;
	kept = calloc(BLOCK / 8, 8);
	CHECK(errno == EDOM);
	kept = realloc(malloc(BLOCK / 2), BLOCK);
	kept = reallocarray(NULL, BLOCK / 8, 8);
	kept = aligned_alloc(4096, BLOCK);
	kept = memalign(24, BLOCK);
	kept = valloc(BLOCK);
	kept = pvalloc(BLOCK);
	CHECK(posix_memalign(&block, 64, BLOCK) == 0);
	kept = malloc(BLOCK);
	volatile size_t too_much = (size_t)1 << 62;
	CHECK(realloc(kept, too_much) == NULL && errno == ENOMEM);
	CHECK(malloc(too_much) == NULL && calloc(too_much, 8) == NULL);
	CHECK(realloc(malloc(BLOCK), 0) == NULL);
	/* The block is glibc's own: its header has the mark of a mapping. */
	CHECK(((size_t *)kept)[-1] % 16 == 2);
}

__attribute__((noinline)) void
make_tiny(void) {
	for (int i = 0; i < 2000000; i++) {
		kept = malloc(1);
	}
}

/* Both ways to libc's own definitions, as a plugin and an FFI take them. */
static void
reach_libc(void) {
	void *plugin = dlopen("./plugin.so", RTLD_NOW | RTLD_DEEPBIND);
	void *libc = dlopen("libc.so.6", RTLD_NOW);
	CHECK(plugin != NULL && libc != NULL);
	fill_session();
	((void (*)(void *))dlsym(plugin, "plugin_swap"))(kept);
	fill_session();
	((void (*)(void *))dlsym(libc, "free"))(kept);
	free(((void *(*)(size_t))dlsym(libc, "malloc"))(BLOCK));
}

static void *
on_small_stack(void *unused) {
	volatile char buffer[7000];
	for (size_t i = sizeof(buffer); i-- > 0;) {
		buffer[i] = 1;
	}
	fill_session();
	free(kept);
	load_catalog();
	return unused;
}

static void
small_thread(void) {
	pthread_attr_t options;
	pthread_t      thread;
	long           least = sysconf(_SC_THREAD_STACK_MIN);
	pthread_attr_init(&options);
	CHECK(pthread_attr_setstacksize(&options, least > 16384 ? least : 16384) == 0);
	CHECK(pthread_create(&thread, &options, on_small_stack, NULL) == 0);
	CHECK(pthread_join(thread, NULL) == 0);
}

static volatile char *deepest;

static void
on_signal(int signal) {
	volatile char here = (char)signal;
	deepest = &here;
	if (signal == SIGUSR2) {
		load_catalog();
	}
}

/* Sees that a handler that allocates uses at most 2 KiB more than one that does not. */
static void
signal_on(char *memory, size_t size) {
	stack_t          stack = {memory, 0, size};
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};
	CHECK(sigaltstack(&stack, NULL) == 0);
	CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && sigaction(SIGUSR2, &action, NULL) == 0);
	raise(SIGUSR1);
	size_t untouched = (size_t)(deepest - memory) - 2048;
	memset(memory, 'x', untouched);
	raise(SIGUSR2);
	for (size_t i = 0; i < untouched; i++) {
		CHECK(memory[i] == 'x');
	}
}

static void
signal_stacks(void) {
	static char outside[1 << 16];
	char        inside[1 << 16];
	signal_on(outside, sizeof(outside));
	signal_on(inside, sizeof(inside));
}

static void
in_fiber(int a, int b, int c, int d, int e, int f, int g) {
	CHECK(a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6 && g == 7);
	load_catalog();
}

static void
fiber_on(char *memory, size_t size) {
	ucontext_t back, context;
	memset(memory, 'x', size);
	getcontext(&context);
	context.uc_stack = (stack_t){memory, 0, size};
	context.uc_link = &back;
	makecontext(&context, (void (*)(void))in_fiber, 7, 1, 2, 3, 4, 5, 6, 7);
	CHECK(swapcontext(&back, &context) == 0);
	for (size_t i = 0; i < size - 2048; i++) {
		CHECK(memory[i] == 'x');
	}
}

static void
fibers(void) {
	static char outside[1 << 16];
	char        inside[1 << 16];
	fiber_on(outside, sizeof(outside));
	fiber_on(inside, sizeof(inside));
}

static void
at_thread_end(void *unused) {
	(void)unused;
	load_catalog();
}

static void *
set_key(void *key) {
	fill_session();
	free(kept);
	pthread_setspecific(*(pthread_key_t *)key, key);
	return NULL;
}

static void
key_destructor(void) {
	pthread_key_t key;
	pthread_t     thread;
	CHECK(pthread_key_create(&key, at_thread_end) == 0);
	CHECK(pthread_create(&thread, NULL, set_key, &key) == 0);
	CHECK(pthread_join(thread, NULL) == 0);
}

/* Objects that come off a free list, and are never written. */
static void
reserve_only(void) {
	static void *objects[200000];
	for (int round = 0; round < 2; round++) {
		for (size_t i = 0; i < 200000; i++) {
			objects[i] = round == 0 ? malloc(100) : realloc(realloc(NULL, 96), 100);
		}
		for (size_t i = 0; i < 200000 && round == 0; i++) {
			free(objects[i]);
		}
	}
	pause_here();
}

static volatile sig_atomic_t nforks;

static void
fork_in_handler(int signal) {
	pid_t child = fork();
	if (child == 0) {
		_exit(signal);
	}
	nforks += waitpid(child, NULL, 0) == child;
	ualarm(500, 0);
}

/* Nearly all of its time goes into samples. */
static void
fork_from_signals(void) {
	signal(SIGALRM, fork_in_handler);
	ualarm(500, 0);
	while (nforks < 200) {
		free(kept = malloc(100000));
	}
	_exit(0);
}

/* These are in early.so, whose constructor runs before the agent's. */
extern void (*early_free)(void *) __attribute__((weak));
extern void *volatile early_doomed __attribute__((weak));
extern volatile int early_stage __attribute__((weak));
extern pthread_t early_worker __attribute__((weak));
extern pthread_mutex_t early_lock __attribute__((weak));

/* Objects of each of glibc's kinds, freed by a way that has no hook. */
static void
free_unseen(void) {
	static void *objects[200000];
	for (size_t size = 48; size < 5000; size *= 8) {
		for (size_t i = 0; i < 200000; i++) {
			objects[i] = malloc(size);
		}
		kept = malloc(size);
		for (size_t i = 0; i < 200000; i++) {
			early_free(objects[i * 7919 % 200000]);
		}
	}
	fill_session();
	void *session = kept;
	load_catalog();
	early_free(session);
	pause_here();
}

static void *
allocate_under_lock(void *unused) {
	for (;;) {
		pthread_mutex_lock(&early_lock);
		free(kept = malloc(1 << 20));
		pthread_mutex_unlock(&early_lock);
		sched_yield();
	}
	return unused;
}

/* The library's handlers for fork() take that lock, and allocate. */
static void
fork_among_threads(void) {
	pthread_t thread;
	load_catalog();
	CHECK(pthread_create(&thread, NULL, allocate_under_lock, NULL) == 0);
	for (int i = 0; i < 100; i++) {
		int   status;
		pid_t child = fork();
		if (child == 0) {
			free(kept = malloc(1 << 22));
			_exit(0);
		}
		CHECK(waitpid(child, &status, 0) == child && status == 0);
	}
	_exit(0);
}

static void *
work_until_told(void *unused) {
	fill_session();
	free(kept);
	early_stage = 1;
	while (early_stage != 2) {
		sched_yield();
	}
	return unused;
}

/* The library's handler stops its worker before a fork, as OpenBLAS does. */
static void
join_in_handler(void) {
	CHECK(pthread_create(&early_worker, NULL, work_until_told, NULL) == 0);
	while (early_stage != 1) {
		sched_yield();
	}
	if (fork() == 0) {
		_exit(0);
	}
	load_catalog();
	/* A child that outlived the command would leave the profile unfinished. */
	wait(NULL);
}

/* The library's handlers free the object in both processes. */
static void
free_in_handlers(void) {
	fill_session();
	early_doomed = kept;
	if (fork() == 0) {
		pause_here();
		_exit(0);
	}
	wait(NULL);
}

int
main(int argc, char **argv) {
	CHECK(argc == 2);
#define CASE(name)                                                             \
	if (strcmp(argv[1], #name) == 0) {                                     \
		name();                                                        \
		return 0;                                                      \
	}
	CASE(load_catalog)
	CASE(use_every_function)
	CASE(make_tiny)
	CASE(reach_libc)
	CASE(small_thread)
	CASE(signal_stacks)
	CASE(fibers)
	CASE(key_destructor)
	CASE(reserve_only)
	CASE(fork_from_signals)
	CASE(free_in_handlers)
	CASE(join_in_handler)
	CASE(free_unseen)
	CASE(fork_among_threads)
	return 98;
}
