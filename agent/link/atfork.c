/*
 * Makes our handlers for fork() the innermost, as those of glibc's malloc are.
 * jemalloc holds all its locks between them, and another library's handler may
 * allocate, or wait for a thread that does.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

/* In Rust.  Each registers its handlers, unless it has begun to. */
void jemalloc_prof_start_jemalloc(void);
void jemalloc_prof_follow_forks(void);

/* Its address stands for this library. */
extern void *__dso_handle __attribute__((visibility("hidden")));

typedef void handler_t(void);
typedef int  registrar_t(handler_t *, handler_t *, handler_t *, void *);

/* pthread_atfork() calls this. */
int
__register_atfork(handler_t *prepare, handler_t *parent, handler_t *child, void *library) {
	/* dlsym() waits for any thread that loads a library, so only the first call may. */
	static registrar_t *next;
	if (next == NULL) {
		next = (registrar_t *)dlsym(RTLD_NEXT, "__register_atfork");
	}
	/* Whether our own calls come this way depends on the glibc that we were linked with. */
	if (library != &__dso_handle) {
		jemalloc_prof_start_jemalloc();
		/* Just after jemalloc's, so that a child can send events before any other runs. */
		jemalloc_prof_follow_forks();
	}
	return next(prepare, parent, child, library);
}
