#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_context.h"
#include "jemalloc/internal/profx_ctl.h"
#include "jemalloc/internal/profx_heavy.h"
#include "jemalloc/internal/profx_hooks.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_peak.h"
#include "jemalloc/internal/profx_quota.h"
#include "jemalloc/internal/profx_snapshot.h"

typedef profx_ctl_args_t args_t;

static bool
reads(const args_t *args) {
	return args->oldp != NULL && args->oldlenp != NULL;
}

/* Whether what is read and what is written, if anything, have these sizes. */
static bool
sized(const args_t *args, size_t old_size, size_t new_size) {
	return (!reads(args) || *args->oldlenp == old_size)
	    && (args->newp == NULL || args->newlen == new_size);
}

static void
give(const args_t *args, const void *value, size_t size) {
	if (reads(args)) {
		memcpy(args->oldp, value, size);
	}
}

static int
read_only(const args_t *args, const void *value, size_t size) {
	if (args->newp != NULL) {
		return EPERM;
	}
	if (!sized(args, size, 0)) {
		return EINVAL;
	}
	give(args, value, size);
	return 0;
}

/* Copies the argument of a name that needs one, and gives old_size back. */
static int
take(const args_t *args, void *value, size_t size, size_t old_size) {
	if (args->newp == NULL || !reads(args) || !sized(args, old_size, size)) {
		return EINVAL;
	}
	memcpy(value, args->newp, size);
	return 0;
}

/* Copies the argument of a name that needs one, and gives nothing back. */
static int
write_only(const args_t *args, void *value, size_t size) {
	if (args->oldp != NULL || args->oldlenp != NULL) {
		return EPERM;
	}
	if (args->newp == NULL || args->newlen != size) {
		return EINVAL;
	}
	memcpy(value, args->newp, size);
	return 0;
}

/******************************************************************************/

#if defined(__ELF__) && defined(__GNUC__)
#	ifdef JEMALLOC_PREFIX
#		define OTHER_SPELLING "malloc_conf"
#	else
#		define OTHER_SPELLING "_rjem_malloc_conf"
#	endif
extern const char *other_conf __asm__(OTHER_SPELLING) __attribute__((weak));
#endif

/* Options that the program exports for a jemalloc with the other prefix. */
static int
ignored_malloc_conf(const args_t *args) {
	const char *options = NULL;
#ifdef OTHER_SPELLING
	if (&other_conf != NULL) {
		options = other_conf;
	}
#endif
	return read_only(args, &options, sizeof(options));
}

static int
dump_buffer(tsd_t *tsd, const args_t *args) {
	if (args->newp != NULL) {
		return EPERM;
	}
	if (args->oldlenp == NULL) {
		return EINVAL;
	}
	size_t           capacity = *args->oldlenp;
	profx_snapshot_t snap;
	int err = profx_snapshot_take(tsd, &snap, PROFX_SNAPSHOT_TEXT);
	if (err == 0) {
		err = profx_text_copy(&snap, (char *)args->oldp, args->oldlenp);
	}
	profx_snapshot_free(&snap);
	return err == 0 && args->oldp != NULL && *args->oldlenp > capacity
	    ? ENOSPC
	    : err;
}

static int
dump_stream(tsd_t *tsd, const args_t *args) {
	je_prof_writer_t writer;
	int              err = write_only(args, &writer, sizeof(writer));
	if (err != 0 || !profx_writer_is_valid(&writer)) {
		return err != 0 ? err : EINVAL;
	}
	profx_snapshot_t snap;
	err = profx_snapshot_take(tsd, &snap, PROFX_SNAPSHOT_TEXT);
	if (err == 0) {
		err = profx_text_write(&snap, &writer);
	}
	profx_snapshot_free(&snap);
	return err;
}

static int
snapshot(tsd_t *tsd, const args_t *args) {
	je_prof_visitor_t visitor;
	int err = write_only(args, &visitor, sizeof(visitor));
	if (err != 0) {
		return err;
	}
	bool stacks = visitor.stack != NULL || visitor.peak != NULL
	    || visitor.live != NULL;
	unsigned flags = (stacks ? PROFX_SNAPSHOT_STACKS : 0)
	    | (visitor.status == NULL ? PROFX_SNAPSHOT_NO_SUMS : 0)
	    | (visitor.peak != NULL ? PROFX_SNAPSHOT_PEAK : 0)
	    | (visitor.sample != NULL ? PROFX_SNAPSHOT_SAMPLES : 0)
	    | (visitor.mapping != NULL ? PROFX_SNAPSHOT_MAPPINGS : 0);
	profx_snapshot_t snap;
	err = profx_snapshot_take(tsd, &snap, flags);
	if (err == 0) {
		err = profx_visit(&snap, &visitor);
	}
	profx_snapshot_free(&snap);
	return err;
}

/* A length that leaves out the sums spares their locks, and so does a hook. */
static int
status(tsd_t *tsd, const args_t *args) {
	if (args->newp != NULL) {
		return EPERM;
	}
	if (!reads(args)) {
		return EINVAL;
	}
	je_prof_status_t value;
	profx_status_read(tsd, &value);
	if (*args->oldlenp > sizeof(value)) {
		*args->oldlenp = sizeof(value);
	}
	if (!value.in_hook
	    && *args->oldlenp > offsetof(je_prof_status_t, stacks)) {
		profx_status_sum(&value);
	}
	give(args, &value, *args->oldlenp);
	return 0;
}

static int
limit(const args_t *args) {
	size_t          index;
	je_prof_limit_t value = {"context_depth", "", 0, profx_context_ncut()};
	int             err = take(args, &index, sizeof(index), sizeof(value));
	if (err != 0) {
		return err;
	}
	if (index == 1) {
		value.name = "libraries";
		value.count = profx_libraries_nlost();
	} else if (index > 1) {
		profx_family_t *family = profx_family_full(index - 2);
		if (family == NULL) {
			return ESRCH;
		}
		value.name = family->range == profx_range_labels ? "label_values"
		                                                 : "frame_names";
		value.cause = family->len == 0 ? "" : family->text;
		value.cause_len = family->len;
		value.count = atomic_load_zu(&family->nrefused, ATOMIC_RELAXED);
	}
	give(args, &value, sizeof(value));
	return 0;
}

static int
peak_reset(const args_t *args) {
	if (args->oldp != NULL || args->oldlenp != NULL || args->newp != NULL) {
		return EPERM;
	}
	profx_peak_reset();
	return 0;
}

static int
name_intern(tsd_t *tsd, const args_t *args) {
	je_prof_name_t name;
	uintptr_t      address;
	int            err = take(args, &name, sizeof(name), sizeof(address));
	if (err == 0 && (err = profx_name_intern(tsd, &name, &address)) == 0) {
		give(args, &address, sizeof(address));
	}
	return err;
}

static int
name_lookup(const args_t *args) {
	uintptr_t      address;
	je_prof_name_t name;
	int            err = take(args, &address, sizeof(address), sizeof(name));
	if (err == 0 && (err = profx_name_lookup(address, &name)) == 0) {
		give(args, &name, sizeof(name));
	}
	return err;
}

/* Each kind of hook starts with its function. */
static bool
is_hook(const void *hook) {
	void (*function)(void);
	if ((uintptr_t)hook % sizeof(void *) != 0) {
		return false;
	}
	memcpy(&function, hook, sizeof(function));
	return function != NULL;
}

static int
swap_hook(atomic_p_t *current, const args_t *args) {
	void *hook;
	if (!sized(args, sizeof(hook), sizeof(hook))) {
		return EINVAL;
	}
	if (args->newp == NULL) {
		hook = atomic_load_p(current, ATOMIC_ACQUIRE);
	} else {
		memcpy(&hook, args->newp, sizeof(hook));
		if (hook != NULL && !is_hook(hook)) {
			return EINVAL;
		}
		hook = atomic_exchange_p(current, hook, ATOMIC_ACQ_REL);
	}
	give(args, &hook, sizeof(hook));
	return 0;
}

static int
dump_to_hook(tsd_t *tsd, const args_t *args) {
	int cause;
	int err = write_only(args, &cause, sizeof(cause));
	if (err != 0) {
		return err;
	}
	return profx_dump_to_hook_now(tsd, cause) ? 0 : ESRCH;
}

static int
dump_interval(const args_t *args) {
	size_t bytes;
	if (!sized(args, sizeof(bytes), sizeof(bytes))) {
		return EINVAL;
	}
	if (args->newp == NULL) {
		bytes = atomic_load_zu(&profx_dump_interval, ATOMIC_RELAXED);
	} else {
		memcpy(&bytes, args->newp, sizeof(bytes));
		bytes = atomic_exchange_zu(
		    &profx_dump_interval, bytes, ATOMIC_RELAXED);
	}
	give(args, &bytes, sizeof(bytes));
	return 0;
}

static int
context(tsd_t *tsd, const args_t *args) {
	je_prof_context_t *value = profx_context(tsd);
	return value == NULL ? ENOMEM : read_only(args, &value, sizeof(value));
}

static int
sample_all(tsd_t *tsd, const args_t *args) {
	bool *flag = &tsd_profxp_get(tsd)->sample_all;
	bool  old = *flag;
	if (!sized(args, sizeof(bool), sizeof(bool))) {
		return EINVAL;
	}
	if (args->newp != NULL) {
		memcpy(flag, args->newp, sizeof(bool));
		prof_sample_rate_follow(tsd);
	}
	give(args, &old, sizeof(old));
	return 0;
}

/******************************************************************************/

int
profx_ctl(tsd_t *tsd, profx_ctl_id_t id, const profx_ctl_args_t *args) {
	if (!config_prof) {
		/* Upstream's options do not exist in such a build either. */
		return id <= PROFX_CTL_opt_prof_unwinder ? ENOENT : ENOSYS;
	}
	if (!opt_prof && id > PROFX_CTL_opt_prof_unwinder) {
		return ENOTSUP;
	}
	bool in_hook = prof_in_hook(tsd);

	switch (id) {
	case PROFX_CTL_opt_ignored_malloc_conf:
		return ignored_malloc_conf(args);
	case PROFX_CTL_opt_prof_totals_max:
		return read_only(args, &profx_opt_totals_max, sizeof(size_t));
	case PROFX_CTL_opt_prof_peak:
		return read_only(args, &profx_opt_peak, sizeof(bool));
	case PROFX_CTL_opt_prof_compact:
		return read_only(args, &profx_opt_compact, sizeof(bool));
	case PROFX_CTL_opt_prof_unwinder:
		return read_only(args, &profx_opt_unwinder, sizeof(char *));
	case PROFX_CTL_prof_dump_buffer:
		return in_hook ? EDEADLK : dump_buffer(tsd, args);
	case PROFX_CTL_prof_dump_stream:
		return in_hook ? EDEADLK : dump_stream(tsd, args);
	case PROFX_CTL_prof_snapshot:
		return in_hook ? EDEADLK : snapshot(tsd, args);
	case PROFX_CTL_prof_private: {
		const profx_private_t *table = &profx_private;
		return read_only(args, &table, sizeof(table));
	}
	case PROFX_CTL_prof_status:
		return status(tsd, args);
	case PROFX_CTL_prof_peak_reset:
		return peak_reset(args);
	case PROFX_CTL_prof_name_intern:
		return name_intern(tsd, args);
	case PROFX_CTL_prof_name_lookup:
		return name_lookup(args);
	case PROFX_CTL_prof_dump_hook:
		return swap_hook(&profx_hook_dump, args);
	case PROFX_CTL_prof_dump_due_hook:
		return swap_hook(&profx_hook_dump_due, args);
	case PROFX_CTL_prof_dump_to_hook:
		return in_hook ? EDEADLK : dump_to_hook(tsd, args);
	case PROFX_CTL_prof_dump_interval:
		return dump_interval(args);
	case PROFX_CTL_prof_event_hook:
		return swap_hook(&profx_hook_event, args);
	case PROFX_CTL_prof_backtrace_hook:
		return swap_hook(&profx_hook_backtrace, args);
	case PROFX_CTL_prof_failure_hook:
		return swap_hook(&profx_hook_failure, args);
	case PROFX_CTL_prof_limit:
		return limit(args);
	case PROFX_CTL_thread_context:
	case PROFX_CTL_thread_deep_context:
		return context(tsd, args);
	case PROFX_CTL_thread_sample_all:
		return in_hook ? EDEADLK : sample_all(tsd, args);
	}
	return ENOENT;
}
