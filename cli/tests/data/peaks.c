/*
 * A program whose peak RSS is known.  The arguments are steps, which run in order.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MIB (1 << 20)
#define BLOCK 16384
#define BLOCKS 4096
#define WORKERS 4

void *volatile kept, *blocks[BLOCKS];
char table[48 * MIB];

__attribute__((noinline)) void
open_window(void) {
	kept = memset(malloc(1024 * MIB), 1, 8 * MIB);
}

/* Pages that were only read look like shared ones. */
__attribute__((noinline)) void
read_zeros(void) {
	volatile char *zeros = calloc(256, MIB);
	for (int at = 0; at < 256 * MIB; at += 4096) {
		(void)zeros[at];
	}
}

/* 64 MiB. */
__attribute__((noinline)) void
load_model(void) {
	for (int i = 0; i < BLOCKS; i++) {
		blocks[i] = memset(malloc(BLOCK), 1, BLOCK);
	}
}

static void *
map(size_t size, int flags) {
	return memset(mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0), 1, size);
}

int
main(int argc, char **argv) {
	char byte;
	for (int i = 1; i < argc; i++) {
		const char *step = argv[i];
		if (strcmp(step, "window") == 0) {
			open_window();
		} else if (strcmp(step, "model") == 0) {
			load_model();
		} else if (strcmp(step, "write") == 0) {
			for (int at = 0; at < BLOCKS; at++) {
				memset(blocks[at], 2, BLOCK);
			}
		} else if (strcmp(step, "free") == 0) {
			for (int at = 0; at < BLOCKS; at++) {
				free(blocks[at]);
			}
		} else if (strcmp(step, "private") == 0) {
			kept = map(96 * MIB, MAP_PRIVATE);
		} else if (strcmp(step, "shared") == 0) {
			kept = map(96 * MIB, MAP_SHARED);
		} else if (strcmp(step, "fill") == 0) {
			memset(kept, 2, 96 * MIB);
		} else if (strcmp(step, "unmap") == 0) {
			munmap(kept, 96 * MIB);
		} else if (strcmp(step, "workers") == 0) {
			for (int left = WORKERS; left > 0 && fork() != 0; left--) {
			}
		} else if (strcmp(step, "zeros") == 0) {
			read_zeros();
		} else if (strcmp(step, "table") == 0) {
			kept = memset(table, 1, sizeof(table));
		} else if (strcmp(step, "helper") == 0) {
			fork();
		} else if (strcmp(step, "delegate") == 0) {
			/* Only the workers go on. */
			int left = WORKERS;
			while (left > 0 && fork() != 0) left--;
			if (left == 0) {
				while (wait(NULL) > 0) {}
				return 0;
			}
		} else if (strcmp(step, "mark") == 0) {
			struct rusage usage;
			getrusage(RUSAGE_SELF, &usage);
			printf("%ld\n", usage.ru_maxrss * 1024);
		} else if (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) < 0) {
			return 99;
		}
	}
	return 0;
}
