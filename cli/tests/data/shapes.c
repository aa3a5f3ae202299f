/*
 * A program whose RSS is known, for `jeheap why`.  The arguments are steps, which
 * run in order, and then it waits for the end of its input.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (64 << 20)
#define OBJECT 256
#define COUNT (SIZE / OBJECT)

/* A list through the objects themselves, so that nothing else takes memory. */
void **catalog, **sessions;

__attribute__((noinline)) void
load_catalog(void) {
	for (int i = 0; i < COUNT; i++) {
		void **object = memset(malloc(OBJECT), 1, OBJECT);
		*object = catalog;
		catalog = object;
	}
}

__attribute__((noinline)) void
open_sessions(void) {
	for (int i = 0; i < 2 * COUNT; i++) {
		void **object = memset(malloc(OBJECT), 2, OBJECT);
		*object = sessions;
		sessions = object;
	}
}

/* 66 MiB, in blocks that are a little larger than a size class. */
static void
fill_buffers(void) {
	for (int i = 0; i < 16; i++) {
		memset(malloc(4224 << 10), 3, 4224 << 10);
	}
}

static void
close_seven_in_eight(void) {
	for (void **kept = sessions; kept != NULL; kept = *kept) {
		for (int i = 0; i < 7 && *kept != NULL; i++) {
			void **closed = *kept;
			*kept = *closed;
			free(closed);
		}
	}
}

static void
map_file(void) {
	int fd = open("index.db", O_RDWR | O_CREAT, 0600);
	if (ftruncate(fd, SIZE) == 0) {
		memset(mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, fd, 0), 1, SIZE);
	}
}

static void
wait_for_input(void) {
	char byte;
	if (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) < 0) {
		_exit(99);
	}
}

int
main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		if (strcmp(argv[i], "catalog") == 0) {
			load_catalog();
		} else if (strcmp(argv[i], "open") == 0) {
			open_sessions();
		} else if (strcmp(argv[i], "buffers") == 0) {
			fill_buffers();
		} else if (strcmp(argv[i], "close") == 0) {
			close_seven_in_eight();
		} else if (strcmp(argv[i], "file") == 0) {
			map_file();
		} else if (strcmp(argv[i], "pause") == 0) {
			wait_for_input();
		} else if (strcmp(argv[i], "fork") == 0 && fork() != 0) {
			break;
		}
	}
	wait_for_input();
	return 0;
}
