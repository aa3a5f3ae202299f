/*
 * Which calls are recorded.
 *
 * Taking a stack costs more than an mmap() does, and a mapping's length says nothing
 * of how often it is made.  So the limit is on time.  Each record runs up a debt, which
 * the clock pays off.  With no debt every call is recorded, and each further step of debt
 * halves the chance.  That is fixed before the draw, so the weights have no bias.
 *
 * Threads may overwrite each other's updates, which only shifts the pace a little.
 */

#include <time.h>

#include "mapped.h"

/* Recording takes one part in this many of the time.  A program may get only a part of a core. */
#define SHARE 256
/* A quiet class saves up this much time, for a burst. */
#define CREDIT_NS 2000000000
#define STEP_NS 64000000
/*
 * Beyond this debt the calls are a flood, which gets a smaller share still: on busy cores
 * the clock runs many times as fast as the program does.  Its steps are longer to match.
 */
#define FLOOD_NS (3 * STEP_NS)
#define FLOOD_FACTOR 6
#define MOST_HALVINGS 20
/* A record that has taken longer was preempted. */
#define LONGEST_NS 200000

/* So many large mappings that take the program to a new high are recorded at any pace. */
#define FREE_RISES 8192
#define LARGE ((size_t)128 << 10)

#define NCLASSES 14

static struct {
	/* When the debt will have been paid. */
	int64_t  due;
	uint64_t draws;
} __attribute__((aligned(64))) classes[NCLASSES];

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)

/* The bytes that have been mapped since the start, less those that have been unmapped. */
static int64_t  level, highest;
static unsigned nrises;

/* A heap that grows maps in a burst, and what it keeps is what matters most. */
bool
pace_rise(size_t len) {
	int64_t now = LOAD(level) + (int64_t)len;
	STORE(level, now);
	if (now <= LOAD(highest) || len < LARGE || LOAD(nrises) >= FREE_RISES) {
		return false;
	}
	STORE(highest, now);
	STORE(nrises, LOAD(nrises) + 1);
	return true;
}

void
pace_fall(size_t len) {
	STORE(level, LOAD(level) - (int64_t)len);
}

/* Lengths within a factor of four share a class, from 4 KiB on. */
unsigned
pace_class_of(size_t len) {
	unsigned class = 1 + (63 - (unsigned)__builtin_clzl(len >> 12 | 1)) / 2;
	return class < NCLASSES ? class : NCLASSES - 1;
}

uint64_t
pace_pick(unsigned class) {
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
	int64_t now = (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
	int64_t debt = LOAD(classes[class].due) - now;
	if (debt <= 0) {
		return 1;
	}
	debt = debt < FLOOD_NS ? debt : FLOOD_NS + (debt - FLOOD_NS) / FLOOD_FACTOR;
	int64_t  halvings = 1 + debt / STEP_NS;
	uint64_t weight = (uint64_t)1 << (halvings < MOST_HALVINGS ? halvings : MOST_HALVINGS);
	/* SplitMix64.  The clock keeps forked workers from all drawing the same numbers. */
	uint64_t bits = LOAD(classes[class].draws) + 0x9e3779b97f4a7c15;
	STORE(classes[class].draws, bits);
	bits ^= (uint64_t)now;
	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return (bits >> 32 & (weight - 1)) == 0 ? weight : 0;
}

void
pace_charge(unsigned class, uint64_t since) {
	int64_t now = (int64_t)mapped_now(), cost = now - (int64_t)since;
	/* The classes that are in use divide the share among them. */
	int64_t busy = 1;
	for (unsigned i = 0; i < NCLASSES; i++) {
		busy += i != class && LOAD(classes[i].due) > now - CREDIT_NS;
	}
	int64_t due = LOAD(classes[class].due);
	due = due > now - CREDIT_NS ? due : now - CREDIT_NS;
	int64_t share = SHARE * busy * (due - now < FLOOD_NS ? 1 : FLOOD_FACTOR);
	STORE(classes[class].due, due + (cost < LONGEST_NS ? cost : LONGEST_NS) * share);
}
