/*
 * C++'s new and delete, in C and by their mangled names, so that the library
 * needs no C++ compiler and loads no C++ runtime.
 *
 * As the standard asks, each form calls the most basic one of its kind.  So a
 * program that replaces only `new` and `delete` has replaced them all.
 *
 * A process may have several C++ runtimes, each with its own new-handler, since
 * a plugin can have one linked statically.  A `new` that fails uses the one that
 * its caller would have used without us.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

#define CALLER __builtin_return_address(0)

/*
 * The parts of a C++ runtime that a failed `new` needs.  Weak references make
 * the linker export them from a program that is linked with us and has its
 * runtime inside.
 */
#define PART(name)                                                             \
	extern char name[] __attribute__((weak));                              \
	static const part_t part##name = {#name, name}

typedef struct {
	const char *name;
	/* NULL unless a module that was loaded at start-up has it. */
	void *at_start;
} part_t;

PART(_ZSt15get_new_handlerv);
PART(__cxa_allocate_exception);
PART(__cxa_throw);
/* std::bad_alloc's type, its table of virtual functions, and its destructor. */
PART(_ZTISt9bad_alloc);
PART(_ZTVSt9bad_alloc);
PART(_ZNSt9bad_allocD1Ev);

/* Looks in a loaded file, and in those that it needs. */
static void *
in_file(const char *path, const char *name) {
	void *file = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	if (file == NULL) {
		return NULL;
	}
	void *found = dlsym(file, name);
	dlclose(file);
	return found;
}

/* Looks where the loader would for `caller`, and then in any shared runtime. */
static void *
find(const part_t *part, const void *caller) {
	static const char *const runtimes[] = {
	    "libstdc++.so.6", "libc++abi.so.1", "libc++.so.1"};
	if (part->at_start != NULL) {
		return part->at_start;
	}
	Dl_info module;
	void   *found = dlsym(RTLD_DEFAULT, part->name);
	if (found == NULL && dladdr(caller, &module)) {
		found = in_file(module.dli_fname, part->name);
	}
	for (size_t i = 0; !found && i < sizeof(runtimes) / sizeof(*runtimes); i++) {
		found = in_file(runtimes[i], part->name);
	}
	/* The program must not find a message of ours there. */
	dlerror();
	return found;
}

/* Aborts if there is no runtime, as an exception that nothing can catch does. */
__attribute__((noreturn)) static void
throw_bad_alloc(const void *caller) {
	void *(*allocate)(size_t) = find(&part__cxa_allocate_exception, caller);
	void (*throw)(void *, void *, void *) = find(&part__cxa_throw, caller);
	void  *type = find(&part_ZTISt9bad_alloc, caller);
	void **table = find(&part_ZTVSt9bad_alloc, caller);
	if (allocate != NULL && throw != NULL && type != NULL && table != NULL) {
		/* The object is one pointer, to just past its table's two-word head. */
		void ***exception = allocate(sizeof(void *));
		*exception = table + 2;
		throw(exception, type, find(&part_ZNSt9bad_allocD1Ev, caller));
	}
	abort();
}

/* An alignment of 0 is the usual one. */
static inline void *
allocate(size_t size, size_t alignment) {
	if (alignment == 0) {
		return malloc(size);
	}
	void *block = NULL;
	alignment = alignment < sizeof(void *) ? sizeof(void *) : alignment;
	return posix_memalign(&block, alignment, size) == 0 ? block : NULL;
}

/* Calls the new-handler and tries again, for as long as there is a handler. */
static void *
retry(size_t size, size_t alignment, const void *caller) {
	typedef void handler_t(void);
	handler_t *(*get_handler)(void) = find(&part_ZSt15get_new_handlerv, caller);
	handler_t *handler;
	void      *block = NULL;
	while (block == NULL && get_handler != NULL && (handler = get_handler())) {
		handler();
		block = allocate(size, alignment);
	}
	return block;
}

__attribute__((cold, noinline)) static void *
retry_or_throw(size_t size, size_t alignment, const void *caller) {
	void *block = retry(size, alignment, caller);
	if (block == NULL) {
		throw_bad_alloc(caller);
	}
	return block;
}

/*
 * new(size), new[](size), and the two with an alignment.  The compiler makes the
 * forms for arrays jump to the others, which so see the same caller.
 */
void *
_Znwm(size_t size) {
	void *block = malloc(size);
	return block != NULL ? block : retry_or_throw(size, 0, CALLER);
}

void *
_Znam(size_t size) {
	return _Znwm(size);
}

void *
_ZnwmSt11align_val_t(size_t size, size_t alignment) {
	void *block = allocate(size, alignment);
	return block != NULL ? block : retry_or_throw(size, alignment, CALLER);
}

void *
_ZnamSt11align_val_t(size_t size, size_t alignment) {
	return _ZnwmSt11align_val_t(size, alignment);
}

/* Our own four.  By their usual names they are the program's, if it has any. */
#define OURS(name) static __typeof__(name) our##name __attribute__((alias(#name)))
OURS(_Znwm);
OURS(_Znam);
OURS(_ZnwmSt11align_val_t);
OURS(_ZnamSt11align_val_t);

static inline bool
is_new_replaced(void) {
	/* The compiler must not assume that an alias equals its target. */
	static void *const volatile bound[] = {
	    _Znwm, _Znam, _ZnwmSt11align_val_t, _ZnamSt11align_val_t};
	return bound[0] != our_Znwm || bound[1] != our_Znam
	    || bound[2] != our_ZnwmSt11align_val_t
	    || bound[3] != our_ZnamSt11align_val_t;
}

/*
 * The function of that name in the caller's runtime itself, or NULL.  Another
 * allocator's library may have one too, and its blocks must not reach our free().
 */
static void *
of_runtime(const char *name, const void *caller) {
	Dl_info runtime, owner;
	if (!dladdr(find(&part_ZSt15get_new_handlerv, caller), &runtime)) {
		return NULL;
	}
	void *function = in_file(runtime.dli_fname, name);
	dlerror();
	return dladdr(function, &owner) && owner.dli_fbase == runtime.dli_fbase
	    ? function
	    : NULL;
}

/* A form of new with std::nothrow. */
typedef struct {
	const char *name;
	/* The runtime's own, once it is known for good. */
	void *known;
} nothrow_t;

/*
 * Where `new` is replaced or fails, the forms with std::nothrow must call the
 * others and catch.  C cannot, so that is left to the runtime if it has the form.
 */
__attribute__((noinline)) static void *
catching(nothrow_t *form, size_t size, size_t alignment, void *tag,
    const void *caller) {
	void *function = __atomic_load_n(&form->known, __ATOMIC_RELAXED);
	if (function == NULL) {
		function = of_runtime(form->name, caller);
		function = function == NULL ? (void *)form : function;
		/* Any runtime but one from start-up may be unloaded. */
		if (part_ZSt15get_new_handlerv.at_start != NULL) {
			__atomic_store_n(&form->known, function, __ATOMIC_RELAXED);
		}
	}
	if (function == form) {
		void *block = allocate(size, alignment);
		return block != NULL ? block : retry(size, alignment, caller);
	}
	return alignment == 0
	    ? ((void *(*)(size_t, void *))function)(size, tag)
	    : ((void *(*)(size_t, size_t, void *))function)(size, alignment, tag);
}

#define NOTHROW_NEW(name, parameters, alignment)                               \
	void *name parameters {                                                \
		static nothrow_t form = {#name, NULL};                         \
		void *block = is_new_replaced() ? NULL                         \
		                                : allocate(size, alignment);   \
		return block != NULL                                           \
		    ? block                                                    \
		    : catching(&form, size, alignment, tag, CALLER);           \
	}

NOTHROW_NEW(_ZnwmRKSt9nothrow_t, (size_t size, void *tag), 0)
NOTHROW_NEW(_ZnamRKSt9nothrow_t, (size_t size, void *tag), 0)
NOTHROW_NEW(_ZnwmSt11align_val_tRKSt9nothrow_t,
    (size_t size, size_t alignment, void *tag), alignment)
NOTHROW_NEW(_ZnamSt11align_val_tRKSt9nothrow_t,
    (size_t size, size_t alignment, void *tag), alignment)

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
