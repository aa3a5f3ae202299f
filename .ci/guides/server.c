/* The guides' `./server`.  It holds 32 MiB until its input ends. */
#include <stdio.h>
#include <stdlib.h>

static void *volatile catalog;

static __attribute__((noinline)) void
load_catalog(void) {
	catalog = malloc(32 << 20);
}

int
main(void) {
	load_catalog();
	while (getchar() != EOF) {
	}
	return 0;
}
