#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_names.h"
#include "jemalloc/internal/profx_unwind.h"
#include "test/profx_heap.h"

#ifdef PROFX_UNWIND
#	include "test/profx_walk.h"

/* Generated code that calls its argument, and keeps a frame pointer. */
#	ifdef __x86_64__
/* push %rbp; mov %rsp, %rbp; call *%rdi; pop %rbp; ret */
static const uint8_t framed[] = {
    0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#	else
/* stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; ret */
static const uint32_t framed[] = {
    0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#	endif

typedef void(generated_t)(void (*)(void));

static generated_t *
generate(void) {
	char *code = scratch(4096);
	memcpy(code + 64, framed, sizeof(framed));
	__builtin___clear_cache(code, code + 4096);
	assert_d_eq(mprotect(code, 4096, PROT_READ | PROT_EXEC), 0, "");
	return (generated_t *)(code + 64);
}

static generated_t *inner;

static void
through_inner(void) {
	inner(walk_take);
	NO_TAIL_CALL();
}

TEST_BEGIN(test_frame_pointers) {
	generated_t *outer = generate();
	inner = generate();
	walk_through(outer, through_inner);
	expect_true(walk_is_whole(), "The walk ends early");
	expect_zu_lt((uintptr_t)walked.vec[1] - (uintptr_t)inner, 32, "");
	expect_zu_lt((uintptr_t)walked.vec[3] - (uintptr_t)outer, 32, "");
}
TEST_END

static unsigned         nevents;
static uintptr_t        frames[WALK_MAX];
static size_t           nframes;
static je_prof_sample_t last_sample;

static void
on_event(void *opaque, const je_prof_event_t *event) {
	if (event->kind == JE_PROF_EVENT_ALLOC) {
		nevents++;
		last_sample = event->sample;
		nframes = event->nframes;
		memcpy(frames, event->frames, nframes * sizeof(frames[0]));
	}
}

static const je_prof_event_hook_t event_hook = {on_event, NULL};

static uintptr_t
frame_name(uint32_t line) {
	je_prof_name_t name = {JE_PROF_NAME_FRAME, line, "f", 1, "a.py", 4};
	return profx_name_intern_runtime(&name);
}

/* Takes the generated frame for two inlined methods. */
static profx_foreign_result_t
step(void *opaque, profx_foreign_frame_t *frame) {
	expect_true(frame->sp <= frame->fp && frame->fp < frame->readable_end, "");
	frame->names[0] = frame_name(1);
	frame->names[1] = frame_name(2);
	frame->nnames = 2;
	const uintptr_t *record = (const uintptr_t *)frame->fp;
	frame->fp = record[0];
	frame->pc = record[1];
	frame->sp = (uintptr_t)(record + 2);
	return profx_foreign_stepped;
}

static void
hook(profx_runtime_stack_t *stack) {
	profx_runtime_walk(stack, step, NULL);
	expect_d_eq(stack->end, profx_unwind_complete, "");
	stack->sps[stack->len] = stack->sps[stack->len - 1];
	stack->frames[stack->len++] = frame_name(3);
}

static void
allocate(void) {
	dallocx(mallocx(100, 0), 0);
	NO_TAIL_CALL();
}

TEST_BEGIN(test_hook_names_frames) {
	generated_t *generated = generate();
	SET("prof.event_hook", const void *, &event_hook);
	profx_runtime_set_hook(hook);
	generated(allocate);
	profx_runtime_set_hook(NULL);

	size_t at = 0;
	while (at < nframes && frames[at] != frame_name(1)) {
		at++;
	}
	assert_zu_lt(at + 3, nframes, "The step's names are missing");
	expect_true(frames[at + 1] == frame_name(2), "");
	expect_false(profx_is_name(frames[at + 2]), "");
	expect_true(frames[nframes - 1] == frame_name(3), "");
}
TEST_END

TEST_BEGIN(test_many_frames) {
	const uint32_t n = 4 * JE_PROF_NAMES_MAX;
	uintptr_t     *addresses = scratch(n * sizeof(uintptr_t));
	for (uint32_t line = 0; line < n; line++) {
		addresses[line] = frame_name(line);
	}
	for (uint32_t line = 0; line < n; line++) {
		je_prof_name_t name;
		assert_true(frame_name(line) == addresses[line], "");
		assert_false(profx_name_is_label(addresses[line]), "");
		assert_d_eq(profx_name_lookup(addresses[line], &name), 0, "");
		assert_u32_eq(name.line, line, "");
	}
	/* They take none of the program's own ids. */
	je_prof_name_t own = {JE_PROF_NAME_FRAME, 7, "f", 1, "a.py", 4};
	uintptr_t      address;
	assert_d_eq(profx_name_intern(tsd_fetch(), &own, &address), 0, "");
	expect_true(address != PROFX_NAME_TOO_MANY, "");
	expect_zu_lt(address - PROFX_NAMES_START, JE_PROF_NAMES_SIZE / 2, "");
}
TEST_END

TEST_BEGIN(test_picked_samples) {
	SET("prof.event_hook", const void *, &event_hook);
	for (size_t lg_sample = 0; lg_sample <= 20; lg_sample += 10) {
		SET("prof.reset", size_t, lg_sample);
		expect_u64_eq(
		    profx_runtime_sample_interval(), KQU(1) << lg_sample, "");
		double weight = -1 / expm1(-272.0 / (1 << lg_sample));
		/* Enough bytes for the thread's other events to fall in between. */
		for (unsigned i = 0; i < 4000; i++) {
			nevents = 0;
			profx_runtime_sample_after(8);
			void *ptr = mallocx(1, 0);
			assert_u_eq(nevents, 0, "A skipped byte was sampled");
			ptr = rallocx(ptr, 272, 0);
			assert_u_eq(nevents, 1, "The picked object was not");
			assert_true(fabs(last_sample.weight / weight - 1) < 0.01,
			    "Weight %f", last_sample.weight);
			assert_u64_eq(last_sample.usize, 272, "No size class has it");
			assert_true(profx_runtime_owns(ptr), "");
			dallocx(ptr, 0);
		}
	}
	expect_false(profx_runtime_owns(scratch(4096)), "");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_frame_pointers, test_hook_names_frames,
	    test_many_frames, test_picked_samples);
}

#else

int
main(void) {
	return test_status_skip;
}

#endif
