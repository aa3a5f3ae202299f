#include "test/jemalloc_test.h"

/*
 * Every allocation is sampled, libgcc's and the loader's too, while their locks
 * are held.  A sample that wanted one of those locks would hang these tests.
 */

#include "jemalloc/internal/profx_unwind.h"
#include "jemalloc/jemalloc_prof.h"

#if defined(PROFX_UNWIND) && defined(__GLIBC__)                                \
    && !defined(JEMALLOC_PROF_LIBUNWIND)
#	include <link.h>
#	include <sys/wait.h>
#	undef _Unwind_Backtrace
#	include <unwind.h>

/* libgcc's interface for JIT compilers. */
void __register_frame(void *frames);
void __deregister_frame(void *frames);

#	ifndef JEMALLOC_IS_MALLOC
/* Makes a prefixed jemalloc the allocator of libc and libgcc as well. */
#		define FORWARD(type, name, parameters, call)                  \
			JEMALLOC_EXPORT type libc_##name parameters __asm__(   \
			    #name);                                            \
			type libc_##name parameters {                          \
				call;                                          \
			}
FORWARD(void *, malloc, (size_t size), return malloc(size))
FORWARD(void *, calloc, (size_t n, size_t size), return calloc(n, size))
FORWARD(void *, realloc, (void *ptr, size_t size), return realloc(ptr, size))
FORWARD(void, free, (void *ptr), free(ptr))
#	endif

#	define NFDES 100

/* Tables for code that is never run: one CIE, the FDEs and a terminator. */
static struct {
	uint32_t cie_length, cie_id;
	uint8_t  cie[8];
	struct {
		uint32_t  length, cie;
		uintptr_t pc, size;
	} fdes[NFDES];
	uint32_t terminator;
} frames = {12, 0, {1, 0, 1, 0x78, 16}};

static void
register_frames(void) {
	static char code[NFDES][16];
	for (unsigned i = 0; i < NFDES; i++) {
		frames.fdes[i].length = sizeof(frames.fdes[i]) - 4;
		frames.fdes[i].cie = (uint32_t)((char *)&frames.fdes[i].cie
		    - (char *)&frames);
		frames.fdes[i].pc = (uintptr_t)code[i];
		frames.fdes[i].size = sizeof(code[i]);
	}
	__register_frame(&frames);
}

static je_prof_status_t
status(void) {
	je_prof_status_t result;
	size_t           len = sizeof(result);
	assert_d_eq(mallctl("prof.status", &result, &len, NULL, 0), 0,
	    "Cannot read prof.status");
	return result;
}

/* Whether an allocation is sampled, and gets a whole stack. */
static bool
sample(void) {
	je_prof_status_t before = status();
	void            *block = mallocx(1, 0);
	je_prof_status_t after = status();
	dallocx(block, 0);
	return after.samples > before.samples
	    && after.short_backtraces == before.short_backtraces;
}

static _Unwind_Reason_Code
count_frame(struct _Unwind_Context *context, void *count) {
	++*(unsigned *)count;
	return _URC_NO_REASON;
}

TEST_BEGIN(test_libgcc_allocates_under_its_lock) {
	for (unsigned round = 0; round < 1000; round++) {
		unsigned count = 0;
		uint64_t samples = status().samples;
		register_frames();
		_Unwind_Backtrace(count_frame, &count);
		assert_u_gt(count, 0, "libgcc found no frames");
		assert_u64_gt(status().samples, samples,
		    "libgcc's allocations are not sampled");
		__deregister_frame(&frames);
	}
	expect_true(sample(), "No whole sample");
}
TEST_END

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;

/* Until the gate opens, takes libgcc's lock and allocates by turns. */
static void *
unwind_and_allocate(void *unused) {
	while (pthread_mutex_trylock(&gate) != 0) {
		unsigned count = 0;
		_Unwind_Backtrace(count_frame, &count);
		dallocx(mallocx(1, 0), 0);
	}
	pthread_mutex_unlock(&gate);
	return NULL;
}

static void
expect_sample_in_child(void) {
	int   result;
	pid_t pid = fork();
	assert_d_ne(pid, -1, "fork() failed");
	if (pid == 0) {
		alarm(30);
		_exit(sample() ? 0 : 1);
	}
	assert_d_eq(waitpid(pid, &result, 0), pid, "waitpid() failed");
	assert_d_eq(result, 0, "A child hung, or got no whole sample");
}

TEST_BEGIN(test_fork_while_libgcc_is_locked) {
	thd_t threads[2];
	/* With frames registered, libgcc locks at each frame of a walk. */
	register_frames();
	pthread_mutex_lock(&gate);
	for (unsigned i = 0; i < 2; i++) {
		thd_create(&threads[i], unwind_and_allocate, NULL);
	}
	for (unsigned i = 0; i < 300; i++) {
		expect_sample_in_child();
	}
	pthread_mutex_unlock(&gate);
	for (unsigned i = 0; i < 2; i++) {
		thd_join(threads[i], NULL);
	}
	__deregister_frame(&frames);
}
TEST_END

static void *
sample_on_thread(void *whole) {
	*(bool *)whole = sample();
	return NULL;
}

static int
with_loader_locked(struct dl_phdr_info *info, size_t size, void *whole) {
	thd_t thread;
	thd_create(&thread, sample_on_thread, whole);
	thd_join(thread, NULL);
	return 1;
}

TEST_BEGIN(test_loader_waits_for_a_sample) {
	bool whole = false;
	dl_iterate_phdr(with_loader_locked, &whole);
	expect_true(whole, "No whole sample");
}
TEST_END

int
main(void) {
	alarm(240);
	return test_no_reentrancy(test_loader_waits_for_a_sample,
	    test_libgcc_allocates_under_its_lock,
	    test_fork_while_libgcc_is_locked);
}

#else

int
main(void) {
	return test_status_skip;
}

#endif
