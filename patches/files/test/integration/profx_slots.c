#include "test/jemalloc_test.h"

#include "jemalloc/jemalloc_prof.h"
#include "test/profx_heap.h"

/* Where sampled small objects are, and what they cost. */

#define NBLOCKS 4096
#define REGION_BYTES (256 * MIB)

static void *blocks[NBLOCKS];

static bool
has_slots(void) {
#if defined(__linux__) && defined(__LP64__)
	bool compact = false;
	if (HAVE_PROF) {
		GET("opt.prof_compact", compact);
	}
	return compact;
#else
	return false;
#endif
}

static je_prof_status_t
status(void) {
	je_prof_status_t now;
	GET("prof.status", now);
	return now;
}

static size_t
small_allocated(void) {
	char   name[64];
	size_t bytes;
	SET("epoch", uint64_t, 1);
	malloc_snprintf(name, sizeof(name), "stats.arenas.%u.small.allocated",
	    MALLCTL_ARENAS_ALL);
	GET(name, bytes);
	return bytes;
}

TEST_BEGIN(test_a_record_and_a_proxy) {
	test_skip_if(!has_slots());
	for (size_t size = 8; size < 16 * KIB; size = nallocx(size + 1, 0)) {
		/* Enough that the last run, which is partly empty, counts little. */
		size_t n = size < KIB ? 16384 : 1024;
		void **kept = (void **)scratch(n * sizeof(void *));
		start(0);
		kept[0] = alloc_at(1, size);
		je_prof_status_t before = status();
		for (size_t i = 1; i < n; i++) {
			kept[i] = alloc_at(1, size);
		}
		je_prof_status_t after = status();
		expect_u64_le(after.record_bytes - before.record_bytes
		        + after.padding_bytes - before.padding_bytes,
		    n * (64 + size), "Objects of %zu bytes", size);
		free_all(kept, n);
		munmap(kept, n * sizeof(void *));
	}
}
TEST_END

/* Every other object is freed, so each proxy's slab is half empty. */
TEST_BEGIN(test_proxies_fragment_as_the_objects_would) {
	test_skip_if(!has_slots());
	start(0);
	for (size_t i = 0; i < NBLOCKS; i++) {
		blocks[i] = mallocx(256, MALLOCX_TCACHE_NONE);
	}
	/* Or the cache could give its blocks back in between. */
	mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
	size_t full = small_allocated();
	for (size_t i = 0; i < NBLOCKS; i += 2) {
		dallocx(blocks[i], MALLOCX_TCACHE_NONE);
	}
	expect_zu_eq(full - small_allocated(), NBLOCKS / 2 * 256, "Statistics");

	size_t usage[3], len = sizeof(usage);
	assert_d_eq(mallctl("experimental.utilization.batch_query", usage, &len,
	                &blocks[NBLOCKS / 2 + 1], sizeof(void *)),
	    0, "The query failed");
	expect_zu_eq(usage[0] * 2, usage[1], "Free regions, of all in the slab");
	for (size_t i = 1; i < NBLOCKS; i += 2) {
		dallocx(blocks[i], MALLOCX_TCACHE_NONE);
	}
}
TEST_END

static size_t
resident_blocks(size_t n) {
	size_t page = (size_t)sysconf(_SC_PAGESIZE), count = 0;
	for (size_t i = 0; i < n; i++) {
		unsigned char state = 0;
#ifdef __linux__
		mincore((void *)((uintptr_t)blocks[i] & -page), 1, &state);
#endif
		count += state & 1;
	}
	return count;
}

TEST_BEGIN(test_slots_go_back_to_the_system) {
	test_skip_if(!has_slots());
	start(0);
	for (size_t i = 0; i < NBLOCKS; i++) {
		blocks[i] = memset(alloc_at(1, 4 * KIB), 1, 4 * KIB);
	}
	expect_zu_eq(resident_blocks(NBLOCKS), NBLOCKS, "They were just written");
	free_all(blocks, NBLOCKS);
	expect_zu_lt(resident_blocks(NBLOCKS), NBLOCKS / 16, "Freed slots stay");
}
TEST_END

static int
free_twice(void) {
	close(STDERR_FILENO);
	void *volatile ptr = alloc_at(1, 64);
	dallocx(ptr, 0);
	dallocx(ptr, 0);
	return 0;
}

TEST_BEGIN(test_double_free_aborts) {
	test_skip_if(!has_slots());
	start(0);
	expect_d_eq(in_child(free_twice), -1, "It went unnoticed");
}
TEST_END

static size_t size_in_hook;

static void
ask_size(void *opaque, const je_prof_event_t *event) {
	if (event->kind == JE_PROF_EVENT_FREE) {
		size_in_hook = sallocx((void *)(uintptr_t)event->address, 0);
	}
}

TEST_BEGIN(test_hook_asks_the_size_during_realloc) {
	test_skip_if(!has_slots());
	static const je_prof_event_hook_t hook = {ask_size, NULL};
	start(0);
	SET("prof.event_hook", const void *, &hook);
	void *moved = rallocx(alloc_at(1, 64), KIB, 0);
	SET("prof.event_hook", const void *, NULL);
	expect_zu_eq(size_in_hook, 64, "The size before the move");
	dallocx(moved, 0);
}
TEST_END

/* From here on some objects are promoted, which sized frees must notice. */
TEST_BEGIN(test_full_region) {
	test_skip_if(!has_slots());
	const size_t size = 4 * KIB, n = REGION_BYTES / size + 100;
	void       **kept = (void **)scratch(n * sizeof(void *));
	start(0);
	uint64_t before = status().samples;
	for (size_t i = 0; i < n; i++) {
		kept[i] = alloc_at(1, size);
	}
	char *late = (char *)alloc_at(2, 8);
	*late = 7;
	late = (char *)rallocx(late, 100, 0);
	expect_d_eq(*late, 7, "The contents");
	expect_u64_eq(status().samples - before, n + 1, "Samples");
	sdallocx(late, 100, 0);

	uintptr_t slot = (uintptr_t)kept[n / 2];
	sdallocx(kept[n / 2], size, 0);
	kept[n / 2] = alloc_at(1, size);
	expect_true((uintptr_t)kept[n / 2] == slot, "The one free slot is not used");
	for (size_t i = 0; i < n; i++) {
		sdallocx(kept[i], size, 0);
	}
	expect_u64_eq(status().samples, before, "Samples are left");

	uint64_t padding = status().padding_bytes;
	late = (char *)alloc_at(2, 64);
	expect_u64_eq(status().padding_bytes - padding, 64, "Slots are back");
	dallocx(late, 0);
}
TEST_END

#define POOL_BYTES (64 * MIB)
static char  *pool;
static size_t pool_used;

static void *
from_pool(extent_hooks_t *hooks, void *new_addr, size_t size, size_t alignment,
    bool *zero, bool *commit, unsigned arena_ind) {
	size_t at = pool_used + (-(uintptr_t)(pool + pool_used) & (alignment - 1));
	if (new_addr != NULL || at + size > POOL_BYTES) {
		return NULL;
	}
	pool_used = at + size;
	*zero = *commit = true;
	return pool + at;
}

static bool
in_pool(const void *ptr) {
	return (uintptr_t)ptr - (uintptr_t)pool < POOL_BYTES;
}

TEST_BEGIN(test_custom_arena_keeps_its_objects) {
	test_skip_if(!HAVE_PROF);
	static extent_hooks_t hooks;
	extent_hooks_t       *pointer = &hooks;
	unsigned              arena, usual;
	size_t                len = sizeof(arena);
	GET("arena.0.extent_hooks", pointer);
	hooks.split = pointer->split;
	hooks.alloc = from_pool;
	pointer = &hooks;
	pool = (char *)scratch(POOL_BYTES);
	assert_d_eq(mallctl("arenas.create", &arena, &len, &pointer, sizeof(pointer)),
	    0, "No arena");
	int flags = MALLOCX_ARENA(arena) | MALLOCX_TCACHE_NONE;

	/* The thread's cache gets a block of that arena, and hands it out. */
	start(40);
	void *unsampled = mallocx(48, flags);
	start(0);
	uint64_t before = status().samples;
	mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
	dallocx(unsampled, 0);
	/* With no slots, a sampled object never comes from the cache. */
	expect_true(in_pool(mallocx(48, has_slots() ? 0 : flags)),
	    "By the thread's cache");
	expect_true(in_pool(mallocx(64, flags)), "By flag");
	expect_true(in_pool(rallocx(mallocx(8, 0), 64, flags)), "By rallocx");
	GET("thread.arena", usual);
	SET("thread.arena", unsigned, arena);
	expect_true(in_pool(mallocx(64, 0)), "By the thread's arena");
	SET("thread.arena", unsigned, usual);
	expect_u64_eq(status().samples - before, 4, "Samples");

	char name[32];
	malloc_snprintf(name, sizeof(name), "arena.%u.destroy", arena);
	mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
	assert_d_eq(mallctl(name, NULL, NULL, NULL, 0), 0, "%s", name);
	expect_u64_eq(status().samples, before, "Samples outlived their arena");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_a_record_and_a_proxy,
	    test_proxies_fragment_as_the_objects_would,
	    test_slots_go_back_to_the_system, test_double_free_aborts,
	    test_hook_asks_the_size_during_realloc, test_full_region,
	    test_custom_arena_keeps_its_objects);
}
