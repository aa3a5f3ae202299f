#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#define NSTACKS 600

static unsigned ndumps;

static void
count_dump(const char *filename) {
	ndumps++;
}

static void
ignore_message(void *opaque, const char *message) {}

typedef void (*dump_hook_t)(const char *);

/* The heap only grows, so the profiler's own memory sets off dumps too. */
TEST_BEGIN(test_gdump_while_tables_grow) {
	test_skip_if(!HAVE_PROF);
	static void *blocks[NSTACKS];
	size_t       page;
	GET("arenas.page", page);
	start(0);
	/* No file can have the prefix, but the dumps are made all the same. */
	void (*messages)(void *, const char *) = malloc_message;
	malloc_message = ignore_message;
	SET("experimental.hooks.prof_dump", dump_hook_t, count_dump);
	SET("prof.gdump", bool, true);
	for (size_t i = 0; i < NSTACKS; i++) {
		blocks[i] = alloc_at(i + 1, 4 * page);
	}
	SET("prof.gdump", bool, false);
	malloc_message = messages;

	expect_u_ge(ndumps, NSTACKS / 2, "Dumps are missing");
	expect_zu_eq(estimate(stock_dump(), 1, NSTACKS).stacks, NSTACKS,
	    "Stacks are missing");
	free_all(blocks, NSTACKS);
}
TEST_END

#define NBLOCKS 4000

static void
reallocate(const char *filename) {
	static void *kept[NBLOCKS];
	if (ndumps < NBLOCKS) {
		kept[ndumps] = rallocx(mallocx(8, 0), KIB, 0);
		memset(kept[ndumps++], 0xff, KIB);
	}
}

/* Unsampled blocks come from the thread cache, whose fills set off dumps. */
TEST_BEGIN(test_hook_reallocates) {
	test_skip_if(!HAVE_PROF);
	static size_t *blocks[NBLOCKS];
	start(40);
	/* Only a thread that the profiler knows makes high-water dumps. */
	SET("thread.prof.active", bool, true);
	void (*messages)(void *, const char *) = malloc_message;
	malloc_message = ignore_message;
	ndumps = 0;
	SET("experimental.hooks.prof_dump", dump_hook_t, reallocate);
	SET("prof.gdump", bool, true);
	for (size_t i = 0; i < NBLOCKS; i++) {
		blocks[i] = (size_t *)alloc_at(1, KIB);
		*blocks[i] = i;
	}
	SET("prof.gdump", bool, false);
	malloc_message = messages;

	expect_u_gt(ndumps, 0, "There was no dump");
	for (size_t i = 0; i < NBLOCKS; i++) {
		assert_zu_eq(*blocks[i], i, "The block has another owner too");
	}
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_hook_reallocates, test_gdump_while_tables_grow);
}
