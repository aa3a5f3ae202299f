#include "jemalloc/jemalloc_prof.h"

/* For the tests of named frames and hooks.  Nothing here allocates. */

static inline uintptr_t
intern(uint32_t kind, const char *text, const char *detail) {
	je_prof_name_t name = {
	    kind, 0, text, strlen(text), detail, strlen(detail)};
	uintptr_t address = 0;
	size_t    len = sizeof(address);
	expect_d_eq(
	    mallctl("prof.name_intern", &address, &len, &name, sizeof(name)), 0,
	    "Cannot intern %s", text);
	return address;
}

static inline uintptr_t
frame(const char *text) {
	return intern(JE_PROF_NAME_FRAME, text, "");
}

static inline int
lookup(uintptr_t address, je_prof_name_t *name) {
	size_t len = sizeof(*name);
	return mallctl(
	    "prof.name_lookup", name, &len, &address, sizeof(address));
}

/* Returns the hook that was there. */
static inline void *
swap_hook(const char *slot, const void *hook) {
	void  *old = NULL;
	size_t len = sizeof(old);
	expect_d_eq(mallctl(slot, &old, &len, (void *)&hook, sizeof(hook)), 0,
	    "Cannot set %s", slot);
	return old;
}

static inline bool
profiling_is_on(void) {
	bool   on = false;
	size_t len = sizeof(on);
	return mallctl("opt.prof", &on, &len, NULL, 0) == 0 && on;
}
