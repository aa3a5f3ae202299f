#include "test/jemalloc_test.h"

#ifdef __GLIBC__
#	include <ucontext.h>
#endif

#include "test/profx_names.h"

#define NOINLINE __attribute__((noinline))

/* The stack of the latest sample, leaf first. */
static uintptr_t stack[1024];
static size_t    nstack;

static je_prof_context_t *context;

static void
note(void *opaque, const je_prof_event_t *event) {
	if (event->kind == JE_PROF_EVENT_ALLOC) {
		nstack = event->nframes;
		memcpy(stack, event->frames, nstack * sizeof(stack[0]));
	}
}

static void
start(void) {
	static const je_prof_event_hook_t hook = {note, NULL};
	size_t                            len = sizeof(context);
	swap_hook("prof.event_hook", &hook);
	assert_d_eq(
	    mallctl("thread.prof.context", &context, &len, NULL, 0), 0, "");
	expect_u_eq(context->len, 0, "The context starts empty");
}

static NOINLINE void
sample(void) {
	nstack = 0;
	dallocx(mallocx(1, 0), 0);
	assert_zu_gt(nstack, 0, "No sample");
}

static NOINLINE void
sample_at_depth(unsigned depth) {
	if (depth == 0) {
		sample();
	} else {
		sample_at_depth(depth - 1);
	}
	__asm__ __volatile__("");
}

/* The stack from its root: names, and "*" for each run of native frames. */
static const char *
outline(void) {
	static char text[8192];
	size_t      len = 0;
	bool        in_run = false;
	for (size_t i = nstack; i-- > 0;) {
		je_prof_name_t name;
		bool           native = lookup(stack[i], &name) != 0;
		if (native && in_run) {
			continue;
		}
		in_run = native;
		size_t size = native ? 1 : name.name_len;
		memcpy(text + len, native ? "*" : name.name, size);
		len += size;
		text[len++] = ';';
	}
	text[len - 1] = '\0';
	return text;
}

static bool
unwinder_is_builtin(void) {
	const char *name = "";
	size_t      len = sizeof(name);
	mallctl("opt.prof_unwinder", (void *)&name, &len, NULL, 0);
	return strcmp(name, "builtin") == 0;
}

static size_t
index_of(uintptr_t address) {
	size_t i = 0;
	while (i < nstack && stack[i] != address) {
		i++;
	}
	expect_zu_lt(i, nstack, "The frame is not in the stack");
	return i;
}

TEST_BEGIN(test_names) {
	test_skip_if(!profiling_is_on());
	je_prof_name_t name = {JE_PROF_NAME_FRAME, 7, "load", 4, "a.lua", 5};
	je_prof_name_t found;
	uintptr_t      address;
	size_t         len = sizeof(address);
#define INTERN() mallctl("prof.name_intern", &address, &len, &name, sizeof(name))
	expect_d_eq(INTERN(), 0, "");
	/* Tools subtract 1 from return addresses. */
	assert_d_eq(lookup(address - 1, &found), 0, "");
	expect_true(found.line == 7 && found.name_len == 4
	        && found.detail_len == 5 && memcmp(found.name, "load", 4) == 0
	        && memcmp(found.detail, "a.lua", 5) == 0,
	    "The name has changed");

	expect_true(frame("a") == frame("a"), "");
	expect_true(frame("a") != frame("b"), "");
	expect_true(frame("a") != intern(JE_PROF_NAME_LABEL, "a", ""), "");
	expect_d_eq(lookup((uintptr_t)&address, &found), ESRCH, "");

	name.name_len = JE_PROF_NAME_LEN_MAX + 1;
	expect_d_eq(INTERN(), ENAMETOOLONG, "");
	name.name_len = 4;
	name.kind = 2;
	expect_d_eq(INTERN(), EINVAL, "");
	name.kind = JE_PROF_NAME_FRAME;
	name.name = NULL;
	expect_d_eq(INTERN(), EINVAL, "");
#undef INTERN
}
TEST_END

static uintptr_t into_outer;

static NOINLINE void
inner(void) {
	char anchor = 0;
	into_outer = (uintptr_t)__builtin_return_address(0);
	je_prof_push(context, frame("inner"), &anchor);
	sample();
	je_prof_pop(context);
}

static NOINLINE void
outer(void) {
	char anchor = 0;
	je_prof_push(context, frame("outer"), &anchor);
	inner();
	je_prof_pop(context);
}

TEST_BEGIN(test_call_order) {
	test_skip_if(!profiling_is_on() || !unwinder_is_builtin());
	start();
	je_prof_push(context, frame("root"), NULL);
	je_prof_push(context, 0, NULL);
	je_prof_push(context, intern(JE_PROF_NAME_LABEL, "tenant", "a"), NULL);
	outer();
	expect_str_eq(outline(), "tenant;root;*;outer;*;inner;*", "");
	size_t at = index_of(into_outer);
	expect_zu_eq(index_of(frame("outer")), at - 1, "outer() calls it");
	expect_zu_eq(index_of(frame("inner")), at - 3, "inner() calls it");

	context->base = context->len;
	sample();
	expect_str_eq(outline(), "*", "Entries before the base are hidden");
	context->base = 0;
	for (int i = 0; i < 4; i++) {
		je_prof_pop(context);
	}
	sample();
	expect_str_eq(outline(), "*", "One pop too many does no harm");
}
TEST_END

TEST_BEGIN(test_truncated) {
	test_skip_if(!profiling_is_on());
	start();
	char anchor = 0;
	sample_at_depth(300);
	expect_str_eq(outline(), "[truncated];*", "");
	je_prof_push(context, frame("kept"), &anchor);
	sample_at_depth(300);
	expect_str_eq(outline(), "kept;[truncated];*", "");
	je_prof_pop(context);
}
TEST_END

TEST_BEGIN(test_full_context) {
	test_skip_if(!profiling_is_on());
	start();
	for (int i = 0; i < JE_PROF_CONTEXT_MAX + 10; i++) {
		je_prof_push(context, frame("f"), NULL);
	}
	sample_at_depth(300);
	const char *text = outline();
	for (int i = 0; i < JE_PROF_CONTEXT_MAX; i++, text += 2) {
		assert_d_eq(strncmp(text, "f;", 2), 0, "Frame %d is lost", i);
	}
	expect_str_eq(text, "[more named frames];[truncated];*", "");

	context->base = context->len;
	sample();
	expect_ptr_null(strstr(outline(), "more"), "All of it is hidden");
	context->len = context->base = 0;
}
TEST_END

static uint64_t
times_reached(const char *name, const char *cause) {
	je_prof_limit_t limit;
	size_t          len = sizeof(limit);
	for (size_t i = 0; mallctl("prof.limit", &limit, &len, &i, sizeof(i)) == 0;
	     i++) {
		if (strcmp(limit.name, name) == 0 && limit.cause_len == strlen(cause)
		    && memcmp(limit.cause, cause, limit.cause_len) == 0) {
			return limit.count;
		}
	}
	return 0;
}

TEST_BEGIN(test_deep_context) {
	test_skip_if(!profiling_is_on());
	start();
	static je_prof_entry_t  more[200];
	je_prof_deep_context_t *deep;
	size_t                  len = sizeof(deep);
	assert_d_eq(mallctl("thread.prof.deep_context", &deep, &len, NULL, 0), 0, "");
	expect_ptr_eq(&deep->head, context, "It is the same context");
	deep->more = more;
	deep->more_max = 200;
	uint64_t before = times_reached("context_depth", "");

	uintptr_t inner = intern(JE_PROF_NAME_LABEL, "tenant", "inner");
	je_prof_deep_push(deep, intern(JE_PROF_NAME_LABEL, "tenant", "outer"), NULL);
	je_prof_deep_push(deep, frame("first"), NULL);
	for (int i = 0; i < 200; i++) {
		je_prof_deep_push(deep, i == 99 ? intern(JE_PROF_NAME_LABEL, "zone", "z")
		                              : frame("f"), NULL);
	}
	je_prof_deep_push(deep, inner, NULL);
	je_prof_deep_push(deep, frame("last"), NULL);
	sample();
	expect_d_eq(strncmp(outline(), "zone;tenant;first;f;", 20), 0, "");
	expect_ptr_not_null(strstr(outline(), "f;[more named frames];f;"), "");
	expect_ptr_not_null(strstr(outline(), "f;last;*"), "");
	index_of(inner);
	expect_u64_eq(times_reached("context_depth", ""), before + 1, "");

	/* je_prof_push() takes no stale entry for its own. */
	je_prof_deep_pop(deep);
	je_prof_push(context, frame("shallow"), NULL);
	sample();
	expect_ptr_not_null(strstr(outline(), "f;[more named frames];*"), "");
	context->len = 100000;
	sample();
	expect_ptr_not_null(strstr(outline(), "[more named frames];*"), "");
	context->len = 0;
	deep->more = NULL;
	deep->more_max = 0;
}
TEST_END

#ifdef __GLIBC__
static ucontext_t        scheduler, fiber;
static je_prof_context_t fibers_names;

static void
resume(void) {
	je_prof_context_t own = *context;
	*context = fibers_names;
	swapcontext(&scheduler, &fiber);
	fibers_names = *context;
	*context = own;
}

static void
run_fiber(void) {
	je_prof_push(context, frame("fiber"), NULL);
	swapcontext(&fiber, &scheduler);
	sample();
	je_prof_pop(context);
}

TEST_BEGIN(test_fiber) {
	test_skip_if(!profiling_is_on());
	start();
	static char memory[1 << 18];
	getcontext(&fiber);
	fiber.uc_stack.ss_sp = memory;
	fiber.uc_stack.ss_size = sizeof(memory);
	fiber.uc_link = &scheduler;
	makecontext(&fiber, run_fiber, 0);
	resume();
	je_prof_push(context, frame("scheduler"), NULL);
	sample();
	expect_str_eq(outline(), "scheduler;*", "");
	resume();
	expect_d_eq(strncmp(outline(), "fiber;", 6), 0, "%s", outline());
	expect_ptr_null(strstr(outline(), "scheduler"), "");
	je_prof_pop(context);
}
TEST_END
#else
TEST_BEGIN(test_fiber) {
	test_skip("The C library has no ucontext");
}
TEST_END
#endif

static void
no_frames(void **vec, unsigned *len, unsigned max_len) {
	*len = 0;
}

TEST_BEGIN(test_empty) {
	test_skip_if(!profiling_is_on());
	start();
	const char *slot = "experimental.hooks.prof_backtrace";
	void       *old = swap_hook(slot, (void *)(uintptr_t)no_frames);
	void       *held = mallocx(1, 0);
	swap_hook(slot, old);
	expect_str_eq(outline(), "[no stack]", "");

	static char text[1 << 20];
	size_t      len = sizeof(text) - 1;
	expect_d_eq(mallctl("prof.dump_buffer", text, &len, NULL, 0), 0, "");
	expect_ptr_not_null(strstr(text, "\n@ 0x"), "");
	expect_ptr_null(strstr(text, "\n@\n"), "jeprof misreads a bare @");
	dallocx(held, 0);
}
TEST_END

/* Follows a script: w walks, n adds a name, and f fills all the room. */
static void
scripted(void *opaque, je_prof_trace_t *trace) {
	for (const char *step = *(const char **)opaque; *step != '\0'; step++) {
		if (*step == 'w') {
			trace->walk(trace);
		} else if (*step == 'n') {
			trace->frames[trace->len++] = frame("hook");
		}
		while (*step == 'f' && trace->len < trace->capacity) {
			trace->frames[trace->len++] = 0x1000;
		}
	}
}

TEST_BEGIN(test_backtrace_hook) {
	test_skip_if(!profiling_is_on() || !unwinder_is_builtin());
	start();
	static const char                    *script;
	static const je_prof_backtrace_hook_t hook = {scripted, &script};
	static const char *const cases[][2] = {{"w", "l;own;*"},
	    {"wn", "l;hook;own;*"}, {"nw", "l;own;*;hook"},
	    {"n", "l;own;hook"}, {"", "l;own;[no stack]"},
	    {"f", "l;own;[truncated];*"}, {"fw", "l;own;[truncated];*"},
	    {"wf", "l;*;own;*"}};
	je_prof_push(context, intern(JE_PROF_NAME_LABEL, "l", "1"), NULL);
	je_prof_push(context, frame("own"), NULL);
	sample();
	size_t plain = nstack;
	for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
		script = cases[i][0];
		swap_hook("prof.backtrace_hook", &hook);
		sample();
		swap_hook("prof.backtrace_hook", NULL);
		expect_str_eq(outline(), cases[i][1], "Script %s", script);
		if (i == 0) {
			expect_zu_eq(nstack, plain, "The hook is in the stack");
		}
	}
	context->len = 0;
}
TEST_END

static bool
is_mark(uintptr_t address) {
	je_prof_name_t name;
	assert_d_eq(lookup(address, &name), 0, "");
	const char *text = name.kind == JE_PROF_NAME_FRAME ? name.name : name.detail;
	size_t      len = name.kind == JE_PROF_NAME_FRAME ? name.name_len
	                                                  : name.detail_len;
	return len != 0 && text[len - 1] == ']';
}

TEST_BEGIN(test_too_many_names) {
	test_skip_if(!profiling_is_on());
	uintptr_t first = frame("first");
	char      key[32], text[32];
	/* Each flood gets less, so that many of them still leave room. */
	for (int flood = 0; flood < 8; flood++) {
		snprintf(key, sizeof(key), "id_%c", 'a' + flood);
		for (int i = 0; i < JE_PROF_NAMES_MAX + 10; i++) {
			snprintf(text, sizeof(text), "%s/%d", key, i);
			bool marked = is_mark(frame(text));
			marked &= is_mark(intern(JE_PROF_NAME_LABEL, key, text));
			assert_true(i < JE_PROF_NAMES_MAX || marked, "No limit");
			assert_true(flood > 0 || i > 32000 || !marked, "Too early");
		}
		expect_u64_gt(times_reached("label_values", key), 0, "");
	}
	expect_u64_gt(times_reached("frame_names", "id_a/"), 0, "");
	for (int i = 0; i < 500; i++) {
		snprintf(text, sizeof(text), "tenant %d", i);
		assert_false(is_mark(frame(text)), "");
		assert_false(is_mark(intern(JE_PROF_NAME_LABEL, "tenant", text)), "");
	}
	expect_u64_eq(times_reached("label_values", "tenant"), 0, "");

	/* Floods with no digits: at the end, in the middle, and all through. */
	static const char *const around[][2] = {
	    {"GET /user/", ""}, {"GET /shop/", "/cart/items"}, {"", ""}};
	for (int flood = 0; flood < 3; flood++) {
		for (int i = 0; i < JE_PROF_NAMES_MAX + 10; i++) {
			snprintf(text, sizeof(text), "%s%c%c%c%c%s", around[flood][0],
			    'a' + i % 26, 'a' + i / 26 % 26, 'a' + i / 676 % 26,
			    'a' + i / 17576, around[flood][1]);
			bool marked = is_mark(frame(text));
			assert_true(i < JE_PROF_NAMES_MAX || marked, "No limit");
		}
	}
	expect_u64_gt(times_reached("frame_names", "GET /user/"), 0, "");
	expect_u64_gt(times_reached("frame_names", "GET /shop/"), 0, "");
	expect_false(is_mark(frame("POST /upload")), "");
	expect_false(is_mark(frame("GET /orders/new")), "");
	expect_false(is_mark(frame("Cart.add")), "");

	/* A flood of keys leaves room for those that there are. */
	for (int i = 0; i < 4 * JE_PROF_NAMES_MAX; i++) {
		snprintf(key, sizeof(key), "%d", i);
		intern(JE_PROF_NAME_LABEL, key, "v");
	}
	expect_true(is_mark(intern(JE_PROF_NAME_LABEL, "one more", "v")), "");
	expect_false(is_mark(intern(JE_PROF_NAME_LABEL, "zone", "new")), "");
	expect_true(frame("first") == first, "Earlier names stay");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_names, test_call_order, test_truncated,
	    test_full_context, test_deep_context, test_fiber, test_empty,
	    test_backtrace_hook, test_too_many_names);
}
