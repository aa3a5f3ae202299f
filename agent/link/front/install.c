/*
 * Finds the program's allocator, and puts the hooks in front of it.
 *
 * The library's exports are what a program calls first, if the library was
 * preloaded and nothing comes before it.  They only jump, to a hook or straight to
 * the next definition.  All other callers are redirected by the constructor.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>

#include "../redirect.h"
#include "../sanitizer.h"
#include "front.h"

/* As `Allocator` in agent/src/host/allocator.rs. */
typedef enum {
	found_glibc,
	found_other_library,
	found_executable,
	found_sanitizer,
	/* The process is not even to be told of. */
	found_off_limits
} found_t;

#define NAME(name, shape) #name,
static const char *const names[FRONT_NFUNCTIONS] = {
    FRONT_EXPORTED(NAME) FRONT_EXTRA(NAME)};

/* What both agents export beside the allocator. */
static const char *const api[] = {"je_prof_error", "je_prof_serve", "je_prof_copy",
    "je_prof_write", "je_prof_push_label", "je_prof_push_frame", "je_prof_pop_entry"};

/******************************************************************************/
/* The exports. */

static front_function_t *next[FRONT_NEXPORTED];
static front_function_t *entries[FRONT_NEXPORTED];

static bool
is_same_file(const void *a, const void *b) {
	return redirect_file_of(a) == redirect_file_of(b);
}

static bool
is_in_executable(const void *function) {
	return is_same_file(function, _r_debug.r_map->l_ld);
}

static void
use_allocator(front_function_t *const *functions, void *usable_size) {
	for (unsigned i = 0; i < FRONT_NEXPORTED; i++) {
		front_real[i] = functions[i];
	}
	front_usable_size = is_same_file(usable_size, functions[FRONT_malloc])
	    ? usable_size
	    : NULL;
}

static void
set_entries(front_function_t *const *functions) {
	for (unsigned i = 0; i < FRONT_NEXPORTED; i++) {
		__atomic_store_n(&entries[i], functions[i], __ATOMIC_RELEASE);
	}
}

/* Returns false if dlsym() itself is the caller.  It can do without the memory. */
static bool
find_next(void) {
	static enum { unknown, sought, known } stage;
	if (stage == unknown) {
		stage = sought;
		for (unsigned i = 0; i < FRONT_NEXPORTED; i++) {
			next[i] = (front_function_t *)dlsym(RTLD_NEXT, names[i]);
		}
		set_entries(next);
		stage = known;
		/* Other libraries' constructors run before ours, and are sampled too. */
		if (!sanitizer_is_there()) {
			use_allocator(next, dlsym(RTLD_NEXT, "malloc_usable_size"));
			front_set_sampling(true);
			set_entries(front_hooks);
		}
	}
	return stage == known;
}

#define EXPORT(name, shape)                                                    \
	static uintptr_t first_##name(uintptr_t a, uintptr_t b, uintptr_t c) { \
		return find_next() ? entries[FRONT_##name](a, b, c) : 0;       \
	}                                                                      \
	uintptr_t export_##name(uintptr_t, uintptr_t, uintptr_t) __asm__(#name); \
	uintptr_t export_##name(uintptr_t a, uintptr_t b, uintptr_t c) {       \
		return entries[FRONT_##name](a, b, c);                         \
	}
FRONT_EXPORTED(EXPORT)

#define FIRST(name, shape) first_##name,
static front_function_t *entries[FRONT_NEXPORTED] = {FRONT_EXPORTED(FIRST)};

/******************************************************************************/
/* The constructor's part. */

/* From here on, the exports cost one jump and sample nothing. */
__attribute__((visibility("hidden"))) void
front_stand_aside(void) {
	find_next();
	front_set_sampling(false);
	set_entries(next);
}

/* Two agents would count each object twice.  Ours yields, with its functions. */
static bool
yield_to_other_agent(void) {
	if (dlsym(RTLD_NEXT, api[0]) == NULL) {
		void *first = dlsym(RTLD_DEFAULT, api[0]);
		return first != NULL && is_same_file(first, dlsym(RTLD_DEFAULT, "mallctl"));
	}
	redirect_t redirects[sizeof(api) / sizeof(*api)];
	size_t     len = 0;
	for (size_t i = 0; i < sizeof(api) / sizeof(*api); i++) {
		redirect_t it = {dlsym(RTLD_DEFAULT, api[i]), dlsym(RTLD_NEXT, api[i])};
		if (it.to != NULL && is_same_file(it.from, api)) {
			redirects[len++] = it;
		}
	}
	redirect(redirects, len);
	return true;
}

/*
 * The first definition of a function.  For one whose address it takes, an executable
 * that is not position-independent has a stub, which dlsym() gives in its place.
 */
static void *
definition_of(const char *name) {
	void *found = dlsym(RTLD_DEFAULT, name);
	return is_in_executable(found) && profx_guest_function(_r_debug.r_map, name) == 0
	    ? (void *)profx_guest_function(NULL, name)
	    : found;
}

static bool
is_glibcs(const void *function) {
	return is_same_file(function, gnu_get_libc_version());
}

/* Finds the further functions of an allocator that is not glibc. */
static void
use_extras(void) {
	Dl_info          facts;
	struct link_map *library = NULL;
	dladdr1(front_real[FRONT_malloc], &facts, (void **)&library, RTLD_DL_LINKMAP);
	for (unsigned i = FRONT_NEXPORTED; i < FRONT_NFUNCTIONS && library != NULL; i++) {
		front_real[i] = (front_function_t *)profx_guest_function(library, names[i]);
	}
}

/* Whether the program's malloc comes to our export, if only through a wrapper. */
static bool
reaches_us(front_function_t *const *functions) {
	front_thread.left = UINT64_MAX;
	uintptr_t object = functions[FRONT_malloc](1, 0, 0);
	bool      was_counted = front_thread.left != UINT64_MAX;
	functions[FRONT_free](object, 0, 0);
	front_recount();
	return was_counted;
}

__attribute__((visibility("hidden"))) const void *
front_real_malloc(void) {
	return front_real[FRONT_malloc];
}

/* Sampling may be on or off afterwards. */
__attribute__((visibility("hidden"))) found_t
front_install(void) {
	find_next();
	if (sanitizer_is_there() || yield_to_other_agent()) {
		front_stand_aside();
		return sanitizer_is_there() && !sanitizer_forbids_us() ? found_sanitizer
		                                                       : found_off_limits;
	}
	front_prepare_forks();
	front_function_t *first[FRONT_NEXPORTED];
	for (unsigned i = 0; i < FRONT_NEXPORTED; i++) {
		first[i] = (front_function_t *)definition_of(names[i]);
	}
	if (!reaches_us(first)) {
		front_stand_aside();
		/* Calls within one file are direct, so most frees would be missed. */
		if (is_in_executable(first[FRONT_malloc])) {
			return found_executable;
		}
		for (unsigned i = 0; i < FRONT_NEXPORTED; i++) {
			first[i] = is_same_file(first[i], names) ? next[i] : first[i];
		}
		use_allocator(first, definition_of("malloc_usable_size"));
	}
	bool is_glibc = is_glibcs(front_real[FRONT_malloc]);
	if (!is_glibc) {
		use_extras();
	}
	front_real_sigaltstack = definition_of("sigaltstack");
	front_real_makecontext = definition_of("makecontext");
	redirect_t redirects[2 + FRONT_NFUNCTIONS] = {
	    {front_real_sigaltstack, front_hook_sigaltstack},
	    {front_real_makecontext, front_hook_makecontext}};
	size_t len = 2;
	for (unsigned i = 0; i < FRONT_NFUNCTIONS; i++) {
		if (front_real[i] != NULL) {
			redirects[len++] = (redirect_t){front_real[i], front_hooks[i]};
		}
	}
	redirect(redirects, len);
	return is_glibc ? found_glibc : found_other_library;
}
