/*
 * Takes libjemalloc_prof.so's exports back in a process that has a sanitizer.
 *
 * A sanitizer starts before any constructor, and calls malloc when the functions that
 * it intercepts lead nowhere yet.  jemalloc needs those.  And a sanitizer checks only
 * objects that come from its own malloc.
 *
 * So this runs earlier still, while the loader relocates this library.  It blanks our
 * symbols, which all later look-ups then pass by, and gives each word that is bound
 * already the next definition.  Other processes pay for one test, at start-up.
 *
 * There is one thread.  No function may be called by its name, not even by the
 * compiler: the name may be unbound, or the sanitizer's.
 */

#define _GNU_SOURCE
#include <gnu/libc-version.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "loaded.h"
#include "sanitizer.h"

#define SMALLEST_PAGE 4096

typedef void constructor_t(void);

/* In Rust.  It tells the collector why this process is not seen. */
extern constructor_t *jemalloc_prof_constructor __attribute__((visibility("hidden")));

typedef struct {
	file_t      file;
	dynamic_t   dynamic;
	Elf64_Sym  *symbols;
	const char *strings;
} tables_t;

typedef struct {
	/* glibc's own. */
	__typeof__(dl_iterate_phdr) *iterate;
	__typeof__(mprotect)        *protect;
	size_t                       page_size;

	tables_t own;
	/* Whether a file was linked with us, and so may need what only we define. */
	bool is_needed;
} job_t;

/* What follows `prefix` in `text`, or NULL. */
static const char *
after(const char *text, const char *prefix) {
	for (; *prefix != '\0'; text++, prefix++) {
		if (*text != *prefix) {
			return NULL;
		}
	}
	return text;
}

static bool
is_same(const char *a, const char *b) {
	const char *rest = after(a, b);
	return rest != NULL && *rest == '\0';
}

static bool
read_tables(const file_t *file, tables_t *tables) {
	tables->file.dlpi_addr = file->dlpi_addr;
	tables->file.dlpi_phdr = file->dlpi_phdr;
	tables->file.dlpi_phnum = file->dlpi_phnum;
	read_dynamic(file, &tables->dynamic);
	tables->symbols = table_at(file, tables->dynamic.values[DT_SYMTAB]);
	tables->strings = table_at(file, tables->dynamic.values[DT_STRTAB]);
	return tables->symbols != NULL && tables->strings != NULL;
}

static uintptr_t
function_named(const file_t *file, const char *name) {
	tables_t it;
	size_t   len = read_tables(file, &it) ? count_symbols(file, &it.dynamic) : 0;
	for (size_t i = 0; i < len; i++) {
		uintptr_t function = function_of(file, &it.symbols[i]);
		if (function != 0 && is_same(it.strings + it.symbols[i].st_name, name)) {
			return function;
		}
	}
	return 0;
}

/*
 * We need libc, so the loader has relocated it before us.  Its header is found from a
 * function that no sanitizer replaces.  The loader's list of files would not do: if the
 * program names that too, we are bound to its copy, which is still empty.
 */
static bool
find_libc(job_t *job) {
	uintptr_t start = (uintptr_t)gnu_get_libc_version & -(uintptr_t)SMALLEST_PAGE;
	while (!after((const char *)start, ELFMAG)) {
		start -= SMALLEST_PAGE;
	}
	const Elf64_Ehdr *header = (const Elf64_Ehdr *)start;
	if (header->e_type != ET_DYN) {
		return false;
	}
	file_t libc;
	libc.dlpi_addr = start;
	libc.dlpi_phdr = (const Elf64_Phdr *)(start + header->e_phoff);
	libc.dlpi_phnum = header->e_phnum;
	__typeof__(getauxval) *ask = (void *)function_named(&libc, "getauxval");
	job->iterate = (void *)function_named(&libc, "dl_iterate_phdr");
	job->protect = (void *)function_named(&libc, "mprotect");
	job->page_size = ask == NULL ? 0 : ask(AT_PAGESZ);
	return job->iterate != NULL && job->protect != NULL && job->page_size != 0;
}

static bool
is_own(const file_t *file) {
	return segment_of(file, (uintptr_t)&jemalloc_prof_constructor) != NULL;
}

static int
survey(file_t *file, size_t size, void *arg) {
	(void)size;
	job_t   *job = arg;
	tables_t other;
	if (is_own(file)) {
		read_tables(file, &job->own);
		return 0;
	}
	for (size_t i = 0, len = read_tables(file, &other) ? file->dlpi_phnum : 0; i < len; i++) {
		if (file->dlpi_phdr[i].p_type != PT_DYNAMIC) {
			continue;
		}
		const Elf64_Dyn *entry = (const Elf64_Dyn *)(file->dlpi_addr
		    + file->dlpi_phdr[i].p_vaddr);
		for (; entry->d_tag != DT_NULL; entry++) {
			job->is_needed |= entry->d_tag == DT_NEEDED
			    && is_same(other.strings + entry->d_un.d_val, "libjemalloc_prof.so");
		}
	}
	return 0;
}

typedef struct {
	const char *name;
	bool        is_past_us;
	uintptr_t   found;
} search_t;

static int
search_next(file_t *file, size_t size, void *arg) {
	(void)size;
	search_t *search = arg;
	search->found = search->is_past_us ? function_named(file, search->name) : 0;
	search->is_past_us |= is_own(file);
	return search->found != 0;
}

/* As dlsym(RTLD_NEXT), which allocates when it finds nothing. */
static uintptr_t
next_definition(const job_t *job, const char *name) {
	search_t search = {name, false, 0};
	job->iterate(search_next, &search);
	return search.found;
}

/*
 * Even a function that only we define goes, since a program that finds sdallocx() or
 * free_sized() would hand it the sanitizer's objects.
 */
static bool
is_taken_back(const job_t *job, const char *name) {
	return !after(name, "je_prof_") && !after(name, "Java_") && !after(name, "__asan_")
	    && (!job->is_needed || next_definition(job, name) != 0);
}

/* Whether the loader has made the page read-only.  It has not got so far with ours. */
static bool
is_relro(const job_t *job, const file_t *file, uintptr_t page) {
	for (size_t i = 0; i < file->dlpi_phnum && !is_own(file); i++) {
		const Elf64_Phdr *segment = &file->dlpi_phdr[i];
		uintptr_t         start = file->dlpi_addr + segment->p_vaddr;
		if (segment->p_type == PT_GNU_RELRO && page >= (start & -job->page_size)
		    && page < ((start + segment->p_memsz) & -job->page_size)) {
			return true;
		}
	}
	return false;
}

static void
write_word(const job_t *job, const file_t *file, uintptr_t *word, uintptr_t value) {
	unsigned  flags = segment_of(file, (uintptr_t)word)->p_flags;
	uintptr_t page = (uintptr_t)word & -job->page_size;
	int       access = PROT_READ | ((flags & PF_X) != 0 ? PROT_EXEC : 0);
	if ((flags & PF_W) != 0 && !is_relro(job, file, page)) {
		*word = value;
	} else if (job->protect((void *)page, job->page_size, access | PROT_WRITE) == 0) {
		*word = value;
		job->protect((void *)page, job->page_size, access);
	}
}

static void
rebind_table(const job_t *job, const tables_t *it, int table_tag, int size_tag) {
	const Elf64_Rela *table = table_at(&it->file, it->dynamic.values[table_tag]);
	for (size_t i = 0; i < it->dynamic.values[size_tag] / sizeof(*table); i++) {
		unsigned   type = ELF64_R_TYPE(table[i].r_info);
		uintptr_t *word = (uintptr_t *)(it->file.dlpi_addr + table[i].r_offset);
		if ((type != RELOCATION_PLT && type != RELOCATION_GOT && type != RELOCATION_WORD)
		    || (uintptr_t)word % sizeof(*word) != 0) {
			continue;
		}
		const Elf64_Sym *symbol = &it->symbols[ELF64_R_SYM(table[i].r_info)];
		const char      *name = it->strings + symbol->st_name;
		if (segment_of(&job->own.file, *word) == NULL
		    || *word != function_named(&job->own.file, name) || !is_taken_back(job, name)) {
			continue;
		}
		uintptr_t next = next_definition(job, name);
		if (next != 0 || ELF64_ST_BIND(symbol->st_info) == STB_WEAK) {
			write_word(job, &it->file, word, next);
		}
	}
}

static int
rebind(file_t *file, size_t size, void *arg) {
	(void)size;
	tables_t it;
	if (read_tables(file, &it)) {
		rebind_table(arg, &it, DT_RELA, DT_RELASZ);
		rebind_table(arg, &it, DT_JMPREL, DT_PLTRELSZ);
	}
	return 0;
}

/* To the loader, a symbol whose value is 0 defines nothing. */
static void
blank_symbols(const job_t *job) {
	const tables_t *own = &job->own;
	for (size_t i = 0, len = count_symbols(&own->file, &own->dynamic); i < len; i++) {
		Elf64_Sym *symbol = &own->symbols[i];
		if (function_of(&own->file, symbol) != 0
		    && is_taken_back(job, own->strings + symbol->st_name)) {
			write_word(job, &own->file, &symbol->st_value, 0);
		}
	}
}

static void
do_nothing(void) {
}

/* jemalloc's would start it.  It holds more locks over a fork than ThreadSanitizer allows. */
static void
drop_constructors(const job_t *job) {
	const uintptr_t *values = job->own.dynamic.values;
	constructor_t  **all = table_at(&job->own.file, values[DT_INIT_ARRAY]);
	for (size_t i = 0; i < values[DT_INIT_ARRAYSZ] / sizeof(*all); i++) {
		if (all[i] != jemalloc_prof_constructor) {
			write_word(job, &job->own.file, (uintptr_t *)&all[i], (uintptr_t)do_nothing);
		}
	}
}

/* The loader calls an indirect function's resolver after it has bound the file's data. */
static constructor_t *
step_aside(void) {
	job_t job;
	if (sanitizer_is_there() && find_libc(&job)) {
		job.is_needed = false;
		job.iterate(survey, &job);
		job.iterate(rebind, &job);
		blank_symbols(&job);
		drop_constructors(&job);
	}
	return do_nothing;
}

static void resolved(void) __attribute__((ifunc("step_aside")));

/* Only this call makes the linker keep the resolver, and the loader run it. */
__attribute__((constructor)) static void
keep_resolver(void) {
	resolved();
}
