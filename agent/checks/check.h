/* An assertion that no flag turns off. */
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                       \
	do {                                                                   \
		if (!(condition)) {                                            \
			fprintf(stderr, "%s:%d: not true that %s\n", __FILE__, \
			    __LINE__, #condition);                             \
			exit(1);                                               \
		}                                                              \
	} while (0)
