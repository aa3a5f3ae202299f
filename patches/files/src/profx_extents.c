#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/arena.h"
#include "jemalloc/internal/arenas_management.h"
#include "jemalloc/internal/background_thread.h"
#include "jemalloc/internal/base.h"
#include "jemalloc/internal/emap.h"
#include "jemalloc/internal/profx_census.h"
#include "jemalloc/internal/profx_region.h"
#include "jemalloc/internal/profx_totals.h"
#include "jemalloc/internal/sz.h"
#include "jemalloc/internal/tcache.h"

/*
 * In this process, all that is read lies in the arenas' metadata.  That is
 * unmapped only with its arena, under the lock of mallctl, which is held here.
 * No allocation or free takes that lock.  (With san_guard_small, a destroyed
 * arena leaves one entry in the tree, which points to metadata that is purged.)
 */

/* One call looks at no more entries of the radix tree than this. */
#define STEPS_MAX 1024
/*
 * Another process's lists can change into loops while they are read.  One call
 * follows no more links than this, in all of them together.
 */
#define LINKS_MAX (1U << 18)

/* Tells most other builds from this one. */
#define LAYOUT                                                                 \
	((uintptr_t)(sizeof(arena_t) << 16 ^ sizeof(base_t) << 8               \
	    ^ sizeof(edata_t) << 4 ^ LG_PAGE))

struct profx_extents_root_s {
	uintptr_t   layout;
	const void *rtree;
	const void *arenas;
	const void *large_pad;
	const void *region;
	const void *background_thread;
};

const profx_extents_root_t profx_extents_root = {LAYOUT,
    arena_emap_global.rtree.root, arenas, &sz_large_pad, &profx_region,
    &background_thread_enabled_state};

typedef struct reader_s {
	const profx_process_t *process;
	profx_extents_root_t   root;
	size_t                 large_pad;
	unsigned               links_left;
} reader_t;

/* Other threads may be writing, so every value that it gives is checked. */
#ifdef __GNUC__
__attribute__((no_sanitize("thread")))
#endif
static void
copy_racing(const void *from, void *to, size_t size) {
	size_t at = 0;
	for (; at + sizeof(uintptr_t) <= size; at += sizeof(uintptr_t)) {
		uintptr_t word = *(const volatile uintptr_t *)((const char *)from + at);
		memcpy((char *)to + at, &word, sizeof(word));
	}
	for (; at < size; at++) {
		((char *)to)[at] = ((const volatile char *)from)[at];
	}
}

static bool
copy(const reader_t *reader, const void *from, void *to, size_t size) {
	const profx_process_t *process = reader->process;
	if (process->copy != NULL) {
		return process->copy(process->opaque, (uintptr_t)from, to, size) != 0;
	}
	copy_racing(from, to, size);
	return true;
}
#define COPY(reader, from, to) copy(reader, from, to, sizeof(*(to)))

/* NULL if it cannot be read. */
static void *
pointer_at(const reader_t *reader, const void *from) {
	void *value;
	return COPY(reader, from, &value) ? value : NULL;
}

static void
lock(const reader_t *reader, malloc_mutex_t *mutex) {
	if (reader->process->copy == NULL) {
		malloc_mutex_lock(tsdn_fetch(), mutex);
	}
}

static void
unlock(const reader_t *reader, malloc_mutex_t *mutex) {
	if (reader->process->copy == NULL) {
		malloc_mutex_unlock(tsdn_fetch(), mutex);
	}
}

static bool
reader_init(reader_t *reader, const profx_process_t *process) {
	reader->process = process;
	reader->links_left = LINKS_MAX;
	return COPY(reader, (const void *)process->root, &reader->root)
	    && reader->root.layout == LAYOUT
	    && COPY(reader, reader->root.large_pad, &reader->large_pad);
}

/******************************************************************************/

/*
 * The extent that the radix tree has for a page, or NULL.  With none, *gap is the
 * size of the aligned range around the page that is known to have none either.
 */
static const edata_t *
look_up(const reader_t *reader, uintptr_t page, uintptr_t *gap) {
	const void *node = reader->root.rtree;
	for (unsigned level = 0; level + 1 < RTREE_HEIGHT; level++) {
		node = pointer_at(reader,
		    (const rtree_node_elm_t *)node + rtree_subkey(page, level));
		if (node == NULL) {
			*gap = (uintptr_t)1 << ((8U << LG_SIZEOF_PTR)
			           - rtree_levels[level].cumbits);
			return NULL;
		}
	}
	*gap = PAGE;
	const rtree_leaf_elm_t *leaf = (const rtree_leaf_elm_t *)node
	    + rtree_subkey(page, RTREE_HEIGHT - 1);
#ifdef RTREE_LEAF_COMPACT
	uintptr_t bits = (uintptr_t)pointer_at(reader, &leaf->le_bits);
	return rtree_leaf_elm_bits_decode(bits & ~(uintptr_t)RTREE_LEAF_STATE_MASK)
	    .edata;
#else
	return (const edata_t *)pointer_at(reader, &leaf->le_edata);
#endif
}

/* Not through edata.h's functions, which assert what a torn copy may break. */
#define BITS(edata, FIELD)                                                     \
	(((edata).e_bits & EDATA_BITS_##FIELD##_MASK) >> EDATA_BITS_##FIELD##_SHIFT)

/* Returns whether the extent is there, and holds the page. */
static bool
describe(const reader_t *reader, const edata_t *from, uintptr_t page,
    profx_extent_t *extent) {
	edata_t edata;
	if (from == NULL || !copy(reader, from, &edata, offsetof(edata_t, e_ps))) {
		return false;
	}
	extent->start = (uintptr_t)edata.e_addr & ~(uintptr_t)PAGE_MASK;
	extent->size = edata.e_size_esn & EDATA_SIZE_MASK;
	extent->usize = extent->nused = 0;
	if (page < extent->start || page - extent->start >= extent->size
	    || extent->size > UINTPTR_MAX - extent->start) {
		return false;
	}

	uint64_t state = BITS(edata, STATE), szind = BITS(edata, SZIND);
	if (state == extent_state_muzzy) {
		extent->kind = PROFX_EXTENT_MUZZY;
	} else if (state == extent_state_retained) {
		extent->kind = PROFX_EXTENT_RETAINED;
	} else if (state != extent_state_active || szind >= SC_NSIZES) {
		/* Also those on their way in or out of use. */
		extent->kind = PROFX_EXTENT_DIRTY;
	} else if (szind >= SC_NBINS) {
		extent->kind = PROFX_EXTENT_LARGE;
		extent->usize = extent->size - min_zu(reader->large_pad, extent->size);
		extent->nused = 1;
	} else {
		bool slab = BITS(edata, SLAB) != 0;
		extent->kind = slab ? PROFX_EXTENT_SLAB : PROFX_EXTENT_PROMOTED;
		extent->usize = sz_index2size((szind_t)szind);
		size_t nregs = slab ? extent->size / extent->usize : 1;
		size_t nfree = slab ? (size_t)BITS(edata, NFREE) : 0;
		extent->nused = (uint32_t)(nregs - min_zu(nfree, nregs));
	}
	return true;
}

size_t
profx_extents_next(const profx_process_t *process, uintptr_t *cursor,
    uintptr_t limit, profx_extent_t *extents, size_t max) {
	reader_t reader;
	if (!reader_init(&reader, process)) {
		*cursor = limit;
		return 0;
	}
	/* The tree ignores an address's higher bits. */
	uintptr_t end = (UINTPTR_MAX >> RTREE_NHIB) & ~(uintptr_t)PAGE_MASK;
	uintptr_t page = *cursor & ~(uintptr_t)PAGE_MASK;
	end = limit < end ? limit : end;

	size_t len = 0;
	lock(&reader, profx_ctl_mutex());
	for (unsigned i = 0; i < STEPS_MAX && len < max && page < end; i++) {
		uintptr_t       gap;
		const edata_t  *edata = look_up(&reader, page, &gap);
		profx_extent_t *extent = &extents[len];
		if (!describe(&reader, edata, page, extent)) {
			uintptr_t last = page | (gap - 1);
			page = last < end ? last + 1 : end;
			continue;
		}
		page = extent->start + extent->size;
		len++;
	}
	unlock(&reader, profx_ctl_mutex());
	*cursor = page < end || page > limit ? page : limit;
	return len;
}

/******************************************************************************/

static uint64_t
cached_in(const reader_t *reader, const cache_bin_t *bins) {
	uint64_t bytes = 0;
	for (szind_t i = 0; i < TCACHE_NBINS_MAX; i++) {
		cache_bin_t bin;
		if (!COPY(reader, &bins[i], &bin)) {
			break;
		}
		size_t count = (cache_bin_sz_t)(bin.low_bits_empty
		                   - (uintptr_t)bin.stack_head)
		    / sizeof(void *);
		/* A bin that is off has room for none. */
		bytes += count <= bin.bin_info.ncached_max ? count * sz_index2size(i)
		                                           : 0;
	}
	return bytes;
}

/* The lock keeps threads from exiting, and taking their caches with them. */
static uint64_t
thread_caches(reader_t *reader, arena_t *arena) {
	uint64_t bytes = 0;
	lock(reader, &arena->cache_bin_array_descriptor_ql_mtx);
	const void *first = pointer_at(reader, &arena->cache_bin_array_descriptor_ql);
	const void *at = first, *previous = NULL;
	for (; reader->links_left > 0 && at != NULL; reader->links_left--) {
		cache_bin_array_descriptor_t descriptor;
		/* In another process, a thread may leave the ring meanwhile. */
		if (!COPY(reader, at, &descriptor)
		    || (previous != NULL && descriptor.link.qre_prev != previous)) {
			break;
		}
		previous = at;
		bytes += cached_in(reader, descriptor.bins);
		at = descriptor.link.qre_next == first ? NULL : descriptor.link.qre_next;
	}
	unlock(reader, &arena->cache_bin_array_descriptor_ql_mtx);
	return bytes;
}

static void
add_sums(reader_t *reader, arena_t *arena, profx_arena_sums_t *sums) {
	const pac_t *pac = &arena->pa_shard.pac;
	size_t       internal, ndirty;
	ssize_t      decay_ms;
	if (COPY(reader, &arena->stats.internal, &internal)) {
		sums->internal += internal;
	}
	sums->thread_caches += thread_caches(reader, arena);
	if (COPY(reader, &pac->ecache_dirty.eset.npages, &ndirty) && ndirty != 0
	    && COPY(reader, &pac->decay_dirty.time_ms, &decay_ms)
	    && (uint64_t)(int64_t)decay_ms > (uint64_t)sums->dirty_decay_ms) {
		sums->dirty_decay_ms = decay_ms;
	}
}

typedef struct ranges_s {
	profx_extent_t *items;
	size_t          max;
	size_t          len;
} ranges_t;

static void
add_range(ranges_t *ranges, uintptr_t start, size_t size,
    profx_extent_kind_t kind) {
	if (ranges->len < ranges->max) {
		profx_extent_t range = {start, size, 0, 0, kind};
		ranges->items[ranges->len] = range;
	}
	ranges->len++;
}

static void
add_blocks(reader_t *reader, const arena_t *arena, ranges_t *ranges) {
	const base_t *base = (const base_t *)pointer_at(reader, &arena->base);
	const void   *at = base == NULL ? NULL : pointer_at(reader, &base->blocks);
	for (; reader->links_left > 0 && at != NULL; reader->links_left--) {
		base_block_t block;
		if (!copy(reader, at, &block, offsetof(base_block_t, edata))) {
			break;
		}
		add_range(ranges, (uintptr_t)at, block.size, PROFX_EXTENT_METADATA);
		at = block.next;
	}
}

size_t
profx_extents_arenas(const profx_process_t *process, profx_extent_t *items,
    size_t max, profx_arena_sums_t *sums) {
	reader_t       reader;
	profx_region_t region;
	bool           background_thread;
	memset(sums, 0, sizeof(*sums));
	if (!reader_init(&reader, process)
	    || !COPY(&reader, reader.root.region, &region)
	    || !COPY(&reader, reader.root.background_thread, &background_thread)) {
		return 0;
	}
	sums->background_thread = background_thread;

	ranges_t ranges = {items, max, 0};
	add_range(&ranges, region.base,
	    atomic_load_zu(&region.size, ATOMIC_RELAXED), PROFX_EXTENT_SLOTS);
	for (unsigned i = 0; i < MALLOCX_ARENA_LIMIT; i++) {
		const atomic_p_t *entry = (const atomic_p_t *)reader.root.arenas + i;
		if (pointer_at(&reader, entry) == NULL) {
			continue;
		}
		lock(&reader, profx_ctl_mutex());
		/* Its own lock is taken, so it must be seen to be ready. */
		arena_t *arena = (arena_t *)(process->copy == NULL
		        ? atomic_load_p(entry, ATOMIC_ACQUIRE)
		        : pointer_at(&reader, entry));
		if (arena != NULL) {
			add_blocks(&reader, arena, &ranges);
			add_sums(&reader, arena, sums);
		}
		unlock(&reader, profx_ctl_mutex());
	}
	return reader.links_left > 0 ? ranges.len : 0;
}
