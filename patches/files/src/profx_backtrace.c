#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_context.h"
#include "jemalloc/internal/profx_hooks.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/internal/profx_unwind.h"

/*
 * A backtrace is, from its leaf: native frames, with the thread's named frames
 * among them; a mark, if the native ones are incomplete; named frames whose
 * place is not known; labels.  opt_prof_bt_max limits the native frames only.
 */

/* A full context and the mark for its overflow. */
#define CONTEXT_ROOM (JE_PROF_CONTEXT_MAX + 1)
/* What a prof.backtrace_hook can add to a full backtrace. */
#define HOOK_ROOM 128

#if defined(JEMALLOC_PROF_LIBUNWIND)
#	define SYSTEM_UNWINDER "libunwind"
#elif defined(JEMALLOC_PROF_LIBGCC)
#	define SYSTEM_UNWINDER "libgcc"
#else
#	define SYSTEM_UNWINDER "frame_pointers"
#endif

static const char builtin[] = "builtin";

#if defined(PROFX_UNWIND) && !defined(JEMALLOC_PROF_LIBUNWIND)
const char *profx_opt_unwinder = builtin;
#else
const char *profx_opt_unwinder = SYSTEM_UNWINDER;
#endif

prof_backtrace_hook_t profx_backtrace_system;

/* Until this is set, the built-in unwinder is known to be all there is. */
PROFX_HOT_DATA static atomic_b_t hooked;

static bool
is(const char *text, size_t len, const char *name) {
	return len == strlen(name) && memcmp(text, name, len) == 0;
}

bool
profx_unwinder_choose(const char *name, size_t len) {
#ifdef PROFX_UNWIND
	if (is(name, len, builtin)) {
		profx_opt_unwinder = builtin;
		return false;
	}
#endif
	if (is(name, len, SYSTEM_UNWINDER)) {
		profx_opt_unwinder = SYSTEM_UNWINDER;
		return false;
	}
	return true;
}

bool
profx_unwinder_is_builtin(void) {
	return profx_opt_unwinder == builtin;
}

void
profx_backtrace_note_hook(void) {
	atomic_store_b(&hooked, true, ATOMIC_RELAXED);
}

void
profx_backtrace_status(je_prof_status_t *status) {
	for (unsigned i = 0, n = profx_shards_used(); i < n; i++) {
		status->truncated_backtraces += atomic_load_zu(
		    &profx_shards[i].ntruncated, ATOMIC_RELAXED);
		status->short_backtraces += atomic_load_zu(
		    &profx_shards[i].nshort, ATOMIC_RELAXED);
	}
	status->record_bytes += profx_unwind_memory()
	    + profx_libraries_memory();
}

je_prof_context_t *
profx_context(tsd_t *tsd) {
#if defined(PROFX_GUEST)
	tsd_profxp_get(tsd)->context = profx_guest_context();
#elif defined(JEMALLOC_PROF)
	/* Not in tsd, which on some systems is freed before the thread ends. */
	static __thread je_prof_deep_context_t JEMALLOC_TLS_MODEL context;
	tsd_profxp_get(tsd)->context = &context.head;
#endif
	return tsd_profxp_get(tsd)->context;
}

JEMALLOC_ALWAYS_INLINE size_t
frames_max(void) {
	return (size_t)opt_prof_bt_max + CONTEXT_ROOM + HOOK_ROOM;
}

size_t
profx_backtrace_words(void) {
	return frames_max() + opt_prof_bt_max;
}

/******************************************************************************/
/* Native frames. */

/* By shard, since in some programs every backtrace is incomplete. */
static void
count_incomplete(const prof_tdata_t *tdata, bool truncated) {
	profx_shard_t *shard =
	    &profx_shards[tdata == NULL ? 0 : tdata->sampler.shard];
	atomic_fetch_add_zu(
	    truncated ? &shard->ntruncated : &shard->nshort, 1, ATOMIC_RELAXED);
}

/* Only the programs that chain upstream's hook come through here. */
void
profx_backtrace_builtin(void **vec, unsigned *len, unsigned max_len) {
	prof_tdata_t         *tdata = prof_tdata_get(tsd_fetch(), false);
	profx_unwind_thread_t fresh;
	profx_unwind_end_t    end;
	memset(&fresh, 0, sizeof(fresh));
	*len = profx_unwind(
	    tdata == NULL ? &fresh : &tdata->unwind, vec, NULL, max_len, &end);
	if (end == profx_unwind_short && *len > 0 && *len < max_len) {
		count_incomplete(tdata, false);
		vec[(*len)++] = (void *)PROFX_NAME_SHORT;
	}
}

typedef struct walk_s {
	/* First, so that the trace leads back to this. */
	je_prof_trace_t          trace;
	prof_tdata_t            *tdata;
	/* NULL for the built-in unwinder alone. */
	prof_backtrace_hook_t    unwind;
	const je_prof_context_t *context;
	/* The return address from which on frames are kept. */
	void *first;
	bool  walked;
	/* Whether the trace may start later, since no hook knows where it is. */
	bool movable;
} walk_t;

typedef struct native_s {
	void **vec;
	/* Their stack pointers, or NULL if those are not known or not needed. */
	uintptr_t *cfas;
	unsigned   len;
	/* 0, or the name that follows them. */
	uintptr_t mark;
} native_t;

/* Takes at most max frames, the mark included. */
JEMALLOC_ALWAYS_INLINE void
native_take(walk_t *walk, native_t *native, unsigned max, bool has_names) {
	profx_unwind_end_t end;
	if (walk->unwind == NULL) {
		if (has_names) {
			native->cfas = (uintptr_t *)walk->tdata->vec + frames_max();
		}
		native->len = profx_unwind(&walk->tdata->unwind, native->vec,
		    native->cfas, max, &end);
	} else if (walk->unwind == profx_backtrace_builtin) {
		native->cfas = (uintptr_t *)walk->tdata->vec + frames_max();
		native->len = profx_runtime_unwind(&walk->tdata->unwind,
		    native->vec, native->cfas, max, &end);
	} else {
		walk->unwind(native->vec, &native->len, max);
		native->len = native->len < max ? native->len : max;
		end = native->len < max ? profx_unwind_complete
		                        : profx_unwind_truncated;
		if (walk->unwind == profx_backtrace_system) {
			profx_unwind_note_libraries(
			    &walk->tdata->unwind, native->vec, native->len);
		}
	}

	/* Leave out this file's frames, and those of any hooks. */
	PROFX_NO_UNROLL
	for (unsigned i = 1; i < native->len; i++) {
		if (native->vec[i] == walk->first) {
			native->len -= i;
			if (walk->movable) {
				native->vec += i;
				walk->trace.frames += i;
			} else {
				memmove(native->vec, native->vec + i,
				    native->len * sizeof(void *));
			}
			if (native->cfas != NULL) {
				native->cfas += i;
			}
			break;
		}
	}

	if (native->len == 0) {
		native->mark = PROFX_NAME_NO_STACK;
	} else if (end == profx_unwind_truncated) {
		native->mark = PROFX_NAME_TRUNCATED;
	} else if (end == profx_unwind_short) {
		native->mark = PROFX_NAME_SHORT;
	} else {
		return;
	}
	count_incomplete(walk->tdata, native->mark == PROFX_NAME_TRUNCATED);
	if (native->len >= max) {
		native->len = max - 1;
	}
}

/******************************************************************************/
/* The thread's context. */

static inline uint32_t
context_end(const je_prof_context_t *context) {
	return context->len < JE_PROF_CONTEXT_MAX ? context->len
	                                          : JE_PROF_CONTEXT_MAX;
}

static inline bool
context_overflows(const je_prof_context_t *context) {
	return context->len > JE_PROF_CONTEXT_MAX
	    && context->len > context->base;
}

/* An entry whose name is 0 is a gap: neither a frame nor a label. */
PROFX_HOT static JEMALLOC_NOINLINE size_t
context_count(const je_prof_context_t *context, bool labels) {
	size_t count = !labels && context_overflows(context);
	PROFX_NO_UNROLL
	for (uint32_t i = context->base; i < context_end(context); i++) {
		uintptr_t name = context->entries[i].name;
		count += name != 0 && profx_name_is_label(name) == labels;
	}
	return count;
}

/*
 * Merges the context's nnamed frames into native, in place and from the root
 * down, and adds the mark.  Returns the new length.
 */
PROFX_HOT static JEMALLOC_NOINLINE size_t
merge(native_t *native, const je_prof_context_t *context, size_t nnamed) {
	size_t   len = native->len + (native->mark != 0) + nnamed;
	void   **out = native->vec + len;
	unsigned left = native->len;
	bool     marked = native->mark == 0;

	for (uint32_t i = nnamed == 0 ? 0 : context->base;
	     nnamed != 0 && i < context_end(context); i++) {
		const je_prof_entry_t *entry = &context->entries[i];
		if (entry->name == 0 || profx_name_is_label(entry->name)) {
			continue;
		}
		/*
		 * A frame's variables lie between its stack pointer and its
		 * caller's.  The anchor may also be in the part of the stack
		 * that is missing, or on another stack.
		 */
		bool placed = native->cfas != NULL && left > 0
		    && entry->anchor >= native->cfas[0]
		    && (marked || entry->anchor < native->cfas[left - 1]);
		if (placed && !marked) {
			*--out = (void *)native->mark;
			marked = true;
		}
		/* Pass the anchor's frame and all that are older. */
		while (placed && left > 1
		    && (left == native->len
		        || native->cfas[left] > entry->anchor)) {
			*--out = native->vec[--left];
		}
		*--out = (void *)entry->name;
	}
	if (nnamed != 0 && context_overflows(context)) {
		*--out = (void *)PROFX_NAME_MORE_FRAMES;
	}
	if (!marked) {
		*--out = (void *)native->mark;
	}
	assert(out == native->vec + left);
	return len;
}

JEMALLOC_ALWAYS_INLINE void
walk_stack(walk_t *walk) {
	je_prof_trace_t *trace = &walk->trace;
	size_t           nnamed = walk->context == NULL
	              ? 0
	              : context_count(walk->context, false);
	if (trace->len > trace->capacity
	    || trace->capacity - trace->len <= nnamed) {
		return;
	}
	size_t   room = trace->capacity - trace->len - nnamed;
	native_t native = {(void **)trace->frames + trace->len, NULL, 0, 0};
	native_take(walk, &native,
	    room < opt_prof_bt_max ? (unsigned)room : opt_prof_bt_max,
	    nnamed != 0);
	trace->len += nnamed == 0 && native.mark == 0
	    ? native.len
	    : merge(&native, walk->context, nnamed);
	walk->walked = true;
}

static void
walk_stack_for_hook(je_prof_trace_t *trace) {
	walk_stack((walk_t *)trace);
}

/* Innermost first, as frames are.  Returns the new length. */
PROFX_HOT static JEMALLOC_NOINLINE size_t
add_labels(
    void **vec, size_t len, const je_prof_context_t *context, size_t nlabels) {
	size_t limit = len + nlabels;
	PROFX_NO_UNROLL
	for (uint32_t i = context_end(context); i > context->base; i--) {
		uintptr_t name = context->entries[i - 1].name;
		if (profx_name_is_label(name) && len < limit) {
			vec[len++] = (void *)name;
		}
	}
	return len;
}

/*
 * For a context that is over its size: takes the backtrace with a condensed
 * copy in its place.  Returns false if the program has kept nothing to condense.
 */
static JEMALLOC_NOINLINE bool
backtrace_deep(tsd_t *tsd, prof_bt_t *bt, void *first) {
	profx_thread_t         *thread = tsd_profxp_get(tsd);
	je_prof_deep_context_t *deep = (je_prof_deep_context_t *)thread->context;
	if (deep->more_max == 0) {
		profx_context_count_cut();
		return false;
	}
	je_prof_context_t condensed;
	profx_context_condense(deep, &condensed);
	thread->context = &condensed;
	profx_backtrace(tsd, bt, first);
	thread->context = &deep->head;
	return true;
}

PROFX_HOT JEMALLOC_NOINLINE void
profx_backtrace(tsd_t *tsd, prof_bt_t *bt, void *first) {
	const je_prof_backtrace_hook_t *hook = profx_backtrace_hook();
	prof_backtrace_hook_t unwind = atomic_load_b(&hooked, ATOMIC_RELAXED)
	    ? prof_backtrace_hook_get()
	    : NULL;
	const je_prof_context_t *context = tsd_profxp_get(tsd)->context;
	size_t nlabels = context == NULL ? 0 : context_count(context, true);
	size_t capacity = frames_max() - nlabels;
	walk_t walk = {{(uintptr_t *)bt->vec, 0, capacity, walk_stack_for_hook},
	    prof_tdata_get(tsd, false), unwind, context, first, false,
	    hook == NULL};
#ifdef JEMALLOC_PROF
	if (first == NULL) {
		walk.first = __builtin_return_address(0);
	}
#endif
	if (context != NULL && unlikely(context_overflows(context))
	    && backtrace_deep(tsd, bt, walk.first)) {
		return;
	}

	walk.tdata->unwind.libraries = PROFX_SET_EMPTY;
	/* Any code but ours may allocate. */
	bool foreign = hook != NULL || unwind != NULL;
	if (foreign) {
		pre_reentrancy(tsd, NULL);
	}
	if (hook == NULL) {
		walk_stack(&walk);
		bt->vec = (void **)walk.trace.frames;
	} else {
		hook->backtrace(hook->opaque, &walk.trace);
	}
	if (foreign) {
		post_reentrancy(tsd);
	}
	size_t len = walk.trace.len < capacity ? walk.trace.len : capacity;

	if (!walk.walked) {
		/* The hook has replaced the stack, but the context stays. */
		size_t nnamed = context == NULL ? 0
		                                : context_count(context, false);
		native_t rest = {bt->vec, NULL, (unsigned)len, 0};
		if (len == 0) {
			rest.mark = PROFX_NAME_NO_STACK;
		} else if (len > capacity - nnamed) {
			rest.len = (unsigned)(capacity - nnamed - 1);
			rest.mark = PROFX_NAME_TRUNCATED;
		}
		len = merge(&rest, context, nnamed);
	}

	if (nlabels != 0) {
		len = add_labels(bt->vec, len, context, nlabels);
	}
	bt->len = (unsigned)len;
	bt->libraries = walk.tdata->unwind.libraries;
}

static bool
is_name(const void *frame) {
	return profx_is_name((uintptr_t)frame);
}

prof_bt_t
profx_backtrace_native(tsd_t *tsd, const prof_bt_t *bt) {
	prof_bt_t native = {bt->vec, 0, bt->libraries};
	while (native.len < bt->len && !is_name(bt->vec[native.len])) {
		native.len++;
	}
	/* Nearly always, the rest is only a mark and labels. */
	prof_tdata_t *tdata = prof_tdata_get(tsd, false);
	for (unsigned i = native.len; i < bt->len && tdata != NULL; i++) {
		if (is_name(bt->vec[i]) || native.len == opt_prof_bt_max) {
			continue;
		}
		if (native.vec == bt->vec) {
			native.vec = (void **)memcpy(
			    tdata->vec, bt->vec, native.len * sizeof(void *));
		}
		native.vec[native.len++] = bt->vec[i];
	}
	return native;
}
