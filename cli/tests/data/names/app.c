/*
 * Records 3 MiB in load_cart, and 1 MiB in add_item, which is inlined into checkout. Removes the
 * files that its arguments name. With OTHER defined, it is another build of nearly the same size.
 */
#include <unistd.h>

void record(int mib);
void store_open(void);

#ifdef OTHER
__attribute__((used)) static void
impostor(void) {
	__asm__(".fill 44, 1, 0");
}
#endif

static __attribute__((noinline)) void
load_cart(void) {
	record(3);
}

static inline __attribute__((always_inline)) void
add_item(void) {
	record(1);
}

static __attribute__((noinline)) void
checkout(void) {
	add_item();
}

int
main(int argc, char **argv) {
	store_open();
	load_cart();
	checkout();
	while (--argc > 0) {
		unlink(argv[argc]);
	}
	return 0;
}
