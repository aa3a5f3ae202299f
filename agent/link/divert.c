/*
 * Gives a function what the program writes to the streams that it opens on one
 * file.  This is how V8's log is read with no file on any disk.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "redirect.h"

typedef struct {
	const char *path;
	/* Returns the state of one stream, which the other two are given. */
	void *(*open)(void);
	void (*write)(void *state, const char *bytes, size_t len);
	void (*close)(void *state);
} divert_t;

typedef struct {
	void *state;
	int   descriptor;
} stream_t;

static divert_t diverted;
static FILE *(*real_fopen)(const char *, const char *);

static ssize_t
on_write(void *cookie, const char *bytes, size_t len) {
	diverted.write(((stream_t *)cookie)->state, bytes, len);
	return (ssize_t)len;
}

static int
on_close(void *cookie) {
	stream_t *stream = cookie;
	diverted.close(stream->state);
	close(stream->descriptor);
	free(stream);
	return 0;
}

static FILE *
open_diverted(const char *mode) {
	stream_t *stream = malloc(sizeof(*stream));
	if (stream == NULL) {
		return NULL;
	}
	stream->descriptor = open(diverted.path, O_WRONLY | O_CLOEXEC);
	if (stream->descriptor < 0) {
		free(stream);
		return NULL;
	}
	stream->state = diverted.open();
	FILE *file = fopencookie(stream, mode,
	    (cookie_io_functions_t){.write = on_write, .close = on_close});
	if (file == NULL) {
		on_close(stream);
		return NULL;
	}
	/* V8 asks fstat() whether it has a regular file.  Only fileno() reads this. */
	file->_fileno = stream->descriptor;
	return file;
}

static FILE *
hook_fopen(const char *path, const char *mode) {
	bool  is_ours = path != NULL && mode[0] == 'w' && strcmp(path, diverted.path) == 0;
	FILE *file = is_ours ? open_diverted(mode) : NULL;
	return file != NULL ? file : real_fopen(path, mode);
}

/* Only the constructor may call it, and only once.  The path must stay. */
__attribute__((visibility("hidden"))) bool
divert_install(const divert_t *divert) {
	diverted = *divert;
	real_fopen = dlsym(RTLD_DEFAULT, "fopen64");
	if (real_fopen != NULL) {
		redirect(&(redirect_t){real_fopen, hook_fopen}, 1);
	}
	return real_fopen != NULL;
}
