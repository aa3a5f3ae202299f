#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

#define NTHREADS 1000
#define NSITES 8

static void *
churn(void *arg) {
	for (size_t site = 1; site <= NSITES; site++) {
		dallocx(alloc_at(site, KIB), 0);
	}
	return NULL;
}

static size_t
count_lines(const char *text) {
	size_t n = 0;
	for (; *text == ' ' || *text == '@' || *text == 'h';
	     text = next_line(text)) {
		n++;
	}
	return n;
}

TEST_BEGIN(test_dead_threads) {
	test_skip_if(!HAVE_PROF);
	start(0);
	for (unsigned i = 0; i < NTHREADS; i++) {
		run_thread(churn, NULL);
	}
	const char *text = stock_dump();
	estimate_t  found = estimate(text, 1, NSITES);
	expect_near(found.total_objects, NTHREADS * NSITES, 0.001, "Objects");
	expect_near(found.total_bytes, NTHREADS * NSITES * KIB, 0.001, "Bytes");
	expect_true(found.bytes == 0, "Nothing is live");
	expect_zu_lt(count_lines(text), 5 * NSITES, "Dead threads are on record");

	start(0);
	expect_zu_eq(estimate(stock_dump(), 1, NSITES).stacks, 0,
	    "Totals outlived the reset");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_dead_threads);
}
