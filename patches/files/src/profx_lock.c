#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_lock.h"
#include "jemalloc/internal/spin.h"

#ifdef __linux__
#	include <sys/syscall.h>
#endif

/* Holders run for well under a microsecond, unless they are preempted. */
#define SPINS 200

#if defined(__linux__) && defined(SYS_futex)
/* musl has no header for these: FUTEX_WAIT_PRIVATE and FUTEX_WAKE_PRIVATE. */
#	define WAIT 128
#	define WAKE 129

static void
futex(profx_lock_t *lock, int operation, int value) {
	int saved_errno = get_errno();
	syscall(SYS_futex, &lock->state, operation, value, NULL);
	set_errno(saved_errno);
}

static void
sleep_on(profx_lock_t *lock) {
	futex(lock, WAIT, PROFX_LOCK_AWAITED);
}

void
profx_lock_wake(profx_lock_t *lock) {
	futex(lock, WAKE, 1);
}
#else
/* A yield would not let a holder of lower priority run. */
static void
sleep_on(profx_lock_t *lock) {
	(void)lock;
#	ifdef _WIN32
	Sleep(1);
#	else
	int             saved_errno = get_errno();
	struct timespec pause = {0, 20000};
	int             cancel_state;
	/* malloc is no cancellation point, and nanosleep() is one. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	nanosleep(&pause, NULL);
	pthread_setcancelstate(cancel_state, &cancel_state);
	set_errno(saved_errno);
#	endif
}

void
profx_lock_wake(profx_lock_t *lock) {
	(void)lock;
}
#endif

void
profx_lock_wait(profx_lock_t *lock) {
	for (unsigned i = 0; i < SPINS; i++) {
		spin_cpu_spinwait();
		if (atomic_load_u32(&lock->state, ATOMIC_RELAXED)
		        == PROFX_LOCK_FREE
		    && profx_lock_try(lock)) {
			return;
		}
	}
	/* Others may be asleep too, so it is taken as awaited. */
	while (atomic_exchange_u32(
	           &lock->state, PROFX_LOCK_AWAITED, ATOMIC_ACQUIRE)
	    != PROFX_LOCK_FREE) {
		sleep_on(lock);
	}
}
