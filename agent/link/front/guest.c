/*
 * The way into the guest: the private jemalloc that keeps the samples' records.
 *
 * A child must not inherit one of its locks from another thread.  So threads pass a
 * gate, which a fork() shuts, and the fork waits for those that are inside.  A sample
 * waits at the gate as malloc() itself would, so the fork must need no lock that its
 * thread holds.  That is why glibc's list of streams is locked first.  In a process that
 * was running before we came, the program's own handlers run while the gate is shut, and
 * may wait for any thread.  There a sample soon gives up.
 *
 * The C functions call the guest directly, so a fork also takes the guest's locks.  Only
 * a preloaded library has those functions, and its handlers are the innermost.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../sanitizer.h"
#include "front.h"

/* As many threads can be inside at once. */
#define SEATS 1024

/* How long a sample waits for a fork to end, and a fork for the samples. */
#define FORK_WAIT_NS 1000000000
#define SHORT_WAIT_NS 20000000
#define PAUSE_NS 50000

/* The place of one thread that is inside. */
typedef struct {
	bool is_taken;
	/* The top of a stack for whoever has the seat, or NULL until one is needed. */
	char *spare;
} seat_t;

static seat_t seats[SEATS];
/* The forks that are under way. */
static unsigned nforks;

typedef enum { guest_idle, guest_starting, guest_running, guest_failed } state_t;
static state_t state;

/* glibc's functions for its list of streams.  All are NULL where it is not safe to lock that. */
static struct {
	void (*lock)(void), (*unlock)(void), (*reset)(void);
} streams;

/* One visit to the guest.  With neither a size nor an entry, it only tidies up. */
typedef struct {
	/* First, so that it leads back to the job. */
	profx_origin_t origin;
	uintptr_t      object;
	/* Those of a new sample. */
	size_t size, usable;
	/* That of a sample which has been freed, until the guest has been told. */
	front_entry_t *freed;
} job_t;

/*
 * Sleeps for a moment, unless `limit` has passed since the first call.  To yield would
 * starve a thread of a lower priority, and nanosleep() would let this one be cancelled.
 */
static bool
wait_within(uint64_t *started, uint64_t limit) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	uint64_t now = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
	*started = *started == 0 ? now : *started;
	if (now - *started >= limit) {
		return false;
	}
	int word = 0, saved_errno = errno;
	syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &(struct timespec){0, PAUSE_NS});
	errno = saved_errno;
	return true;
}

static void
release(seat_t *seat) {
	__atomic_store_n(&seat->is_taken, false, __ATOMIC_RELEASE);
}

static bool
is_forking(void) {
	return __atomic_load_n(&nforks, __ATOMIC_SEQ_CST) != 0;
}

/* Passes the gate.  Returns NULL during a fork, or if every seat is taken. */
static seat_t *
take_seat(void) {
	for (seat_t *seat = seats; seat < seats + SEATS; seat++) {
		if (__atomic_load_n(&seat->is_taken, __ATOMIC_RELAXED)
		    || __atomic_exchange_n(&seat->is_taken, true, __ATOMIC_SEQ_CST)) {
			continue;
		}
		if (is_forking()) {
			release(seat);
			return NULL;
		}
		return seat;
	}
	return NULL;
}

/* The address is no longer known.  Events go by the sample's id. */
static void
free_left(void *record) {
	profx_guest_free(record, NULL);
}

static bool boot(void);

static void
work(profx_origin_t *origin) {
	job_t *job = (job_t *)origin;
	if (!boot()) {
		return;
	}
	if (unlikely(front_table_has_left()) && profx_guest_free(NULL, NULL)) {
		front_table_release_left(free_left);
	}
	if (job->freed != NULL
	    && profx_guest_free(job->freed->record, (void *)job->object)) {
		front_table_release(job->freed);
		job->freed = NULL;
	}
	front_entry_t *entry = job->usable == 0 ? NULL : front_table_claim(job->object);
	if (entry != NULL) {
		entry->record = profx_guest_sample(
		    &job->origin, (void *)job->object, job->size, job->usable);
		if (entry->record != NULL) {
			front_table_publish(entry, job->object);
		} else {
			front_table_release(entry);
		}
	}
}

void *
front_enter(void) {
	if (front_thread.is_busy) {
		return NULL;
	}
	front_thread.is_busy = true;
	seat_t *seat = take_seat();
	front_thread.is_busy = seat != NULL;
	return seat;
}

void
front_leave(void *seat) {
	release(seat);
	front_thread.is_busy = false;
}

/* Returns whether the thread got in. */
static bool
visit(job_t *job) {
	seat_t *seat = front_enter();
	if (seat == NULL) {
		return false;
	}
	int  saved_errno = errno;
	bool got_in = front_run(&job->origin, work, &seat->spare);
	errno = saved_errno;
	front_leave(seat);
	return got_in;
}

void
front_sample(uintptr_t object, size_t size, size_t usable) {
	job_t    job = {.object = object, .size = size, .usable = usable};
	uint64_t started = 0, limit = streams.lock != NULL ? FORK_WAIT_NS : SHORT_WAIT_NS;
	while (!visit(&job)) {
		if (!front_thread.is_busy && wait_within(&started, limit)) {
			continue;
		}
		/* What the guest allocates itself is no sample of the program's. */
		if (!front_thread.is_busy || is_forking()) {
			jemalloc_prof_sample_lost();
		}
		return;
	}
}

void
front_tidy_up(void) {
	job_t job = {.object = 0};
	if (front_table_has_left()) {
		visit(&job);
	}
}

void
front_retire(front_entry_t *entry, uintptr_t object) {
	job_t job = {.object = object, .freed = entry};
	bool  got_in = visit(&job);
	if (job.freed != NULL) {
		front_table_leave(entry);
		/* The fork may have ended before it could see the entry. */
		if (!got_in) {
			front_tidy_up();
		}
	}
}

/* glibc's word for it, from 2.32 on; or NULL. */
static const char *is_single_threaded;
static bool        is_late;
/* Whether the latest fork has given up waiting for a thread that was inside. */
static bool has_overtaken;

/*
 * There is nobody to wait for in a process with one thread.  Nor can a signal handler wait
 * that has interrupted a visit, which then goes on in both processes.
 */
static void
before_fork(void) {
	bool is_alone = is_single_threaded != NULL && *is_single_threaded != 0;
	if (!is_alone && streams.lock != NULL) {
		streams.lock();
		front_thread.nstream_locks++;
	}
	if (front_thread.nforks++ != 0) {
		return;
	}
	front_thread.was_busy = front_thread.is_busy;
	front_thread.is_busy = true;
	front_thread.has_locks = false;
	__atomic_fetch_add(&nforks, 1, __ATOMIC_SEQ_CST);
	if (is_alone || front_thread.was_busy) {
		return;
	}
	uint64_t started = 0;
	bool     is_empty = true;
	for (seat_t *seat = seats; seat < seats + SEATS; seat++) {
		while (__atomic_load_n(&seat->is_taken, __ATOMIC_SEQ_CST) && is_empty) {
			is_empty = wait_within(&started, FORK_WAIT_NS);
		}
	}
	front_thread.has_locks = !is_late && profx_guest_before_fork();
	has_overtaken = !is_empty && !front_thread.has_locks;
}

/* Returns whether the outermost fork has ended. */
static bool
after_fork(bool is_child) {
	if (front_thread.nforks != 1) {
		front_thread.nforks -= front_thread.nforks != 0;
		return false;
	}
	if (front_thread.has_locks) {
		profx_guest_after_fork(is_child);
	}
	__atomic_fetch_sub(&nforks, 1, __ATOMIC_SEQ_CST);
	front_thread.is_busy = front_thread.was_busy;
	front_thread.nforks = 0;
	return true;
}

static void
in_parent(void) {
	bool has_ended = after_fork(false);
	if (front_thread.nstream_locks != 0) {
		front_thread.nstream_locks--;
		streams.unlock();
	}
	if (has_ended) {
		front_tidy_up();
	}
}

/* What was put off waits until the child can send events. */
static void
in_child(void) {
	if (front_thread.nstream_locks != 0) {
		front_thread.nstream_locks = 0;
		streams.reset();
	}
	nforks = front_thread.nforks != 0;
	for (seat_t *seat = seats; seat < seats + SEATS; seat++) {
		if (seat->is_taken) {
			release(seat);
		}
	}
	if (has_overtaken) {
		state = guest_failed;
	}
	after_fork(true);
	front_reseed();
}

static bool
boot(void) {
	state_t now = __atomic_load_n(&state, __ATOMIC_ACQUIRE);
	if (unlikely(now == guest_idle)
	    && __atomic_compare_exchange_n(&state, &now, guest_starting, false,
	        __ATOMIC_ACQUIRE, __ATOMIC_ACQUIRE)) {
		bool runs = profx_guest_boot(front_enter, front_leave)
		    && pthread_atfork(before_fork, in_parent, in_child) == 0;
		now = runs ? guest_running : guest_failed;
		__atomic_store_n(&state, now, __ATOMIC_RELEASE);
	}
	return now == guest_running;
}

bool
front_boot(void) {
	if (sanitizer_is_there()) {
		return false;
	}
	bool was_busy = front_thread.is_busy;
	front_thread.is_busy = true;
	bool runs = boot();
	front_thread.is_busy = was_busy;
	return runs;
}

bool
front_has_booted(void) {
	return __atomic_load_n(&state, __ATOMIC_ACQUIRE) == guest_running;
}

bool
front_boot_late(void) {
	is_late = true;
	return front_boot();
}

void
front_prepare_forks(void) {
	is_single_threaded = dlsym(RTLD_DEFAULT, "__libc_single_threaded");
	/* Without that word, we would lock the list where glibc's own fork does not. */
	if (!is_late && is_single_threaded != NULL) {
		streams.unlock = (void (*)(void))dlsym(RTLD_DEFAULT, "_IO_list_unlock");
		streams.reset = (void (*)(void))dlsym(RTLD_DEFAULT, "_IO_list_resetlock");
	}
	if (streams.unlock != NULL && streams.reset != NULL) {
		streams.lock = (void (*)(void))dlsym(RTLD_DEFAULT, "_IO_list_lock");
	}
}
