#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#include <sys/resource.h>

/* The dump's own file takes the last descriptor, so /proc cannot be opened. */
static int
dump_with_two_descriptors(void) {
	int first = dup(2), second = dup(2);
	close(first);
	close(second);
	struct rlimit limit = {(rlim_t)second + 1, (rlim_t)second + 1};
	if (setrlimit(RLIMIT_NOFILE, &limit) != 0) {
		return 2;
	}
	const char *maps = strstr(stock_dump(), "\nMAPPED_LIBRARIES:\n");
	return maps == NULL || strstr(maps, "profx_stock_maps") == NULL;
}

TEST_BEGIN(test_maps_with_one_descriptor) {
	test_skip_if(!HAVE_PROF);
#ifndef __linux__
	test_skip("Only Linux has the fallback");
#endif
	expect_d_eq(
	    in_child(dump_with_two_descriptors), 0, "The program is not mapped");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_maps_with_one_descriptor);
}
