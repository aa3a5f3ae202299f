/*
 * Which objects are picked.
 *
 * Each thread counts bytes down from a distance that is drawn from an exponential
 * distribution, so an object of n counted bytes ends a count with the chance
 * 1 - exp(-n / interval).  Its weight will go by its usable size, which is smaller.
 * So it is then kept with the ratio of the two chances, and no estimate is biased.
 */

#include <math.h>
#include <time.h>

#include "front.h"

/* While sampling is off, a thread looks this often whether it is on again. */
#define IDLE_COUNT ((uint64_t)4 << 10)
/* An allocator that does not tell its sizes gives at least this much. */
#define SMALLEST 8

size_t (*front_usable_size)(void *);

static bool is_sampling;

/* A number above 0 and at most 1, by SplitMix64. */
static double
uniform(void) {
	if (unlikely(front_thread.random == 0)) {
		struct timespec now;
		clock_gettime(CLOCK_MONOTONIC, &now);
		front_thread.random = ((uint64_t)now.tv_sec << 30 | (uint64_t)now.tv_nsec)
		    ^ (uintptr_t)&front_thread << 20;
	}
	uint64_t bits = front_thread.random += 0x9e3779b97f4a7c15;
	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return (double)(((bits ^ bits >> 31) >> 11) + 1) * 0x1p-53;
}

/* Starts the next count, and returns whether the one that has ended picks. */
static bool
restart(uint64_t interval) {
	bool picks = interval != 0 && front_thread.interval == interval;
	double distance = interval == 0 ? IDLE_COUNT : -log(uniform()) * (double)interval;
	front_thread.interval = interval;
	front_thread.left = (uint64_t)(distance < 0x1p62 ? distance : 0x1p62);
	return picks;
}

/* For a runtime too. */
__attribute__((visibility("hidden"))) bool
front_is_sampling(void) {
	return __atomic_load_n(&is_sampling, __ATOMIC_ACQUIRE);
}

static uint64_t
present_interval(void) {
	return front_is_sampling() ? profx_runtime_sample_interval() : 0;
}

size_t
front_pick(void *object, size_t size) {
	uint64_t interval = present_interval();
	size_t   counted = size + FRONT_SLACK;
	bool     is_forced = front_thread.is_forced;
	front_thread.is_forced = false;
	bool is_picked = restart(interval);
	if (object == NULL || interval == 0) {
		return 0;
	}
	if (is_forced) {
		return size;
	}
	/* An object that ends a count of another rate is the first of the next. */
	if (!is_picked
	    && !(__builtin_sub_overflow(
	             front_thread.left, counted, &front_thread.left)
	        && restart(interval))) {
		return 0;
	}
	size_t usable = front_usable_size != NULL ? front_usable_size(object) : size;
	/* A size that was rounded up further, as to pages, had too low a chance. */
	usable = usable <= counted ? usable : size;
	usable = usable < SMALLEST ? SMALLEST : usable;
	double kept = expm1(-(double)usable / (double)interval)
	    / expm1(-(double)counted / (double)interval);
	return uniform() <= kept ? usable : 0;
}

void
front_recount(void) {
	front_thread.left = front_thread.interval = 0;
}

void
front_reseed(void) {
	front_thread.random = 0;
	front_recount();
}

void
front_set_sampling(bool is_on) {
	__atomic_store_n(&is_sampling, is_on, __ATOMIC_RELEASE);
}

/* For a runtime: skips one object of this size, and picks the one after it. */
__attribute__((visibility("hidden"))) void
front_pick_second(size_t skipped) {
	front_thread.left = skipped + FRONT_SLACK;
	front_thread.is_forced = true;
}

/* For a runtime: this changes whenever the thread calls the allocator. */
__attribute__((visibility("hidden"))) uint64_t
front_left(void) {
	return front_thread.left;
}
