/* Takes a block every 40 ms.  It prints "<" before each, and ">" once it has it. */
#include <stdlib.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noinline)) static void
climb(void) {
	kept = malloc(32 << 20);
	kept = NULL;
}

int
main(void) {
	for (int step = 0; step < 16; step++) {
		if (write(1, "<", 1) != 1) {
			return 1;
		}
		climb();
		if (write(1, ">", 1) != 1) {
			return 1;
		}
		usleep(40000);
	}
	return 0;
}
