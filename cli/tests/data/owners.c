/* Keeps 12 MiB in load_catalog, reached in two ways, and 2 MiB in open_session. */
#include <stdlib.h>

static void *volatile kept;

static void *
xmalloc(size_t size) {
	return malloc(size);
}

static void *
pool_alloc(size_t size) {
	return xmalloc(size);
}

static inline __attribute__((always_inline)) void
open_session(void) {
	kept = malloc(2 << 20);
}

static void
load_catalog(size_t mib) {
	kept = pool_alloc(mib << 20);
	kept = xmalloc(1 << 20);
}

static void
reload(void) {
	load_catalog(3);
}

int
main(void) {
	load_catalog(7);
	reload();
	open_session();
	return 0;
}
