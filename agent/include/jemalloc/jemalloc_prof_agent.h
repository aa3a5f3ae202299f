#ifndef JEMALLOC_PROF_AGENT_H_
#define JEMALLOC_PROF_AGENT_H_

/*
 * The functions of libjemalloc_prof.so.  They take only numbers, pointers and
 * UTF-8 strings, so that ctypes, JNI and other FFIs can call them too.  Any
 * thread may.  They are about the calling process alone.
 *
 * Each returns 0, or an error number, for which je_prof_error() has a message:
 *
 *   EINVAL     an argument cannot be used
 *   ENOSPC     the buffer is too small
 *   ECANCELED  the write function returned non-zero
 *   ENOMEM     there is no memory for the profile
 *   ENOTSUP    MALLOC_CONF has turned profiling, or that view, off
 *   EDEADLK    the call was made from a hook inside the allocator
 *   others     the system's own, such as EADDRINUSE
 */

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * The cause and the fix of this thread's latest failure, or "".  The text lasts
 * until its next one.
 */
const char *je_prof_error(void);

/*
 * Serves profiles over HTTP at an address such as "127.0.0.1:6060", on threads
 * of its own.  token may be NULL on loopback.  port, unless it is NULL, gets the
 * port, which is of use if 0 was asked for.
 */
int je_prof_serve(const char *address, const char *token, uint16_t *port);

/*
 * These two take a profile, as gzipped pprof with function names.  view is a
 * route's name with any parameters: "heap", "peak", "leaks?older_than=10m",
 * "heap?debug=1".  With a window, as in "churn?seconds=5", the call waits.
 *
 * je_prof_copy() is given the buffer's size in *len, and sets it to the
 * profile's, also when it fails with ENOSPC.  The next profile may be larger.
 */
int je_prof_copy(const char *view, void *buffer, size_t *len);

/* write may be called several times, with no lock held.  It must not throw. */
int je_prof_write(const char *view,
    int (*write)(void *opaque, const void *data, size_t len), void *opaque);

/*
 * What this thread allocates has this label, or this frame, until the matching
 * je_prof_pop_entry().  Each distinct text is kept for good, so name tenants and
 * routes, not single requests.
 *
 * anchor is the address of a local variable: the frame is shown as called by the
 * function that the variable belongs to.  NULL shows it at the root.
 */
int je_prof_push_label(const char *key, const char *value);
int je_prof_push_frame(const char *name, const void *anchor);

/* Takes away the label or frame that this thread pushed last. */
int je_prof_pop_entry(void);

#ifdef __cplusplus
}
#endif

#endif /* JEMALLOC_PROF_AGENT_H_ */
