#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

TEST_BEGIN(test_reused_pages_are_like_new) {
	test_skip_if(!HAVE_PROF);
	start(0);
	char *first = (char *)alloc_at(1, 100);
	memset(first, 7, 100);
	dallocx(first, 0);

	char *second = (char *)mallocx(200, MALLOCX_ZERO);
#ifndef JEMALLOC_OPT_SAFETY_CHECKS
	expect_ptr_eq(second, first, "The pages were not reused");
#endif
	expect_zu_eq(sallocx(second, 0), nallocx(200, 0), "Wrong size");
	for (size_t i = 0; i < 200; i++) {
		assert_c_eq(second[i], 0, "Byte %zu is not zero", i);
	}
	dallocx(second, 0);

	void *aligned = mallocx(1, MALLOCX_ALIGN(MIB));
	expect_zu_eq((uintptr_t)aligned % MIB, 0, "Misaligned");
	dallocx(aligned, 0);
}
TEST_END

TEST_BEGIN(test_arenas_keep_their_own) {
	test_skip_if(!HAVE_PROF);
	start(0);
	dallocx(alloc_at(1, 100), 0);
	unsigned created, found;
	GET("arenas.create", created);
	int    flags = MALLOCX_ARENA(created) | MALLOCX_TCACHE_NONE;
	void  *block = mallocx(100, flags);
	size_t size = sizeof(found);
	assert_d_eq(
	    mallctl("arenas.lookup", &found, &size, &block, sizeof(block)), 0,
	    "Cannot look the block up");
	expect_u_eq(found, created, "The block is another arena's");
	dallocx(block, flags);

	/* A spare from that arena would now be unmapped. */
	char name[64];
	malloc_snprintf(name, sizeof(name), "arena.%u.destroy", created);
	assert_d_eq(mallctl(name, NULL, NULL, NULL, 0), 0, "Cannot destroy it");
	start(0);
	dallocx(memset(alloc_at(1, 100), 7, 100), 0);
}
TEST_END

static void *
sample_once(void *arg) {
	dallocx(alloc_at(1, 100), 0);
	return NULL;
}

static size_t
active_after_threads(unsigned nthreads) {
	for (unsigned i = 0; i < nthreads; i++) {
		run_thread(sample_once, NULL);
	}
	size_t active;
	SET("epoch", uint64_t, 1);
	GET("stats.active", active);
	return active;
}

TEST_BEGIN(test_spares_go_with_their_thread) {
	test_skip_if(!HAVE_PROF);
	test_skip_if(!config_stats);
	start(0);
	/* Each of the 1,024 stripes keeps a block of slots once it is used. */
	for (unsigned i = 0; i < 2048; i++) {
		sample_once(NULL);
	}
	size_t before = active_after_threads(20);
	expect_zu_le(active_after_threads(500), before + 100 * KIB, "A leak");
}
TEST_END

static void
exit_with_verdict(void *opaque, const char *message) {
	_exit(strstr(message, "double free") == NULL ? 2 : 0);
}

static int
free_twice(void) {
	void *volatile block = alloc_at(1, 100);
	malloc_message = exit_with_verdict;
	dallocx(block, MALLOCX_TCACHE_NONE);
	dallocx(block, MALLOCX_TCACHE_NONE);
	return 1;
}

/* In a debug build, an assertion fails before the safety check is reached. */
TEST_BEGIN(test_safety_checks_see_a_double_free) {
	test_skip_if(!HAVE_PROF);
#if !defined(JEMALLOC_OPT_SAFETY_CHECKS) || defined(JEMALLOC_DEBUG)
	test_skip_if(true);
#endif
	start(0);
	expect_d_eq(in_child(free_twice), 0, "It was not reported as one");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_reused_pages_are_like_new,
	    test_arenas_keep_their_own, test_spares_go_with_their_thread,
	    test_safety_checks_see_a_double_free);
}
