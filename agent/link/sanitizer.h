#ifndef SANITIZER_H
#define SANITIZER_H

#include <stdbool.h>

#pragma GCC visibility push(hidden)

/* Whether the process has a sanitizer with a malloc of its own.  It calls nothing. */
bool sanitizer_is_there(void);

/* MemorySanitizer takes all that our code has written for undefined. */
bool sanitizer_forbids_us(void);

#pragma GCC visibility pop

#endif /* SANITIZER_H */
