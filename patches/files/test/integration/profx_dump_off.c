#include "test/jemalloc_test.h"

#include "test/profx_oracle.h"

TEST_BEGIN(test_errors_say_why) {
	bool on = false;
	if (HAVE_PROF) {
		GET("opt.prof", on);
	}
	test_skip_if(on);
	int    expected = HAVE_PROF ? ENOTSUP : ENOSYS;
	size_t len = 0;
	expect_d_eq(mallctl("prof.dump_buffer", NULL, &len, NULL, 0), expected,
	    "Wrong error from prof.dump_buffer");
	expect_d_eq(
	    stream(append, NULL), expected, "Wrong error from prof.dump_stream");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_errors_say_why);
}
