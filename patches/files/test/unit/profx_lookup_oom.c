#include "test/jemalloc_test.h"

#include "test/prof_data.h"
#include "test/profx_heap.h"

#include "jemalloc/internal/prof_data.h"

static void *
refuse(extent_hooks_t *hooks, void *new_addr, size_t size, size_t alignment,
    bool *zero, bool *commit, unsigned arena_ind) {
	return NULL;
}

static void *
allocate(void *block) {
	*(void **)block = alloc_at(1, 1);
	return NULL;
}

TEST_BEGIN(test_failed_lookup_releases_its_stack) {
	test_skip_if(!HAVE_PROF);
	start(0);
	void *mine = alloc_at(2, 1), *theirs;
	run_thread(allocate, &theirs);
	size_t nstacks = prof_bt_count();

	/* A thread's tctx's come from its internal arena: give it a dry one. */
	static extent_hooks_t hooks;
	tsd_t                *tsd = tsd_fetch();
	arena_t              *usual = tsd_iarena_get(tsd);
	tsd_iarena_set(tsd, arena_get(tsd_tsdn(tsd), 2, true));
	hooks = ehooks_default_extent_hooks;
	hooks.alloc = refuse;
	SET("arena.2.extent_hooks", extent_hooks_t *, &hooks);
	current_site = 1;
	void *failed = mallocx(1, 0);
	current_site = 0;
	tsd_iarena_set(tsd, usual);
	expect_ptr_null(failed, "There was memory for the tctx");

	dallocx(theirs, 0);
	expect_zu_eq(prof_bt_count(), nstacks - 1, "The stack is stuck");
	dallocx(mine, 0);
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_failed_lookup_releases_its_stack);
}
