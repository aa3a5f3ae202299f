#ifndef JEMALLOC_INTERNAL_PROFX_BACKTRACE_H
#define JEMALLOC_INTERNAL_PROFX_BACKTRACE_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_hot.h"
#include "jemalloc/internal/profx_private.h"
#include "jemalloc/jemalloc_prof.h"

/* The value of opt.prof_unwinder. */
extern const char *profx_opt_unwinder;
/* Returns true if this build has no unwinder of that name. */
bool profx_unwinder_choose(const char *name, size_t len);
bool profx_unwinder_is_builtin(void);

/* The other one.  Unlike a program's hook, it gives only frames that are live. */
extern prof_backtrace_hook_t profx_backtrace_system;

/* The built-in unwinder, as a prof_backtrace_hook_t. */
void profx_backtrace_builtin(void **vec, unsigned *len, unsigned max_len);

/* Comes before upstream's hook is replaced, or a runtime's hook is set. */
void profx_backtrace_note_hook(void);

/* The words that a tdata's vec must have: frames, then scratch space. */
size_t profx_backtrace_words(void);

/*
 * Fills bt, whose vec is the thread's tdata's, from the return address `first`
 * on, or from the caller if that is NULL.  Adds the thread's named frames and
 * labels, and marks what is missing.  The result is never empty, and may
 * start further into vec.
 */
void profx_backtrace(tsd_t *tsd, prof_bt_t *bt, void *first);

/*
 * bt without its names and marks, for upstream's sample hook, whose users take
 * every frame for code.  It is valid until the thread's next backtrace.
 */
prof_bt_t profx_backtrace_native(tsd_t *tsd, const prof_bt_t *bt);

/* Takes out the origin's hidden frames.  A stack that has only those keeps the first. */
static inline void
profx_backtrace_hide(prof_bt_t *bt, const profx_origin_t *origin) {
	uintptr_t size = origin->hidden_limit - origin->hidden_start;
	unsigned  len = 0;
	PROFX_NO_UNROLL
	for (unsigned i = 0; i < bt->len; i++) {
		if ((uintptr_t)bt->vec[i] - origin->hidden_start >= size) {
			bt->vec[len++] = bt->vec[i];
		}
	}
	bt->len = len == 0 ? 1 : len;
}

/* A guest's state for this thread.  NULL if that has been torn down, or there is no memory. */
tsd_t *profx_guest_tsd(void);

/* The thread's context, or NULL if it can have none. */
je_prof_context_t *profx_context(tsd_t *tsd);
je_prof_context_t *profx_guest_context(void);
void               profx_backtrace_status(je_prof_status_t *status);

#endif /* JEMALLOC_INTERNAL_PROFX_BACKTRACE_H */
