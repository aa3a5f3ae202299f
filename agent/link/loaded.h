#ifndef LOADED_H
#define LOADED_H

/* Reads the tables of a loaded file.  Nothing here may call libc: see aside.c. */

#include <link.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __x86_64__
enum {
	RELOCATION_WORD = R_X86_64_64,
	RELOCATION_GOT = R_X86_64_GLOB_DAT,
	RELOCATION_PLT = R_X86_64_JUMP_SLOT,
	RELOCATION_COPY = R_X86_64_COPY
};
#else
enum {
	RELOCATION_WORD = R_AARCH64_ABS64,
	RELOCATION_GOT = R_AARCH64_GLOB_DAT,
	RELOCATION_PLT = R_AARCH64_JUMP_SLOT,
	RELOCATION_COPY = R_AARCH64_COPY
};
#endif

typedef struct dl_phdr_info file_t;

/* A file's dynamic section, by tag.  What is missing is 0. */
typedef struct {
	uintptr_t values[DT_NUM];
	uintptr_t gnu_hash;
	uintptr_t relative_count;
} dynamic_t;

static inline const Elf64_Phdr *
segment_of(const file_t *file, uintptr_t address) {
	for (size_t i = 0; i < file->dlpi_phnum; i++) {
		const Elf64_Phdr *segment = &file->dlpi_phdr[i];
		if (segment->p_type == PT_LOAD
		    && address - file->dlpi_addr - segment->p_vaddr
		        < segment->p_memsz) {
			return segment;
		}
	}
	return NULL;
}

static inline void
read_dynamic(const file_t *file, dynamic_t *dynamic) {
	/* Volatile, or the compiler may call memset(). */
	for (size_t i = 0; i < DT_NUM; i++) {
		((volatile uintptr_t *)dynamic->values)[i] = 0;
	}
	dynamic->gnu_hash = dynamic->relative_count = 0;
	for (size_t i = 0; i < file->dlpi_phnum; i++) {
		if (file->dlpi_phdr[i].p_type != PT_DYNAMIC) {
			continue;
		}
		const Elf64_Dyn *entry = (const Elf64_Dyn *)(file->dlpi_addr
		    + file->dlpi_phdr[i].p_vaddr);
		for (; entry->d_tag != DT_NULL; entry++) {
			if (entry->d_tag == DT_GNU_HASH) {
				dynamic->gnu_hash = entry->d_un.d_ptr;
			} else if (entry->d_tag == DT_RELACOUNT) {
				dynamic->relative_count = entry->d_un.d_val;
			} else if (entry->d_tag > 0 && entry->d_tag < DT_NUM) {
				dynamic->values[entry->d_tag] = entry->d_un.d_val;
			}
		}
	}
}

/* The loader has added the file's address only where the section is writable. */
static inline void *
table_at(const file_t *file, uintptr_t address) {
	if (address != 0 && segment_of(file, address) == NULL) {
		address += file->dlpi_addr;
	}
	return (void *)address;
}

/* The address of the function that a file defines by this symbol, or 0. */
static inline uintptr_t
function_of(const file_t *file, const Elf64_Sym *symbol) {
	return symbol->st_shndx == SHN_UNDEF
	        || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC
	    ? 0
	    : file->dlpi_addr + symbol->st_value;
}

/* ELF has no count of symbols.  The last chain of the hash table ends at it. */
static inline size_t
count_symbols(const file_t *file, const dynamic_t *dynamic) {
	const uint32_t *table = table_at(file, dynamic->gnu_hash);
	if (table == NULL) {
		table = table_at(file, dynamic->values[DT_HASH]);
		return table == NULL ? 0 : table[1];
	}
	uint32_t        nbuckets = table[0], first = table[1], last = 0;
	const uint32_t *buckets = table + 4 + 2 * (size_t)table[2];
	for (uint32_t i = 0; i < nbuckets; i++) {
		last = buckets[i] > last ? buckets[i] : last;
	}
	if (last < first) {
		return first;
	}
	while ((buckets[nbuckets + last - first] & 1) == 0) {
		last++;
	}
	return (size_t)last + 1;
}

#endif /* LOADED_H */
