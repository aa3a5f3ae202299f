#include "test/jemalloc_test.h"

#include <glob.h>
#include <sys/wait.h>

#include "test/profx_names.h"

#define MIB ((size_t)1 << 20)

/******************************************************************************/
/* Events. */

static je_prof_event_t events[8];
static unsigned        nevents;
static void           *to_free;

static void
record(void *opaque, const je_prof_event_t *event) {
	expect_ptr_eq(opaque, events, "");
	expect_zu_gt(event->nframes, 0, "");
	events[nevents++ % 8] = *event;
	/* This is not sampled, and errno is put back. */
	dallocx(mallocx(1, 0), 0);
	errno = EDOM;
	void *ptr = to_free;
	to_free = NULL;
	if (ptr != NULL) {
		dallocx(ptr, 0);
	}
}

static const je_prof_event_hook_t recorder = {record, events};

static void
expect_pair(unsigned alloc, unsigned freed, uintptr_t address, size_t size) {
	const je_prof_event_t *a = &events[alloc], *f = &events[freed];
	expect_d_eq(a->kind, JE_PROF_EVENT_ALLOC, "");
	expect_d_eq(f->kind, JE_PROF_EVENT_FREE, "");
	expect_u64_eq(a->sample.id, f->sample.id, "");
	expect_u64_le(a->time, f->time, "");
	expect_true(a->address == address && f->address == address, "");
	expect_true(a->size == size && f->size == size, "");
	expect_true(a->sample.weight == 1 && f->sample.weight == 1, "");
}

TEST_BEGIN(test_realloc_in_place) {
	test_skip_if(!profiling_is_on());
	nevents = 0;
	swap_hook("prof.event_hook", &recorder);
	void     *ptr = mallocx(MIB - 2, 0);
	uintptr_t address = (uintptr_t)ptr;
	ptr = rallocx(ptr, MIB - 1, 0);
	expect_true((uintptr_t)ptr == address, "It has moved");
	errno = 0;
	dallocx(ptr, 0);
	expect_d_eq(errno, 0, "");
	expect_ptr_eq(swap_hook("prof.event_hook", NULL), &recorder, "");

	assert_u_eq(nevents, 4, "");
	expect_pair(0, 1, address, MIB - 2);
	expect_pair(2, 3, address, MIB - 1);
	expect_u64_ne(events[0].sample.id, events[2].sample.id, "");
}
TEST_END

TEST_BEGIN(test_hook_frees_a_sample) {
	test_skip_if(!profiling_is_on());
	nevents = 0;
	swap_hook("prof.event_hook", &recorder);
	void     *first = mallocx(10, 0);
	uintptr_t addresses[2] = {(uintptr_t)first, 0};
	to_free = first;
	void *second = mallocx(20, 0);
	addresses[1] = (uintptr_t)second;
	dallocx(second, 0);
	swap_hook("prof.event_hook", NULL);

	assert_u_eq(nevents, 4, "");
	expect_pair(0, 2, addresses[0], 10);
	expect_pair(1, 3, addresses[1], 20);
}
TEST_END

TEST_BEGIN(test_bad_hooks) {
	test_skip_if(!profiling_is_on());
	static const char *const slots[] = {"prof.event_hook", "prof.dump_hook",
	    "prof.dump_due_hook", "prof.backtrace_hook", "prof.failure_hook"};
	static const je_prof_event_hook_t empty = {NULL, NULL};
	const void                       *hook = &empty;
	for (int i = 0; i < 5; i++) {
		expect_d_eq(mallctl(slots[i], NULL, NULL, &hook, sizeof(hook)),
		    EINVAL, "A hook needs a function");
		expect_d_eq(mallctl(slots[i], NULL, NULL, &hook, 1), EINVAL, "");
		const void *two[2] = {&recorder, NULL};
		expect_d_eq(mallctl(slots[i], NULL, NULL, two, sizeof(two)), EINVAL, "");
		expect_ptr_null(swap_hook(slots[i], NULL), "");
	}
}
TEST_END

/******************************************************************************/
/* Automatic dumps. */

static unsigned ndumps[JE_PROF_DUMP_EXIT + 1];
static void (*during_dump)(int cause);

static void
take_dump(void *opaque, int cause, const char *text, size_t len) {
	expect_ptr_eq(opaque, ndumps, "");
	expect_true(len > 8 && memcmp(text, "heap_v2/", 8) == 0
	        && text[len - 1] == '\n',
	    "This is no dump");
	ndumps[cause]++;
	if (during_dump != NULL) {
		during_dump(cause);
	}
}

static void
dumps_start(void (*during)(int)) {
	static const je_prof_dump_hook_t hook = {take_dump, ndumps};
	memset(ndumps, 0, sizeof(ndumps));
	during_dump = during;
	swap_hook("prof.dump_hook", &hook);
}

/* Removes the dump files of a process, and counts them. */
static size_t
take_files(pid_t pid) {
	char   pattern[64];
	glob_t found;
	snprintf(pattern, sizeof(pattern), "profx_hooks.out.%d.*", (int)pid);
	if (glob(pattern, 0, NULL, &found) != 0) {
		return 0;
	}
	size_t count = found.gl_pathc;
	for (size_t i = 0; i < count; i++) {
		unlink(found.gl_pathv[i]);
	}
	globfree(&found);
	return count;
}

static void
churn(unsigned mebibytes) {
	for (unsigned i = 0; i < mebibytes; i++) {
		dallocx(mallocx(MIB, 0), 0);
	}
}

static void
set_interval(size_t bytes) {
	expect_d_eq(
	    mallctl("prof.dump_interval", NULL, NULL, &bytes, sizeof(bytes)), 0,
	    "");
}

static int
exit_code(pid_t child) {
	int status = 0;
	expect_d_eq(waitpid(child, &status, 0), child, "");
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

TEST_BEGIN(test_interval) {
	test_skip_if(!profiling_is_on());
	churn(64);
	expect_zu_eq(take_files(getpid()), 1, "With no hook there are files");

	dumps_start(NULL);
	churn(128);
	expect_u_eq(ndumps[JE_PROF_DUMP_INTERVAL], 2, "lg_prof_interval");
	set_interval(4 * MIB);
	churn(64);
	set_interval(0);
	expect_u_eq(ndumps[JE_PROF_DUMP_INTERVAL], 2 + 1 + 16, "Both");
	expect_zu_eq(take_files(getpid()), 0, "");
}
TEST_END

static void
allocate_much(int cause) {
	churn(4);
}

TEST_BEGIN(test_dumps_do_not_feed_themselves) {
	test_skip_if(!profiling_is_on());
	dumps_start(allocate_much);
	set_interval(4 * MIB);
	churn(16);
	set_interval(0);
	during_dump = NULL;
	/* lg_prof_interval may add one. */
	expect_u_ge(ndumps[JE_PROF_DUMP_INTERVAL], 4, "");
	expect_u_le(ndumps[JE_PROF_DUMP_INTERVAL], 5, "");
}
TEST_END

static void
number_the_stack(void *opaque, je_prof_trace_t *trace) {
	trace->frames[trace->len++] = ++*(uintptr_t *)opaque;
}

/* The profiler's records grow in the middle of samples, which sets off dumps. */
TEST_BEGIN(test_high_water) {
	test_skip_if(!profiling_is_on());
	static uintptr_t                      count;
	static const je_prof_backtrace_hook_t hook = {number_the_stack, &count};
	static void                          *held[1000];
	bool                                  on = true;
	size_t                                page, len = sizeof(page);
	expect_d_eq(mallctl("arenas.page", &page, &len, NULL, 0), 0, "");
	dumps_start(NULL);
	swap_hook("prof.backtrace_hook", &hook);
	expect_d_eq(mallctl("prof.gdump", NULL, NULL, &on, sizeof(on)), 0, "");
	for (int i = 0; i < 1000; i++) {
		held[i] = mallocx(page, MALLOCX_TCACHE_NONE);
	}
	on = false;
	expect_d_eq(mallctl("prof.gdump", NULL, NULL, &on, sizeof(on)), 0, "");
	swap_hook("prof.backtrace_hook", NULL);
	for (int i = 0; i < 1000; i++) {
		dallocx(held[i], 0);
	}
	expect_u_gt(ndumps[JE_PROF_DUMP_HIGH_WATER], 100, "");
	expect_zu_eq(take_files(getpid()), 0, "");
}
TEST_END

static void *
dump_elsewhere(void *result) {
	size_t len = 0;
	*(int *)result = mallctl("prof.dump_buffer", NULL, &len, NULL, 0);
	return NULL;
}

static void
dump_reset_and_fork(int cause) {
	int result;
	dump_elsewhere(&result);
	expect_d_eq(result, EDEADLK, "");
	expect_d_eq(mallctl("prof.dump", NULL, NULL, NULL, 0), EDEADLK, "");
	expect_d_eq(mallctl("prof.reset", NULL, NULL, NULL, 0), EDEADLK, "");

	/* Each of these needs the profiler's locks. */
	thd_t thread;
	thd_create(&thread, dump_elsewhere, &result);
	thd_join(thread, NULL);
	expect_d_eq(result, 0, "");
	pid_t child = fork();
	if (child == 0) {
		_exit(7);
	}
	expect_d_eq(exit_code(child), 7, "");
}

TEST_BEGIN(test_no_lock_is_held) {
	test_skip_if(!profiling_is_on());
	dumps_start(dump_reset_and_fork);
	churn(64);
	during_dump = NULL;
	expect_u_eq(ndumps[JE_PROF_DUMP_INTERVAL], 1, "");
}
TEST_END

static int exit_pipe[2];

static void
tell_parent(int cause) {
	char byte = (char)cause;
	expect_zd_eq(write(exit_pipe[1], &byte, 1), 1, "");
}

/* This leaves the hook set, so that the test's own exit writes no file. */
TEST_BEGIN(test_exit) {
	test_skip_if(!profiling_is_on());
	assert_d_eq(pipe(exit_pipe), 0, "");
	dumps_start(NULL);
	pid_t child = fork();
	if (child == 0) {
		during_dump = tell_parent;
		exit(0);
	}
	close(exit_pipe[1]);
	expect_d_eq(exit_code(child), 0, "");
	char causes[2] = {0, 0};
	expect_zd_eq(read(exit_pipe[0], causes, 2), 1, "");
	expect_d_eq(causes[0], JE_PROF_DUMP_EXIT, "");
	expect_zu_eq(take_files(child), 0, "");
}
TEST_END

/******************************************************************************/
/* Dumps that are put off, and allocations that fail. */

static unsigned ndue, nmade;

static int
count_due(void *opaque, int cause) {
	int result;
	dump_elsewhere(&result);
	if (cause == JE_PROF_DUMP_EXIT) {
		_exit(result == 0 ? 7 : 1);
	}
	expect_d_eq(result, EDEADLK, "");
	ndue += cause == JE_PROF_DUMP_INTERVAL;
	return 0;
}

static void
count_made(void *opaque, int cause, const char *text, size_t len) {
	nmade += len != 0;
}

TEST_BEGIN(test_dump_due) {
	test_skip_if(!profiling_is_on());
	static const je_prof_dump_hook_t     made = {count_made, NULL};
	static const je_prof_dump_due_hook_t due = {count_due, NULL};
	swap_hook("prof.dump_hook", &made);
	swap_hook("prof.dump_due_hook", &due);
	set_interval(4 * MIB);
	churn(8);
	set_interval(0);
	expect_true(ndue > 0 && nmade == 0, "The allocating thread has dumped");
	int cause = JE_PROF_DUMP_INTERVAL;
	mallctl("prof.dump_to_hook", NULL, NULL, &cause, sizeof(cause));
	expect_u_eq(nmade, 1, "");
	swap_hook("prof.dump_hook", NULL);
	expect_d_eq(mallctl("prof.dump_to_hook", NULL, NULL, &cause, sizeof(cause)),
	    ESRCH, "There is no hook");

	pid_t child = fork();
	if (child == 0) {
		exit(0);
	}
	expect_d_eq(exit_code(child), 7, "The hook could not dump at the exit");
	swap_hook("prof.dump_due_hook", NULL);
}
TEST_END

static volatile size_t too_much = SIZE_MAX / 2 + 1;

static void
dump_on_failure(void *count, size_t size) {
	size_t len = 0;
	expect_zu_eq(size, too_much, "");
	expect_d_eq(mallctl("prof.dump_buffer", NULL, &len, NULL, 0), 0, "");
	expect_ptr_null(mallocx(too_much, 0), "");
	++*(unsigned *)count;
}

TEST_BEGIN(test_failure_hook) {
	test_skip_if(!profiling_is_on());
	static unsigned                     count;
	static const je_prof_failure_hook_t hook = {dump_on_failure, &count};
	swap_hook("prof.failure_hook", &hook);
	void *ptr = mallocx(1, 0);
	expect_ptr_null(mallocx(too_much, 0), "");
	expect_ptr_null(rallocx(ptr, too_much, 0), "");
	dallocx(ptr, 0);
	swap_hook("prof.failure_hook", NULL);
	expect_u_eq(count, 2, "One call for each of the program's failures");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_realloc_in_place,
	    test_hook_frees_a_sample, test_bad_hooks, test_interval,
	    test_high_water, test_no_lock_is_held,
	    test_dumps_do_not_feed_themselves, test_exit, test_dump_due,
	    test_failure_hook);
}
