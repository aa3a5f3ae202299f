/* Prints a heap_v2 dump of the process, with one stack for each call of record(). */
#include <execinfo.h>
#include <stdio.h>

__attribute__((constructor)) static void
begin(void) {
	puts("heap_v2/0");
}

void
record(int mib) {
	void *stack[32];
	int depth = backtrace(stack, 32);
	printf("@");
	for (int at = 1; at < depth; at++) {
		printf(" %p", stack[at]);
	}
	printf("\n  t*: 1: %d [0: 0]\n", mib << 20);
}

__attribute__((destructor)) static void
end(void) {
	puts("\nMAPPED_LIBRARIES:");
	FILE *maps = fopen("/proc/self/maps", "r");
	for (int c; maps != NULL && (c = getc(maps)) != EOF;) {
		putchar(c);
	}
}
