#ifndef JEMALLOC_INTERNAL_PROFX_SLOTS_H
#define JEMALLOC_INTERNAL_PROFX_SLOTS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/prof.h"
#include "jemalloc/internal/profx_lock.h"
#include "jemalloc/internal/profx_region.h"
#include "jemalloc/internal/ql.h"

/*
 * The records of live samples, and the memory of the small ones.
 *
 * A sampled small object is first allocated like any other.  That block, its
 * proxy, stays unused, so that the heap and its statistics are what they would
 * be without profiling.  The program gets a slot of the same size in the region
 * instead, whose address tells every free that it is sampled.
 *
 * A run is an array of records, with a slot for each.  Samples with an extent of
 * their own have their records in runs with no slots.  Each run belongs to a
 * shard, whose lock protects it.  All threads start on the first shard, and move
 * on only if they keep finding theirs locked, so that few runs are partly empty.
 */

/* From here on, rounding up to pages costs no more than a proxy. */
#define PROFX_SLOT_LIMIT (PAGE > 32768 ? ZU(32768) : ZU(16384))
#define PROFX_NSHARDS 64
/* Class 0 has no slots.  The others are size classes, plus one. */
#define PROFX_NCLASSES 48

typedef struct profx_sample_s {
	/* First, as in the prof_tctx_t whose place in an extent this takes. */
	prof_tdata_t *tdata;
	/* A profx_stack_t.  The record is live from when this is set. */
	atomic_p_t stack;
	union {
		/* With a slot.  NULL while a realloc is under way. */
		void *proxy;
		/* Without one. */
		size_t usize;
		/* While it is free. */
		struct profx_sample_s *next;
	} u;
	uint64_t id;
	uint64_t time;
	/* The stack's. */
	uint32_t hash;
	/* With a slot, the size that was asked for; without, its index. */
	uint16_t size_or_index;
	uint8_t  lg_sample;
	/* Whether it holds a reference to a tally. */
	bool tallied : 1;
	/* Whether it was counted in a lease, which may have ended since. */
	bool leased : 1;
	/* Whether it has a slot, and stands for objects in a runtime's own pools. */
	bool pooled : 1;
} profx_sample_t;

typedef struct profx_run_s profx_run_t;
struct profx_run_s {
	ql_elm(profx_run_t) link;
	ql_elm(profx_run_t) open_link;
	char           *slots;
	profx_sample_t *free;
	/* Scans that are inside it, and keep it from being freed. */
	uint16_t npins;
	uint16_t usize;
	/* How many records have ever been used.  Also read without the lock. */
	atomic_u32_t len;
	uint16_t     capacity;
	uint16_t     nused;
	uint8_t      shard;
	uint8_t      cls;
	uint8_t      nunits;
	/* Whether it is the one empty run of its class that the shard keeps. */
	bool           spare;
	profx_sample_t samples[];
};

typedef struct profx_shard_s {
	JEMALLOC_ALIGNED(CACHELINE) profx_lock_t lock;
	/* Not under the lock; see profx_peak.c. */
	atomic_zu_t credit[2];
	uint64_t    nids;
	size_t      nsamples;
	size_t      padding_bytes;
	/* A bit for each class that has a spare run. */
	uint64_t spares;
	/* NULL until it needs some; see profx_leases.h. */
	struct profx_leases_s *leases;
	ql_head(profx_run_t) runs;
	/* By class, those that have room. */
	ql_head(profx_run_t) open_runs[PROFX_NCLASSES];
	/* Its threads' incomplete backtraces.  Not under the lock. */
	atomic_zu_t ntruncated;
	atomic_zu_t nshort;
} profx_shard_t;

extern PROFX_HIDDEN profx_shard_t profx_shards[PROFX_NSHARDS];
/* No thread has used a later shard. */
unsigned profx_shards_used(void);
/* The thread has had to wait for its shard, and may move to the next. */
void profx_shard_contended(profx_sampler_t *sampler);

/* Where a record is. */
typedef struct profx_place_s {
	profx_run_t    *run;
	profx_sample_t *sample;
} profx_place_t;

/*
 * Takes a record, with its id, and a slot of usize bytes if one is wanted.  Its
 * sample is NULL if memory or the region has run out.  This may allocate.
 */
profx_place_t profx_place_take(
    tsd_t *tsd, profx_sampler_t *sampler, size_t usize, bool with_slot);
void profx_place_give(tsd_t *tsd, profx_place_t place);

/* Its sample is NULL if slot is not the address of a live one. */
profx_place_t profx_place_of_slot(const void *slot);

static inline profx_place_t
profx_place_of_record(profx_sample_t *sample) {
	char         *first = (char *)(sample - sample->size_or_index);
	profx_place_t place = {
	    (profx_run_t *)(first - offsetof(profx_run_t, samples)), sample};
	return place;
}

/* Each slot is at least this large, or its run's records would be too many. */
#define PROFX_STRIDE_MIN 16

JEMALLOC_ALWAYS_INLINE uint32_t
profx_stride(size_t usize) {
	return usize < PROFX_STRIDE_MIN ? PROFX_STRIDE_MIN : (uint32_t)usize;
}

JEMALLOC_ALWAYS_INLINE void *
profx_place_slot(profx_place_t place) {
	return place.run->slots
	    + (size_t)(place.sample - place.run->samples)
	    * profx_stride(place.run->usize);
}

JEMALLOC_ALWAYS_INLINE size_t
profx_place_usize(profx_place_t place) {
	return place.run->cls == 0 ? place.sample->u.usize : place.run->usize;
}

/* The size that its weight goes by.  A runtime's pools have sizes of their own. */
JEMALLOC_ALWAYS_INLINE size_t
profx_place_counted_size(profx_place_t place) {
	return place.sample->pooled ? place.sample->size_or_index
	                            : profx_place_usize(place);
}

/* An address inside a slot counts as that slot; a free slot as itself. */
void *profx_slot_proxy(const void *slot);

/* 0 for a free slot.  A hook may ask while realloc has taken the proxy away. */
size_t profx_slot_usize(const void *slot);

/* The block that the rest of jemalloc knows an object by. */
JEMALLOC_ALWAYS_INLINE void *
profx_proxy(const void *ptr) {
	return unlikely(profx_is_slot(ptr)) ? profx_slot_proxy(ptr)
	                                    : (void *)ptr;
}

/*
 * For realloc: moves the object to its proxy, and returns that.  The slot is
 * then either freed or, if the realloc fails, given its proxy back.
 */
void *profx_slot_vacate(void *slot);
void  profx_slot_reoccupy(void *slot, void *proxy);

/*
 * A scan shows each sample that is live all through it exactly once, in steps of
 * at most PROFX_SCAN_STEP samples.  visit runs under the shard's lock, so that a
 * sample's tdata, its stack and any proxy stay allocated.  Each step is followed
 * by flush, with no lock held, which can end the scan by returning true.
 */
#define PROFX_SCAN_STEP 32
bool profx_slots_scan(tsd_t *tsd, void (*visit)(void *, profx_place_t),
    bool (*flush)(void *), void *arg);

/* Frees the spare runs. */
void profx_slots_trim(tsd_t *tsd);
void profx_slots_sum(uint64_t *nsamples, uint64_t *padding_bytes);
void profx_slots_prefork(void);
void profx_slots_postfork(void);

#endif /* JEMALLOC_INTERNAL_PROFX_SLOTS_H */
