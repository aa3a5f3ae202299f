#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#define NBLOCKS 10000

static void *blocks[2][NBLOCKS];
static int   stage;

static void
wait_for(int wanted) {
	while (__atomic_load_n(&stage, __ATOMIC_ACQUIRE) != wanted) {
		usleep(100);
	}
}

static void
fill(size_t site) {
	for (unsigned i = 0; i < NBLOCKS; i++) {
		blocks[site - 1][i] = alloc_at(site, 4 * KIB);
	}
}

static void *
bystander(void *arg) {
	dallocx(alloc_at(0, 1), 0);
	__atomic_store_n(&stage, 1, __ATOMIC_RELEASE);
	wait_for(2);
	fill(2);
	return NULL;
}

TEST_BEGIN(test_threads_follow_a_reset) {
	test_skip_if(!HAVE_PROF);
	thd_t thread;
	dallocx(alloc_at(0, 1), 0);
	thd_create(&thread, bystander, NULL);
	wait_for(1);
	start(12);
	__atomic_store_n(&stage, 2, __ATOMIC_RELEASE);
	fill(1);
	thd_join(thread, NULL);

	const char *text = stock_dump();
	for (size_t site = 1; site <= 2; site++) {
		expect_near(estimate(text, site, site).bytes, NBLOCKS * 4 * KIB,
		    0.05, "Bytes");
		free_all(blocks[site - 1], NBLOCKS);
	}
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_threads_follow_a_reset);
}
