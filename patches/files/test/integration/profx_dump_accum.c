#include "test/jemalloc_test.h"

#include "test/profx_oracle.h"

TEST_BEGIN(test_same_totals_as_stock) {
	test_skip_if(!HAVE_PROF);
	check_against_stock(0);
	check_against_stock(12);
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_same_totals_as_stock);
}
