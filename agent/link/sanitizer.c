#include "sanitizer.h"

#include <stddef.h>

#define SANITIZERS(X)                                                          \
	X(__asan_init) X(__hwasan_init) X(__lsan_init) X(__msan_init) X(__tsan_init)
#define WEAK(name) extern void name(void) __attribute__((weak));
SANITIZERS(WEAK)

bool
sanitizer_is_there(void) {
#define IS_THERE(name) || name != NULL
	return false SANITIZERS(IS_THERE);
}

bool
sanitizer_forbids_us(void) {
	return __msan_init != NULL;
}

/* AddressSanitizer refuses to start if another library was preloaded. */
const char *
__asan_default_options(void) {
	return "verify_asan_link_order=0";
}
