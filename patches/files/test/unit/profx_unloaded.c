#include "test/jemalloc_test.h"

#include "jemalloc/internal/prof_sys.h"
#include "jemalloc/internal/profx_backtrace.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_unwind_parts.h"

#ifdef PROFX_UNWIND
#	include "test/profx_library.h"

#	define MIB ((size_t)1 << 20)
#	define NLIBRARIES 3

/* Library i leaks i + 1 MiB.  All but the last are unloaded. */
static library_t libraries[NLIBRARIES];
static void     *leaked[NLIBRARIES];
/* Volatile, so that no loop is unrolled into calls from different places. */
static volatile unsigned turn;

static void
leak(void) {
	leaked[turn] = mallocx((turn + 1) * MIB, 0);
}

/* Returns whether the libraries all had one address. */
static bool
leak_from_each(bool with_id) {
	static uint64_t last_id;
	for (turn = 0; turn < NLIBRARIES; turn++) {
		library_image_t image;
		library_image_init(&image, 16, with_id ? ++last_id : 0);
		library_load(&libraries[turn], &image);
		libraries[turn].function(leak);
		if (turn != NLIBRARIES - 1) {
			library_unload(&libraries[turn]);
		}
	}
	return libraries[NLIBRARIES - 2].function
	    == libraries[NLIBRARIES - 1].function;
}

static void
clean_up(void) {
	library_unload(&libraries[NLIBRARIES - 1]);
	for (unsigned i = 0; i < NLIBRARIES; i++) {
		dallocx(leaked[i], 0);
	}
}

/******************************************************************************/
/* What a dump of any kind says. */

static struct {
	struct {
		uint64_t start, limit;
		char     path[256];
	} mappings[64];
	unsigned nmappings;
	/* The stack at hand. */
	uint64_t frames[256];
	size_t   nframes;
	/* Bytes under each library, and under the one that stands for any. */
	uint64_t bytes[NLIBRARIES + 1];
} found;

static int
add_mapping(void *opaque, const je_prof_mapping_t *mapping) {
	assert_u_lt(found.nmappings, 64, "Too many mappings");
	found.mappings[found.nmappings].start = mapping->start;
	found.mappings[found.nmappings].limit = mapping->limit;
	malloc_snprintf(
	    found.mappings[found.nmappings++].path, 256, "%s", mapping->path);
	return 0;
}

static int
add_stack(void *opaque, const je_prof_stack_t *stack) {
	found.nframes = stack->nframes;
	memcpy(found.frames, stack->frames, stack->nframes * sizeof(uint64_t));
	return 0;
}

static void
blame(uint64_t frame, uint64_t bytes) {
	for (unsigned i = 0; i < found.nmappings; i++) {
		const char *path = found.mappings[i].path;
		uint64_t    offset = frame - found.mappings[i].start;
		if (offset >= found.mappings[i].limit - found.mappings[i].start) {
			continue;
		}
		found.bytes[NLIBRARIES] += strstr(path, "[unknown") ? bytes : 0;
		for (unsigned j = 0; j < NLIBRARIES; j++) {
			if (strstr(path, libraries[j].path) != NULL) {
				found.bytes[j] += bytes;
				expect_u64_lt(offset - LIBRARY_AT(code), 32,
				    "The frame has left its function");
			}
		}
	}
}

static int
add_live(void *opaque, uint64_t thread, const je_prof_counts_t *live) {
	for (size_t i = 0; i < found.nframes; i++) {
		blame(found.frames[i], live->sampled_bytes);
	}
	return 0;
}

static void
read_snapshot(void) {
	je_prof_visitor_t visitor = {
	    NULL, NULL, add_mapping, NULL, add_stack, NULL, add_live, NULL};
	assert_d_eq(
	    mallctl("prof.snapshot", NULL, NULL, &visitor, sizeof(visitor)), 0,
	    "No snapshot");
}

static char text[1 << 20];

static void
read_text(void) {
	for (char *at = text; (at = strstr(at, " jemalloc:")) != NULL; at++) {
		unsigned long long start, limit;
		char               path[256];
		if (sscanf(at, " jemalloc:%*[codeunla] %llx %llx %*s %*s %255s",
		        &start, &limit, path)
		    == 3) {
			je_prof_mapping_t mapping = {
			    start, limit, 0, path, NULL, 0};
			add_mapping(NULL, &mapping);
		}
	}
	for (char *at = text; (at = strstr(at, "\n@")) != NULL;) {
		uint64_t bytes = strtoull(
		    strchr(strstr(at, "t*:") + 3, ':') + 1, NULL, 10);
		for (at += 2; *at != '\n';) {
			blame(strtoull(at, &at, 16), bytes);
		}
	}
}

static void
read_buffer(void) {
	size_t len = sizeof(text) - 1;
	assert_d_eq(mallctl("prof.dump_buffer", text, &len, NULL, 0), 0, "");
	text[len] = '\0';
	read_text();
}

static void
read_file(void) {
	char        path[] = "profx_unloaded.XXXXXX";
	const char *name = path;
	int         fd = mkstemp(path);
	assert_d_eq(mallctl("prof.dump", NULL, NULL, &name, sizeof(name)), 0, "");
	ssize_t len = malloc_read_fd(fd, text, sizeof(text) - 1);
	assert_zd_gt(len, 0, "Cannot read the dump");
	text[len] = '\0';
	close(fd);
	unlink(path);
	read_text();
}

static void
expect_blame(bool on_record) {
	static void (*const readers[])(void) = {
	    read_snapshot, read_buffer, read_file};
	for (unsigned reader = 0; reader < 3; reader++) {
		memset(&found, 0, sizeof(found));
		readers[reader]();
		for (unsigned i = 0; i < NLIBRARIES; i++) {
			expect_u64_eq(found.bytes[i],
			    on_record ? (i + 1) * MIB : 0,
			    "Library %u by reader %u", i, reader);
		}
		expect_u64_eq(found.bytes[NLIBRARIES], on_record ? 0 : 6 * MIB,
		    "The unknown library by reader %u", reader);
	}
}

/* Emulators may not hand out an address twice; the rest must still hold. */
static void
check(bool on_record) {
	bool reused = true;
	for (int with_id = 0; with_id < 2; with_id++) {
		reused &= leak_from_each(with_id);
		expect_blame(on_record);
		clean_up();
	}
	if (!reused) {
		test_skip("No library was loaded where the last one had been");
	}
}

/******************************************************************************/

TEST_BEGIN(test_each_library_keeps_its_leak) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	check(true);
}
TEST_END

TEST_BEGIN(test_with_an_old_loader) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	profx_image_may_ask_loader = false;
	check(true);
	profx_image_may_ask_loader = true;
}
TEST_END

TEST_BEGIN(test_with_the_system_unwinder) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	prof_backtrace_hook_t builtin = prof_backtrace_hook_get();
	prof_backtrace_hook_set(profx_backtrace_system);
	profx_image_may_ask_loader = false;
	check(true);
	profx_image_may_ask_loader = true;
	check(true);
	prof_backtrace_hook_set(builtin);
}
TEST_END

static void *
load_and_leak(void *arg) {
	library_image_t image;
	library_image_init(&image, 16, UINT64_MAX - 1);
	library_load(&libraries[0], &image);
	libraries[0].function(leak);
	return NULL;
}

static profx_map_t *usual_map;

/* A snapshot maps memory before it copies any sample. */
static void *
map_after_a_load(size_t size) {
	thd_t thread;
	profx_map = usual_map;
	thd_create(&thread, load_and_leak, NULL);
	thd_join(thread, NULL);
	return usual_map(size);
}

TEST_BEGIN(test_loading_while_a_dump_begins) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	usual_map = profx_map;
	profx_map = map_after_a_load;
	turn = 0;
	memset(&found, 0, sizeof(found));
	read_file();
	expect_u64_eq(found.bytes[0], MIB, "The dump lacks the leak");
	expect_ptr_null(strstr(text, "jemalloc:unloaded"), "It is loaded");
	dallocx(leaked[0], 0);
	library_unload(&libraries[0]);
}
TEST_END

TEST_BEGIN(test_reloading_takes_no_more_room) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	library_image_t image;
	library_image_init(&image, 16, UINT64_MAX);
	library_write(&libraries[0], &image);
	uint32_t            before = profx_library_count(), nplaces = 0;
	library_function_t *last = NULL;
	turn = 0;
	for (unsigned i = 0; i < 20; i++) {
		library_open(&libraries[0]);
		nplaces += libraries[0].function != last;
		last = libraries[0].function;
		last(leak);
		dallocx(leaked[0], 0);
		dlclose(libraries[0].handle);
	}
	unlink(libraries[0].path);
	expect_u32_le(profx_library_count() - before, nplaces, "");
}
TEST_END

/* Returns at how many more addresses there was room for it. */
static uint32_t
add_until_refused(const char *path) {
	static uint64_t identity;
	profx_module_t  module = {4096, 8192, 0, path, (uint8_t *)"", 0, 0, false};
	uint32_t        before = profx_library_count();
	do {
		module.identity = identity++;
	} while (profx_library_add(&module) != 0);
	return profx_library_count() - before;
}

/* These two come last, since nothing on record is ever forgotten. */
TEST_BEGIN(test_one_plugin_leaves_room_for_others) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	expect_u32_eq(add_until_refused("a1"), PROFX_LIBRARIES_MAX / 4, "");
	expect_u32_eq(add_until_refused("a23"), 0, "It is the same plugin");
	library_image_t image;
	library_image_init(&image, 16, UINT64_MAX - 2);
	library_load(&libraries[0], &image);
	turn = 0;
	libraries[0].function(leak);
	library_unload(&libraries[0]);
	memset(&found, 0, sizeof(found));
	read_snapshot();
	expect_u64_eq(found.bytes[0], MIB, "A new library has lost its leak");
	dallocx(leaked[0], 0);
}
TEST_END

TEST_BEGIN(test_no_room_on_record) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	for (char path[] = "b"; path[0] <= 'f'; path[0]++) {
		add_until_refused(path);
	}
	expect_u32_eq(profx_library_count(), PROFX_LIBRARIES_MAX - 1, "");
	check(false);
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_each_library_keeps_its_leak,
	    test_with_an_old_loader, test_with_the_system_unwinder,
	    test_loading_while_a_dump_begins,
	    test_reloading_takes_no_more_room,
	    test_one_plugin_leaves_room_for_others, test_no_room_on_record);
}
#else
int
main(void) {
	return test_status_skip;
}
#endif
