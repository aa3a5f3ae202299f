#include "test/jemalloc_test.h"

#include "test/profx_oracle.h"

#include <sys/resource.h>

/* These make about 4 MB of text. */
#define NSTACKS 8000
#define NDUMPERS 3
#define NROUNDS 8

static void *blocks[NSTACKS];

static void
fill(void) {
	start(0);
	for (size_t i = 0; i < NSTACKS; i++) {
		blocks[i] = alloc_at(i + 1, 64);
	}
}

/* How many of fill()'s stacks a new dump has, or 0 if it fails. */
static size_t
dumped_stacks(void) {
	text_t text = {(char *)scratch(TEXT_MAX), 0};
	size_t n = stream(append, &text) == 0
	    ? estimate(text.bytes, 1, NSTACKS).stacks
	    : 0;
	munmap(text.bytes, TEXT_MAX);
	return n;
}

TEST_BEGIN(test_same_records_as_stock) {
	test_skip_if(!HAVE_PROF);
	check_against_stock(0);
	check_against_stock(12);
}
TEST_END

TEST_BEGIN(test_buffer_sizes) {
	test_skip_if(!HAVE_PROF);
	fill();
	char  *buf = (char *)scratch(TEXT_MAX);
	size_t needed = 0;
	expect_d_eq(mallctl("prof.dump_buffer", NULL, &needed, NULL, 0), 0,
	    "Asking for the size failed");
	expect_zu_gt(needed, 3 * MIB, "The size is too small");

	size_t capacities[] = {0, 1, 65535, 65536, needed / 2};
	for (size_t i = 0; i < sizeof(capacities) / sizeof(size_t); i++) {
		size_t len = capacities[i];
		memset(buf, '#', needed);
		expect_d_eq(mallctl("prof.dump_buffer", buf, &len, NULL, 0),
		    ENOSPC, "It cannot have fitted");
		/* Only the maps can differ from one dump to the next. */
		expect_near((double)len, needed, 0.001, "The size needed");
		expect_zu_eq(strspn(buf + capacities[i], "#"),
		    needed - capacities[i], "It wrote past the capacity");
	}

	size_t len = needed;
	int    err = ENOSPC;
	for (unsigned i = 0; i < 3 && err == ENOSPC; i++) {
		err = mallctl("prof.dump_buffer", buf, &len, NULL, 0);
	}
	expect_d_eq(err, 0, "The size that it asked for is not enough");
	expect_c_eq(buf[len - 1], '\n', "The text is cut");
	munmap(buf, TEXT_MAX);
	free_all(blocks, NSTACKS);
}
TEST_END

TEST_BEGIN(test_bad_arguments) {
	test_skip_if(!HAVE_PROF);
	je_prof_writer_t writer = {append, NULL};
	char             byte;
	size_t           len = 1;
	expect_d_eq(mallctl("prof.dump_buffer", &byte, NULL, NULL, 0), EINVAL,
	    "No length");
	expect_d_eq(mallctl("prof.dump_buffer", &byte, &len, &byte, 1), EPERM,
	    "It cannot be written");
	expect_d_eq(mallctl("prof.dump_stream", NULL, NULL, NULL, 0), EINVAL,
	    "No writer");
	expect_d_eq(mallctl("prof.dump_stream", NULL, NULL, &writer, 1), EINVAL,
	    "Wrong size");
	je_prof_visitor_t empty[2] = {{0}};
	expect_d_eq(mallctl("prof.snapshot", NULL, NULL, empty, sizeof(empty)),
	    EINVAL, "Wrong size");
	expect_d_eq(stream(NULL, NULL), EINVAL, "No function");
}
TEST_END

static int
fail_second_write(void *opaque, const void *data, size_t len) {
	return ++*(unsigned *)opaque >= 2;
}

TEST_BEGIN(test_writer_fails) {
	test_skip_if(!HAVE_PROF);
	fill();
	unsigned ncalls = 0;
	expect_d_eq(stream(fail_second_write, &ncalls), ECANCELED, "No error");
	expect_u_eq(ncalls, 2, "The writer was called after it had failed");
	expect_zu_eq(dumped_stacks(), NSTACKS, "The next dump is wrong");
	free_all(blocks, NSTACKS);
}
TEST_END

static int
free_and_dump(void *opaque, const void *data, size_t len) {
	if (((text_t *)opaque)->len == 0) {
		free_all(blocks, NSTACKS / 2);
		expect_zu_eq(dumped_stacks(), NSTACKS / 2, "The inner dump");
		free_all(blocks + NSTACKS / 2, NSTACKS / 2);
		SET("prof.reset", size_t, 0);
	}
	dallocx(alloc_at(NSTACKS + 1, MIB), 0);
	return append(opaque, data, len);
}

TEST_BEGIN(test_writer_frees_and_dumps) {
	test_skip_if(!HAVE_PROF);
	fill();
	text_t text = {(char *)scratch(TEXT_MAX), 0};
	expect_d_eq(stream(free_and_dump, &text), 0, "The outer dump failed");
	expect_zu_eq(estimate(text.bytes, 1, NSTACKS + 1).stacks, NSTACKS,
	    "The outer dump must show the heap as it was");
	munmap(text.bytes, TEXT_MAX);
}
TEST_END

static int
child_dumps(void) {
	return dumped_stacks() != NSTACKS;
}

static void *
use_every_lock(void *arg) {
	for (size_t i = 0; i < 3000; i++) {
		dallocx(alloc_at(1 + i * 5, 64), 0);
	}
	stock_dump();
	expect_d_eq(in_child(child_dumps), 0, "The child's dump is wrong");
	return NULL;
}

/* If the dump held up the other thread, this would wait for good. */
static int
wait_for_thread(void *opaque, const void *data, size_t len) {
	if (++*(unsigned *)opaque == 10) {
		run_thread(use_every_lock, NULL);
	}
	return 0;
}

TEST_BEGIN(test_blocked_writer) {
	test_skip_if(!HAVE_PROF);
	fill();
	unsigned ncalls = 0;
	expect_d_eq(stream(wait_for_thread, &ncalls), 0, "The dump failed");
	expect_u_gt(ncalls, 10, "The writer never blocked");
	free_all(blocks, NSTACKS);
}
TEST_END

static int ndumpers;

static void *
dump_often(void *arg) {
	for (unsigned i = 0; i < NROUNDS; i++) {
		expect_zu_eq(dumped_stacks(), NSTACKS,
		    "A stack that was live throughout is missing or repeated");
	}
	__atomic_fetch_sub(&ndumpers, 1, __ATOMIC_RELAXED);
	return NULL;
}

TEST_BEGIN(test_dumps_beside_changes) {
	test_skip_if(!HAVE_PROF);
	fill();
	thd_t dumpers[NDUMPERS];
	ndumpers = NDUMPERS;
	for (unsigned i = 0; i < NDUMPERS; i++) {
		thd_create(&dumpers[i], dump_often, NULL);
	}
	for (size_t round = 0; __atomic_load_n(&ndumpers, __ATOMIC_RELAXED) > 0;
	     round++) {
		static void *others[2000];
		for (size_t i = 0; i < 2000; i++) {
			others[i] = alloc_at(NSTACKS + 1 + round + i, 64);
		}
		if (round < NROUNDS) {
			expect_d_eq(in_child(child_dumps), 0, "In the child");
		}
		free_all(others, 2000);
	}
	for (unsigned i = 0; i < NDUMPERS; i++) {
		thd_join(dumpers[i], NULL);
	}
	free_all(blocks, NSTACKS);
}
TEST_END

static int
dump_with_no_descriptor(void) {
	text_t        text = {(char *)scratch(TEXT_MAX), 0};
	struct rlimit none = {0, 0};
	if (setrlimit(RLIMIT_NOFILE, &none) != 0 || stream(append, &text) != 0) {
		return 2;
	}
	const char *maps = strstr(text.bytes, "\nMAPPED_LIBRARIES:\n");
	for (const char *line = next_line(maps + 1); *line != '\0';
	     line = next_line(line)) {
		char     *end;
		uintptr_t low = (uintptr_t)strtoull(line, &end, 16);
		uintptr_t high = (uintptr_t)strtoull(end + 1, NULL, 16);
		uintptr_t code = (uintptr_t)dump_with_no_descriptor;
		if (low <= code && code < high) {
			return strstr(line, "profx_dump\n") == NULL;
		}
	}
	return 3;
}

TEST_BEGIN(test_no_descriptor) {
	test_skip_if(!HAVE_PROF);
#ifndef __linux__
	test_skip("Only Linux has the fallback");
#endif
	expect_d_eq(in_child(dump_with_no_descriptor), 0, "No mapping for us");
}
TEST_END

static int buffer_result, stream_result;

static void
dump_in_hook(void **vec, unsigned *len, unsigned max_len) {
	size_t size = 0;
	buffer_result = mallctl("prof.dump_buffer", NULL, &size, NULL, 0);
	stream_result = stream(append, NULL);
	site_backtrace(vec, len, max_len);
}

TEST_BEGIN(test_from_a_hook) {
	test_skip_if(!HAVE_PROF);
	start(0);
	SET("experimental.hooks.prof_backtrace", backtrace_hook_t, dump_in_hook);
	dallocx(alloc_at(1, 1), 0);
	expect_d_eq(buffer_result, EDEADLK, "prof.dump_buffer");
	expect_d_eq(stream_result, EDEADLK, "prof.dump_stream");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_same_records_as_stock,
	    test_buffer_sizes,
	    test_bad_arguments,
	    test_writer_fails,
	    test_writer_frees_and_dumps,
	    test_blocked_writer,
	    test_dumps_beside_changes,
	    test_no_descriptor,
	    test_from_a_hook);
}
