#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_modules.h"
#include "jemalloc/internal/profx_modules_peek.h"
#include "jemalloc/internal/profx_unwind.h"

/* The libraries that these tests write are for the unwinder's machines. */
#ifdef PROFX_UNWIND
#	include <sched.h>
#	include <sys/resource.h>

#	include "test/profx_library.h"

typedef struct {
	uintptr_t      addr;
	unsigned       nvisited;
	unsigned       nfound;
	unsigned       position;
	profx_module_t module;
	char           path[PATH_MAX];
	uint64_t       id;
} search_t;

static bool
search_visit(void *arg, const profx_module_t *module) {
	search_t *search = arg;
	if (search->addr >= module->start && search->addr < module->limit) {
		search->nfound++;
		search->position = search->nvisited;
		search->module = *module;
		malloc_snprintf(search->path, PATH_MAX, "%s", module->path);
		if (module->build_id_len == sizeof(search->id)) {
			memcpy(
			    &search->id, module->build_id, sizeof(search->id));
		}
	}
	search->nvisited++;
	return false;
}

static search_t
search_for(uintptr_t addr) {
	search_t search = {.addr = addr};
	assert_false(
	    profx_modules_iterate(search_visit, &search), "Iteration failed");
	return search;
}

static int
loader_visit(struct dl_phdr_info *info, size_t size, void *arg) {
	uintptr_t mask = getauxval(AT_PAGESZ) - 1;
	for (unsigned i = 0; i < info->dlpi_phnum; i++) {
		const Elf64_Phdr *phdr = &info->dlpi_phdr[i];
		if (phdr->p_type != PT_LOAD || (phdr->p_flags & PF_X) == 0) {
			continue;
		}
		uintptr_t start = info->dlpi_addr + phdr->p_vaddr;
		search_t  found = search_for(start);
		expect_u_eq(found.nfound, 1, "Visits of %s", info->dlpi_name);
		expect_zu_eq(found.module.start, start & ~mask, "Start");
		expect_zu_eq(found.module.limit,
		    (start + phdr->p_filesz + mask) & ~mask, "Limit");
		expect_u64_eq(
		    found.module.offset, phdr->p_offset & ~mask, "Offset");
		++*(unsigned *)arg;
	}
	return 0;
}

TEST_BEGIN(test_same_as_loader) {
	unsigned n = 0;
	dl_iterate_phdr(loader_visit, &n);
	/* A static program's loader may not know of the vDSO. */
	unsigned nvisited = search_for(0).nvisited;
	expect_true(n > 0 && (nvisited == n || nvisited == n + 1),
	    "The loader has %u segments, but %u were visited", n, nvisited);
}
TEST_END

TEST_BEGIN(test_executable_first) {
	char path[PATH_MAX] = "";
	errno = EDOM;
	search_t found = search_for((uintptr_t)search_for);
	expect_d_eq(errno, EDOM, "errno changed");
	expect_u_eq(found.nfound, 1, "Visits");
	expect_u_eq(found.position, 0, "Position");
	test_skip_if(readlink("/proc/self/exe", path, sizeof(path) - 1) < 0);
	expect_str_eq(found.path, path, "Path");
}
TEST_END

static bool
stop_visit(void *arg, const profx_module_t *module) {
	++*(unsigned *)arg;
	return true;
}

TEST_BEGIN(test_visitor_stops) {
	unsigned n = 0;
	expect_true(profx_modules_iterate(stop_visit, &n), "No error");
	expect_u_eq(n, 1, "Visits");
}
TEST_END

static library_t library;
#	define LIBRARY_ID 0x0123456789abcdef

static void
load(void) {
	library_image_t image;
	library_image_init(&image, 16, LIBRARY_ID);
	library_load(&library, &image);
}

static bool
library_is_listed(void) {
	search_t found = search_for((uintptr_t)library.function);
	return found.nfound == 1 && found.id == LIBRARY_ID
	    && strcmp(found.path, library.path) == 0;
}

TEST_BEGIN(test_dlopen_and_dlclose) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	load();
	expect_true(library_is_listed(), "A loaded library is missing");
	library_unload(&library);
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	expect_u_eq(search_for((uintptr_t)library.function).nfound, 0,
	    "An unloaded library is still listed");
}
TEST_END

static bool
relative_name_becomes_absolute(void) {
	library_t relative = library;
	char     *slash = strrchr(relative.path, '/');
	*slash = '\0';
	if (chdir(relative.path) != 0) {
		return false;
	}
	*slash = '/';
	relative.path[0] = '.';
	memmove(&relative.path[1], slash, strlen(slash) + 1);
	library_open(&relative);
	library.function = relative.function;
	return library_is_listed();
}

TEST_BEGIN(test_relative_name) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	library_image_t image;
	library_image_init(&image, 16, LIBRARY_ID);
	library_write(&library, &image);
	expect_d_eq(in_child(relative_name_becomes_absolute), 0, "Wrong path");
	unlink(library.path);
}
TEST_END

static bool
listed_without_descriptors(void) {
	struct rlimit none = {0, 0};
	return setrlimit(RLIMIT_NOFILE, &none) == 0 && dup(2) == -1
	    && library_is_listed();
}

TEST_BEGIN(test_no_descriptors) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	load();
	expect_d_eq(in_child(listed_without_descriptors), 0, "Not listed");
	library_unload(&library);
}
TEST_END

static char empty_dir[] = "/tmp/profx.XXXXXX";

static bool
enter_empty_root(void) {
	return chroot(empty_dir) == 0
	    || (unshare(CLONE_NEWUSER) == 0 && chroot(empty_dir) == 0);
}

static bool
listed_without_proc(void) {
	if (!enter_empty_root() || access("/proc/self/maps", F_OK) == 0) {
		return false;
	}
	search_t self = search_for((uintptr_t)search_for);
	return self.nfound == 1 && strstr(self.path, "profx_modules") != NULL
	    && (!LIBRARY_CAN_LOAD || library_is_listed());
}

TEST_BEGIN(test_no_proc) {
	assert_ptr_not_null(mkdtemp(empty_dir), "mkdtemp() failed");
	bool allowed = in_child(enter_empty_root) == 0;
	if (allowed) {
		if (LIBRARY_CAN_LOAD) {
			load();
		}
		expect_d_eq(in_child(listed_without_proc), 0, "Not listed");
		if (LIBRARY_CAN_LOAD) {
			library_unload(&library);
		}
	}
	rmdir(empty_dir);
	test_skip_if(!allowed);
}
TEST_END

TEST_BEGIN(test_loader_lock_held) {
	test_skip_if(!LIBRARY_CAN_LOAD);
	squatter_t squatter;
	load();
	squatter_start(&squatter);
	expect_true(library_is_listed(), "Not listed");
	expect_d_eq(in_child(library_is_listed), 0, "Not listed in a child");
	squatter_stop(&squatter);
	library_unload(&library);
}
TEST_END

static churn_t churn;

/* Those that come and go must never be given each other's names. */
static bool
check_name_visit(void *arg, const profx_module_t *module) {
	for (unsigned i = 0; i < CHURN_NLIBRARIES; i++) {
		uint64_t id = 0xc4a0 + i;
		if (module->build_id_len == sizeof(id)
		    && memcmp(module->build_id, &id, sizeof(id)) == 0) {
			expect_str_eq(
			    module->path, churn.libraries[i].path, "Name");
		}
	}
	return false;
}

TEST_BEGIN(test_while_libraries_come_and_go) {
	test_skip_if(!LIBRARY_CAN_UNLOAD);
	/* Each trial starts with the lasting library behind all the others. */
	for (unsigned trial = 0; trial < 40; trial++) {
		churn_load(&churn);
		load();
		churn_start(&churn);
		while (!churn_reached(&churn, 25)) {
			assert_true(library_is_listed(), "Not listed");
			profx_modules_iterate(check_name_visit, NULL);
		}
		expect_d_eq(in_child(library_is_listed), 0, "Not in a child");
		churn_stop(&churn);
		library_unload(&library);
	}
}
TEST_END

TEST_BEGIN(test_peek) {
	size_t page = getauxval(AT_PAGESZ);
	char  *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE,
	    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_ptr_ne(pages, MAP_FAILED, "mmap() failed");
	uintptr_t edge = (uintptr_t)pages + page;
	memcpy(&pages[page - 4], "last", 4);
	mprotect(&pages[page], page, PROT_NONE);
	munmap(&pages[2 * page], page);

	for (int method = profx_peek_vm; method <= profx_peek_probe; method++) {
		char         got[8] = "";
		profx_peek_t peek;
		profx_peek_init(&peek);
		peek.method = method;
		errno = EDOM;
		expect_true(profx_peek(&peek, got, edge - 4, 8), "Straddling");
		expect_true(profx_peek(&peek, got, edge, 8), "Protected");
		expect_true(profx_peek(&peek, got, edge + page, 8), "Unmapped");
		expect_true(profx_peek(&peek, got, 0, 8), "NULL");
		expect_true(
		    profx_peek(&peek, got, UINTPTR_MAX - 3, 8), "Wraps");
		memset(got, 0, sizeof(got));
		expect_false(profx_peek(&peek, got, edge - 4, 4), "Readable");
		expect_str_eq(got, "last", "Method %d", method);
		profx_peek_fini(&peek);
		expect_d_eq(errno, EDOM, "errno changed");
	}
	munmap(pages, 2 * page);
}
TEST_END

int
main(void) {
	alarm(300);
	return test_no_reentrancy(test_same_as_loader, test_executable_first,
	    test_visitor_stops, test_dlopen_and_dlclose, test_relative_name,
	    test_no_descriptors, test_no_proc, test_loader_lock_held,
	    test_while_libraries_come_and_go, test_peek);
}

#else

int
main(void) {
	return test_status_skip;
}

#endif
