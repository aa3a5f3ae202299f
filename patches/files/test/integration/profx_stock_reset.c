#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#define NROUNDS 60
#define NTHREADS 64

static void *volatile blocks[NTHREADS];
static int           done;

static void *
allocate_and_exit(void *arg) {
	blocks[(size_t)arg] = alloc_at(1, 64 * KIB);
	return NULL;
}

static void *
reset_once(void *arg) {
	__atomic_store_n(&done, 1, __ATOMIC_RELEASE);
	SET("prof.reset", size_t, 0);
	return NULL;
}

/*
 * A reset holds tdatas_mtx while it goes through the threads, so a free that
 * comes meanwhile waits with its tdata empty, until the reset gets to it.
 */
TEST_BEGIN(test_reset_meets_free) {
	test_skip_if(!HAVE_PROF);
	start(0);
	for (unsigned round = 0; round < NROUNDS; round++) {
		for (size_t i = 0; i < NTHREADS; i++) {
			run_thread(allocate_and_exit, (void *)i);
		}
		expect_near(estimate(stock_dump(), 1, 1).objects, NTHREADS, 0.01,
		    "Live objects");
		thd_t resetter;
		__atomic_store_n(&done, 0, __ATOMIC_RELAXED);
		thd_create(&resetter, reset_once, NULL);
		while (!__atomic_load_n(&done, __ATOMIC_ACQUIRE)) {
		}
		for (size_t i = NTHREADS; i > 0; i--) {
			dallocx(blocks[i - 1], 0);
		}
		thd_join(resetter, NULL);
	}
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_reset_meets_free);
}
