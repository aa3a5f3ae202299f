/* Keeps 1 MiB in load_session, and 64 bytes in each of argv[1] distinct stacks of about 36 frames. */
#include <stdlib.h>

#define OUTLINE __attribute__((noinline))

static void *volatile kept;
static void walk(unsigned path, int depth);

static OUTLINE void
left(unsigned path, int depth) {
	walk(path, depth);
}

static OUTLINE void
right(unsigned path, int depth) {
	walk(path, depth);
}

static OUTLINE void
walk(unsigned path, int depth) {
	if (depth == 0) {
		kept = malloc(64);
	} else if (path & 1) {
		left(path >> 1, depth - 1);
	} else {
		right(path >> 1, depth - 1);
	}
}

static OUTLINE void
load_session(void) {
	kept = malloc(1 << 20);
}

int
main(int argc, char **argv) {
	load_session();
	for (int path = 0; argc > 1 && path < atoi(argv[1]); path++) {
		walk((unsigned)path, 17);
	}
	return 0;
}
