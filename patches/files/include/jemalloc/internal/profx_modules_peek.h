#ifndef JEMALLOC_INTERNAL_PROFX_MODULES_PEEK_H
#define JEMALLOC_INTERNAL_PROFX_MODULES_PEEK_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_private.h"

/*
 * Reading memory that may not be mapped, or that another thread may unmap at
 * any moment, with no signal handler.  All of this preserves errno.
 */

/* Divides every page size: protection never changes within such a block. */
#define PROFX_BLOCK ((uintptr_t)4096)
#define PROFX_BLOCK_BASE(addr) ((addr) & ~(PROFX_BLOCK - 1))

/* In order of preference.  A reader moves on when the system refuses one. */
typedef enum {
	/* The kernel copies, in process_vm_readv(). */
	profx_peek_vm,
	/* The kernel copies, into a pipe and out again. */
	profx_peek_pipe,
	/* Test, then copy.  This alone can lose a race with munmap(). */
	profx_peek_probe
} profx_peek_method_t;

typedef struct {
	profx_peek_method_t method;
	long                tid;
	int                 fds[2];
} profx_peek_t;

/* Neither makes a system call unless profx_peek() is used between them. */
void profx_peek_init(profx_peek_t *peek);
void profx_peek_fini(profx_peek_t *peek);

/*
 * Copies len <= PROFX_BLOCK bytes; returns true if some are unreadable.  With a
 * NULL peek, the caller vouches for the memory and this is a plain copy.
 */
bool profx_peek(profx_peek_t *peek, void *dst, uintptr_t src, size_t len);

#endif /* JEMALLOC_INTERNAL_PROFX_MODULES_PEEK_H */
