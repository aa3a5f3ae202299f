#define _GNU_SOURCE
#include "redirect.h"

#include <link.h>
#include <linux/futex.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loaded.h"

typedef struct {
	const redirect_t *redirects;
	size_t            len;
	/* Every `from` is in this range. */
	uintptr_t lowest, highest;
} job_t;

/* The kernel is asked to add 0, since the program may have protected its data. */
static bool
is_writable(uintptr_t *word) {
	uint32_t nobody = 0;
	return syscall(SYS_futex, &nobody, (long)FUTEX_WAKE_OP_PRIVATE, 0L, 0L,
	           word, (long)FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0))
	    >= 0;
}

/* Changes a word of a file, unless another thread has changed it first. */
static void
replace(const file_t *file, uintptr_t *word, uintptr_t old, uintptr_t new) {
	const Elf64_Phdr *segment = segment_of(file, (uintptr_t)word);
	if (old == new || segment == NULL) {
		return;
	}
	size_t page_size = getauxval(AT_PAGESZ);
	void  *page = (void *)((uintptr_t)word & -page_size);
	int  access = PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0);
	bool is_protected = !is_writable(word);
	if (is_protected && mprotect(page, page_size, access | PROT_WRITE) != 0) {
		return;
	}
	__atomic_compare_exchange_n(
	    word, &old, new, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
	if (is_protected) {
		mprotect(page, page_size, access);
	}
}

static const redirect_t *
redirect_of(const job_t *job, uintptr_t address) {
	bool is_near = address >= job->lowest && address <= job->highest;
	for (size_t i = 0; is_near && i < job->len; i++) {
		if ((uintptr_t)job->redirects[i].from == address) {
			return &job->redirects[i];
		}
	}
	return NULL;
}

static void
rewrite_word(const job_t *job, const file_t *file, uintptr_t *word) {
	uintptr_t         value = __atomic_load_n(word, __ATOMIC_RELAXED);
	const redirect_t *found = redirect_of(job, value);
	if (found != NULL) {
		replace(file, word, value, (uintptr_t)found->to);
	}
}

static void
rewrite_relocations(const job_t *job, const file_t *file,
    const Elf64_Sym *symbols, const Elf64_Rela *relocations, size_t len) {
	for (size_t i = 0; i < len; i++) {
		const Elf64_Rela *relocation = &relocations[i];
		const Elf64_Sym  *symbol = &symbols[ELF64_R_SYM(relocation->r_info)];
		uintptr_t *word = (uintptr_t *)(file->dlpi_addr + relocation->r_offset);
		if ((uintptr_t)word % sizeof(*word) != 0) {
			continue;
		}
		switch (ELF64_R_TYPE(relocation->r_info)) {
		case RELOCATION_PLT:
		case RELOCATION_GOT:
		case RELOCATION_WORD:
			rewrite_word(job, file, word);
			break;
		case RELOCATION_COPY:
			/* A library's variable that has moved into the executable. */
			for (size_t at = 0; at < symbol->st_size / sizeof(*word); at++) {
				rewrite_word(job, file, word + at);
			}
			break;
		}
	}
}

/* A function has several names, such as `free` and `__libc_free`. */
static int
rewrite_symbols(file_t *file, size_t size, void *arg) {
	(void)size;
	const job_t *job = arg;
	bool         defines_any = false;
	for (size_t i = 0; i < job->len && !defines_any; i++) {
		defines_any = segment_of(file, (uintptr_t)job->redirects[i].from) != NULL;
	}
	if (!defines_any) {
		return 0;
	}
	dynamic_t dynamic;
	read_dynamic(file, &dynamic);
	Elf64_Sym *symbols = table_at(file, dynamic.values[DT_SYMTAB]);
	for (size_t i = 0, len = count_symbols(file, &dynamic); i < len; i++) {
		const redirect_t *found = redirect_of(job, function_of(file, &symbols[i]));
		if (found != NULL) {
			replace(file, &symbols[i].st_value, symbols[i].st_value,
			    (uintptr_t)found->to - file->dlpi_addr);
		}
	}
	return 0;
}

static int
rewrite_words(file_t *file, size_t size, void *arg) {
	(void)size;
	const job_t *job = arg;
	dynamic_t dynamic;
	read_dynamic(file, &dynamic);
	const uintptr_t  *values = dynamic.values;
	const Elf64_Sym  *symbols = table_at(file, values[DT_SYMTAB]);
	const Elf64_Rela *data = table_at(file, values[DT_RELA]);
	size_t            len = values[DT_RELASZ] / sizeof(*data);
	/* Relative ones come first, are by far the most, and name no symbol. */
	if (symbols != NULL && data != NULL && dynamic.relative_count <= len) {
		rewrite_relocations(job, file, symbols, data + dynamic.relative_count,
		    len - dynamic.relative_count);
	}
	if (symbols != NULL && values[DT_PLTREL] == DT_RELA) {
		rewrite_relocations(job, file, symbols,
		    table_at(file, values[DT_JMPREL]),
		    values[DT_PLTRELSZ] / sizeof(*data));
	}
	return 0;
}

void
redirect(const redirect_t *redirects, size_t len) {
	job_t job = {redirects, len, UINTPTR_MAX, 0};
	for (size_t i = 0; i < len; i++) {
		uintptr_t from = (uintptr_t)redirects[i].from;
		job.lowest = from < job.lowest ? from : job.lowest;
		job.highest = from > job.highest ? from : job.highest;
	}
	/* In this order, a word that another thread binds meanwhile is right too. */
	dl_iterate_phdr(rewrite_symbols, &job);
	dl_iterate_phdr(rewrite_words, &job);
}

typedef struct {
	uintptr_t   address;
	const void *found;
	uintptr_t   start, limit;
} search_t;

static int
find_file(file_t *file, size_t size, void *arg) {
	(void)size;
	search_t *search = arg;
	const Elf64_Phdr *segment = segment_of(file, search->address);
	if (segment != NULL) {
		search->found = file->dlpi_phdr;
		search->start = file->dlpi_addr + segment->p_vaddr;
		search->limit = search->start + segment->p_memsz;
	}
	return search->found != NULL;
}

const void *
redirect_file_of(const void *address) {
	search_t search = {.address = (uintptr_t)address};
	dl_iterate_phdr(find_file, &search);
	return search.found;
}

void
redirect_code_of(const void *address, uintptr_t range[2]) {
	search_t search = {.address = (uintptr_t)address};
	dl_iterate_phdr(find_file, &search);
	range[0] = search.start;
	range[1] = search.limit;
}
