#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/arena.h"
#include "jemalloc/internal/arena_inlines.h"
#include "jemalloc/internal/jemalloc_internal_inlines_a.h"
#include "jemalloc/internal/malloc_io.h"
#include "jemalloc/internal/os.h"
#include "jemalloc/internal/pages.h"
#include "jemalloc/internal/profx_totals.h"
#include "jemalloc/internal/spin.h"

/* The same sums as in ctl_refresh(), without the hundreds of others. */

#define LOCK_TRIES 64

typedef struct sums_s {
	uint64_t allocated, active, resident, metadata, mapped, retained;
} sums_t;

static uint64_t
allocated_in(tsdn_t *tsdn, arena_t *arena) {
	uint64_t bytes = 0;
	LOCKEDINT_MTX_LOCK(tsdn, arena->stats.mtx);
	for (szind_t i = 0; i < SC_NSIZES - SC_NBINS; i++) {
		bytes += locked_read_u64(tsdn, LOCKEDINT_MTX(arena->stats.mtx),
		    &arena->stats.lstats[i].active_bytes);
	}
	LOCKEDINT_MTX_UNLOCK(tsdn, arena->stats.mtx);
	for (szind_t i = 0; i < SC_NBINS; i++) {
		for (unsigned j = 0; j < bin_infos[i].n_shards; j++) {
			bin_t *bin = arena_get_bin(arena, i, j);
			malloc_mutex_lock(tsdn, &bin->lock);
			bytes += bin->stats.curregs * sz_index2size(i);
			malloc_mutex_unlock(tsdn, &bin->lock);
		}
	}
	return bytes;
}

static void
add_arena(tsdn_t *tsdn, arena_t *arena, sums_t *sums) {
	pac_t *pac = &arena->pa_shard.pac;
	size_t active = 0, dirty = 0, muzzy = 0;
	pa_shard_basic_stats_merge(&arena->pa_shard, &active, &dirty, &muzzy);
	sec_stats_t cached;
	memset(&cached, 0, sizeof(cached));
	sec_stats_merge(tsdn, &pac->sec, &cached);
	size_t pinned = ecache_npages_get(&pac->ecache_pinned)
	    + (min_zu(cached.bytes_pinned, cached.bytes) >> LG_PAGE);
	size_t base, base_resident, base_mapped, unused;
	base_stats_get(tsdn, arena->base, &base, &unused, &unused,
	    &base_resident, &base_mapped, &unused);

	sums->allocated += allocated_in(tsdn, arena);
	sums->active += active << LG_PAGE;
	sums->resident += base_resident + ((active + dirty + pinned) << LG_PAGE);
	sums->metadata += base + arena_internal_get(arena);
	sums->mapped += base_mapped + pac_mapped(pac);
	sums->retained += ecache_npages_get(&pac->ecache_retained) << LG_PAGE;
}

/*
 * This very thread may hold it, so there is no waiting for long.  That cannot
 * deadlock, whatever else is held, so it takes the system's lock directly:
 * malloc_mutex_trylock() would insist on the order of locks.
 */
static bool
try_lock(malloc_mutex_t *mutex) {
	spin_t spinner = SPIN_INITIALIZER;
	for (unsigned i = 0; i < LOCK_TRIES; i++) {
		if (!isthreaded || !MALLOC_MUTEX_TRYLOCK(mutex)) {
			return true;
		}
		spin_adaptive(&spinner);
	}
	return false;
}

static void
unlock(malloc_mutex_t *mutex) {
	if (isthreaded) {
		MALLOC_MUTEX_UNLOCK(mutex);
	}
}

static void
add_arenas(tsdn_t *tsdn, unsigned from, unsigned limit, sums_t *sums) {
	for (unsigned i = from; i < limit; i++) {
		arena_t *arena = arena_get(tsdn, i, false);
		if (arena != NULL) {
			add_arena(tsdn, arena, sums);
		}
	}
}

/* Returns true on failure. */
static bool
add_all(tsdn_t *tsdn, sums_t *sums) {
	add_arenas(tsdn, 0, manual_arena_base, sums);
	/* Only the arenas that the program has made can be destroyed. */
	if (narenas_total_get() > manual_arena_base) {
		if (!try_lock(profx_ctl_mutex())) {
			return true;
		}
		add_arenas(tsdn, manual_arena_base, narenas_total_get(), sums);
		unlock(profx_ctl_mutex());
	}
	return false;
}

/* 0 if the system does not tell it. */
static uint64_t
resident_set(void) {
#ifdef __linux__
	char text[64];
	int  fd = os_prof_open_ro_cloexec("/proc/self/statm");
	if (fd == -1) {
		return 0;
	}
	ssize_t len = read(fd, text, sizeof(text) - 1);
	close(fd);
	text[len < 0 ? 0 : len] = '\0';
	const char *second = strchr(text, ' ');
	return second == NULL ? 0
	                      : malloc_strtoumax(second, NULL, 10) * os_page;
#else
	return 0;
#endif
}

static void
put(profx_totals_t *totals, const char *name, uint64_t bytes) {
	totals->items[totals->len].name = name;
	totals->items[totals->len++].bytes = bytes;
}

void
profx_totals_read(tsdn_t *tsdn, profx_totals_t *totals) {
	sums_t sums = {0, 0, 0, 0, 0, 0};
	totals->len = 0;
#ifdef PROFX_GUEST
	/* They would pass for the program's. */
	bool has_sums = false;
#else
	bool has_sums = config_stats;
#endif
	if (has_sums && !add_all(tsdn, &sums)) {
		put(totals, "allocated", sums.allocated);
		put(totals, "active", sums.active);
		put(totals, "resident", sums.resident);
		put(totals, "metadata", sums.metadata);
		put(totals, "mapped", sums.mapped);
		put(totals, "retained", sums.retained);
	}
	uint64_t rss = resident_set();
	if (rss != 0) {
		put(totals, "rss", rss);
	}
}
