#include "test/jemalloc_test.h"

#include "test/profx_oracle.h"

/* Callers that were compiled with an older or a newer header. */

static int
never(void *opaque) {
	expect_not_reached("A member that jemalloc cannot know was called");
	return 1;
}

/* A copy that faults if anything past it is read. */
static void *
at_page_end(const void *value, size_t size) {
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char  *pages = (char *)scratch(2 * page);
	assert_d_eq(mprotect(pages + page, page, PROT_NONE), 0, "No guard");
	return memcpy(pages + page - size, value, size);
}

static int
pass(const char *name, const void *value, size_t size) {
	return mallctl(name, NULL, NULL, at_page_end(value, size), size);
}

TEST_BEGIN(test_writers) {
	test_skip_if(!HAVE_PROF);
	text_t text = {(char *)scratch(TEXT_MAX), 0};
	struct {
		je_prof_writer_t v1;
		int (*later[9])(void *);
	} newer = {{append, &text}, {never, never}};
	expect_d_eq(pass("prof.dump_stream", &newer, sizeof(newer)), 0, "");
	expect_ptr_not_null(strstr(text.bytes, "MAPPED_LIBRARIES:"), "No text");
	expect_d_eq(pass("prof.dump_stream", &newer, 0), EINVAL, "");
	expect_d_eq(pass("prof.dump_stream", &newer, sizeof(newer) - 1), EINVAL,
	    "It ends inside a member");
}
TEST_END

static unsigned nstacks, nsamples;

static int
count_stack(void *opaque, const je_prof_stack_t *stack) {
	nstacks++;
	return 0;
}

static int
count_sample(void *opaque, const je_prof_sample_t *sample) {
	nsamples++;
	return 0;
}

TEST_BEGIN(test_visitors) {
	test_skip_if(!HAVE_PROF);
	start(0);
	void *block = alloc_at(1, 1);
	struct {
		je_prof_visitor_t v1;
		int (*later[9])(void *);
	} newer;
	memset(&newer, 0, sizeof(newer));
	newer.v1.stack = count_stack;
	newer.v1.sample = count_sample;
	newer.later[8] = never;

	size_t older = offsetof(je_prof_visitor_t, sample);
	expect_d_eq(pass("prof.snapshot", &newer, older), 0, "");
	expect_true(nstacks == 1 && nsamples == 0, "An older visitor");
	expect_d_eq(pass("prof.snapshot", &newer, sizeof(newer.v1)), 0, "");
	expect_true(nstacks == 2 && nsamples == 1, "The first version");
	expect_d_eq(pass("prof.snapshot", &newer, sizeof(newer)), 0, "");
	expect_true(nstacks == 3 && nsamples == 2, "A newer visitor");
	dallocx(block, 0);
}
TEST_END

static unsigned ncalls;

static void
count_event(void *opaque, const je_prof_event_t *event) {
	ncalls++;
}

static void
count_backtrace(void *opaque, je_prof_trace_t *trace) {
	ncalls++;
}

static void
count_dump(void *opaque, int cause, const char *text, size_t len) {
	ncalls++;
}

static void
expect_called_then_remove(const char *name) {
	ncalls = 0;
	dallocx(alloc_at(1, MIB), 0);
	dallocx(alloc_at(1, MIB), 0);
	SET(name, void *, NULL);
	expect_u_gt(ncalls, 0, "%s was not called", name);
}

/* first is the hook's first version. */
static void
check_hook(const char *name, const void *first, size_t size) {
	void *bare = at_page_end(first, size);
	SET(name, void *, bare);
	je_prof_sized_hook_t found;
	GET(name, found);
	expect_true(found.hook == bare && found.size == size, "%s", name);
	expect_called_then_remove(name);

	int (*members[12])(void *) = {NULL};
	memcpy(members, first, size);
	members[11] = never;
	je_prof_sized_hook_t newer = {
	    at_page_end(members, sizeof(members)), sizeof(members)};
	expect_d_eq(pass(name, &newer, sizeof(newer)), 0, "%s", name);
	/* Older code saves it and puts it back. */
	GET(name, bare);
	expect_ptr_eq(bare, newer.hook, "%s", name);
	SET(name, void *, NULL);
	SET(name, void *, bare);
	GET(name, found);
	expect_zu_gt(found.size, size, "%s has lost its version", name);
	expect_called_then_remove(name);

	newer.size = sizeof(void *);
	expect_d_eq(pass(name, &newer, sizeof(newer)), EINVAL, "%s", name);
	GET(name, found);
	expect_true(found.hook == NULL && found.size == 0, "%s", name);
}

TEST_BEGIN(test_hooks) {
	test_skip_if(!HAVE_PROF);
	start(0);
	je_prof_event_hook_t     event = {count_event, NULL};
	je_prof_backtrace_hook_t backtrace = {count_backtrace, NULL};
	je_prof_dump_hook_t      dump = {count_dump, NULL};
	check_hook("prof.event_hook", &event, sizeof(event));
	check_hook("prof.backtrace_hook", &backtrace, sizeof(backtrace));
	SET("prof.dump_interval", size_t, MIB);
	check_hook("prof.dump_hook", &dump, sizeof(dump));
	SET("prof.dump_interval", size_t, 0);
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_writers, test_visitors, test_hooks);
}
