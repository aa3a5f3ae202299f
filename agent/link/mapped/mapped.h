#ifndef MAPPED_H
#define MAPPED_H

/*
 * Tells the collector who maps anonymous memory, and who starts threads.  Both
 * libraries have this.
 *
 *   hooks.c     stands in front of mmap(), munmap() and mremap()
 *   threads.c   stands in front of pthread_create() and thrd_create()
 *   pace.c      decides which calls are recorded, so that recording takes little time
 *   known.c     knows where the recorded mappings are, so that other unmapping is free
 *   tell.c      takes a stack, and sends the records
 *   own.c       makes our own mappings, which pass no hook
 *
 * Programs map memory in signal handlers and inside allocators of their own, so
 * nothing here waits for another thread, or calls the program's malloc.
 */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "../redirect.h"

#pragma GCC visibility push(hidden)

/* As `Mapping::KINDS` in agent/src/channel/record/. */
typedef enum {
	mapped_private,
	mapped_shared,
	mapped_thread,
	mapped_arena,
	mapped_heap
} mapped_kind_t;

typedef struct {
	uintptr_t start, end;
} range_t;

/******************************************************************************/
/* hooks.c */

/* Whether this code is ours, or malloc's. */
bool mapped_is_exempt(const void *caller);

/******************************************************************************/
/* threads.c */

#define MAPPED_THREAD_HOOKS 2
/* Fills in that many.  A function that this glibc lacks has no `from`. */
void mapped_find_thread_hooks(redirect_t *redirects);

/******************************************************************************/
/* pace.c */

/* Each class of calls has a pace of its own, so a flood in one costs the others nothing. */
#define PACE_THREADS 0
unsigned pace_class_of(size_t len);
/* How many calls this one is to stand for, or 0 if it is not to be recorded. */
uint64_t pace_pick(unsigned class);
/*
 * Follows how many bytes the program has mapped.  The first returns whether this mapping
 * is to be recorded whatever the pace, and free of charge.
 */
bool pace_rise(size_t len);
void pace_fall(size_t len);
/* Accounts for the time that recording has taken, since a reading of mapped_now(). */
void pace_charge(unsigned class, uint64_t since);

/******************************************************************************/
/* known.c.  The set has all that is recorded, and perhaps more. */

void known_add(range_t range);
/* Returns whether any of the range may have been in the set. */
bool known_take(range_t range);

/******************************************************************************/
/* tell.c.  These keep errno, and use little of the caller's stack. */

/* Nanoseconds, on the clock of all records. */
uint64_t mapped_now(void);
bool     mapped_is_on(void);
/* Whether any thread is in one of the functions below. */
bool mapped_is_telling(void);
/* Sends the calling thread's stack, and returns its id. */
uint64_t mapped_tell_stack(void);
void mapped_tell_map(mapped_kind_t kind, range_t range, uint64_t weight, uint64_t stack);
/* What was mapped in the range up to that time has gone. */
void mapped_tell_unmap(range_t range, uint64_t time);
/* Something that is not recorded has taken the range's place. */
void mapped_displace(range_t range);

#pragma GCC visibility pop

#endif /* MAPPED_H */
