/* Prints a heap_v2 dump of itself: 3 MiB allocated by load_session, inlined into handle. */
#include <stdio.h>

#define OUTLINE __attribute__((noinline))
/* Keeps the call before it from becoming a tail call. */
#define STAY() __asm__ volatile("" ::: "memory")

static void *volatile stack[4];

OUTLINE void
prof_backtrace_impl(void) {
	stack[0] = __builtin_return_address(0);
}

OUTLINE void
_rjem_malloc(void) {
	stack[1] = __builtin_return_address(0);
	prof_backtrace_impl();
	STAY();
}

static inline __attribute__((always_inline)) void
load_session(void) {
	_rjem_malloc();
	STAY();
}

static OUTLINE void
handle(void) {
	stack[2] = __builtin_return_address(0);
	load_session();
}

int
main(void) {
	handle();
	printf("heap_v2/0\n@ %p %p %p\n  t*: 3: 3145728 [0: 0]\n\nMAPPED_LIBRARIES:\n",
	    stack[0], stack[1], stack[2]);
	FILE *maps = fopen("/proc/self/maps", "r");
	for (int c; maps != NULL && (c = getc(maps)) != EOF;) {
		putchar(c);
	}
	return maps == NULL;
}
