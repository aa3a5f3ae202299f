#ifndef JEMALLOC_INTERNAL_PROFX_PRIVATE_H
#define JEMALLOC_INTERNAL_PROFX_PRIVATE_H

/*
 * All that this project's own crates use beyond jemalloc_prof.h.  This header is
 * not installed, and may change in any release.  `cargo xtask bindgen` declares
 * it to Rust as jemalloc_sys_fork::private, so it includes no internal header.
 *
 * The crate jemalloc-prof may be linked to a jemalloc that lacks the patches, so
 * it calls through a table, which the mallctl name prof.private points to.  The
 * agent always has our own build inside it, and calls functions by name.
 */

#include <stdbool.h>

#include "jemalloc/jemalloc_prof.h"

/* Any change to the table or its types takes a new number. */
#define PROFX_PRIVATE_VERSION 3

/******************************************************************************/
/* A dump that outlives the call that took it. */

typedef struct {
	const char *name;
	uint64_t    bytes;
} profx_total_t;

typedef struct {
	const char *text;
	size_t      len;
	/* The allocator's totals, as the text has them. */
	const profx_total_t *totals;
	size_t               ntotals;
	/* The memory that the text and its snapshot hold, in bytes. */
	size_t size;
} profx_dump_t;

/******************************************************************************/
/*
 * The census: what each of jemalloc's pages is for, in this process or in another
 * that runs the same build.  Extents are read without their locks, so what
 * changes meanwhile may be seen before or after the change, or missed.
 */

typedef struct {
	/* Copies the process's memory; non-zero if it could.  NULL for our own. */
	int (*copy)(void *opaque, uintptr_t from, void *to, size_t size);
	void *opaque;
	/* The extents_root of that process's table. */
	uintptr_t root;
} profx_process_t;

typedef enum {
	PROFX_EXTENT_SLAB,
	PROFX_EXTENT_LARGE,
	/* A sampled small object that has pages of its own. */
	PROFX_EXTENT_PROMOTED,
	/* These three are free: as they were, lazily purged, and purged. */
	PROFX_EXTENT_DIRTY,
	PROFX_EXTENT_MUZZY,
	PROFX_EXTENT_RETAINED,
	PROFX_EXTENT_METADATA,
	/* See profx_region.h. */
	PROFX_EXTENT_SLOTS
} profx_extent_kind_t;

typedef struct {
	uintptr_t start;
	size_t    size;
	/* The size of each object in the extent, and how many are in use. */
	size_t              usize;
	uint32_t            nused;
	profx_extent_kind_t kind;
} profx_extent_t;

typedef struct {
	/* Bytes in objects that are jemalloc's own, or are in a thread's cache. */
	uint64_t internal;
	uint64_t thread_caches;
	/* The longest of any arena that has dirty pages.  -1 is for ever. */
	int64_t  dirty_decay_ms;
	uint64_t background_thread;
} profx_arena_sums_t;

typedef struct {
	uint64_t stack_id;
	uint64_t time;
	/* The usable size. */
	uint64_t size;
	double   weight;
	/* The block that stands for the object in a slab, or 0; see profx_slots.h. */
	uintptr_t proxy;
} profx_census_sample_t;

/* A timeline's ticks are 2^PROFX_LG_TICK ns long; see profx_timeline.h. */
#define PROFX_LG_TICK 24
#define PROFX_POINTS 60

typedef struct {
	uint64_t stack_id;
	/* The bytes that the stack has held since tick, and those at the peak. */
	uint64_t live;
	uint64_t peak;
	uint64_t tick;
	/* Whether it has had no cell for its points, which are then unknown. */
	uint64_t is_refused;
	/* As of tick. */
	uint16_t points[PROFX_POINTS];
} profx_timeline_t;

/******************************************************************************/
/*
 * The table.  No member is NULL, and a hook may call only proxy.  Callbacks run
 * with no lock held, and non-zero from one stops the call with ECANCELED.
 */

typedef struct {
	uint64_t version;

	/* Returns NULL for lack of memory.  Any thread may release a dump, once. */
	profx_dump_t *(*dump_take)(void);
	void (*dump_release)(profx_dump_t *dump);
	/*
	 * As prof.snapshot, but with no peaks and no single samples, and with totals
	 * of stacks only under opt.prof_accum.  Visits take no lock, and may overlap.
	 */
	int (*dump_visit)(const profx_dump_t *dump, const je_prof_visitor_t *visitor);

	/* The address from which a reader finds this process's extents. */
	uintptr_t extents_root;
	/*
	 * Lists up to max extents from *cursor to limit, by rising address, and
	 * moves the cursor on.  The work is bounded, so a call may find none.  An
	 * extent that is found by its last page can begin before the cursor.
	 */
	size_t (*extents)(const profx_process_t *process, uintptr_t *cursor,
	    uintptr_t limit, profx_extent_t *extents, size_t max);
	/*
	 * Lists up to max of the ranges that are in no extent: metadata and slots.
	 * Returns how many there are, which is 0 if the process cannot be read.
	 */
	size_t (*arenas)(const profx_process_t *process, profx_extent_t *ranges,
	    size_t max, profx_arena_sums_t *sums);
	/* Gives each live sample of this process. */
	int (*samples)(int (*give)(void *, const profx_census_sample_t *), void *opaque);
	/* Gives the longest lives of each stack's freed samples; see profx_lifetimes.h. */
	int (*lifetimes)(int (*give)(void *, uint64_t stack_id, uint64_t ns), void *opaque);
	/* Gives the timeline of each stack that has held memory at one of its points. */
	int (*timelines)(int (*give)(void *, const profx_timeline_t *), void *opaque);
	/* Returns the proxy of a live sampled object, or 0. */
	uintptr_t (*proxy)(uintptr_t address);

	/*
	 * Sets the function that says whether the calling thread is to sample
	 * everything.  ask runs before a new thread's first allocation, and may
	 * neither allocate nor lock.
	 */
	void (*sample_all_if)(int (*ask)(void));

	/*
	 * The number of the set of libraries from dlopen() that an event's stack
	 * passes through, or 0 for none.  It takes no lock.
	 */
	uint32_t (*event_set)(const je_prof_event_t *event);
	/* Visits those libraries at any later time, as profx_event_libraries does. */
	bool (*set_libraries)(uint32_t set,
	    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
	    void *opaque);
} profx_private_t;

/******************************************************************************/
/* For the agent: events. */

/* The distance between the addresses of two names; see profx_names.h. */
#define PROFX_NAME_SPACING 8

/*
 * Visits the libraries from dlopen() that an event's stack passes through.  Each
 * has one id for good.  The call takes no lock and makes no system call.  Returns
 * false if the table of libraries had no room for them.
 */
bool profx_event_libraries(const je_prof_event_t *event,
    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
    void *opaque);

/*
 * Visits the code that is loaded, the executable first, with the id 0.  jemalloc
 * need not have started.  Returns false for lack of memory.
 */
bool profx_event_modules(
    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
    void *opaque);

/******************************************************************************/
/*
 * For the agent: jemalloc as a guest, which serves none of the program's objects
 * and only keeps the records of another allocator's.  The caller picks the
 * objects, and remembers their records.  With PROFX_GUEST defined, the build
 * does nothing until it is first called, and leaves its own totals out of dumps.
 */

/* Where a stack begins.  The caller is on some other stack meanwhile. */
typedef struct {
	/* The registers of a frame, at a call. */
	uintptr_t pc;
	uintptr_t sp;
	uintptr_t fp;
	/* Frames in this code are left out. */
	uintptr_t hidden_start;
	uintptr_t hidden_limit;
} profx_origin_t;

/*
 * Gives visit an event that has only the stack at origin, and an id that is a hash of
 * that.  Nothing is kept.  With may_allocate, the stack has names and labels as a
 * sample's does, unless the thread is inside jemalloc.  Without, jemalloc need not have
 * started.  Both builds have this.
 */
void profx_event_trace(const profx_origin_t *origin, bool may_allocate,
    void (*visit)(void *opaque, const je_prof_event_t *event), void *opaque);

/*
 * Starts jemalloc, and returns whether it could.  A thread's state is freed between
 * enter() and leave(), or never if the first returns NULL.
 */
bool profx_guest_boot(void *(*enter)(void), void (*leave)(void *));
/* It registers no handlers for fork().  The second follows if the first gave true. */
bool profx_guest_before_fork(void);
void profx_guest_after_fork(bool is_child);
/*
 * Samples an object that was picked with the chance of usize bytes, at the rate
 * of profx_runtime_sample_interval().  Returns its record, or NULL if the thread
 * is not sampled or there is no memory.
 */
void *profx_guest_sample(
    const profx_origin_t *origin, const void *ptr, size_t size, size_t usize);
/*
 * Returns false if this thread cannot do it, and another is to.  With a NULL
 * record, it only says that.
 */
bool profx_guest_free(void *record, const void *ptr);
/*
 * The function of this name that a loaded file defines, or 0.  The file is given
 * by its link_map; NULL stands for the first library of start-up that has one.
 */
uintptr_t profx_guest_function(const void *link, const char *name);

/******************************************************************************/
/* For the agent: the frames and allocators of language runtimes. */

typedef struct profx_unwind_thread_s profx_unwind_thread_t;

typedef enum {
	/* The last frame is the outermost one. */
	profx_unwind_complete,
	/* There are more frames than there was room for. */
	profx_unwind_truncated,
	/* The last frame's caller could not be found. */
	profx_unwind_short
} profx_unwind_end_t;

/* A frame whose code has no tables, for whoever made that code to unwind. */
typedef struct {
	/* The frame's registers, which a step turns into its caller's. */
	uintptr_t pc;
	uintptr_t sp;
	uintptr_t fp;
	/* [sp, readable_end) can be read. */
	uintptr_t readable_end;
	/* What stands for the frame in the stack: at first, its pc. */
	uintptr_t *names;
	unsigned   nnames;
	unsigned   max_names;
} profx_foreign_frame_t;

typedef enum {
	profx_foreign_unknown,
	profx_foreign_stepped,
	profx_foreign_stuck
} profx_foreign_result_t;

typedef profx_foreign_result_t(profx_foreign_step_t)(
    void *opaque, profx_foreign_frame_t *frame);

/* A thread's stack in the making, leaf first. */
typedef struct {
	uintptr_t *frames;
	/* Each frame's stack pointer at its call. */
	uintptr_t             *sps;
	unsigned               len;
	unsigned               max;
	profx_unwind_end_t     end;
	profx_unwind_thread_t *thread;
} profx_runtime_stack_t;

/*
 * Runs for each sample, inside the allocator.  The hook calls
 * profx_runtime_walk(), and may then edit the stack, but for the allocator's
 * frames at its leaf.
 */
typedef void(profx_runtime_hook_t)(profx_runtime_stack_t *stack);
void profx_runtime_set_hook(profx_runtime_hook_t *hook);
/* Fills the stack.  step is asked about each frame that is in no image. */
void profx_runtime_walk(
    profx_runtime_stack_t *stack, profx_foreign_step_t *step, void *opaque);

/*
 * Whether the walk has met a library from dlopen() whose path ends so.  If it
 * has, range gets the start and the limit of that library's code.
 */
bool profx_runtime_library(
    const profx_runtime_stack_t *stack, const char *ending, uintptr_t range[2]);
/* What the image with this code, which must stay loaded, exports; or 0. */
uintptr_t profx_runtime_variable(
    profx_unwind_thread_t *thread, uintptr_t pc, const char *name);

/* Interns a runtime's frame, or a label.  Returns 0 if the name is invalid. */
uintptr_t profx_name_intern_runtime(const je_prof_name_t *name);
/* Whether the 4 KiB block that holds addr is readable just now. */
bool profx_peek_readable(uintptr_t addr);

/*
 * For a runtime that counts its own allocator's bytes, and sends only those that
 * it picks to malloc.  The thread's next `skipped` usable bytes are not sampled,
 * and the allocation that goes beyond them is.  Its size and weight go by the
 * size that was asked for, which is the one that the runtime has counted.
 */
void profx_runtime_sample_after(size_t skipped);
/* The mean number of bytes between samples. */
uint64_t profx_runtime_sample_interval(void);
/* Whether a small object is jemalloc's.  ptr may be any allocator's. */
bool profx_runtime_owns(const void *ptr);

#endif /* JEMALLOC_INTERNAL_PROFX_PRIVATE_H */
