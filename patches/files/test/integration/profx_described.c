#include "test/jemalloc_test.h"

#include <sys/wait.h>

#include "jemalloc/internal/profx_private.h"
#include "test/profx_oracle.h"

#define LINE "\n0-0 ---p 0 00:00 0 jemalloc:"

static text_t text;

static char *
streamed(void) {
	if (text.bytes == NULL) {
		text.bytes = (char *)scratch(TEXT_MAX);
	}
	text.len = 0;
	assert_d_eq(stream(append, &text), 0, "The dump failed");
	return text.bytes;
}

/* The dumps that our code makes, and upstream's. */
static char *(*const dumpers[])(void) = {streamed, stock_dump};
#define NDUMPERS (sizeof(dumpers) / sizeof(dumpers[0]))

static uintptr_t
intern(uint32_t kind, const char *first, const char *second, uint32_t line) {
	je_prof_name_t name = {
	    kind, line, first, strlen(first), second, strlen(second)};
	uintptr_t address = 0;
	size_t    len = sizeof(address);
	assert_d_eq(
	    mallctl("prof.name_intern", &address, &len, &name, sizeof(name)), 0,
	    "Cannot intern %s", first);
	return address;
}

static bool
has_name(const char *dump, const char *kind, uintptr_t name, const char *rest) {
	char line[256];
	malloc_snprintf(
	    line, sizeof(line), LINE "%s %" FMTxPTR " %s\n", kind, name, rest);
	return strstr(dump, line) != NULL;
}

TEST_BEGIN(test_names) {
	test_skip_if(!HAVE_PROF);
	start(0);
	uintptr_t frame = intern(JE_PROF_NAME_FRAME, "a b\n@ 1%\xff", "", 7);
	uintptr_t label = intern(JE_PROF_NAME_LABEL, "tenant", "-", 0);
	uintptr_t unused = intern(JE_PROF_NAME_FRAME, "unused", "", 0);
	je_prof_context_t *context;
	GET("thread.prof.context", context);
	je_prof_push(context, label, NULL);
	je_prof_push(context, frame, NULL);
	void *block = alloc_at(1, 1);
	je_prof_pop(context);
	je_prof_pop(context);

	for (size_t i = 0; i < NDUMPERS; i++) {
		const char *dump = dumpers[i]();
		expect_true(
		    has_name(dump, "frame", frame, "7 a%20b%0a@%201%25%ff -"),
		    "Dumper %zu", i);
		expect_true(has_name(dump, "label", label, "tenant %2d"),
		    "Dumper %zu", i);
		expect_false(has_name(dump, "frame", unused, "0 unused -"),
		    "Dumper %zu", i);
		expect_str_eq(dump + strlen(dump) - strlen(LINE "end\n"),
		    LINE "end\n", "Dumper %zu", i);
	}
	dallocx(block, 0);
	for (size_t i = 0; i < NDUMPERS; i++) {
		expect_ptr_null(strstr(dumpers[i](), LINE "frame"),
		    "Dumper %zu remembers the last dump", i);
	}
}
TEST_END

static int
expect_mapping_in(void *dump, const je_prof_mapping_t *mapping) {
	char   line[256];
	size_t len = malloc_snprintf(line, sizeof(line),
	    LINE "code %" FMTx64 " %" FMTx64 " %" FMTx64 " %s", mapping->start,
	    mapping->limit, mapping->offset,
	    mapping->build_id_len == 0 ? "-" : "");
	for (size_t i = 0; i < mapping->build_id_len; i++) {
		len += malloc_snprintf(line + len, sizeof(line) - len, "%02x",
		    mapping->build_id[i]);
	}
	expect_ptr_not_null(strstr((char *)dump, line), "No %s", line);
	return 0;
}

TEST_BEGIN(test_build_ids) {
	test_skip_if(!HAVE_PROF);
#ifndef __linux__
	test_skip("Only Linux lists its code");
#endif
	for (size_t i = 0; i < NDUMPERS; i++) {
		je_prof_visitor_t visitor;
		memset(&visitor, 0, sizeof(visitor));
		visitor.opaque = dumpers[i]();
		visitor.mapping = expect_mapping_in;
		expect_ptr_not_null(
		    strstr((char *)visitor.opaque, LINE "code "), "No code");
		SET("prof.snapshot", je_prof_visitor_t, visitor);
	}
}
TEST_END

static uint64_t
total_in(const char *dump, const char *name) {
	char line[64];
	malloc_snprintf(line, sizeof(line), LINE "total %s ", name);
	const char *found = strstr(dump, line);
	return found == NULL ? 0 : strtoull(found + strlen(line), NULL, 10);
}

TEST_BEGIN(test_totals) {
	test_skip_if(!HAVE_PROF);
	test_skip_if(!config_stats);
	static const char *const names[] = {
	    "allocated", "active", "resident", "metadata", "mapped", "retained"};
	/* Small objects that are not sampled, and an arena of the program's. */
	start(40);
	unsigned arena;
	GET("arenas.create", arena);
	void *blocks[1000] = {mallocx(9 * MIB, MALLOCX_ARENA(arena))};
	for (size_t i = 1; i < 1000; i++) {
		blocks[i] = alloc_at(1, i * 9);
	}
	for (size_t i = 0; i < NDUMPERS; i++) {
		/* The first dump may leave records behind. */
		dumpers[i]();
		const char *dump = dumpers[i]();
		SET("epoch", uint64_t, 1);
		for (size_t j = 0; j < sizeof(names) / sizeof(names[0]); j++) {
			char   name[32];
			size_t truth;
			malloc_snprintf(name, sizeof(name), "stats.%s", names[j]);
			GET(name, truth);
			expect_u64_eq(total_in(dump, names[j]), truth,
			    "%s from dumper %zu", name, i);
		}
#ifdef __linux__
		expect_u64_gt(total_in(dump, "rss"), 0, "Dumper %zu", i);
#endif
	}
	free_all(blocks, 1000);
}
TEST_END

TEST_BEGIN(test_totals_in_a_child) {
	test_skip_if(!HAVE_PROF);
	test_skip_if(!config_stats);
	unsigned arena;
	GET("arenas.create", arena);
	streamed();
	int   status;
	pid_t pid = fork();
	assert_d_ne(pid, -1, "fork() failed");
	if (pid == 0) {
		_exit(total_in(streamed(), "mapped") == 0);
	}
	assert_d_eq(waitpid(pid, &status, 0), pid, "waitpid() failed");
	expect_d_eq(status, 0, "The child's dump has no totals");
}
TEST_END

static void
count_dump(void *count, int cause, const char *dump, size_t len) {
	++*(unsigned *)count;
}

/* tcache.create allocates under a lock that ranks after that of mallctl(). */
TEST_BEGIN(test_totals_under_a_later_lock) {
	test_skip_if(!HAVE_PROF);
	static unsigned                  ndumps;
	static const je_prof_dump_hook_t hook = {count_dump, &ndumps};
	static unsigned                  tcaches[1000];
	unsigned                         arena, n = 0;
	/* Only a thread that has been sampled makes high-water dumps. */
	start(0);
	dallocx(alloc_at(1, 1), 0);
	GET("arenas.create", arena);
	SET("prof.dump_hook", const void *, &hook);
	SET("prof.gdump", bool, true);
	for (; n < 1000 && ndumps < 3; n++) {
		GET("tcache.create", tcaches[n]);
	}
	SET("prof.gdump", bool, false);
	SET("prof.dump_hook", void *, NULL);
	expect_u_gt(ndumps, 0, "The heap never grew");
	while (n > 0) {
		SET("tcache.destroy", unsigned, tcaches[--n]);
	}
}
TEST_END

TEST_BEGIN(test_pauses) {
	test_skip_if(!HAVE_PROF);
	start(0);
	expect_ptr_null(strstr(streamed(), "paused\n"), "It never was");
	SET("prof.active", bool, false);
	expect_ptr_not_null(strstr(streamed(), LINE "paused\n"), "It is");
	SET("prof.active", bool, true);
	expect_ptr_not_null(strstr(streamed(), LINE "was-paused\n"), "It was");
}
TEST_END

/******************************************************************************/
/* A dump that is kept, as the Rust crate's DumpHook takes it. */

static int
add_live(void *sum, uint64_t thread, const je_prof_counts_t *live) {
	*(double *)sum += live->bytes;
	expect_true(live->bytes_variance > 0, "Text has none, but records do");
	return 0;
}

#define NBLOCKS 3000

TEST_BEGIN(test_kept_dump) {
	test_skip_if(!HAVE_PROF);
	static void           *blocks[NBLOCKS];
	const profx_private_t *table;
	GET("prof.private", table);
	start(12);
	for (size_t i = 0; i < NBLOCKS; i++) {
		blocks[i] = alloc_at(i + 1, 4 * KIB);
	}
	uint64_t      plain = digest(streamed());
	profx_dump_t *kept = table->dump_take();
	assert_ptr_not_null(kept, "No dump");
	text.len = 0;
	append(&text, kept->text, kept->len);
	expect_u64_eq(digest(text.bytes), plain, "The text differs");
	expect_zu_gt(kept->size - kept->len,
	    NBLOCKS / 2 * SITE_DEPTH * sizeof(uint64_t), "");
	free_all(blocks, NBLOCKS);

	for (unsigned round = 0; round < 2; round++) {
		double            sum = 0;
		je_prof_visitor_t visitor = {.opaque = &sum, .live = add_live};
		expect_d_eq(table->dump_visit(kept, &visitor), 0, "");
		expect_near(sum, NBLOCKS * 4 * KIB, 0.1, "The heap");
		expect_near(sum, estimate(text.bytes, 1, NBLOCKS).bytes, 0.001,
		    "The text");
	}
	uint64_t allocated = 0;
	for (size_t i = 0; i < kept->ntotals; i++) {
		if (strcmp(kept->totals[i].name, "allocated") == 0) {
			allocated = kept->totals[i].bytes;
		}
	}
	expect_u64_eq(allocated, total_in(text.bytes, "allocated"), "");
	table->dump_release(kept);
}
TEST_END

int
main(void) {
	/* The first needs the heap to pass its largest size so far. */
	return test_no_reentrancy(test_totals_under_a_later_lock, test_names,
	    test_build_ids, test_totals, test_totals_in_a_child, test_pauses,
	    test_kept_dump);
}
