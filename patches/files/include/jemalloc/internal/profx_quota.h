#ifndef JEMALLOC_INTERNAL_PROFX_QUOTA_H
#define JEMALLOC_INTERNAL_PROFX_QUOTA_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_names.h"

/*
 * Shares out the ids of names, so that one endless source of them, such as a
 * label with a request's id, leaves room for the rest.  Each name is of one
 * family: a label of its key's, and a frame of the one for its text before the
 * first word with a digit.  A frame with no such text goes by the longest run of
 * its first words that many others begin with, as in "GET /user/alice", or else
 * by its first separator.  Nothing here waits for another thread.
 */

typedef struct profx_family_s {
	profx_range_t range;
	/* Empty for the range's common families. */
	const char *text;
	size_t      len;
	/* The address that stands for the names it was refused, or 0. */
	atomic_zu_t mark;
	atomic_zu_t nrefused;
	atomic_u32_t nused;
	/* Whether it has used up its share. */
	atomic_b_t full;
	/* Since then: how many more it may have, and when it last had a new one. */
	atomic_u32_t allowance;
	atomic_u32_t last_second;
} profx_family_t;

/*
 * For a new name, in a range of nids.  A common family stands in when there is no
 * room for another.
 */
profx_family_t *profx_family_of(
    tsd_t *tsd, profx_range_t range, const je_prof_name_t *name, uint32_t nids);

/* Whether a new name may have one of the nfree ids that are left, of nids. */
bool profx_family_admits(
    profx_family_t *family, uint64_t name_hash, uint32_t nfree, uint32_t nids);

/* The families that have used up their share, in order.  NULL past the last. */
profx_family_t *profx_family_full(size_t index);

#endif /* JEMALLOC_INTERNAL_PROFX_QUOTA_H */
