#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/jemalloc_prof.h"

#include <sys/mman.h>

/*
 * A snapshot asks for memory only between its steps, with no lock held.  These
 * tests step in at each such point: to refuse, or to change the heap.
 */

/* Enough of each that its part of a snapshot takes several steps. */
#define NSTACKS 600
#define NTHREADS 600
#define NOBJECTS (NSTACKS + NTHREADS)
#define DEPTH 20

static void     *objects[NOBJECTS];
static uintptr_t next_stack;

static void
fake_backtrace(void *opaque, je_prof_trace_t *trace) {
	for (unsigned i = 0; i < DEPTH; i++) {
		trace->frames[trace->len++] = 0x1000 + 16 * next_stack + i;
	}
}

static void
set(const char *name, void *value, size_t size) {
	assert_d_eq(mallctl(name, NULL, NULL, value, size), 0, "%s", name);
}

static void
set_active(bool active) {
	set("prof.active", &active, sizeof(active));
}

static void *
allocate(void *slot) {
	*(void **)slot = mallocx(8, 0);
	return NULL;
}

/* Some stacks of one thread, and one stack of many threads that are gone. */
static void
fill(unsigned nstacks) {
	static const je_prof_backtrace_hook_t hook = {fake_backtrace, NULL};
	const je_prof_backtrace_hook_t       *pointer = &hook;
	set("prof.backtrace_hook", &pointer, sizeof(pointer));
	set("prof.reset", NULL, 0);
	set_active(true);
	for (unsigned i = 0; i < nstacks; i++) {
		next_stack = i + 1;
		allocate(&objects[i]);
	}
	next_stack = 0;
	for (unsigned i = NSTACKS; i < NOBJECTS; i++) {
		thd_t thd;
		thd_create(&thd, allocate, &objects[i]);
		thd_join(thd, NULL);
	}
	set_active(false);
}

static void
free_from(unsigned first) {
	for (unsigned i = first; i < NOBJECTS; i++) {
		if (objects[i] != NULL) {
			dallocx(objects[i], 0);
			objects[i] = NULL;
		}
	}
}

/******************************************************************************/
/* Pages that are counted, and that fault on either side. */

static unsigned nmaps, target;
static size_t   mapped;
/* Runs at the call numbered target, and returns whether to refuse it. */
static bool (*step_in)(void);

static void *
guarded_map(size_t size) {
	if (nmaps++ == target && step_in()) {
		return NULL;
	}
	size_t whole = PAGE_CEILING(size);
	char  *pages = (char *)mmap(NULL, whole + 2 * PAGE, PROT_NONE,
	     MAP_PRIVATE | MAP_ANON, -1, 0);
	assert_ptr_ne(pages, MAP_FAILED, "Cannot map");
	assert_d_eq(mprotect(pages + PAGE, whole, PROT_READ | PROT_WRITE), 0,
	    "Cannot protect");
	mapped += whole;
	return pages + PAGE;
}

static void
guarded_unmap(void *pages, size_t size) {
	mapped -= PAGE_CEILING(size);
	munmap((char *)pages - PAGE, PAGE_CEILING(size) + 2 * PAGE);
}

/******************************************************************************/
/* Each kind of snapshot returns its error, and counts the objects in it. */

static uint64_t nseen;
static unsigned ncalls, cancel_at;
static char     text[4 << 20];
static size_t   text_len;

static int
called(void) {
	return ncalls++ == cancel_at;
}

static int
counted_text(int err) {
	if (err == 0) {
		assert_zu_lt(text_len, sizeof(text), "The text is too long");
		text[text_len] = '\0';
		assert_ptr_not_null(
		    strstr(text, "\nMAPPED_LIBRARIES:\n"), "The text is cut");
		nseen = strtoull(strstr(text, "t*: ") + 4, NULL, 10);
	}
	return err;
}

static int
take_buffer(void) {
	text_len = sizeof(text);
	return counted_text(
	    mallctl("prof.dump_buffer", text, &text_len, NULL, 0));
}

static int
append(void *opaque, const void *data, size_t len) {
	assert_zu_lt(text_len + len, sizeof(text), "The text is too long");
	memcpy(text + text_len, data, len);
	text_len += len;
	return called();
}

static int
take_stream(void) {
	je_prof_writer_t writer = {append, NULL};
	text_len = 0;
	return counted_text(
	    mallctl("prof.dump_stream", NULL, NULL, &writer, sizeof(writer)));
}

static int automatic_err;

static void
on_dump(void *opaque, int cause, const char *data, size_t len) {
	automatic_err = data == NULL ? ENOMEM : 0;
	if (data != NULL) {
		append(NULL, data, len);
	}
}

static int
take_automatic(void) {
	static const je_prof_dump_hook_t hook = {on_dump, NULL};
	const je_prof_dump_hook_t       *pointer = &hook;
	set("prof.dump_hook", &pointer, sizeof(pointer));
	text_len = 0;
	automatic_err = -1;
	set_active(true);
	prof_idump(tsd_tsdn(tsd_fetch()));
	set_active(false);
	return counted_text(automatic_err);
}

static int
on_status(void *opaque, const je_prof_status_t *status) {
	return called();
}

static int
on_mapping(void *opaque, const je_prof_mapping_t *mapping) {
	return called();
}

static int
on_thread(void *opaque, uint64_t thread, const char *name) {
	return called();
}

static int
on_stack(void *opaque, const je_prof_stack_t *stack) {
	return called();
}

static int
on_peak(void *opaque, const je_prof_counts_t *peak) {
	return called();
}

static int
on_live(void *opaque, uint64_t thread, const je_prof_counts_t *live) {
	nseen += live->samples;
	return called();
}

static int
on_counted_sample(void *opaque, const je_prof_sample_t *sample) {
	nseen++;
	return called();
}

static int
take_stacks(void) {
	je_prof_visitor_t visitor = {NULL, on_status, on_mapping, on_thread,
	    on_stack, on_peak, on_live, NULL};
	return mallctl("prof.snapshot", NULL, NULL, &visitor, sizeof(visitor));
}

static int
take_samples(void) {
	je_prof_visitor_t visitor = {NULL, on_status, on_mapping, on_thread,
	    on_stack, NULL, NULL, on_counted_sample};
	return mallctl("prof.snapshot", NULL, NULL, &visitor, sizeof(visitor));
}

typedef int(kind_t)(void);
static kind_t *const kinds[] = {
    take_buffer, take_stream, take_automatic, take_stacks, take_samples};
#define NKINDS (sizeof(kinds) / sizeof(kinds[0]))
#define NEVER UINT_MAX

static int
take(kind_t *kind, unsigned at_map, unsigned at_call) {
	profx_map = guarded_map;
	profx_unmap = guarded_unmap;
	nseen = nmaps = ncalls = 0;
	target = at_map;
	cancel_at = at_call;
	size_t records = profx_allocated();
	int    err = kind();
	expect_zu_eq(mapped, 0, "Pages leaked");
	expect_zu_le(profx_allocated(), records, "Records leaked");
	return err;
}

static void
expect_whole(kind_t *kind, uint64_t nobjects) {
	expect_d_eq(take(kind, NEVER, NEVER), 0, "It should work");
	expect_u64_eq(nseen, nobjects, "Objects are missing");
}

/******************************************************************************/

static bool
refuse(void) {
	return true;
}

TEST_BEGIN(test_out_of_memory_at_every_point) {
	test_skip_if(!config_prof);
	fill(NSTACKS);
	step_in = refuse;
	for (unsigned k = 0; k < NKINDS; k++) {
		expect_whole(kinds[k], NOBJECTS);
		unsigned npoints = nmaps;
		expect_u_ge(npoints, 6, "Too few steps to be a test");
		for (unsigned point = 0; point < npoints; point++) {
			int err = take(kinds[k], point, NEVER);
			/* The length of the process's map is not ours to fix. */
			if (nmaps <= point) {
				continue;
			}
			expect_d_eq(err, ENOMEM, "Kind %u, map %u", k, point);
			expect_u_eq(ncalls, 0, "A part was handed out");
			expect_whole(kinds[k], NOBJECTS);
		}
	}
	free_from(0);
}
TEST_END

TEST_BEGIN(test_cancelled) {
	test_skip_if(!config_prof);
	fill(NSTACKS);
	kind_t *const cancellable[] = {take_stream, take_stacks, take_samples};
	for (unsigned k = 0; k < 3; k++) {
		expect_whole(cancellable[k], NOBJECTS);
		unsigned n = ncalls;
		for (unsigned call = 0; call + 1 < n; call += 1 + call / 2) {
			expect_d_eq(take(cancellable[k], NEVER, call),
			    ECANCELED, "Kind %u, call %u", k, call);
			expect_u_eq(ncalls, call + 1, "It went on");
		}
		expect_whole(cancellable[k], NOBJECTS);
	}
	free_from(0);
}
TEST_END

/* Takes away the row or thread at which the snapshot means to go on. */
static bool
free_most(void) {
	free_from(NSTACKS + 1);
	return false;
}

TEST_BEGIN(test_heap_shrinks_at_every_point) {
	test_skip_if(!config_prof);
	const unsigned few = 10;
	step_in = free_most;
	for (unsigned point = 0;; point++) {
		/* With few others, a step ends inside the shared stack. */
		fill(few);
		expect_d_eq(take(take_stacks, point, NEVER), 0, "Map %u", point);
		bool reached = nmaps > point;
		expect_u64_gt(nseen, few, "A lasting object is missing");
		expect_u64_le(nseen, few + NTHREADS, "One is there twice");
		expect_whole(take_stacks, few + (reached ? 1 : NTHREADS));
		free_from(0);
		if (!reached) {
			break;
		}
	}
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_out_of_memory_at_every_point,
	    test_cancelled, test_heap_shrinks_at_every_point);
}
