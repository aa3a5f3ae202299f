#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_unwind_parts.h"

#ifdef PROFX_UNWIND
#	include "test/profx_library.h"
#	include "test/profx_walk.h"

static library_t       library;
static library_image_t image;

/* No two libraries with different contents may have the same build id. */
static uint64_t
new_id(void) {
	static uint64_t last;
	return ++last;
}

static bool
walks_through_library(void) {
	walk_through(library.function, walk_take);
	return walk_is_whole();
}

static void
expect_replacement_followed(bool with_id) {
	library_function_t *previous = NULL;
	unsigned            nsame = 0;
	for (unsigned i = 0; i < 12; i++) {
		library_image_init(
		    &image, (uint8_t)(16 + i % 7 * 16), with_id ? new_id() : 0);
		library_load(&library, &image);
		expect_whole(library.function, "a library");
		nsame += library.function == previous;
		previous = library.function;
		library_unload(&library);
	}
	/* Emulators may not hand out an address twice. */
	if (LIBRARY_CAN_UNLOAD && nsame == 0) {
		test_skip("No library was loaded where the last one had been");
	}
}

TEST_BEGIN(test_another_library_at_the_same_address) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	expect_replacement_followed(true);
	expect_replacement_followed(false);
}
TEST_END

TEST_BEGIN(test_jit_code_where_a_library_was) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	library_image_init(&image, 16, new_id());
	library_load(&library, &image);
	expect_whole(library.function, "a library");
	library_unload(&library);

	char *base = (char *)library.function - LIBRARY_AT(code);
	char *page = mmap(base, 4096, PROT_READ | PROT_WRITE,
	    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ptr_eq(page, base, "The library's address is not free");
	library_code((uint8_t *)library.function, 96);
	__builtin___clear_cache(page, page + 4096);
	test_skip_if(mprotect(page, 4096, PROT_READ | PROT_EXEC) != 0);
	walk_through(library.function, walk_take);
	expect_d_eq(walked.end, profx_unwind_short, "Not marked");
	expect_u_eq(walked.len, 2, "The library's rule was used");
	munmap(page, 4096);
}
TEST_END

#	define NNESTED 8
static library_t nested[NNESTED];
static unsigned  nested_depth;

static void
nest(void) {
	if (nested_depth == 2 * NNESTED) {
		walk_and_compare();
	} else {
		nested[nested_depth++ % NNESTED].function(nest);
	}
	NO_TAIL_CALL();
}

TEST_BEGIN(test_many_libraries_in_one_stack) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	for (unsigned i = 0; i < NNESTED; i++) {
		library_image_init(
		    &image, (uint8_t)(16 + i % 7 * 16), new_id());
		library_load(&nested[i], &image);
	}
	for (unsigned round = 0; round < 2; round++) {
		nested_depth = 0;
		walk_through(nested[0].function, nest);
		expect_true(walk_is_whole(), "The walk ends early");
	}
	for (unsigned i = 0; i < NNESTED; i++) {
		library_unload(&nested[i]);
	}
}
TEST_END

/* Loads a library with a frame of 32 bytes and this FDE program. */
#	define LOAD_PROGRAM(...)                                              \
		do {                                                           \
			const uint8_t bytes[] = {__VA_ARGS__};                 \
			library_image_init(&image, 32, new_id());              \
			memset(image.tables.program, 0,                        \
			    sizeof(image.tables.program));                     \
			memcpy(image.tables.program, bytes, sizeof(bytes));    \
			library_load(&library, &image);                        \
		} while (0)

#	define EXPECT_WHOLE(what, ...)                                        \
		do {                                                           \
			LOAD_PROGRAM(__VA_ARGS__);                             \
			expect_whole(library.function, what);                  \
			library_unload(&library);                              \
		} while (0)

#	define EXPECT_SHORT(what, ...)                                        \
		do {                                                           \
			LOAD_PROGRAM(__VA_ARGS__);                             \
			walk_through(library.function, walk_take);             \
			expect_d_eq(walked.end, profx_unwind_short, what);     \
			library_unload(&library);                              \
		} while (0)

/* DW_OP_breg of the stack pointer. */
#	define SP_PLUS(offset) 0x70 + LIBRARY_SP, offset

TEST_BEGIN(test_unusual_tables) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	EXPECT_WHOLE("remembered state", 0x0e, 32, 0x0a, 0x0e, 8, 0x0b);
	EXPECT_WHOLE(
	    "signed offsets", 0x12, LIBRARY_SP, 0x7c, 0x11, LIBRARY_RA, 1);
	EXPECT_WHOLE("a later row", 0x0e, 32, 0x03, 30, 0, 0x0e, 8);
	/* sp + (3 << 3) + 20 / 2 - 2 */
	EXPECT_WHOLE("arithmetic", 0x0f, 12, SP_PLUS(0), 0x33, 0x33, 0x24, 0x22,
	    0x44, 0x32, 0x1b, 0x22, 0x32, 0x1c);
	/* sp + 32, and 1 more unless 1 < 2 */
	EXPECT_WHOLE("a branch", 0x0f, 10, SP_PLUS(32), 0x31, 0x32, 0x2d, 0x28,
	    2, 0, 0x23, 1);
	/* The return address is *(CFA - 8). */
	EXPECT_WHOLE("a value from memory", 0x0e, 32, 0x16, LIBRARY_RA, 3, 0x38,
	    0x1c, 0x06);

	/* libgcc is no judge here: it forgets what the CIE said. */
	LOAD_PROGRAM(0x0e, 32, 0x07, LIBRARY_RA, 0xc0 | LIBRARY_RA);
	expect_true(walks_through_library(), "A restored rule");
	library_unload(&library);
}
TEST_END

TEST_BEGIN(test_bad_tables) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	EXPECT_SHORT("An unknown instruction", 0x0e, 32, 0x3f);
	EXPECT_SHORT("No such register", 0x0c, 100, 32);
	EXPECT_SHORT("Nothing remembered", 0x0e, 32, 0x0b);
	EXPECT_SHORT("Too much remembered", 0x0a, 0x0a, 0x0a, 0x0a, 0x0a);
	EXPECT_SHORT("A frame that never ends", 0x0e, 0);
	EXPECT_SHORT("Its own caller", 0x0e, 32, 0x08, LIBRARY_RA);
	EXPECT_SHORT("A CFA at 16", 0x0f, 1, 0x40);
	EXPECT_SHORT("A read of NULL", 0x0f, 2, 0x30, 0x06);
	EXPECT_SHORT("An endless loop", 0x0f, 3, 0x2f, 0xfd, 0xff);
	EXPECT_SHORT("A jump outside", 0x0f, 3, 0x2f, 0, 0x70);
	EXPECT_SHORT("Division by 0", 0x0f, 3, 0x31, 0x30, 0x1b);
	EXPECT_SHORT("An empty stack", 0x0f, 1, 0x22);
	EXPECT_SHORT("An overlong expression", 0x0f, 0xff, 0x7f);
}
TEST_END

TEST_BEGIN(test_random_damage) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	sfmt_t  *rng = init_gen_rand(11);
	unsigned nwhole = 0, nshort = 0;
	for (unsigned round = 0; round < (LIBRARY_CAN_UNLOAD ? 3000 : 200);
	    round++) {
		library_image_init(&image, 32, new_id());
		uint8_t *tables = (uint8_t *)&image.tables;
		if (round % 2 == 0) {
			for (unsigned n = 1 + round % 6; n > 0; n--) {
				tables[gen_rand32_range(rng,
				    sizeof(image.tables))] = gen_rand32(rng);
			}
		} else {
			/* An expression of mostly real operations. */
			uint8_t *program = image.tables.program;
			program[0] = 0x0f;
			program[1] = 3 + gen_rand32_range(rng, 8);
			program[2] = 0x70 + LIBRARY_SP;
			for (unsigned i = 3; i < 2u + program[1]; i++) {
				program[i] = gen_rand32_range(rng, 0x38);
			}
		}
		library_load(&library, &image);
		nwhole += walks_through_library();
		nshort += walked.end == profx_unwind_short;
		assert_true(walked.len >= 2
		        && (uintptr_t)walked.vec[1]
		                - (uintptr_t)library.function
		            < sizeof(image.code),
		    "Round %u lost the frames before the damage", round);
		library_unload(&library);
	}
	expect_true(nwhole > 0 && nshort > 0, "Only %u whole and %u short",
	    nwhole, nshort);
	fini_gen_rand(rng);
}
TEST_END

TEST_BEGIN(test_loader_lock_held) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	squatter_t squatter;
	library_image_init(&image, 48, new_id());
	library_load(&library, &image);
	squatter_start(&squatter);
	expect_d_eq(in_child(walks_through_library), 0, "In a child");
	expect_true(walks_through_library(), "The walk ends early");
	squatter_stop(&squatter);
	library_unload(&library);
}
TEST_END

TEST_BEGIN(test_while_libraries_come_and_go) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	static churn_t churn;
	for (unsigned trial = 0; trial < 20; trial++) {
		churn_load(&churn);
		library_image_init(&image, 64, new_id());
		library_load(&library, &image);
		churn_start(&churn);
		while (!churn_reached(&churn, 25)) {
			memset(walk_thread.hints, 0, sizeof(walk_thread.hints));
			assert_true(walks_through_library(), "Ends early");
		}
		expect_d_eq(in_child(walks_through_library), 0, "In a child");
		churn_stop(&churn);
		library_unload(&library);
	}
}
TEST_END

TEST_BEGIN(test_finding_functions_of_libc) {
	test_skip_if(getauxval(AT_BASE) == 0);
	const char *names[] = {"_dl_find_object", "qsort", "no_such_function"};
	for (unsigned i = 0; i < 3; i++) {
		expect_ptr_eq((void *)profx_link_function(names[i]),
		    dlsym(RTLD_DEFAULT, names[i]), "%s", names[i]);
	}
}
TEST_END

static test_status_t
run_all(void) {
	return test_no_reentrancy(test_another_library_at_the_same_address,
	    test_jit_code_where_a_library_was, test_many_libraries_in_one_stack,
	    test_unusual_tables, test_bad_tables, test_random_damage,
	    test_loader_lock_held, test_while_libraries_come_and_go,
	    test_finding_functions_of_libc);
}

int
main(void) {
	alarm(300);
	/* First as on a glibc before 2.35, while nothing is cached. */
	profx_image_may_ask_loader = false;
	if (run_all() == test_status_fail) {
		return test_status_fail;
	}
	profx_image_may_ask_loader = true;
	return run_all();
}

#else

int
main(void) {
	return test_status_skip;
}

#endif
