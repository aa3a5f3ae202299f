/*
 * The library's own mmap() and munmap(), which the linker's --wrap leads here.
 *
 * They go straight to the kernel.  A program may define those names itself, and hold
 * a lock in them while it calls the real ones, and so our hooks.
 */

#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mapped.h"

#define ALIGNMENT ((uintptr_t)2 << 20)

#pragma GCC visibility push(hidden)
extern const char __ehdr_start[];

/*
 * A program may unmap a range and then take it again with MAP_FIXED.  The kernel would
 * give that very hole to a mapping that we make in between, while we record a call.
 * So such a mapping asks for a place far below all that the kernel hands out by itself.
 */
static void *
place_apart(size_t len) {
	static uintptr_t used;
	uintptr_t        start = (uintptr_t)__ehdr_start / 2 & -ALIGNMENT;
	size_t           step = (len + ALIGNMENT - 1) & -ALIGNMENT;
	return (void *)(start + __atomic_fetch_add(&used, step, __ATOMIC_RELAXED));
}

void *
__wrap_mmap(void *place, size_t len, int access, int flags, int file, off_t offset) {
	if (place == NULL && mapped_is_telling()) {
		place = place_apart(len);
	}
	return (void *)syscall(SYS_mmap, place, len, (long)access, (long)flags, (long)file, offset);
}

__typeof__(__wrap_mmap) __wrap_mmap64 __attribute__((alias("__wrap_mmap")));

int
__wrap_munmap(void *start, size_t len) {
	return (int)syscall(SYS_munmap, start, len);
}
#pragma GCC visibility pop
