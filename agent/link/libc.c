/* Takes the place of glibc's malloc also for those who look for glibc's own. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <gnu/lib-names.h>

#include "redirect.h"

/* All that both glibc and this library define, but for further names of the same code. */
static const char *const names[] = {"malloc", "calloc", "realloc", "free",
    "posix_memalign", "aligned_alloc", "memalign", "valloc", "pvalloc",
    "malloc_usable_size", "free_sized", "free_aligned_sized", "malloc_trim", "mallinfo",
    "mallinfo2", "malloc_stats", "malloc_info"};

#define NNAMES (sizeof(names) / sizeof(*names))

/*
 * Makes glibc's own definitions lead to jemalloc's.  Code that reaches them, by
 * RTLD_DEEPBIND or a look-up in libc's handle, would otherwise hand jemalloc's objects
 * to glibc.  The constructor calls this, once it knows that jemalloc is malloc.
 */
__attribute__((visibility("hidden"))) void
jemalloc_prof_replace_libc(void) {
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	void *own = dlopen("libjemalloc_prof.so", RTLD_LAZY | RTLD_NOLOAD);
	redirect_t redirects[NNAMES];
	size_t     len = 0;
	for (size_t i = 0; i < NNAMES && libc != NULL && own != NULL; i++) {
		redirect_t it = {dlsym(libc, names[i]), dlsym(own, names[i])};
		if (it.from != NULL && it.to != NULL) {
			redirects[len++] = it;
		}
	}
	redirect(redirects, len);
}
