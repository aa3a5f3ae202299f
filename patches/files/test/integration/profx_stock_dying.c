#include "test/jemalloc_test.h"

#include "test/profx_heap.h"

static pthread_key_t key;
static int           active_result, name_result, dump_result;

/* By its second round, jemalloc's own destructor has run. */
static void
destructor(void *round) {
	if (round == (void *)1) {
		pthread_setspecific(key, (void *)2);
		return;
	}
	bool        active = false;
	const char *name = "/dev/null";
	active_result = mallctl(
	    "thread.prof.active", NULL, NULL, &active, sizeof(active));
	name_result = mallctl(
	    "thread.prof.name", NULL, NULL, (void *)&name, sizeof(name));
	dump_result = mallctl(
	    "prof.dump", NULL, NULL, (void *)&name, sizeof(name));
}

static void *
allocate_and_exit(void *arg) {
	dallocx(alloc_at(1, MIB), 0);
	pthread_setspecific(key, (void *)1);
	return NULL;
}

TEST_BEGIN(test_calls_after_cleanup) {
	test_skip_if(!HAVE_PROF);
	assert_d_eq(pthread_key_create(&key, destructor), 0, "No key");
	run_thread(allocate_and_exit, NULL);
	expect_d_eq(active_result, EAGAIN, "thread.prof.active");
	expect_d_eq(name_result, ENOMEM, "thread.prof.name");
	expect_d_eq(dump_result, EFAULT, "prof.dump");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_calls_after_cleanup);
}
