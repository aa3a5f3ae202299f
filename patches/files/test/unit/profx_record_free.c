#include "test/jemalloc_test.h"

#include "jemalloc/internal/prof_data.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/jemalloc_prof.h"
#include "test/profx_heap.h"

/*
 * While an extent hook is asked to take pages back, they do not count towards
 * the heap.  If it declines they count again, and that is a new high-water mark
 * when another thread has grown the heap meanwhile.
 */

static unsigned ndumps, other_arena;
static bool     armed;
static void    *grown;

static void
count_dump(void *opaque, int cause, const char *text, size_t len) {
	ndumps += cause == JE_PROF_DUMP_HIGH_WATER;
}

static void *
grow_unsampled(void *arg) {
	SET("thread.prof.active", bool, false);
	grown = mallocx(
	    64 * MIB, MALLOCX_ARENA(other_arena) | MALLOCX_TCACHE_NONE);
	return NULL;
}

static bool
decline(extent_hooks_t *hooks, void *addr, size_t size, bool committed,
    unsigned arena_ind) {
	if (armed) {
		armed = false;
		run_thread(grow_unsampled, NULL);
	}
	return true;
}

TEST_BEGIN(test_free_under_a_lock) {
	test_skip_if(!HAVE_PROF);
	static const je_prof_dump_hook_t hook = {count_dump, NULL};
	static extent_hooks_t            hooks;
	start(0);
	dallocx(alloc_at(1, 1), 0);
	GET("arenas.create", other_arena);
	hooks = ehooks_default_extent_hooks;
	hooks.dalloc = decline;
	SET("arena.0.extent_hooks", extent_hooks_t *, &hooks);
	SET("arena.0.dirty_decay_ms", ssize_t, 0);
	SET("arena.0.muzzy_decay_ms", ssize_t, 0);
	SET("prof.dump_hook", const void *, &hook);

	tsd_t *tsd = tsd_fetch();
	void  *record = profx_alloc(tsd, MIB);
	SET("prof.gdump", bool, true);
	armed = true;
	/* As the sweep of a reset does.  A dump would wait for this lock. */
	malloc_mutex_lock(tsd_tsdn(tsd), &prof_dump_mtx);
	profx_dalloc(tsd, record, MIB);
	malloc_mutex_unlock(tsd_tsdn(tsd), &prof_dump_mtx);
	assert_ptr_not_null(grown, "The free did not reach the extent hook");
	expect_u_eq(ndumps, 0, "The dump was not put off");

	/* Far below the mark, so this sets off no dump of its own. */
	dallocx(grown, MALLOCX_TCACHE_NONE);
	dallocx(alloc_at(1, 1), 0);
	expect_u_eq(ndumps, 1, "The next sample must make the dump");
	SET("prof.gdump", bool, false);
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_free_under_a_lock);
}
