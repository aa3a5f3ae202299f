/* The entry point, for when the loader runs the library as the collector. */

#include <unistd.h>

int jemalloc_prof_collect(void);

/* The loader jumps here, so the stack is not aligned as after a call. */
#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
__attribute__((noreturn)) void
jemalloc_prof_entry(void) {
	_exit(jemalloc_prof_collect());
}
