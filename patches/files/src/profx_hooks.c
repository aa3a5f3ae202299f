#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/jemalloc_internal_inlines_a.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_hooks.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_snapshot.h"
#include "jemalloc/internal/profx_unwind.h"

atomic_p_t                 profx_hook_dump;
atomic_p_t                 profx_hook_dump_due;
atomic_p_t                 profx_hook_failure;
PROFX_HOT_DATA atomic_p_t  profx_hook_event;
PROFX_HOT_DATA atomic_p_t  profx_hook_backtrace;
PROFX_HOT_DATA atomic_zu_t profx_dump_interval;

static atomic_zu_t interval_bytes;

typedef struct event_s {
	/* First, so that a pointer to the event leads back to the libraries. */
	je_prof_event_t event;
	uint32_t        libraries;
} event_t;

typedef struct {
	void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping);
	void    *opaque;
	uint32_t id;
} visitor_t;

static bool
visit_module(void *arg, const profx_module_t *module) {
	const visitor_t  *visitor = (const visitor_t *)arg;
	je_prof_mapping_t mapping = {module->start, module->limit, module->offset,
	    module->path, module->build_id, module->build_id_len};
	visitor->visit(visitor->opaque, visitor->id, &mapping);
	return false;
}

uint32_t
profx_event_set(const je_prof_event_t *event) {
	return ((const event_t *)event)->libraries;
}

bool
profx_set_libraries(uint32_t set,
    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
    void *opaque) {
	/* A hook before the caller may have passed on a bare copy of the event. */
	if (!profx_set_exists(set)) {
		return false;
	}
	while (set != PROFX_SET_EMPTY) {
		visitor_t visitor = {visit, opaque, profx_set_pop(&set)};
		visit_module(&visitor, profx_library(visitor.id));
	}
	return true;
}

bool
profx_event_libraries(const je_prof_event_t *event,
    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
    void *opaque) {
	return profx_set_libraries(profx_event_set(event), visit, opaque);
}

bool
profx_event_modules(
    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
    void *opaque) {
	visitor_t visitor = {visit, opaque, 0};
	return !profx_modules_iterate(visit_module, &visitor);
}

/* The most frames of a stack that is taken without the thread's state. */
#define BARE_FRAMES 128

/* It needs no state, and so gives native frames only. */
static prof_bt_t
bare_backtrace(const profx_origin_t *origin, void **vec) {
	profx_unwind_thread_t fresh;
	profx_unwind_end_t    end;
	memset(&fresh, 0, sizeof(fresh));
	fresh.origin = origin;
	fresh.libraries = PROFX_SET_EMPTY;
	vec[0] = NULL;
	unsigned  len = profx_unwind(&fresh, vec, NULL, BARE_FRAMES, &end);
	prof_bt_t bt = {vec, len, fresh.libraries};
	return bt;
}

/*
 * The thread's state, if it is safe to allocate with.  A guest's caller has seen to that.
 * Otherwise a signal may have interrupted malloc(), whose frames are then further out.
 */
static tsd_t *
tsd_for_trace(const profx_origin_t *origin, void **vec) {
#ifdef PROFX_GUEST
	(void)origin;
	(void)vec;
	tsd_t *tsd = profx_guest_tsd();
#else
	prof_bt_t bt = bare_backtrace(origin, vec);
	bool      has_left = false;
	for (unsigned i = 0; i < bt.len; i++) {
		bool is_ours = (uintptr_t)vec[i] >= origin->hidden_start
		    && (uintptr_t)vec[i] < origin->hidden_limit;
		if (is_ours && has_left) {
			return NULL;
		}
		has_left |= !is_ours;
	}
	tsd_t *tsd = tsd_fetch();
#endif
	bool is_ready = config_prof && opt_prof && tsd != NULL && tsd_nominal(tsd)
	    && tsd_reentrancy_level_get(tsd) == 0;
	return is_ready ? tsd : NULL;
}

void
profx_event_trace(const profx_origin_t *origin, bool may_allocate,
    void (*visit)(void *opaque, const je_prof_event_t *event), void *opaque) {
	void         *vec[BARE_FRAMES];
	tsd_t        *tsd = may_allocate ? tsd_for_trace(origin, vec) : NULL;
	prof_tdata_t *tdata = tsd == NULL ? NULL : prof_tdata_get(tsd, true);
	prof_bt_t     bt = {tdata == NULL ? vec : tdata->vec, 0, 0};
	if (tdata == NULL) {
		bt = bare_backtrace(origin, vec);
	} else {
		tdata->unwind.origin = origin;
		profx_backtrace(tsd, &bt, NULL);
		tdata->unwind.origin = NULL;
	}
	profx_backtrace_hide(&bt, origin);

	event_t event;
	memset(&event, 0, sizeof(event));
	uint64_t id = event.libraries = bt.libraries;
	for (unsigned i = 0; i < bt.len; i++) {
		id = (id ^ id >> 29 ^ (uintptr_t)bt.vec[i]) * KQU(0x9e3779b97f4a7c15);
	}
	event.event.sample.stack_id = id;
	event.event.frames = (const uintptr_t *)bt.vec;
	event.event.nframes = bt.len;
	/* Nothing may be sampled meanwhile, since that would overwrite the frames. */
	if (tdata != NULL) {
		pre_reentrancy(tsd, NULL);
	}
	visit(opaque, &event.event);
	if (tdata != NULL) {
		post_reentrancy(tsd);
	}
}

PROFX_HOT void
profx_event(tsd_t *tsd, const je_prof_event_t *given, uint32_t libraries) {
	const je_prof_event_hook_t *hook = profx_event_hook();
	if (hook == NULL) {
		return;
	}
	event_t event = {*given, libraries};
	int     saved_errno = get_errno();
	pre_reentrancy(tsd, NULL);
	hook->event(hook->opaque, &event.event);
	post_reentrancy(tsd);
	set_errno(saved_errno);
}

/*
 * An unsampled thread sets off no dumps.  The thread that handles dumps must be
 * unsampled, or its work on each could set off the next.
 */
static bool
thread_is_unsampled(tsd_t *tsd) {
	const prof_tdata_t *tdata = prof_tdata_get(tsd, false);
	return tdata != NULL && !tdata->active;
}

bool
profx_dump_to_hook(tsd_t *tsd, int cause) {
	const je_prof_dump_due_hook_t *hook = (const je_prof_dump_due_hook_t *)
	    atomic_load_p(&profx_hook_dump_due, ATOMIC_ACQUIRE);
	if (cause != JE_PROF_DUMP_EXIT && thread_is_unsampled(tsd)) {
		return hook != NULL
		    || atomic_load_p(&profx_hook_dump, ATOMIC_RELAXED) != NULL;
	}
	if (hook == NULL) {
		return profx_dump_to_hook_now(tsd, cause);
	}
	int saved_errno = get_errno(), declined;
	if (cause == JE_PROF_DUMP_EXIT) {
		/* An exit handler is inside no allocation, so the hook may dump. */
		declined = hook->due(hook->opaque, cause);
	} else {
		pre_reentrancy(tsd, NULL);
		declined = hook->due(hook->opaque, cause);
		post_reentrancy(tsd);
	}
	set_errno(saved_errno);
	if (declined != 0) {
		profx_dump_to_hook_now(tsd, cause);
	}
	return true;
}

bool
profx_dump_to_hook_now(tsd_t *tsd, int cause) {
	const je_prof_dump_hook_t *hook = (const je_prof_dump_hook_t *)
	    atomic_load_p(&profx_hook_dump, ATOMIC_ACQUIRE);
	if (hook == NULL) {
		return false;
	}
	int              saved_errno = get_errno();
	size_t           len = 0;
	profx_snapshot_t snap;
	char *text = profx_snapshot_take(tsd, &snap, PROFX_SNAPSHOT_TEXT) == 0
	    ? profx_text_map(&snap, &len)
	    : NULL;
	profx_snapshot_free(&snap);
	uint64_t before = tsd_thread_allocated_get(tsd);
	pre_reentrancy(tsd, NULL);
	hook->dump(hook->opaque, cause, text, text == NULL ? 0 : len);
	post_reentrancy(tsd);
	/* What the hook has allocated does not count towards the next dump. */
	tsd_profxp_get(tsd)->interval_counted += tsd_thread_allocated_get(tsd)
	    - before;
	if (text != NULL) {
		profx_unmap(text, len);
	}
	set_errno(saved_errno);
	return true;
}

void
profx_dump_tick(tsd_t *tsd) {
	profx_thread_t *thread = tsd_profxp_get(tsd);
	uint64_t        allocated = tsd_thread_allocated_get(tsd);
	size_t elapsed = (size_t)(allocated - thread->interval_counted);
	thread->interval_counted = allocated;

	size_t interval = atomic_load_zu(&profx_dump_interval, ATOMIC_RELAXED);
	if (interval == 0 || !prof_active_get_unlocked()
	    || thread_is_unsampled(tsd)) {
		return;
	}
	size_t before = atomic_fetch_add_zu(
	    &interval_bytes, elapsed, ATOMIC_RELAXED);
	if (before / interval != (before + elapsed) / interval) {
		profx_dump_to_hook(tsd, JE_PROF_DUMP_INTERVAL);
	}
}

void
profx_allocation_failed(tsd_t *tsd, size_t size) {
	const je_prof_failure_hook_t *hook = (const je_prof_failure_hook_t *)
	    atomic_load_p(&profx_hook_failure, ATOMIC_ACQUIRE);
	profx_thread_t *thread = tsd_profxp_get(tsd);
	if (hook == NULL || thread->in_failure_hook || prof_in_hook(tsd)
	    || thread_is_unsampled(tsd)) {
		return;
	}
	int saved_errno = get_errno();
	thread->in_failure_hook = true;
#ifdef PTHREAD_CANCEL_DISABLE
	/* The hook may well wait, and malloc is no cancellation point. */
	int cancel_state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	hook->failure(hook->opaque, size);
	pthread_setcancelstate(cancel_state, &cancel_state);
#else
	hook->failure(hook->opaque, size);
#endif
	thread->in_failure_hook = false;
	set_errno(saved_errno);
}
