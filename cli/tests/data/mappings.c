/*
 * Maps known amounts of memory, and starts threads.  Each argument is a step, and the
 * program pauses after the last: it says "ready", and waits for a line or the end of input.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define PRIVATE (MAP_PRIVATE | MAP_ANONYMOUS)
#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), abort()))

/* A macro, so that the caller is the owner.  Huge pages would blur what is resident. */
#define MAP(place, len, flags)                                                 \
	({                                                                     \
		char *start = mmap(place, len, PROT_READ | PROT_WRITE, flags, -1, 0); \
		CHECK(start != MAP_FAILED);                                    \
		madvise(start, len, MADV_NOHUGEPAGE);                          \
		start;                                                         \
	})
#define FILL(place, len, flags) ((char *)memset(MAP(place, len, flags), 1, len))

static char *table;
void *volatile kept;

static void
pause_here(void) {
	char line;
	CHECK(write(1, "ready\n", 6) == 6 && read(0, &line, 1) >= 0);
}

/* 64 MiB. */
void load_table(void) { table = FILL(NULL, 64 * MIB, PRIVATE); }
/* 8 MiB of 1 GiB.  Pages that are only read are not resident. */
void touch_little(void) {
	volatile char *start = memset(MAP(NULL, 1024 * MIB, PRIVATE), 1, 8 * MIB);
	for (size_t at = 8 * MIB; at < 64 * MIB; at += 4096) (void)start[at];
}
/* These four each take 8 MiB from the table. */
void cut_hole(void) { CHECK(munmap(table + 8 * MIB, 8 * MIB) == 0); }
void overlay(void) { FILL(table + 24 * MIB, 8 * MIB, PRIVATE | MAP_FIXED); }
void overlay_file(void) {
	int file = memfd_create("file", 0);
	CHECK(ftruncate(file, 8 * MIB) == 0);
	memset(mmap(table + 32 * MIB, 8 * MIB, 3, MAP_PRIVATE | MAP_FIXED, file, 0), 1, 8 * MIB);
}
void shrink(void) { CHECK(mremap(table + 48 * MIB, 16 * MIB, 8 * MIB, 0) != MAP_FAILED); }
/* These change nothing. */
void fail(void) {
	CHECK(munmap(table + 1, MIB) != 0 && errno == EINVAL);
	CHECK(mremap(table, MIB, 2 * MIB, 0) == MAP_FAILED && errno == ENOMEM);
}
char *begin_log(void) { return FILL(NULL, 4 * MIB, PRIVATE); }
/* 16 MiB. */
void extend_log(void) { memset(mremap(begin_log(), 4 * MIB, 16 * MIB, MREMAP_MAYMOVE), 1, 16 * MIB); }
void share(void) { FILL(NULL, 12 * MIB, MAP_SHARED | MAP_ANONYMOUS); }
void use_malloc(void) { memset(kept = malloc(40 * MIB), 1, 40 * MIB); }
/* An allocator that is built in, and the first to need it. */
void slab_refill(void) { FILL(NULL, 48 * MIB, PRIVATE); }
void first_customer(void) { slab_refill(); }

/* The child copies 8 MiB of the table, and unmaps 16 MiB that the parent keeps. */
void fork_worker(void) {
	if (fork() == 0) {
		memset(table, 2, 8 * MIB);
		munmap(table + 48 * MIB, 16 * MIB);
	}
}

static sem_t has_run;

/* Each thread touches 1 MiB of its stack. */
static void *
work(void *stays) {
	char scratch[MIB];
	kept = memset(scratch, 1, sizeof(scratch));
	sem_post(&has_run);
	while (stays != NULL) pause();
	return NULL;
}

#define START(attributes, stays)                                               \
	({                                                                     \
		pthread_t thread;                                              \
		CHECK(pthread_create(&thread, attributes, work, stays) == 0);  \
		sem_wait(&has_run);                                            \
		thread;                                                        \
	})

void start_workers(void) { for (int i = 0; i < 8; i++) START(NULL, ""); }
/* Its stack is cached, and the next thread gets it. */
void start_and_join(void) { pthread_join(START(NULL, NULL), NULL); }
/* 4 MiB, which hold the stack too. */
void bring_stack(void) {
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, FILL(NULL, 4 * MIB, PRIVATE), 4 * MIB);
	START(&attributes, "");
}

/* glibc gives back all but the top of a stack whose thread ends. */
static void *
brief(void *unused) {
	char scratch[12000];
	kept = memset(scratch, 1, sizeof(scratch));
	sem_post(&has_run);
	return unused;
}

static size_t guard_size = 4096;

void forget_threads(void) {
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 256 << 10);
	pthread_attr_setguardsize(&attributes, guard_size);
	for (int i = 0; i < 3000; i++) {
		pthread_t thread;
		CHECK(pthread_create(&thread, &attributes, brief, NULL) == 0);
		sem_wait(&has_run);
	}
}
/* The kernel then shows all stacks as one mapping, as it does with glibc 2.42's guards. */
void drop_guards(void) { guard_size = 0; }

/* 20,000 of 16 KiB stay, among a million that do not. */
void flood(void) {
	for (int i = 0; i < 1000000; i++) {
		char *start = mmap(NULL, 16384, 3, PRIVATE, -1, 0);
		i % 50 == 0 ? (void)memset(start, 1, 16384) : (void)munmap(start, 16384);
	}
}

static void
on_alarm(int signal) {
	munmap(mmap(NULL, 4096 << signal % 8, 3, PRIVATE, -1, 0), 4096 << signal % 8);
}

static void *
churn(void *unused) {
	for (size_t i = 0; i < 20000; i++) {
		size_t len = 4096 << i % 9;
		char  *start = mmap(NULL, len, 3, PRIVATE, -1, 0);
		free(memset(malloc(len), start[0] = 1, 64));
		CHECK(munmap(start, len) == 0);
	}
	return unused;
}

/* Threads and signal handlers take each other's addresses, and leave nothing. */
void race(void) {
	pthread_t threads[4];
	signal(SIGALRM, on_alarm);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
	for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, churn, NULL);
	churn(NULL);
	for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
}

static void *
leak_frames(void *unused) {
	for (;; usleep(50000)) FILL(NULL, 256 << 10, PRIVATE);
	return unused;
}
void leak(void) { pthread_create(&(pthread_t){0}, NULL, leak_frames, NULL); }
void linger(void) { sleep(2); }

int
main(int argc, char **argv) {
#define STEP(name) {#name, name}
	static const struct {
		const char *name;
		void (*run)(void);
	} steps[] = {STEP(load_table), STEP(touch_little), STEP(cut_hole), STEP(overlay),
	    STEP(overlay_file), STEP(shrink), STEP(fail), STEP(extend_log), STEP(share),
	    STEP(use_malloc), STEP(first_customer), STEP(fork_worker), STEP(start_workers),
	    STEP(start_and_join), STEP(bring_stack), STEP(forget_threads), STEP(drop_guards),
	    STEP(flood), STEP(race), STEP(leak), STEP(linger), STEP(pause_here)};
	sem_init(&has_run, 0, 0);
	for (int i = 1; i < argc; i++) {
		size_t at = 0;
		while (strcmp(steps[at].name, argv[i]) != 0) CHECK(++at < sizeof(steps) / sizeof(*steps));
		steps[at].run();
	}
	pause_here();
	return 0;
}
