#ifndef FRONT_H
#define FRONT_H

/*
 * libjeheap.so: a sampler in front of the program's own allocator.
 *
 *   hooks.c     counts each allocation, and looks each freed address up in a filter
 *   count.c     decides which objects are picked
 *   table.c     maps a sampled object's address to its record
 *   guest.c     takes samples and frees into a private jemalloc
 *   stack.c     finds room on a stack for that
 *   install.c   finds the allocator, and puts the hooks in front of it
 *
 * Every object stays where the program's allocator has put it.  No hook holds
 * anything while it calls that allocator, which may throw, or call back.
 */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The guest's functions, by the names that a Cargo build gives them. */
#define profx_guest_boot _rjem_je_profx_guest_boot
#define profx_guest_before_fork _rjem_je_profx_guest_before_fork
#define profx_guest_after_fork _rjem_je_profx_guest_after_fork
#define profx_guest_free _rjem_je_profx_guest_free
#define profx_guest_function _rjem_je_profx_guest_function
#define profx_guest_sample _rjem_je_profx_guest_sample
#define profx_runtime_sample_interval _rjem_je_profx_runtime_sample_interval
#include "jemalloc/internal/profx_private.h"

#pragma GCC visibility push(hidden)

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

/******************************************************************************/
/* The functions that get hooks, each with the shape of its arguments. */

/* The library also exports these, so that it sees a program from its start. */
#define FRONT_EXPORTED(X)                                                      \
	X(malloc, MALLOC)                                                      \
	X(free, FREE)                                                          \
	X(calloc, CALLOC)                                                      \
	X(realloc, REALLOC)                                                    \
	X(posix_memalign, POSIX_MEMALIGN)                                      \
	X(aligned_alloc, SIZE_SECOND)                                          \
	X(memalign, SIZE_SECOND)                                               \
	X(valloc, SIZE_FIRST)                                                  \
	X(pvalloc, SIZE_FIRST)

/*
 * glibc's and the C++ runtime's versions of these call the ones above.  Those of
 * another allocator's library do not.
 */
#define FRONT_EXTRA(X)                                                         \
	X(reallocarray, REALLOCARRAY)                                          \
	X(cfree, FREE)                                                         \
	X(free_sized, FREE)                                                    \
	X(free_aligned_sized, FREE)                                            \
	X(mallocx, SIZE_FIRST)                                                 \
	X(rallocx, REALLOC)                                                    \
	X(dallocx, FREE)                                                       \
	X(sdallocx, FREE)                                                      \
	X(_Znwm, SIZE_FIRST)                                                   \
	X(_Znam, SIZE_FIRST)                                                   \
	X(_ZnwmRKSt9nothrow_t, SIZE_FIRST)                                     \
	X(_ZnamRKSt9nothrow_t, SIZE_FIRST)                                     \
	X(_ZnwmSt11align_val_t, SIZE_FIRST)                                    \
	X(_ZnamSt11align_val_t, SIZE_FIRST)                                    \
	X(_ZnwmSt11align_val_tRKSt9nothrow_t, SIZE_FIRST)                      \
	X(_ZnamSt11align_val_tRKSt9nothrow_t, SIZE_FIRST)                      \
	X(_ZdlPv, FREE)                                                        \
	X(_ZdaPv, FREE)                                                        \
	X(_ZdlPvm, FREE)                                                       \
	X(_ZdaPvm, FREE)                                                       \
	X(_ZdlPvRKSt9nothrow_t, FREE)                                          \
	X(_ZdaPvRKSt9nothrow_t, FREE)                                          \
	X(_ZdlPvSt11align_val_t, FREE)                                         \
	X(_ZdaPvSt11align_val_t, FREE)                                         \
	X(_ZdlPvmSt11align_val_t, FREE)                                        \
	X(_ZdaPvmSt11align_val_t, FREE)                                        \
	X(_ZdlPvSt11align_val_tRKSt9nothrow_t, FREE)                           \
	X(_ZdaPvSt11align_val_tRKSt9nothrow_t, FREE)

#define FRONT_INDEX(name, shape) FRONT_##name,
enum { FRONT_EXPORTED(FRONT_INDEX) FRONT_NEXPORTED };
enum {
	FRONT_LAST_EXPORTED = FRONT_NEXPORTED - 1,
	FRONT_EXTRA(FRONT_INDEX) FRONT_NFUNCTIONS
};

/*
 * Each of those functions takes at most three words, and returns at most one.
 * Passing on registers that a function does not read costs nothing.
 */
typedef uintptr_t front_function_t(uintptr_t, uintptr_t, uintptr_t);

/* The allocator's functions, and the hook that calls each. */
extern front_function_t       *front_real[FRONT_NFUNCTIONS];
extern front_function_t *const front_hooks[FRONT_NFUNCTIONS];
/* NULL if the allocator has none. */
extern size_t (*front_usable_size)(void *);

/******************************************************************************/
/* count.c */

/*
 * A hook does not know an object's usable size, so it counts the size that was
 * asked for and this much more.  glibc never adds more to a chunk in a heap.
 */
#define FRONT_SLACK 40

typedef struct {
	/* The bytes until the count ends. */
	uint64_t left;
	/* The rate that the count was drawn for; 0 if its end picks nothing. */
	uint64_t interval;
	uint64_t random;
	/* The low end of the thread's stack; 0 until it is sought, and all ones if in vain. */
	uintptr_t stack_low;
	/* Whether it has made a stack for signals or a fiber inside that one. */
	bool has_inner_stack;
	/* Whether the object that ends the count has been picked by a runtime. */
	bool is_forced;
	/* Whether the thread is inside the guest, or holds its locks for a fork. */
	bool is_busy;
	/* How many forks it is inside.  A signal handler may begin one during another. */
	uint8_t nforks;
	/* During the outermost: whether it was busy before, and whether it has those locks. */
	bool was_busy;
	bool has_locks;
	/* How often its forks have locked glibc's list of streams. */
	uint8_t nstream_locks;
} front_thread_t;

extern __thread front_thread_t front_thread
    __attribute__((tls_model("initial-exec")));

/*
 * Starts the next count, after an object of this size has ended one.  Returns the
 * size to sample the object with, or 0 if it is not picked.
 */
size_t front_pick(void *object, size_t size);
/* Has this thread draw its count anew, at the present rate. */
void front_recount(void);
void front_set_sampling(bool is_on);

/******************************************************************************/
/* table.c */

/* How many sampled objects have addresses with each index, up to 255. */
#define FRONT_FILTER_BITS 18
extern uint8_t front_filter[1 << FRONT_FILTER_BITS];

/* Neighbours share a cache line, as they do in the heap. */
static inline uint32_t
front_index(uintptr_t object) {
	uint32_t high;
#ifdef __x86_64__
	/* A shift would need a copy first, and a mask after it. */
	__asm__("imull %2, %k1, %0"
	        : "=r"(high)
	        : "r"(object), "i"(1 << (28 - FRONT_FILTER_BITS)));
#else
	high = (uint32_t)object << (28 - FRONT_FILTER_BITS);
#endif
	return high >> (32 - FRONT_FILTER_BITS);
}

/* An object that is in the table was put there before this thread could have it. */
static inline bool
front_may_be_sampled(uintptr_t object) {
	return front_filter[front_index(object)] != 0;
}

typedef struct {
	/* An object's address, 0 if the entry is free, or what table.c says. */
	uintptr_t key;
	void     *record;
} front_entry_t;

/* Returns an entry that is held, or NULL for lack of memory. */
front_entry_t *front_table_claim(uintptr_t object);
/* Makes a held entry, which was claimed for this object, one that can be found. */
void front_table_publish(front_entry_t *entry, uintptr_t object);
/* Finds an object's entry, and holds it.  NULL if the object is no sample. */
front_entry_t *front_table_take(uintptr_t object);
void           front_table_release(front_entry_t *entry);
/* Leaves a held entry for front_table_release_left(), which any thread may call. */
void front_table_leave(front_entry_t *entry);
/* Returns whether any entry has been left. */
bool front_table_has_left(void);
/* Releases the entries that were left, each after a visit. */
void front_table_release_left(void (*visit)(void *record));

/******************************************************************************/
/* guest.c.  These keep errno, and use little of the caller's stack. */

void front_sample(uintptr_t object, size_t size, size_t usable);
/* Ends the sample of a held entry, and releases that. */
void front_retire(front_entry_t *entry, uintptr_t object);
/* Starts the guest, unless a sample has.  Returns whether it runs. */
bool front_boot(void);
bool front_has_booted(void);
/* As front_boot(), in a process that is running.  The guest's locks are then not for forks to take. */
bool front_boot_late(void);
/*
 * These enclose any other use of the guest, and keep forks waiting.  The first returns
 * NULL during one, and otherwise what the second takes.
 */
void *front_enter(void);
void  front_leave(void *seat);
/* Finds what a fork uses of glibc's.  It takes the loader's lock. */
void front_prepare_forks(void);
/* Tells the guest of the frees that were put off during a fork. */
void front_tidy_up(void);
/* A child of fork() must not pick the objects that its siblings do. */
void front_reseed(void);

/******************************************************************************/
/* stack.c */

/*
 * Fills in the origin, and runs work(origin) where there is room.  *spare is a stack
 * for it to use, and is mapped if it is NULL.  Returns false if that fails.
 */
bool front_run(profx_origin_t *origin, void (*work)(profx_origin_t *), char **spare);
/* Blocks the calling thread's asynchronous signals, and returns the mask to restore. */
uint64_t front_hold_signals(void);
void     front_restore_signals(uint64_t mask);
/* Until this is called, every sample is taken on a spare stack. */
void front_trust_stacks(void);

extern int (*front_real_sigaltstack)(const void *, void *);
int front_hook_sigaltstack(const void *new, void *old);
extern void *front_real_makecontext;
void         front_hook_makecontext(void);

/******************************************************************************/
/* In Rust.  They may be called inside malloc. */

void jemalloc_prof_sample_lost(void);
void jemalloc_prof_free_missed(void);

#pragma GCC visibility pop

#endif /* FRONT_H */
