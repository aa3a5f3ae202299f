/*
 * Grows by the clock, in the ways that its first argument has letters for, until its input ends or
 * the seconds of the second are over.  Then it tidies up.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define MIB (1 << 20)
#define OWNER __attribute__((noinline)) static void

static char *catalog, *vector, *queue[1 << 16], *cache[100];
static long  steps, room, taken;

OWNER
load_catalog(void) {
	catalog = memset(malloc(96 * MIB), 1, 96 * MIB);
}

/* Each of these is called 200 times a second, for 40,000 bytes. */
OWNER
record_latency(void) {
	if ((steps + 1) * 40000 > room) {
		vector = realloc(vector, (size_t)(room = room ? 2 * room : 40000));
	}
	memset(vector + steps * 40000, 1, 40000);
}

OWNER
enqueue(void) {
	queue[steps] = memset(malloc(40000), 1, 40000);
	if (steps % 2) {
		free(queue[taken++]);
	}
}

OWNER
refresh_cache(void) {
	free(cache[steps % 100]);
	cache[steps % 100] = memset(malloc(40000), 1, 40000);
}

OWNER
map_region(void) {
	memset(mmap(NULL, 40000, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 40000);
}

/* A child that shares all pages, and waits for the end of the input. */
static void
fork_idle_child(void) {
	if (fork() == 0) {
		_exit(getchar() != EOF);
	}
}

static double
now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

int
main(int argc, char **argv) {
	double        start = now(), seconds = argc > 2 ? atof(argv[2]) : 120;
	struct pollfd input = {argc > 2 ? -1 : 0, POLLIN, 0};
	load_catalog();
	puts("ready");
	fflush(stdout);
	while (now() - start < seconds && poll(&input, 1, 5) == 0) {
		for (; (double)steps < 200 * (now() - start); steps++) {
			refresh_cache();
			strchr(argv[1], 'v') ? record_latency() : (void)0;
			strchr(argv[1], 'q') ? enqueue() : (void)0;
			strchr(argv[1], 'm') ? map_region() : (void)0;
			if (strchr(argv[1], 'f') && steps % 100 == 0 && steps < 600) {
				fork_idle_child();
			}
			if (strchr(argv[1], 'w')) {
				memset(catalog + steps * 10000 % (95 * MIB), 2, 10000);
			}
		}
	}
	free(catalog);
	free(vector);
	while (taken < steps) {
		free(queue[taken++]);
	}
	return poll(NULL, 0, 100);
}
