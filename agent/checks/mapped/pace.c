/*
 * Maps or starts threads without pause, and prints the nanoseconds of processor time
 * that one round takes with the agent's hooks and without.  The two alternate in short
 * turns, so that both meet the same machine.
 *
 *   pace same|mixed|queue|touch SECONDS
 */

#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 2000
#define QUEUE 1000

static double
spent(void) {
	struct timespec time;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

static void *
raw_mmap(void *place, size_t len, int access, int flags, int file, off_t offset) {
	return (void *)syscall(SYS_mmap, place, len, access, flags, file, offset);
}

static int
raw_munmap(void *start, size_t len) {
	return (int)syscall(SYS_munmap, start, len);
}

static double
turn(const char *shape, __typeof__(mmap) *map, __typeof__(munmap) *unmap) {
	int    is_mixed = !strcmp(shape, "mixed"), touches = !strcmp(shape, "touch");
	int    depth = !strcmp(shape, "queue") ? QUEUE : 1;
	char  *starts[QUEUE];
	double started = spent();
	for (int round = 0; round < ROUNDS; round += depth) {
		size_t len = is_mixed ? (size_t)4096 << round % 16 : 65536;
		for (int i = 0; i < depth; i++) {
			starts[i] = map(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		}
		for (int i = 0; i < depth; i++) {
			if (touches) {
				*starts[i] = 1;
			}
			unmap(starts[i], len);
		}
	}
	return spent() - started;
}

int
main(int argc, char **argv) {
	double with = 0, without = 0, rounds = 0;
	for (; argc == 3 && with < atof(argv[2]) * 1e9; rounds += ROUNDS) {
		with += turn(argv[1], mmap, munmap);
		without += turn(argv[1], raw_mmap, raw_munmap);
	}
	printf("%s: %.0f ns with, %.0f without, %+.1f%%\n", argv[1], with / rounds, without / rounds,
	    100 * (with / without - 1));
	return 0;
}
