#ifndef JEMALLOC_INTERNAL_PROFX_CTL_H
#define JEMALLOC_INTERNAL_PROFX_CTL_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_private.h"
#include "jemalloc/internal/tsd_types.h"

/* The mallctl names that we add, as lists for ctl.c's tree. */

#define PROFX_CTL_OPT(NODE)                                                    \
	NODE(opt_, ignored_malloc_conf)                                        \
	NODE(opt_, prof_totals_max)                                            \
	NODE(opt_, prof_peak)                                                  \
	NODE(opt_, prof_compact)                                               \
	NODE(opt_, prof_unwinder)

#define PROFX_CTL_PROF(NODE)                                                   \
	NODE(prof_, dump_buffer)                                               \
	NODE(prof_, dump_stream)                                               \
	NODE(prof_, snapshot)                                                  \
	NODE(prof_, private)                                                   \
	NODE(prof_, status)                                                    \
	NODE(prof_, peak_reset)                                                \
	NODE(prof_, name_intern)                                               \
	NODE(prof_, name_lookup)                                               \
	NODE(prof_, dump_hook)                                                 \
	NODE(prof_, dump_interval)                                             \
	NODE(prof_, event_hook)                                                \
	NODE(prof_, backtrace_hook)                                            \
	NODE(prof_, dump_due_hook)                                             \
	NODE(prof_, dump_to_hook)                                              \
	NODE(prof_, failure_hook)                                              \
	NODE(prof_, limit)

#define PROFX_CTL_THREAD_PROF(NODE)                                            \
	NODE(thread_, context)                                                 \
	NODE(thread_, sample_all)                                              \
	NODE(thread_, deep_context)

typedef struct profx_ctl_args_s {
	void   *oldp;
	size_t *oldlenp;
	void   *newp;
	size_t  newlen;
} profx_ctl_args_t;

#define PROFX_CTL_ID(parent, name) PROFX_CTL_##parent##name,
typedef enum {
	PROFX_CTL_OPT(PROFX_CTL_ID) PROFX_CTL_PROF(PROFX_CTL_ID)
	    PROFX_CTL_THREAD_PROF(PROFX_CTL_ID)
} profx_ctl_id_t;

/* What prof.private points to. */
extern const profx_private_t profx_private;

int profx_ctl(tsd_t *tsd, profx_ctl_id_t id, const profx_ctl_args_t *args);

/* In ctl.c, these expand to a name's handler and to its node. */
#define PROFX_CTL_HANDLER(parent, name)                                        \
	static int parent##name##_ctl(tsd_t *tsd, const size_t *mib,           \
	    size_t miblen, void *oldp, size_t *oldlenp, void *newp,            \
	    size_t newlen) {                                                   \
		profx_ctl_args_t args = {oldp, oldlenp, newp, newlen};         \
		return profx_ctl(tsd, PROFX_CTL_##parent##name, &args);        \
	}
#define PROFX_CTL_NODE(parent, name) , {NAME(#name), CTL(parent##name)}

#endif /* JEMALLOC_INTERNAL_PROFX_CTL_H */
