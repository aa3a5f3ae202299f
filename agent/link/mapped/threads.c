/*
 * Who has started each thread.
 *
 * glibc maps, caches and unmaps stacks by calls that have no hook.  So a record has only
 * the address of the thread's descriptor, which lies in its stack, and the collector reads
 * there how large that is, and whether its thread has ended and been joined.
 *
 * The new thread sends the record: by the time that pthread_create() returns, it may have
 * ended, and freed the very variable that its id was written to.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#include "mapped.h"

/* As many threads can have been created, and not yet run. */
#define NLAUNCHES 1024

/* That of a C11 thread returns an int, in the same register. */
typedef void *routine_t(void *);

typedef struct {
	routine_t *routine;
	void      *argument;
	/* The weight is 0 if the thread is not recorded. */
	uint64_t weight, stack;
	bool     is_taken;
} launch_t;

static launch_t launches[NLAUNCHES];

static int (*real_pthread_create)(pthread_t *, const pthread_attr_t *, routine_t *, void *);
static int (*real_thrd_create)(void *, routine_t *, void *);

static void
release(launch_t *launch) {
	__atomic_store_n(&launch->is_taken, false, __ATOMIC_RELEASE);
}

/* A stack that glibc uses again has a record already, which has to go in any case. */
static __attribute__((noinline)) void
announce(launch_t *launch) {
	uint64_t weight = launch->weight, stack = launch->stack;
	range_t  descriptor = {(uintptr_t)pthread_self(), (uintptr_t)pthread_self() + 1};
	release(launch);
	if (weight == 0) {
		mapped_displace(descriptor);
		return;
	}
	uint64_t since = mapped_now();
	mapped_tell_map(mapped_thread, descriptor, weight, stack);
	pace_charge(PACE_THREADS, since);
}

/* It ends in a jump, so the thread's stack has no frame of ours. */
static void *
begin(void *opaque) {
	launch_t  *launch = opaque;
	routine_t *routine = launch->routine;
	void      *argument = launch->argument;
	announce(launch);
	return routine(argument);
}

/* Returns NULL if the thread is to start as it would without us. */
static launch_t *
prepare(routine_t *routine, void *argument, const void *caller) {
	for (launch_t *it = launches; it < launches + NLAUNCHES && mapped_is_on(); it++) {
		if (__atomic_exchange_n(&it->is_taken, true, __ATOMIC_ACQUIRE)) {
			continue;
		}
		it->routine = routine;
		it->argument = argument;
		it->weight = mapped_is_exempt(caller) ? 0 : pace_pick(PACE_THREADS);
		if (it->weight != 0) {
			uint64_t since = mapped_now();
			it->stack = mapped_tell_stack();
			pace_charge(PACE_THREADS, since);
		}
		return it;
	}
	return NULL;
}

/* Such a stack is counted already, as an object or a mapping. */
static bool
brings_stack(const pthread_attr_t *attributes) {
	void  *start;
	size_t len;
	/* glibc keeps the top, which is NULL if it was never set. */
	return attributes != NULL && pthread_attr_getstack(attributes, &start, &len) == 0
	    && start != NULL && (uintptr_t)start + len != 0;
}

/* Both functions return 0 if the thread has been made. */
static int
finish(launch_t *launch, int result) {
	if (result != 0) {
		release(launch);
	}
	return result;
}

static int
hook_pthread_create(
    pthread_t *thread, const pthread_attr_t *attributes, routine_t *routine, void *argument) {
	launch_t *launch = brings_stack(attributes)
	    ? NULL
	    : prepare(routine, argument, __builtin_return_address(0));
	return launch == NULL
	    ? real_pthread_create(thread, attributes, routine, argument)
	    : finish(launch, real_pthread_create(thread, attributes, begin, launch));
}

static int
hook_thrd_create(void *thread, routine_t *routine, void *argument) {
	launch_t *launch = prepare(routine, argument, __builtin_return_address(0));
	return launch == NULL ? real_thrd_create(thread, routine, argument)
	                      : finish(launch, real_thrd_create(thread, begin, launch));
}

void
mapped_find_thread_hooks(redirect_t *redirects) {
	real_pthread_create = dlsym(RTLD_NEXT, "pthread_create");
	real_thrd_create = dlsym(RTLD_NEXT, "thrd_create");
	redirects[0] = (redirect_t){real_pthread_create, hook_pthread_create};
	redirects[1] = (redirect_t){real_thrd_create, hook_thrd_create};
}
