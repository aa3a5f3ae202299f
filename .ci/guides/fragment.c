/* What the guides' fragments of C take for granted. */
#include <jemalloc/jemalloc.h>
#include <jemalloc/jemalloc_prof.h>
#include <stdio.h>
#include <stdlib.h>

/* The fragments leave errors to the reader. */
#define mallctl(name, ...) succeeds(name, (mallctl)(name, __VA_ARGS__))

enum { capacity = 1 << 20 };
char buf[capacity];
int connection, request, err;

int
succeeds(const char *name, int error) {
	if (error != 0) {
		fprintf(stderr, "%s gives the error %d\n", name, error);
		exit(1);
	}
	return 0;
}

int
send_to_socket(void *opaque, const void *data, size_t len) {
	return 0;
}

void
handle(int request) {
}

// DEFINITIONS

int
main(void) {
	// STATEMENTS
	return 0;
}
