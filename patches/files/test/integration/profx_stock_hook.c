#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

typedef void (*dump_hook_t)(const char *);
typedef void (*sample_hook_t)(const void *, size_t, void **, unsigned, size_t);
typedef void (*free_hook_t)(const void *, size_t);

static char     order[8];
static unsigned norder;

static void
on_sample(const void *ptr, size_t size, void **vec, unsigned len, size_t usize) {
	order[norder++ % 7] = 'a';
}

static void
on_free(const void *ptr, size_t usize) {
	order[norder++ % 7] = 'f';
}

TEST_BEGIN(test_realloc_order) {
	test_skip_if(!HAVE_PROF);
	start(0);
	void *block = alloc_at(1, 2 * MIB);
	SET("experimental.hooks.prof_sample", sample_hook_t, on_sample);
	SET("experimental.hooks.prof_sample_free", free_hook_t, on_free);
	/* The same stack, so that the old and the new sample share a tctx. */
	current_site = 1;
	block = rallocx(block, MIB, 0);
	current_site = 0;
	SET("experimental.hooks.prof_sample", sample_hook_t, NULL);
	SET("experimental.hooks.prof_sample_free", free_hook_t, NULL);

	assert_str_eq(order, "fa", "The free must come first");
	expect_near(estimate(stock_dump(), 1, 1).bytes, MIB, 0.001, "Bytes");
	dallocx(block, 0);
}
TEST_END

static int dump_result, reset_result, child_result;

static int
allocate_in_child(void) {
	dallocx(alloc_at(1, KIB), 0);
	return 42;
}

static void
call_back(const char *filename) {
	dump_result = mallctl(
	    "prof.dump", NULL, NULL, (void *)&filename, sizeof(filename));
	reset_result = mallctl("prof.reset", NULL, NULL, NULL, 0);
	child_result = in_child(allocate_in_child);
}

TEST_BEGIN(test_dump_hook_calls_back) {
	test_skip_if(!HAVE_PROF);
	start(0);
	SET("experimental.hooks.prof_dump", dump_hook_t, call_back);
	stock_dump();
	SET("experimental.hooks.prof_dump", dump_hook_t, NULL);
	expect_d_eq(dump_result, EDEADLK, "A dump must be refused");
	expect_d_eq(reset_result, EDEADLK, "A reset must be refused");
	expect_d_eq(child_result, 42, "A fork must work");
}
TEST_END

static void *
reset(void *arg) {
	SET("prof.reset", size_t, 0);
	return NULL;
}

static const char *name_before, *name_after;

static void
ask_across_a_reset(void **vec, unsigned *len, unsigned max_len) {
	SET("experimental.hooks.prof_backtrace", backtrace_hook_t,
	    site_backtrace);
	GET("thread.prof.name", name_before);
	run_thread(reset, NULL);
	GET("thread.prof.name", name_after);
	site_backtrace(vec, len, max_len);
}

/* The name lies in the tdata, as does the vector that the hook is filling. */
TEST_BEGIN(test_hook_asks_for_its_thread) {
	test_skip_if(!HAVE_PROF);
	start(0);
	SET("thread.prof.name", const char *, "asker");
	SET("experimental.hooks.prof_backtrace", backtrace_hook_t,
	    ask_across_a_reset);
	void *block = alloc_at(1, KIB);
	expect_ptr_eq(name_after, name_before, "The tdata was replaced");
	expect_str_eq(name_after, "asker", "Wrong name");
	dallocx(block, 0);
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_realloc_order,
	    test_dump_hook_calls_back,
	    test_hook_asks_for_its_thread);
}
