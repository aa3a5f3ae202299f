#define JEMALLOC_NO_DEMANGLE
#include <jemalloc/jemalloc.h>
#include <jemalloc/jemalloc_prof.h>

/* jemalloc has internal symbols with these names. */
int opt_abort = 42;
int
arena_new(void) {
	return opt_abort;
}

void *
allocate_in_c(size_t size) {
	return je_mallocx(size, MALLOCX_ZERO);
}
