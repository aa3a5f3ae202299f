#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/jemalloc_internal_inlines_a.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_hooks.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_snapshot.h"

profx_hook_slot_t                profx_hook_dump;
profx_hook_slot_t                profx_hook_failure;
PROFX_HOT_DATA profx_hook_slot_t profx_hook_event;
PROFX_HOT_DATA profx_hook_slot_t profx_hook_backtrace;
PROFX_HOT_DATA atomic_zu_t       profx_dump_interval;

static atomic_zu_t interval_bytes;

je_prof_sized_hook_t
profx_hook_swap(profx_hook_slot_t *slot, je_prof_sized_hook_t sized) {
	void *word = (void *)sized.hook;
	if (word != NULL && sized.size > PROFX_HOOK_SIZE_MIN) {
		size_t added = (sized.size - PROFX_HOOK_SIZE_MIN)
		    / sizeof(void *);
		word = (char *)word
		    + (added < PROFX_HOOK_ADDED_MASK ? added
		                                     : PROFX_HOOK_ADDED_MASK);
		atomic_store_p(&slot->extended, word, ATOMIC_RELAXED);
	} else if (sized.size == 0) {
		void *last = atomic_load_p(&slot->extended, ATOMIC_RELAXED);
		word = profx_hook_unpack(last).hook == word ? last : word;
	}
	return profx_hook_unpack(
	    atomic_exchange_p(&slot->current, word, ATOMIC_ACQ_REL));
}

typedef struct event_s {
	/* First, so that it leads back to this. */
	je_prof_event_t event;
	uint32_t        libraries;
} event_t;

bool
profx_event_libraries(const je_prof_event_t *event,
    void (*visit)(void *opaque, uint32_t id, const je_prof_mapping_t *mapping),
    void *opaque) {
	uint32_t set = ((const event_t *)event)->libraries;
	while (set != PROFX_SET_EMPTY && set != PROFX_SET_LOST) {
		uint32_t              id = profx_set_pop(&set);
		const profx_module_t *module = profx_library(id);
		je_prof_mapping_t     mapping = {module->start, module->limit,
		        module->offset, module->path, module->build_id,
		        module->build_id_len};
		visit(opaque, id, &mapping);
	}
	return set != PROFX_SET_LOST;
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

/* A snapshot that a dump hook has been given to keep. */
typedef struct kept_s {
	/* First, so that it leads back to this. */
	je_prof_records_t records;
	profx_snapshot_t  snap;
} kept_t;

static int
kept_visit(const je_prof_records_t *records, const void *given, size_t size) {
	je_prof_visitor_v2_t visitor;
	int err = profx_callbacks_copy(&visitor, sizeof(visitor), given, size);
	return err != 0 ? err : profx_visit(&((kept_t *)records)->snap, &visitor);
}

static void
kept_release(je_prof_records_t *records) {
	profx_snapshot_free(&((kept_t *)records)->snap);
	profx_unmap(records, sizeof(kept_t));
}

/* Returns the snapshot's text in *len mapped bytes, or NULL. */
static char *
map_text(const profx_snapshot_t *snap, size_t *len) {
	char *text = profx_text_copy(snap, NULL, len) == 0
	    ? (char *)profx_map(*len)
	    : NULL;
	if (text != NULL && profx_text_copy(snap, text, len) != 0) {
		profx_unmap(text, *len);
		text = NULL;
	}
	return text;
}

/*
 * Returns the text of a new snapshot as map_text() does.  With the text comes the
 * snapshot itself, in *records, unless that is NULL.
 */
static char *
take_dump(tsd_t *tsd, size_t *len, je_prof_records_t **records) {
	profx_snapshot_t snap;
	unsigned         flags = PROFX_SNAPSHOT_TEXT;
	kept_t          *kept = NULL;
	if (records != NULL) {
		flags |= PROFX_SNAPSHOT_STACKS | PROFX_SNAPSHOT_KEPT;
		if ((kept = (kept_t *)profx_map(sizeof(kept_t))) == NULL) {
			return NULL;
		}
	}
	char *text = profx_snapshot_take(tsd, &snap, flags) == 0
	    ? map_text(&snap, len)
	    : NULL;
	if (kept == NULL) {
		profx_snapshot_free(&snap);
		return text;
	}
	kept->records.visit = kept_visit;
	kept->records.release = kept_release;
	kept->records.size = PAGE + snap.stacks.size + snap.rows.size
	    + snap.threads.size + snap.maps.tape.size;
	kept->snap = snap;
	if (text == NULL) {
		kept_release(&kept->records);
	} else {
		*records = &kept->records;
	}
	return text;
}

/*
 * Such a thread sets off no dumps.  The one that handles them is one, or its
 * work on each could set off the next.
 */
static bool
thread_is_unsampled(tsd_t *tsd) {
	const prof_tdata_t *tdata = prof_tdata_get(tsd, false);
	return tdata != NULL && !tdata->active;
}

bool
profx_dump_to_hook(tsd_t *tsd, int cause) {
	je_prof_sized_hook_t   sized = profx_hook_get(&profx_hook_dump);
	je_prof_dump_hook_v3_t hook;
	if (profx_callbacks_copy(&hook, sizeof(hook), sized.hook, sized.size)) {
		return false;
	}
	if (cause != JE_PROF_DUMP_EXIT && thread_is_unsampled(tsd)) {
		return true;
	}
	if (cause == JE_PROF_DUMP_EXIT || hook.dump_due == NULL) {
		return profx_dump_to_hook_now(tsd, cause);
	}
	int saved_errno = get_errno();
	pre_reentrancy(tsd, NULL);
	hook.dump_due(hook.v2.v1.opaque, cause);
	post_reentrancy(tsd);
	set_errno(saved_errno);
	return true;
}

bool
profx_dump_to_hook_now(tsd_t *tsd, int cause) {
	je_prof_sized_hook_t   sized = profx_hook_get(&profx_hook_dump);
	je_prof_dump_hook_v2_t hook;
	if (profx_callbacks_copy(&hook, sizeof(hook), sized.hook, sized.size)) {
		return false;
	}
	int                saved_errno = get_errno();
	size_t             len = 0;
	je_prof_records_t *records = NULL;
	char              *text = take_dump(
	    tsd, &len, hook.dump_records == NULL ? NULL : &records);
	len = text == NULL ? 0 : len;
	uint64_t before = tsd_thread_allocated_get(tsd);
	pre_reentrancy(tsd, NULL);
	if (hook.dump_records == NULL) {
		hook.v1.dump(hook.v1.opaque, cause, text, len);
	} else {
		hook.dump_records(hook.v1.opaque, cause, text, len, records);
	}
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
	    profx_hook_get(&profx_hook_failure).hook;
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
