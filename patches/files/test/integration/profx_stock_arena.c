#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#include <sys/resource.h>

static int gate[2];

static void *
first_allocation(void *result) {
	char byte;
	if (read(gate[0], &byte, 1) == 1) {
		*(void **)result = mallocx(16, 0);
	}
	return NULL;
}

/* The thread would get an arena of its own, if there were memory for one. */
static int
allocate_on_a_new_thread(void) {
	/* The first arena has this much to spare. */
	dallocx(mallocx(1 << 20, 0), MALLOCX_TCACHE_NONE);

	void *result = NULL;
	thd_t thread;
	if (pipe(gate) != 0) {
		return 2;
	}
	thd_create(&thread, first_allocation, &result);
	struct rlimit none = {0, 0};
	if (setrlimit(RLIMIT_AS, &none) != 0 || write(gate[1], "", 1) != 1) {
		return 2;
	}
	thd_join(thread, NULL);
	return result == NULL;
}

TEST_BEGIN(test_new_thread_without_memory) {
	expect_d_eq(in_child(allocate_on_a_new_thread), 0,
	    "The thread did not share an arena");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_new_thread_without_memory);
}
