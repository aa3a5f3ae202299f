/* Holds 32 MiB through the C library, and names no function of the agent's. */
#define _GNU_SOURCE
#include <stdio.h>

int
main(void) {
	return fmemopen(NULL, 32 << 20, "w+") == NULL;
}
