/*
 * What code that is built on a newer glibc needs to run on 2.28.  It is linked
 * into jeheap and the agents, and exports nothing.  cli/build/old_glibc.rs has
 * the rest of the method.
 *
 * No header here declares a function that is defined here, since each version
 * of glibc declares them in another way.
 */

#define _GNU_SOURCE
#include <errno.h>
#include <link.h>
#include <linux/fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/syscall.h>

#define SHIM __attribute__((visibility("hidden"), weak))
#define ALSO_AS(alias_name, name)                                              \
	SHIM __typeof__(name) alias_name __attribute__((alias(#name)))

long syscall(long number, ...);

/* From 2.33.  On our two processors, the kernel's `struct stat` is glibc's. */
SHIM int
fstatat(int folder, const char *path, void *facts, int flags) {
	return (int)syscall(SYS_newfstatat, folder, path, facts, flags);
}

SHIM int
stat(const char *path, void *facts) {
	return fstatat(AT_FDCWD, path, facts, 0);
}

SHIM int
lstat(const char *path, void *facts) {
	return fstatat(AT_FDCWD, path, facts, AT_SYMLINK_NOFOLLOW);
}

SHIM int
fstat(int file, void *facts) {
	if (file < 0) {
		errno = EBADF;
		return -1;
	}
	return fstatat(file, "", facts, AT_EMPTY_PATH);
}

ALSO_AS(fstatat64, fstatat);
ALSO_AS(stat64, stat);
ALSO_AS(lstat64, lstat);
ALSO_AS(fstat64, fstat);

/* From 2.30. */
SHIM int
gettid(void) {
	return (int)syscall(SYS_gettid);
}

/* From 2.38, headers give these other names, which also take "0b" as a prefix. */
#define BEFORE_C23(type, name)                                                 \
	type old_##name(const char *, char **, int) __asm__(#name);            \
	SHIM type __isoc23_##name(const char *text, char **end, int base) {    \
		return old_##name(text, end, base);                            \
	}
BEFORE_C23(long, strtol)
BEFORE_C23(long long, strtoll)
BEFORE_C23(unsigned long, strtoul)
BEFORE_C23(unsigned long long, strtoull)

/******************************************************************************/
/* From 2.35: how libgcc's unwinder finds the unwind table for an address. */

/* The start of `struct dl_find_object`. */
typedef struct {
	unsigned long long flags;
	uintptr_t          start, end;
	void              *link_map;
	uintptr_t          eh_frame;
} found_t;

typedef struct {
	uintptr_t address;
	found_t  *found;
} search_t;

static int
search_module(struct dl_phdr_info *module, size_t size, void *opaque) {
	(void)size;
	search_t *search = opaque;
	found_t   found = {0};
	for (unsigned i = 0; i < module->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &module->dlpi_phdr[i];
		uintptr_t start = module->dlpi_addr + segment->p_vaddr;
		if (segment->p_type == PT_GNU_EH_FRAME) {
			found.eh_frame = start;
		} else if (segment->p_type == PT_LOAD
		    && search->address - start < segment->p_memsz) {
			found.start = start;
			found.end = start + segment->p_memsz;
		}
	}
	*search->found = found;
	return found.end != 0;
}

int __real__dl_find_object(void *address, found_t *found) __attribute__((weak));

/* glibc's own is used where it exists, because it takes no lock. */
SHIM int
__wrap__dl_find_object(void *address, found_t *found) {
	if (__real__dl_find_object != NULL) {
		return __real__dl_find_object(address, found);
	}
	search_t search = {(uintptr_t)address, found};
	return dl_iterate_phdr(search_module, &search) ? 0 : -1;
}

/******************************************************************************/
/*
 * From 2.34, a program leaves it to glibc to run its constructors.  Older ones
 * need to be given a function that does, and newer ones still call it.
 */

typedef void constructor_t(int argc, char **argv, char **environment);

#define OF_LINKER extern __attribute__((visibility("hidden"), weak))
OF_LINKER constructor_t *__init_array_start[], *__init_array_end[];
OF_LINKER constructor_t _init;

static void
construct(int argc, char **argv, char **environment) {
	if (_init != NULL) {
		_init(argc, argv, environment);
	}
	for (constructor_t **at = __init_array_start; at < __init_array_end; at++) {
		(*at)(argc, argv, environment);
	}
}

int __real___libc_start_main(void *main, int argc, char **argv,
    constructor_t *init, void *fini, void *loader_fini, void *stack_end);

SHIM int
__wrap___libc_start_main(void *main, int argc, char **argv, constructor_t *init,
    void *fini, void *loader_fini, void *stack_end) {
	return __real___libc_start_main(main, argc, argv,
	    init != NULL ? init : construct, fini, loader_fini, stack_end);
}
