#ifndef JEMALLOC_PROF_H_
#define JEMALLOC_PROF_H_

/*
 * Types for the mallctl names that jemalloc-prof adds to jemalloc.
 *
 * Each of those names under prof.* and thread.prof.* can fail with:
 *
 *   ENOENT     this jemalloc does not have the patches
 *   ENOSYS     profiling is not compiled in
 *   ENOTSUP    profiling was off at start-up (opt.prof)
 *   EINVAL     an argument is missing or has the wrong size
 *
 * Those that take a snapshot add:
 *
 *   ENOSPC     the buffer is too small
 *   ECANCELED  a callback returned non-zero
 *   ENOMEM     there is no memory for the snapshot
 *   EDEADLK    the call was made from inside a hook
 *
 * Times are nanoseconds since jemalloc started, on the monotonic clock.
 *
 * A structure never changes once it is released, so code that lists all of its
 * members goes on compiling, in any language.
 */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/******************************************************************************/
/* Dumps as text: prof.dump_buffer and prof.dump_stream. */

/* The argument of prof.dump_stream.  write runs with no allocator lock held. */
#pragma push_macro("write")
#undef write
typedef struct je_prof_writer_s {
	int (*write)(void *opaque, const void *data, size_t len);
	void *opaque;
} je_prof_writer_t;
#pragma pop_macro("write")

/******************************************************************************/
/* The profiler's state: prof.status. */

typedef struct je_prof_status_s {
	/* The time of the call. */
	uint64_t now;
	/* Start-up, the last reset or the first activation after either. */
	uint64_t since;
	/* When the heap last reached its high-water mark (opt.prof_peak). */
	uint64_t peak_time;
	/* Changes whenever the high-water mark moves. */
	uint64_t peak_generation;
	/* Counts the calls of prof.reset. */
	uint64_t resets;
	/* The mean number of bytes between samples. */
	uint64_t sample_interval;
	/* Non-zero if sampling has been paused at any time after `since`. */
	uint64_t interrupted;
	/* Non-zero if the calling thread is inside a hook. */
	uint64_t in_hook;
	/* The calling thread's number, or UINT64_MAX until it has one. */
	uint64_t thread;
	/* Stacks whose cumulative totals are kept, and the limit on those. */
	uint64_t totals_stacks;
	uint64_t totals_max;
	/* Backtraces that were too deep, and that could not be finished. */
	uint64_t truncated_backtraces;
	uint64_t short_backtraces;
	/*
	 * The rest takes a thousand locks to add up, and is incomplete
	 * inside a hook.  A length that ends here leaves it out.
	 */
	/* Stacks and live samples on record, also from before a reset. */
	uint64_t stacks;
	uint64_t samples;
	/* Memory in the profiler's records. */
	uint64_t record_bytes;
	/* What sampled objects take beyond their size: a proxy, or whole pages. */
	uint64_t padding_bytes;
} je_prof_status_t;

/******************************************************************************/
/* The limits that have been reached: prof.limit, by index until ESRCH. */

typedef struct je_prof_limit_s {
	/* "label_values", "frame_names", "context_depth" or "libraries". */
	const char *name;
	/* The label's key or the frames' first words, if any, with no NUL. */
	const char *cause;
	size_t      cause_len;
	/* How often it was reached, which may be 0. */
	uint64_t count;
} je_prof_limit_t;

/******************************************************************************/
/* Dumps as records: prof.snapshot. */

typedef struct je_prof_counts_s {
	/* The objects that were sampled, and their usable bytes. */
	uint64_t samples;
	uint64_t sampled_bytes;
	/* Unbiased estimates for all objects, and the variance of each. */
	double objects;
	double bytes;
	double objects_variance;
	double bytes_variance;
} je_prof_counts_t;

/*
 * An executable segment.  Those of the main program come first.
 *
 * Another library may have the addresses of one that has been unloaded.  So its
 * frames are moved to JE_PROF_UNLOADED_START and above, and it comes last, with
 * its mapping there.  If it has no build id, its path ends in " (unloaded)".
 */
#define JE_PROF_UNLOADED_START 0x7e00000000000000
typedef struct je_prof_mapping_s {
	uint64_t       start;
	uint64_t       limit;
	uint64_t       offset;
	const char    *path;
	const uint8_t *build_id;
	size_t         build_id_len;
} je_prof_mapping_t;

typedef struct je_prof_stack_s {
	/* Never used for another stack. */
	uint64_t id;
	/* Return addresses and named frames, leaf first. */
	const uint64_t *frames;
	size_t          nframes;
	/* All that it has allocated (opt.prof_totals_max, opt.prof_accum). */
	je_prof_counts_t total;
} je_prof_stack_t;

/* One live sampled object. */
typedef struct je_prof_sample_s {
	uint64_t id;
	uint64_t stack_id;
	uint64_t thread;
	/* When it was allocated. */
	uint64_t time;
	/* Its usable size, and how many such objects it stands for. */
	uint64_t usize;
	double   weight;
} je_prof_sample_t;

/*
 * The argument of prof.snapshot.  The callbacks run in the order of the
 * members, after all records have been copied and with no allocator lock held,
 * except that each call of stack is followed by its calls of peak and live.
 * What they are given is valid until they return.  Any of them may be NULL.
 */
typedef struct je_prof_visitor_s {
	void *opaque;
	int (*status)(void *opaque, const je_prof_status_t *status);
	int (*mapping)(void *opaque, const je_prof_mapping_t *mapping);
	int (*thread)(void *opaque, uint64_t thread, const char *name);
	int (*stack)(void *opaque, const je_prof_stack_t *stack);
	/* What the latest stack held at the peak, if anything (opt.prof_peak). */
	int (*peak)(void *opaque, const je_prof_counts_t *peak);
	/* What one thread allocated on the latest stack and is still live. */
	int (*live)(void *opaque, uint64_t thread, const je_prof_counts_t *live);
	int (*sample)(void *opaque, const je_prof_sample_t *sample);
} je_prof_visitor_t;

/******************************************************************************/
/* Named frames and labels: prof.name_intern and prof.name_lookup. */

/*
 * About how many values one key of labels can have, or how many frames can
 * differ only from their first number on.  There is as much room again for the
 * others.  A name that finds no room gets the address of a mark.
 */
#define JE_PROF_NAMES_MAX 32768
/* The longest text in a je_prof_name_t, in bytes. */
#define JE_PROF_NAME_LEN_MAX 1024

#define JE_PROF_NAME_FRAME 0
#define JE_PROF_NAME_LABEL 1

/* The texts are not NUL-terminated. */
typedef struct je_prof_name_s {
	uint32_t kind;
	/* A frame's line, or 0. */
	uint32_t line;
	/* A frame's function, or a label's key. */
	const char *name;
	size_t      name_len;
	/* A frame's file, or a label's value. */
	const char *detail;
	size_t      detail_len;
} je_prof_name_t;

/*
 * A name stands in stacks as an address that no code has, from
 * JE_PROF_NAMES_START_64 (or _32, by the size of a pointer) and less than
 * JE_PROF_NAMES_SIZE above it.  Labels have the upper half of that range.
 */
#define JE_PROF_NAMES_START_64 0x7f00000000000000
#define JE_PROF_NAMES_START_32 0xffe00000
#define JE_PROF_NAMES_SIZE 0x100000

/******************************************************************************/
/* A thread's frames and labels: thread.prof.context. */

#define JE_PROF_CONTEXT_MAX 128

typedef struct je_prof_entry_s {
	/* From prof.name_intern.  An entry with 0 is skipped. */
	uintptr_t name;
	/*
	 * The address of a local variable: the frame is shown as called by the
	 * function that the variable belongs to.  0 shows it at the root.
	 */
	uintptr_t anchor;
} je_prof_entry_t;

/*
 * Only its own thread may touch a context.  Code that switches fibers saves and
 * restores it as it does registers, by copying.  Fibers that nest deeper than
 * JE_PROF_CONTEXT_MAX copy a deep context, each with an array of its own.
 */
typedef struct je_prof_context_s {
	/* Entries past JE_PROF_CONTEXT_MAX are counted, but not kept. */
	uint32_t len;
	/* Entries before this one are hidden. */
	uint32_t        base;
	je_prof_entry_t entries[JE_PROF_CONTEXT_MAX];
} je_prof_context_t;

static inline void
je_prof_push(je_prof_context_t *context, uintptr_t name, const void *anchor) {
	if (context->len < JE_PROF_CONTEXT_MAX) {
		context->entries[context->len].name = name;
		context->entries[context->len].anchor = (uintptr_t)anchor;
	}
	context->len++;
	/* Compilers assume that malloc() does not read the caller's memory. */
#ifdef __GNUC__
	__asm__ __volatile__("" : : "r"(context) : "memory");
#endif
}

static inline void
je_prof_pop(je_prof_context_t *context) {
#ifdef __GNUC__
	__asm__ __volatile__("" : : "r"(context) : "memory");
#endif
	if (context->len > 0) {
		context->len--;
	}
}

/*
 * The thread's context with room for deeper nesting: thread.prof.deep_context.
 * A sample then keeps the innermost label of each key and the frames at both
 * ends, where je_prof_push() loses all that is past JE_PROF_CONTEXT_MAX.
 */
typedef struct je_prof_deep_context_s {
	/* What thread.prof.context points to. */
	je_prof_context_t head;
	/*
	 * The entries after those of head, in an array of the program's that has
	 * room for more_max.  Those that are not in use must be all zeros.
	 */
	je_prof_entry_t *more;
	size_t           more_max;
} je_prof_deep_context_t;

static inline void
je_prof_deep_push(
    je_prof_deep_context_t *context, uintptr_t name, const void *anchor) {
	size_t index = (size_t)context->head.len - JE_PROF_CONTEXT_MAX;
	if (index < context->more_max) {
		context->more[index].name = name;
		context->more[index].anchor = (uintptr_t)anchor;
	}
	je_prof_push(&context->head, name, anchor);
}

static inline void
je_prof_deep_pop(je_prof_deep_context_t *context) {
	size_t index;
	je_prof_pop(&context->head);
	index = (size_t)context->head.len - JE_PROF_CONTEXT_MAX;
	if (index < context->more_max) {
		context->more[index].name = context->more[index].anchor = 0;
	}
}

/******************************************************************************/
/*
 * Hooks.  prof.dump_hook, prof.dump_due_hook, prof.event_hook,
 * prof.backtrace_hook and prof.failure_hook each swap a pointer to one of these
 * structures, NULL for none.  Nothing waits for calls that are under way, so a
 * structure must stay valid and unchanged for good.
 *
 * A hook runs inside an allocation function.  It may allocate and free; what
 * it allocates is not sampled.
 */

#define JE_PROF_DUMP_INTERVAL 1
#define JE_PROF_DUMP_HIGH_WATER 2
#define JE_PROF_DUMP_EXIT 3

/*
 * Takes jemalloc's automatic dumps in place of files, with no profiler lock
 * held.  text is NULL if there was no memory for the dump.  A thread with
 * thread.prof.active off sets off no interval or high-water dump.
 */
typedef struct je_prof_dump_hook_s {
	void (*dump)(void *opaque, int cause, const char *text, size_t len);
	void *opaque;
} je_prof_dump_hook_t;

/*
 * Is told that an automatic dump is due, and jemalloc makes none, neither for a
 * file nor for prof.dump_hook.  A thread of the program's then dumps as it likes,
 * so that the allocating thread does not wait.  With JE_PROF_DUMP_EXIT the call
 * comes from an exit handler, and may itself dump.  The hook returns 0, or
 * else declines, and any prof.dump_hook gets the dump on this thread after all.
 */
typedef struct je_prof_dump_due_hook_s {
	int (*due)(void *opaque, int cause);
	void *opaque;
} je_prof_dump_due_hook_t;

#define JE_PROF_EVENT_ALLOC 1
#define JE_PROF_EVENT_FREE 2

typedef struct je_prof_event_s {
	int kind;
	/* The same in an object's two events. */
	je_prof_sample_t sample;
	/* When the event happened. */
	uint64_t  time;
	uintptr_t address;
	/* The size that was asked for. */
	size_t size;
	/* The stack of the allocation, in both events. */
	const uintptr_t *frames;
	size_t           nframes;
} je_prof_event_t;

/* A hook that frees a sampled object is called again, for that object. */
typedef struct je_prof_event_hook_s {
	void (*event)(void *opaque, const je_prof_event_t *event);
	void *opaque;
} je_prof_event_hook_t;

/* A backtrace in the making, leaf first. */
typedef struct je_prof_trace_s {
	uintptr_t *frames;
	size_t     len;
	size_t     capacity;
	/* Appends the thread's stack, with its named frames. */
	void (*walk)(struct je_prof_trace_s *trace);
} je_prof_trace_t;

/* Appends frames to trace, before, after or instead of calling its walk. */
typedef struct je_prof_backtrace_hook_s {
	void (*backtrace)(void *opaque, je_prof_trace_t *trace);
	void *opaque;
} je_prof_backtrace_hook_t;

/*
 * Is told of an allocation that is about to fail for lack of memory, on its
 * thread and with no lock held.  Unlike the others, it may dump.  It is not told
 * of its own failures, those of other hooks, or those of a thread with
 * thread.prof.active off.
 */
typedef struct je_prof_failure_hook_s {
	void (*failure)(void *opaque, size_t size);
	void *opaque;
} je_prof_failure_hook_t;

#ifdef __cplusplus
}
#endif

#endif /* JEMALLOC_PROF_H_ */
