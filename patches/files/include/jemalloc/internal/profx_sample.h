#ifndef JEMALLOC_INTERNAL_PROFX_SAMPLE_H
#define JEMALLOC_INTERNAL_PROFX_SAMPLE_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_private.h"

/*
 * Taking a sample, and freeing it.  A sample's stack starts in the function that
 * calls these, which must next pass usize to thread_alloc_event().  If there is
 * no memory for the records, the object is simply not sampled.
 */

/* After so long without a sample, its code and data may have left the caches. */
extern JET_MUTABLE uint64_t profx_cold_ns;

/* The thread, which has a tdata, is about to allocate an object to sample. */
void profx_sample_begin(tsd_t *tsd);

/* Whether such an object, from this arena or any, should go into a slot. */
bool profx_slot_suits(tsd_t *tsd, size_t usize, unsigned arena_ind);

/*
 * Samples a new small object, and returns the address that the program is to
 * know it by.  copy says whether its contents matter.
 */
void *profx_sample_small(
    tsd_t *tsd, void *ptr, size_t size, size_t usize, bool copy);
/* Returns the proxy, for the caller to free; or NULL, after a double free. */
void *profx_free_slot(tsd_t *tsd, void *slot);

/* The same for a large or promoted object, which stays where it is. */
void profx_sample_extent(tsd_t *tsd, const void *ptr, size_t size, size_t usize);
void profx_free_extent(tsd_t *tsd, const void *ptr, const prof_info_t *info);

/* The same for another allocator's object; see profx_guest_sample(). */
void *profx_sample_foreign(tsd_t *tsd, const profx_origin_t *origin,
    const void *ptr, size_t size, size_t usize);
void  profx_free_foreign(tsd_t *tsd, void *record, const void *ptr);

/* Has the thread's next sample fall on the byte that is this far ahead. */
void profx_sample_after(tsd_t *tsd, uint64_t distance);

#endif /* JEMALLOC_INTERNAL_PROFX_SAMPLE_H */
