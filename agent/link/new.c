/*
 * C++'s new and delete, in C and by their mangled names, so that the library
 * needs no C++ compiler and loads no C++ runtime.
 *
 * As the standard asks, each form calls the most basic one of its kind.  So a
 * program that replaces only `new` and `delete` has replaced them all.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

/*
 * The C++ runtime's own version of a function.  It calls the new-handler, tries
 * malloc again, and throws or catches std::bad_alloc.  A plugin may have loaded
 * the runtime out of RTLD_NEXT's sight.
 */
static void *
of_runtime(const char *name) {
	static const char *const runtimes[] = {
	    "libstdc++.so.6", "libc++abi.so.1", "libc++.so.1"};
	for (size_t i = 0; i < sizeof(runtimes) / sizeof(runtimes[0]); i++) {
		void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
		void *function = runtime == NULL ? NULL : dlsym(runtime, name);
		if (function != NULL) {
			return function;
		}
	}
	return dlsym(RTLD_NEXT, name);
}

static void *
aligned(size_t size, size_t alignment) {
	void *block = NULL;
	alignment = alignment < sizeof(void *) ? sizeof(void *) : alignment;
	return posix_memalign(&block, alignment, size) == 0 ? block : NULL;
}

/* The form with no alignment ignores it. */
typedef void *new_t(size_t size, size_t alignment);

static void *
or_throw(void *block, const char *name, size_t size, size_t alignment) {
	if (__builtin_expect(block != NULL, 1)) {
		return block;
	}
	new_t *slow = (new_t *)of_runtime(name);
	if (slow == NULL) {
		abort();
	}
	return slow(size, alignment);
}

/* new(size), new[](size), and the two with an alignment. */
void *
_Znwm(size_t size) {
	return or_throw(malloc(size), "_Znwm", size, 0);
}

void *
_Znam(size_t size) {
	return _Znwm(size);
}

void *
_ZnwmSt11align_val_t(size_t size, size_t alignment) {
	return or_throw(
	    aligned(size, alignment), "_ZnwmSt11align_val_t", size, alignment);
}

void *
_ZnamSt11align_val_t(size_t size, size_t alignment) {
	return _ZnwmSt11align_val_t(size, alignment);
}

/*
 * With std::nothrow.  These must call the forms above and catch, which C cannot,
 * so they are left to the runtime wherever there is one.  Another allocator's
 * library may have them too, and its blocks must not reach our free().
 */
#define NOTHROW_NEW(name, parameters, arguments, otherwise)                    \
	void *name parameters {                                                \
		static void *known;                                            \
		void *found = __atomic_load_n(&known, __ATOMIC_RELAXED);       \
		if (found == NULL) {                                           \
			found = of_runtime(#name);                             \
			found = found == NULL ? (void *)&known : found;        \
			__atomic_store_n(&known, found, __ATOMIC_RELAXED);     \
		}                                                              \
		return found == (void *)&known                                 \
		    ? otherwise                                                \
		    : ((void *(*)parameters)found)arguments;                   \
	}

NOTHROW_NEW(_ZnwmRKSt9nothrow_t, (size_t size, void *tag), (size, tag),
    malloc(size))
NOTHROW_NEW(_ZnamRKSt9nothrow_t, (size_t size, void *tag), (size, tag),
    malloc(size))
NOTHROW_NEW(_ZnwmSt11align_val_tRKSt9nothrow_t,
    (size_t size, size_t alignment, void *tag), (size, alignment, tag),
    aligned(size, alignment))
NOTHROW_NEW(_ZnamSt11align_val_tRKSt9nothrow_t,
    (size_t size, size_t alignment, void *tag), (size, alignment, tag),
    aligned(size, alignment))

/* delete(block), and with an alignment. */
void
_ZdlPv(void *block) {
	free(block);
}

void
_ZdlPvSt11align_val_t(void *block, size_t alignment) {
	(void)alignment;
	free(block);
}

/* delete[], and both kinds with a size. */
void
_ZdaPv(void *block) {
	_ZdlPv(block);
}

void
_ZdaPvSt11align_val_t(void *block, size_t alignment) {
	_ZdlPvSt11align_val_t(block, alignment);
}

void
_ZdlPvm(void *block, size_t size) {
	(void)size;
	_ZdlPv(block);
}

void
_ZdaPvm(void *block, size_t size) {
	(void)size;
	_ZdaPv(block);
}

void
_ZdlPvmSt11align_val_t(void *block, size_t size, size_t alignment) {
	(void)size;
	_ZdlPvSt11align_val_t(block, alignment);
}

void
_ZdaPvmSt11align_val_t(void *block, size_t size, size_t alignment) {
	(void)size;
	_ZdaPvSt11align_val_t(block, alignment);
}

/* For when a constructor throws after a new with std::nothrow. */
void
_ZdlPvRKSt9nothrow_t(void *block) {
	_ZdlPv(block);
}

void
_ZdaPvRKSt9nothrow_t(void *block) {
	_ZdaPv(block);
}

void
_ZdlPvSt11align_val_tRKSt9nothrow_t(void *block, size_t alignment) {
	_ZdlPvSt11align_val_t(block, alignment);
}

void
_ZdaPvSt11align_val_tRKSt9nothrow_t(void *block, size_t alignment) {
	_ZdaPvSt11align_val_t(block, alignment);
}
