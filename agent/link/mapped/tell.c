/* Sends records of mappings, on a stack that has room for that. */

#include <errno.h>
#include <time.h>

#include "../front/front.h"
#include "mapped.h"

/* As many threads can be at it at once. */
#define NSPARES 1024

#pragma GCC visibility push(hidden)
/* In Rust.  The first gives the stack's id in *id, and the second says if a collector listens. */
void jemalloc_prof_trace(const profx_origin_t *origin, uint64_t *id);
bool jemalloc_prof_wants_mappings(void);
void jemalloc_prof_map(
    unsigned kind, uintptr_t start, uintptr_t end, uint64_t weight, uint64_t stack);
void jemalloc_prof_unmap(uintptr_t start, uintptr_t end, uint64_t time);

/* Rust calls these two. */
void mapped_turn_on(void);
void mapped_mark_arena(uintptr_t start, size_t len);
#pragma GCC visibility pop

typedef struct {
	/* First, so that it leads back to the job. */
	profx_origin_t origin;
	enum { job_trace, job_map, job_unmap } what;
	mapped_kind_t kind;
	range_t       range;
	uint64_t      weight, stack, time;
} job_t;

static struct {
	bool  is_taken;
	char *top;
} spares[NSPARES];

static bool     is_on;
static unsigned ntelling;

uint64_t
mapped_now(void) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

bool
mapped_is_on(void) {
	return __atomic_load_n(&is_on, __ATOMIC_ACQUIRE);
}

bool
mapped_is_telling(void) {
	return __atomic_load_n(&ntelling, __ATOMIC_RELAXED) != 0;
}

void
mapped_turn_on(void) {
	__atomic_store_n(&is_on, true, __ATOMIC_SEQ_CST);
}

static void
work(profx_origin_t *origin) {
	job_t *job = (job_t *)origin;
	if (!jemalloc_prof_wants_mappings()) {
		__atomic_store_n(&is_on, false, __ATOMIC_SEQ_CST);
		/* Another collector may have attached just now. */
		if (jemalloc_prof_wants_mappings()) {
			mapped_turn_on();
		}
	} else if (job->what == job_trace) {
		jemalloc_prof_trace(origin, &job->stack);
	} else if (job->what == job_map) {
		jemalloc_prof_map(job->kind, job->range.start, job->range.end, job->weight, job->stack);
	} else {
		jemalloc_prof_unmap(job->range.start, job->range.end, job->time);
	}
}

/* A program may jump out of a handler that interrupts its mmap(), so signals wait. */
static void
run(job_t *job) {
	int      saved_errno = errno;
	uint64_t mask = front_hold_signals();
	__atomic_fetch_add(&ntelling, 1, __ATOMIC_RELAXED);
	for (unsigned i = 0; i < NSPARES; i++) {
		if (!__atomic_exchange_n(&spares[i].is_taken, true, __ATOMIC_ACQUIRE)) {
			front_run(&job->origin, work, &spares[i].top);
			__atomic_store_n(&spares[i].is_taken, false, __ATOMIC_RELEASE);
			break;
		}
	}
	__atomic_fetch_sub(&ntelling, 1, __ATOMIC_RELAXED);
	front_restore_signals(mask);
	errno = saved_errno;
}

uint64_t
mapped_tell_stack(void) {
	job_t job = {.what = job_trace};
	run(&job);
	return job.stack;
}

void
mapped_tell_map(mapped_kind_t kind, range_t range, uint64_t weight, uint64_t stack) {
	known_add(range);
	run(&(job_t){.what = job_map, .kind = kind, .range = range, .weight = weight, .stack = stack});
}

void
mapped_tell_unmap(range_t range, uint64_t time) {
	run(&(job_t){.what = job_unmap, .range = range, .time = time});
}

void
mapped_displace(range_t range) {
	if (known_take(range)) {
		mapped_tell_unmap(range, mapped_now());
	}
}

/* A runtime has just mapped this, for objects that are sampled one by one. */
void
mapped_mark_arena(uintptr_t start, size_t len) {
	if (mapped_is_on()) {
		mapped_tell_map(mapped_arena, (range_t){start, start + len}, 1, 0);
	}
}
