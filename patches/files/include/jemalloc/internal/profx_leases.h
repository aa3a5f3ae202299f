#ifndef JEMALLOC_INTERNAL_PROFX_LEASES_H
#define JEMALLOC_INTERNAL_PROFX_LEASES_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/internal/profx_stacks.h"

/*
 * Threads that sample the same stacks at a high rate would pass those stacks'
 * cache lines back and forth.  So a shard can lease a stack: it then counts its
 * own samples of that stack by itself, under its own lock, and only reads the
 * stack.  The counts are added to the stack's when the lease ends, which every
 * snapshot and reset sees to.  What it has held meanwhile is added to the stack's
 * timeline, at most once for each point.
 *
 * Only stacks with a total are leased, since those stay for the epoch anyway.
 * All of these take the shard's lock, and may take a stripe's under it.
 */

/*
 * Counts a new sample of this epoch if its shard has leased the stack, and then
 * returns the stack.  Otherwise it returns NULL.
 */
profx_stack_t *profx_lease_add(profx_place_t place, const prof_bt_t *bt,
    uint32_t hash, size_t epoch, const profx_counts_t *counts);
/* Takes such a sample away again.  Returns false if its lease has ended. */
bool profx_lease_sub(profx_shard_t *shard, const profx_sample_t *sample,
    const profx_counts_t *counts, uint64_t now);

/* May lease a stack to which the caller has a reference.  This may allocate. */
void profx_lease_offer(tsd_t *tsd, profx_shard_t *shard, profx_stack_t *stack);

void profx_leases_end(void);
/* Also frees the tables.  A sweep of the stacks must follow. */
void profx_leases_free(tsd_t *tsd);

#endif /* JEMALLOC_INTERNAL_PROFX_LEASES_H */
