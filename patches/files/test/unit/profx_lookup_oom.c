#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#include "jemalloc/internal/prof_data.h"

static void *
refuse(extent_hooks_t *hooks, void *new_addr, size_t size, size_t alignment,
    bool *zero, bool *commit, unsigned arena_ind) {
	return NULL;
}

TEST_BEGIN(test_failed_lookup_releases_its_stack) {
	test_skip_if(!HAVE_PROF);
	start(0);
	dallocx(alloc_at(1, 1), 0);

	/* A thread's tctx's come from its internal arena: give it a dry one. */
	static extent_hooks_t hooks;
	tsd_t                *tsd = tsd_fetch();
	arena_t              *usual = tsd_iarena_get(tsd);
	tsd_iarena_set(tsd, arena_get(tsd_tsdn(tsd), 2, true));
	hooks = ehooks_default_extent_hooks;
	hooks.alloc = refuse;
	SET("arena.2.extent_hooks", extent_hooks_t *, &hooks);
	arena_t  *first = arena_get(tsd_tsdn(tsd), 0, false);
	size_t    metadata = arena_internal_get(first);
	void     *frame = (void *)SITE_BASE;
	prof_bt_t bt = {&frame, 1};
	void     *failed = prof_lookup(tsd, &bt);
	tsd_iarena_set(tsd, usual);
	expect_ptr_null(failed, "There was memory for the tctx");
	expect_zu_eq(arena_internal_get(first), metadata, "The stack is stuck");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_failed_lookup_releases_its_stack);
}
