/*
 * Has a process tell the collector when it leaves by _exit(), which runs no handler.
 * Programs call that in signal handlers and after vfork(), so nothing on the way
 * may take a lock, allocate, or look a symbol up.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <unistd.h>

/* In Rust. */
void jemalloc_prof_leave(void);

typedef void exit_t(int);

/* glibc's, or those of a library that wants to know too, as a sanitizer's does. */
static exit_t *next_posix, *next_iso;

__attribute__((constructor)) static void
find_next_exits(void) {
	next_posix = (exit_t *)dlsym(RTLD_NEXT, "_exit");
	next_iso = (exit_t *)dlsym(RTLD_NEXT, "_Exit");
}

__attribute__((noreturn)) static void
leave(exit_t *next, int status) {
	jemalloc_prof_leave();
	/* It is missing in other libraries' constructors, which run before ours. */
	if (next != NULL) {
		next(status);
	}
	/* As glibc's does, if a seccomp filter refuses the first call. */
	for (;;) {
		syscall(SYS_exit_group, status);
		syscall(SYS_exit, status);
	}
}

void
_exit(int status) {
	leave(next_posix, status);
}

void
_Exit(int status) {
	leave(next_iso, status);
}
