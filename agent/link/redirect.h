#ifndef REDIRECT_H
#define REDIRECT_H

/*
 * Sends the callers of a function to another, in a process that is running.
 *
 * Exporting a name is not enough for that.  A library that is loaded with
 * RTLD_DEEPBIND, or a look-up in libc's own handle, finds libc's definition; and
 * what was loaded before us is bound already.  So two things are rewritten: each
 * word that the loader has set to the function's address, and the function's
 * entries in its library's table of symbols, which later look-ups read.
 */

#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

typedef struct {
	void *from;
	void *to;
} redirect_t;

/*
 * A word that cannot be written is left as it is.
 *
 * No other thread may be loading a library meanwhile, so call it from a
 * constructor.  Other threads may be calling the functions.
 */
void redirect(const redirect_t *redirects, size_t len);

/* What tells the loaded file that holds an address from all others, or NULL. */
const void *redirect_file_of(const void *address);

/* Gives the start and the limit of the loaded segment that holds an address, or zeros. */
void redirect_code_of(const void *address, uintptr_t range[2]);

#pragma GCC visibility pop

#endif /* REDIRECT_H */
