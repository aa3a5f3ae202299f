#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_modules.h"
#include "jemalloc/internal/profx_modules_peek.h"

#ifdef PROFX_MODULES
#	include <sys/syscall.h>
#	include <sys/uio.h>

/*
 * Everything goes through syscall(): libc's wrappers are cancellation points,
 * and other tools interpose on them with code that allocates.
 */

/* FUTEX_CMP_REQUEUE_PRIVATE; musl toolchains may lack the kernel's headers. */
#	define PEEK_FUTEX_COMPARE (4 | 128)
#	ifdef SYS_futex
#		define PEEK_SYS_FUTEX SYS_futex
#	else
#		define PEEK_SYS_FUTEX SYS_futex_time64
#	endif

bool
profx_peek_readable(uintptr_t addr) {
	int      saved_errno = errno;
	uint32_t other = 0;
	/* Told to wake and move no waiters, this only reads the word. */
	long result = syscall(PEEK_SYS_FUTEX, addr & ~(uintptr_t)3,
	    (long)PEEK_FUTEX_COMPARE, 0L, 0L, &other, 0L);
	bool readable = result >= 0 || errno == EAGAIN;
	errno = saved_errno;
	return readable;
}

void
profx_peek_init(profx_peek_t *peek) {
	peek->method = profx_peek_vm;
	peek->tid = 0;
	peek->fds[0] = peek->fds[1] = -1;
}

void
profx_peek_fini(profx_peek_t *peek) {
	if (peek->fds[0] != -1) {
		int saved_errno = errno;
		syscall(SYS_close, (long)peek->fds[0]);
		syscall(SYS_close, (long)peek->fds[1]);
		errno = saved_errno;
	}
}

static bool
peek_copy(profx_peek_t *peek, void *dst, uintptr_t src, size_t len) {
	if (peek->method == profx_peek_vm) {
		/* The process id stops working when the main thread exits. */
		if (peek->tid == 0) {
			peek->tid = syscall(SYS_gettid);
		}
		struct iovec to = {dst, len};
		struct iovec from = {(void *)src, len};
		long         n = syscall(
		    SYS_process_vm_readv, peek->tid, &to, 1L, &from, 1L, 0L);
		if (n >= 0 || errno == EFAULT) {
			return n != (long)len;
		}
		peek->method = profx_peek_pipe;
	}
	if (peek->method == profx_peek_pipe) {
		if (peek->fds[0] != -1
		    || syscall(
		           SYS_pipe2, peek->fds, (long)(O_CLOEXEC | O_NONBLOCK))
		        == 0) {
			long n = syscall(
			    SYS_write, (long)peek->fds[1], src, len);
			if (n > 0) {
				n = syscall(
				    SYS_read, (long)peek->fds[0], dst, n);
			}
			return n != (long)len;
		}
		peek->method = profx_peek_probe;
	}
	if (!profx_peek_readable(src) || !profx_peek_readable(src + len - 1)) {
		return true;
	}
	memcpy(dst, (const void *)src, len);
	return false;
}

bool
profx_peek(profx_peek_t *peek, void *dst, uintptr_t src, size_t len) {
	if (peek == NULL) {
		memcpy(dst, (const void *)src, len);
		return false;
	}
	int  saved_errno = errno;
	bool err = len != 0 && peek_copy(peek, dst, src, len);
	errno = saved_errno;
	return err;
}

#endif /* PROFX_MODULES */
