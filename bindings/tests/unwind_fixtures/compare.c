/*
 * Makes the prefixed jemalloc any program's malloc, and checks each sample's
 * stack against libgcc's.  At exit, a line on stderr gives the outcome; the
 * program aborts at the first difference.
 */

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

#include <jemalloc/jemalloc.h>

#define FORWARD(type, name, parameters, arguments)                             \
	type name parameters {                                                 \
		return _rjem_##name arguments;                                 \
	}
FORWARD(void *, malloc, (size_t size), (size))
FORWARD(void *, calloc, (size_t n, size_t size), (n, size))
FORWARD(void *, realloc, (void *ptr, size_t size), (ptr, size))
FORWARD(void *, aligned_alloc, (size_t align, size_t size), (align, size))
FORWARD(void *, memalign, (size_t align, size_t size), (align, size))
FORWARD(int, posix_memalign, (void **ptr, size_t align, size_t size),
    (ptr, align, size))
FORWARD(size_t, malloc_usable_size, (void *ptr), (ptr))

void
free(void *ptr) {
	_rjem_free(ptr);
}

#define MAX_FRAMES 1024
/* No code lies this high, only the names that mark a stack. */
#define NAMES_START ((void *)0x7f00000000000000)

typedef void(hook_t)(void **vec, unsigned *len, unsigned max);

typedef struct {
	void    *vec[MAX_FRAMES];
	unsigned len;
} trace_t;

static hook_t      *builtin;
static atomic_ulong nsamples, nframes, nshort;
static int          report_fd;

static _Unwind_Reason_Code
add_frame(struct _Unwind_Context *context, void *arg) {
	trace_t *trace = arg;
	if (_Unwind_GetIP(context) == 0 || trace->len == MAX_FRAMES) {
		return _URC_END_OF_STACK;
	}
	trace->vec[trace->len++] = (void *)_Unwind_GetIP(context);
	return _URC_NO_REASON;
}

/* The two start in different frames; they are compared from `from` on. */
static unsigned
position(void **vec, unsigned len, void *from) {
	unsigned i = 0;
	while (i < len && vec[i] != from) {
		i++;
	}
	return i;
}

static void
compare(void **vec, unsigned *len, unsigned max) {
	trace_t theirs;
	theirs.len = 0;
	builtin(vec, len, max);
	_Unwind_Backtrace(add_frame, &theirs);

	void    *from = __builtin_return_address(0);
	unsigned is_short = vec[*len - 1] >= NAMES_START;
	unsigned i = position(vec, *len, from);
	unsigned j = position(theirs.vec, theirs.len, from);
	unsigned n = *len - is_short - i;
	if (i == *len || n > theirs.len - j || (n < theirs.len - j && *len < max)
	    || memcmp(&vec[i], &theirs.vec[j], n * sizeof(void *)) != 0) {
		dprintf(report_fd, "unwinder: %u frames, unlike libgcc's %u\n",
		    n, theirs.len - j);
		abort();
	}
	nsamples++;
	nframes += n;
	nshort += is_short;
}

__attribute__((constructor)) static void
start(void) {
	hook_t *hook = compare;
	size_t  size = sizeof(builtin);
	/* Some programs close stderr before they exit. */
	report_fd = dup(STDERR_FILENO);
	if (_rjem_mallctl("experimental.hooks.prof_backtrace", &builtin, &size,
	        &hook, size)
	    != 0) {
		dprintf(report_fd, "unwinder: profiling is off\n");
		abort();
	}
}

__attribute__((destructor)) static void
finish(void) {
	dprintf(report_fd, "unwinder: %lu samples, %lu frames, %lu short\n",
	    nsamples, nframes, nshort);
}
