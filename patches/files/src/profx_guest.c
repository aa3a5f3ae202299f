#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/util.h"

#include "jemalloc/internal/jemalloc_fork.h"
#include "jemalloc/internal/jemalloc_init.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_modules_elf.h"
#include "jemalloc/internal/profx_private.h"

/*
 * A guest may be loaded into a running program, where thread-local storage is
 * scarce, and what it takes of that comes out of every thread's stack.  So it is
 * configured with force_tls=0, and reaches a thread's state through a key.
 */
#ifdef PROFX_GUEST

/* What jemalloc may map for one thread's state, or to start. */
#	define THREAD_ROOM ((size_t)3 << 20)

static void *(*enter_guest)(void);
static void (*leave_guest)(void *);

static pthread_key_t context_key;
static bool          has_context_key;

typedef struct {
	je_prof_deep_context_t deep;
	/* How often its destructor has run. */
	unsigned rounds;
} context_t;

/* jemalloc aborts if it has no memory for a thread's state. */
static bool
has_room(void) {
	void *room = mmap(NULL, THREAD_ROOM, PROT_READ | PROT_WRITE,
	    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	return room != MAP_FAILED && munmap(room, THREAD_ROOM) == 0;
}

/* The program's destructors may push labels too, so the context goes last. */
static void
context_release(void *arg) {
	context_t *context = (context_t *)arg;
	if (++context->rounds < PTHREAD_DESTRUCTOR_ITERATIONS) {
		pthread_setspecific(context_key, context);
		return;
	}
	tsd_t *tsd = tsd_get(false);
	if (tsd != NULL) {
		tsd_profxp_get(tsd)->context = NULL;
	}
	munmap(context, sizeof(*context));
}

static void
context_boot(void) {
	has_context_key = pthread_key_create(&context_key, context_release) == 0;
}

je_prof_context_t *
profx_guest_context(void) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, context_boot);
	if (!has_context_key) {
		return NULL;
	}
	context_t *context = (context_t *)pthread_getspecific(context_key);
	if (context == NULL) {
		context = (context_t *)mmap(NULL, sizeof(*context),
		    PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (context == MAP_FAILED) {
			return NULL;
		}
		pthread_setspecific(context_key, context);
	}
	return &context->deep.head;
}

/*
 * The destructors of the program's keys run after jemalloc's, and what they allocate
 * could not be sampled.  So this one lets the first round of them pass.
 */
static void
thread_end(void *arg) {
	tsd_wrapper_t  *wrapper = (tsd_wrapper_t *)arg;
	profx_thread_t *thread = tsd_profxp_get_unsafe(&wrapper->val);
	void           *seat = thread->is_ending ? enter_guest() : NULL;
	thread->is_ending = true;
	if (seat == NULL) {
		pthread_setspecific(tsd_tsd, wrapper);
	} else {
		tsd_cleanup_wrapper(wrapper);
		leave_guest(seat);
	}
}

bool
profx_guest_boot(void *(*enter)(void), void (*leave)(void *)) {
	pthread_key_t key;
	enter_guest = enter;
	leave_guest = leave;
	if (!has_room() || malloc_init() || pthread_key_create(&key, thread_end) != 0
	    || pthread_setspecific(key, pthread_getspecific(tsd_tsd)) != 0) {
		return false;
	}
	pthread_key_t old = tsd_tsd;
	tsd_tsd = key;
	pthread_key_delete(old);
	return true;
}

tsd_t *
profx_guest_tsd(void) {
	if (unlikely(tsd_get(false) == NULL)
	    && (tsd_teardown_done() || !has_room())) {
		return NULL;
	}
	return tsd_fetch();
}

bool
profx_guest_before_fork(void) {
	if (profx_guest_tsd() == NULL) {
		return false;
	}
	jemalloc_prefork();
	return true;
}

void
profx_guest_after_fork(bool is_child) {
	if (is_child) {
		jemalloc_postfork_child();
	} else {
		jemalloc_postfork_parent();
	}
}

PROFX_HOT void *
profx_guest_sample(
    const profx_origin_t *origin, const void *ptr, size_t size, size_t usize) {
	tsd_t *tsd = profx_guest_tsd();
	if (tsd == NULL || !tsd_nominal(tsd) || tsd_reentrancy_level_get(tsd) > 0) {
		return NULL;
	}
	prof_sample_rate_follow(tsd);
	return prof_tctx_is_valid(
	           prof_alloc_prep(tsd, prof_active_get_unlocked(), true))
	    ? profx_sample_foreign(tsd, origin, ptr, size, usize)
	    : NULL;
}

PROFX_HOT bool
profx_guest_free(void *record, const void *ptr) {
	tsd_t *tsd = profx_guest_tsd();
	if (tsd == NULL || prof_in_hook(tsd)) {
		return false;
	}
	if (record != NULL) {
		profx_free_foreign(tsd, record, ptr);
	}
	return true;
}

uintptr_t
profx_guest_function(const void *link, const char *name) {
	return link == NULL
	    ? profx_link_function(name)
	    : profx_link_symbol((const profx_link_t *)link, name, STT_FUNC);
}

#endif /* PROFX_GUEST */
