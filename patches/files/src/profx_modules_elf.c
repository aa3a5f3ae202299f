#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_modules_elf.h"

#ifdef PROFX_MODULES
#	include <link.h>
#	include <sys/auxv.h>

#	define ELF_MAX_PHDRS 256
#	define ELF_PHDRS_PER_READ 8
#	define ELF_MAX_NOTES 32
#	define ELF_MAX_NOTE_SEGMENTS 4
/* How far below its dynamic section a prelinked image's header is sought. */
#	define ELF_MAX_SEARCH ((uintptr_t)64 << 20)
#	define ELF_MAX_PERMANENT 256

/* For programs that have no DT_DEBUG entry. */
#	ifdef __GLIBC__
extern const profx_namespace_t elf_glibc_namespace __asm__("_r_debug")
    __attribute__((weak));
#	else
extern const profx_namespace_t *elf_musl_namespace __asm__("_dl_debug_addr")
    __attribute__((weak));
#	endif

/* Filled on first use.  Threads that race to do so store the same values. */
static atomic_p_t  elf_namespace;
static atomic_zu_t elf_permanent[ELF_MAX_PERMANENT];
static atomic_u_t  elf_npermanent;

static uintptr_t
elf_auxv(unsigned long type) {
	int       saved_errno = errno;
	uintptr_t value = getauxval(type);
	errno = saved_errno;
	return value;
}

const profx_elf_segment_t *
profx_elf_segment(const profx_elf_t *elf, uintptr_t addr, unsigned flags) {
	for (unsigned i = 0; i < elf->nsegments; i++) {
		const profx_elf_segment_t *segment = &elf->segments[i];
		if (addr >= segment->start && addr < segment->limit
		    && (segment->flags & flags) == flags) {
			return segment;
		}
	}
	return NULL;
}

static uint64_t
elf_mix(uint64_t hash, uint64_t word) {
	hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

static uint64_t
elf_mix_name(uint64_t hash, profx_peek_t *peek, uintptr_t name) {
	char piece[64];
	for (size_t done = 0; done < PROFX_BLOCK;) {
		/* Aligned pieces never reach into a page past the string. */
		size_t      n = sizeof(piece) - (name + done) % sizeof(piece);
		const char *text = peek == NULL ? (const char *)name + done
		                                : piece;
		if (peek != NULL && profx_peek(peek, piece, name + done, n)) {
			break;
		}
		for (size_t i = 0; i < n; i++, done++) {
			if (text[i] == '\0') {
				return hash;
			}
			hash = elf_mix(hash, (uint8_t)text[i]);
		}
	}
	return hash;
}

uint64_t
profx_elf_identity(const profx_elf_t *elf, const profx_elf_segment_t *segment,
    profx_peek_t *peek) {
	uint64_t hash = elf_mix(0, segment->start);
	for (size_t i = 0; i < elf->build_id_len; i += sizeof(hash)) {
		uint64_t word = 0;
		size_t   left = elf->build_id_len - i;
		memcpy(&word, &elf->build_id[i],
		    left < sizeof(word) ? left : sizeof(word));
		hash = elf_mix(hash, word);
	}
	if (elf->build_id_len != 0) {
		return hash;
	}
	for (unsigned i = 0; i < elf->nsegments; i++) {
		hash = elf_mix(hash, elf->segments[i].limit);
	}
	return elf->name == 0 ? hash : elf_mix_name(hash, peek, elf->name);
}

typedef struct {
	uintptr_t vaddr;
	uintptr_t size;
	uintptr_t align;
} elf_notes_t;

static void
elf_read_build_id(
    profx_elf_t *elf, profx_peek_t *peek, const elf_notes_t *notes) {
	uintptr_t                  at = elf->bias + notes->vaddr;
	const profx_elf_segment_t *segment = profx_elf_segment(elf, at, PF_R);
	if (segment == NULL || notes->size > segment->limit - at) {
		return;
	}
	uintptr_t left = notes->size;
	uint64_t  mask = notes->align == 8 ? 7 : 3;
	struct {
		uint32_t name_size, size, type;
		char     name[4];
	} note;
	for (unsigned i = 0; i < ELF_MAX_NOTES && left >= sizeof(note); i++) {
		if (profx_peek(peek, &note, at, sizeof(note))) {
			return;
		}
		uint64_t body = (12 + (uint64_t)note.name_size + mask) & ~mask;
		if (body + note.size > left) {
			return;
		}
		if (note.type == NT_GNU_BUILD_ID && note.name_size == 4
		    && memcmp(note.name, "GNU", 4) == 0) {
			if (note.size <= sizeof(elf->build_id)
			    && !profx_peek(peek, elf->build_id,
			        at + (uintptr_t)body, note.size)) {
				elf->build_id_len = note.size;
			}
			return;
		}
		uint64_t total = (body + note.size + mask) & ~mask;
		if (total > left) {
			return;
		}
		at += (uintptr_t)total;
		left -= (uintptr_t)total;
	}
}

/* header is 0 if only the address of the program headers is known. */
static bool
elf_read(profx_elf_t *elf, profx_peek_t *peek, uintptr_t header,
    uintptr_t phdrs, size_t nphdrs) {
	elf_notes_t notes[ELF_MAX_NOTE_SEGMENTS];
	unsigned    nnotes = 0;
	uintptr_t   phdrs_vaddr = 0;

	if (nphdrs > ELF_MAX_PHDRS) {
		return true;
	}
	elf->dynamic = elf->eh_frame_hdr = elf->name = 0;
	elf->has_interpreter = false;
	elf->nsegments = 0;
	elf->build_id_len = 0;

	ElfW(Phdr) chunk[ELF_PHDRS_PER_READ];
	for (size_t i = 0; i < nphdrs; i++) {
		const ElfW(Phdr) *p = &chunk[i % ELF_PHDRS_PER_READ];
		if (p == chunk) {
			size_t n = nphdrs - i < ELF_PHDRS_PER_READ
			    ? nphdrs - i
			    : ELF_PHDRS_PER_READ;
			if (profx_peek(peek, chunk, phdrs + i * sizeof(*p),
			        n * sizeof(*p))) {
				return true;
			}
		}
		if (p->p_type == PT_LOAD
		    && elf->nsegments < PROFX_ELF_MAX_SEGMENTS) {
			elf->segments[elf->nsegments++] = (profx_elf_segment_t){
			    p->p_vaddr, p->p_vaddr + p->p_filesz, p->p_offset,
			    p->p_flags};
		} else if (p->p_type == PT_NOTE
		    && nnotes < ELF_MAX_NOTE_SEGMENTS) {
			notes[nnotes++] = (elf_notes_t){
			    p->p_vaddr, p->p_filesz, p->p_align};
		} else if (p->p_type == PT_DYNAMIC) {
			elf->dynamic = p->p_vaddr;
		} else if (p->p_type == PT_GNU_EH_FRAME) {
			elf->eh_frame_hdr = p->p_vaddr;
		} else if (p->p_type == PT_PHDR) {
			phdrs_vaddr = p->p_vaddr;
		} else if (p->p_type == PT_INTERP) {
			elf->has_interpreter = true;
		}
	}
	if (elf->nsegments == 0) {
		return true;
	}

	uintptr_t header_vaddr = elf->segments[0].start
	    - elf->segments[0].offset;
	if (header == 0) {
		header = phdrs_vaddr != 0 ? phdrs - phdrs_vaddr + header_vaddr
		                          : PROFX_BLOCK_BASE(phdrs);
	}
	elf->header = header;
	elf->bias = header - header_vaddr;
	elf->dynamic += elf->dynamic != 0 ? elf->bias : 0;
	elf->eh_frame_hdr += elf->eh_frame_hdr != 0 ? elf->bias : 0;
	for (unsigned i = 0; i < elf->nsegments; i++) {
		elf->segments[i].start += elf->bias;
		elf->segments[i].limit += elf->bias;
	}
	for (unsigned i = 0; i < nnotes && elf->build_id_len == 0; i++) {
		elf_read_build_id(elf, peek, &notes[i]);
	}
	return false;
}

bool
profx_elf_at(profx_elf_t *elf, profx_peek_t *peek, uintptr_t header) {
	ElfW(Ehdr) ehdr;
	if (header == 0 || profx_peek(peek, &ehdr, header, sizeof(ehdr))
	    || memcmp(ehdr.e_ident, ELFMAG, SELFMAG) != 0
	    || ehdr.e_phentsize != sizeof(ElfW(Phdr))) {
		return true;
	}
	/* A caller with no peek vouches only for the header's own page. */
	if (peek == NULL
	    && (ehdr.e_phoff > PROFX_BLOCK
	        || ehdr.e_phnum * sizeof(ElfW(Phdr))
	            > PROFX_BLOCK - ehdr.e_phoff)) {
		return true;
	}
	return elf_read(elf, peek, header, header + ehdr.e_phoff, ehdr.e_phnum);
}

bool
profx_elf_main(profx_elf_t *elf) {
	uintptr_t phdrs = elf_auxv(AT_PHDR);
	return phdrs == 0 || elf_read(elf, NULL, 0, phdrs, elf_auxv(AT_PHNUM));
}

bool
profx_elf_vdso(profx_elf_t *elf) {
	return profx_elf_at(elf, NULL, elf_auxv(AT_SYSINFO_EHDR));
}

static bool
elf_is_link(profx_elf_t *elf, profx_peek_t *peek, const profx_link_t *link,
    uintptr_t header) {
	bool found = !profx_elf_at(elf, peek, header) && elf->bias == link->bias
	    && elf->dynamic == link->dynamic;
	elf->name = link->name;
	return found;
}

bool
profx_elf_of_link(
    profx_elf_t *elf, profx_peek_t *peek, const profx_link_t *link) {
	if (elf_is_link(elf, peek, link, link->bias)) {
		return false;
	}
	/*
	 * Either the image is gone, or it was linked for an address other than
	 * 0 and its header is somewhere below its dynamic section.
	 */
	ElfW(Dyn) first;
	if (profx_peek(peek, &first, link->dynamic, sizeof(first))) {
		return true;
	}
	uintptr_t top = PROFX_BLOCK_BASE(link->dynamic);
	for (uintptr_t header = top; header != 0 && header != link->bias
	    && top - header < ELF_MAX_SEARCH;
	    header -= PROFX_BLOCK) {
		if (elf_is_link(elf, peek, link, header)) {
			return false;
		}
	}
	return true;
}

bool
profx_elf_of_live_link(
    profx_elf_t *elf, profx_peek_t *peek, const profx_link_t *link) {
	bool ordinary = link->bias != 0 && profx_peek_readable(link->bias);
	return !(ordinary && elf_is_link(elf, NULL, link, link->bias))
	    && profx_elf_of_link(elf, peek, link);
}

/* Not inlined, so that only the first call needs stack for an image. */
static JEMALLOC_NOINLINE const profx_namespace_t *
elf_find_namespace(void) {
	profx_elf_t elf;
	if (!profx_elf_main(&elf) && elf.dynamic != 0) {
		for (const ElfW(Dyn) *entry = (const ElfW(Dyn) *)elf.dynamic;
		    entry->d_tag != DT_NULL; entry++) {
			if (entry->d_tag == DT_DEBUG
			    && entry->d_un.d_ptr != 0) {
				return (const void *)entry->d_un.d_ptr;
			}
		}
	}
#	ifdef __GLIBC__
	return &elf_glibc_namespace;
#	else
	return &elf_musl_namespace != NULL ? elf_musl_namespace : NULL;
#	endif
}

const profx_namespace_t *
profx_namespace_first(void) {
	static const profx_namespace_t empty;

	const profx_namespace_t *ns = atomic_load_p(
	    &elf_namespace, ATOMIC_RELAXED);
	if (ns == NULL) {
		ns = elf_find_namespace();
		ns = ns != NULL ? ns : &empty;
		atomic_store_p(&elf_namespace, (void *)ns, ATOMIC_RELAXED);
	}
	return ns == &empty ? NULL : ns;
}

const profx_namespace_t *
profx_namespace_next(const profx_namespace_t *ns) {
	return ns->version >= 2 ? ns->next : NULL;
}

static bool
elf_is_libc(const profx_link_t *link) {
#	ifdef __GLIBC__
	return link->name != 0
	    && strstr((const char *)link->name, "/libc.so.") != NULL;
#	else
	/* In musl the loader is libc. */
	return link->bias == profx_namespace_first()->loader_bias;
#	endif
}

/*
 * The loader and libc are among the images of start-up, and dlopen() only
 * appends.  So all nodes up to the later of those two are there for good.
 */
static unsigned
elf_list_permanent(void) {
	const profx_namespace_t *ns = profx_namespace_first();
	unsigned                 n = 0, npermanent = 0;
	bool                     met_loader = false, met_libc = false;
#	ifdef __BIONIC__
	/* Its loader may come anywhere, or not at all. */
	ns = NULL;
#	endif
	if (ns == NULL || ns->loader_bias == 0) {
		return 0;
	}
	for (const profx_link_t *link = (const profx_link_t *)ns->first;
	    link != NULL && n < ELF_MAX_PERMANENT && !(met_loader && met_libc);
	    link = (const profx_link_t *)link->next) {
		atomic_store_zu(
		    &elf_permanent[n++], link->bias, ATOMIC_RELAXED);
		bool is_loader = link->bias == ns->loader_bias;
		bool is_libc = elf_is_libc(link);
		met_loader |= is_loader;
		met_libc |= is_libc;
		if (is_loader || is_libc
		    || (n == ELF_MAX_PERMANENT && !met_loader)) {
			npermanent = n;
		}
	}
	atomic_store_u(&elf_npermanent, npermanent, ATOMIC_RELEASE);
	return npermanent;
}

static unsigned
elf_count_permanent(void) {
	unsigned n = atomic_load_u(&elf_npermanent, ATOMIC_ACQUIRE);
	return n != 0 ? n : elf_list_permanent();
}

/* Whether one of the first n has this bias. */
static bool
elf_among_permanent(uintptr_t bias, unsigned n) {
	/* Prelinked libraries share a bias of 0 with a non-PIE executable. */
	for (unsigned i = 0; i < n && bias != 0; i++) {
		if (atomic_load_zu(&elf_permanent[i], ATOMIC_RELAXED) == bias) {
			return true;
		}
	}
	return false;
}

bool
profx_link_permanent(uintptr_t bias) {
	return elf_among_permanent(bias, elf_count_permanent());
}

bool
profx_link_next_permanent(
    const profx_namespace_t *ns, const profx_link_t *before) {
	if (ns != profx_namespace_first()) {
		return false;
	}
	if (before == NULL) {
		return true;
	}
	unsigned n = elf_count_permanent();
	return n > 1
	    && (before->next == ((const profx_link_t *)ns->first)->next
	        || elf_among_permanent(before->bias, n - 1));
}

static uintptr_t
elf_dynamic_address(const profx_link_t *link, long tag) {
	for (const ElfW(Dyn) *entry = (const ElfW(Dyn) *)link->dynamic;
	    entry != NULL && entry->d_tag != DT_NULL; entry++) {
		if (entry->d_tag == tag) {
			/* Some loaders have added the bias, in some images. */
			uintptr_t addr = entry->d_un.d_ptr;
			return addr < link->bias ? link->bias + addr : addr;
		}
	}
	return 0;
}

uintptr_t
profx_link_symbol(const profx_link_t *link, const char *name, unsigned type) {
	const struct {
		uint32_t  nbuckets, first_symbol, nfilters, filter_shift;
		uintptr_t filters[];
	} *table = (const void *)elf_dynamic_address(link, DT_GNU_HASH);
	const ElfW(Sym) *symbols = (const void *)elf_dynamic_address(
	    link, DT_SYMTAB);
	const char *names = (const void *)elf_dynamic_address(link, DT_STRTAB);
	if (table == NULL || symbols == NULL || names == NULL
	    || table->nbuckets == 0) {
		return 0;
	}

	uint32_t hash = 5381;
	for (const char *c = name; *c != '\0'; c++) {
		hash = hash * 33 + (uint8_t)*c;
	}
	const uint32_t *buckets =
	    (const void *)&table->filters[table->nfilters];
	const uint32_t *hashes = &buckets[table->nbuckets];
	for (uint32_t i = buckets[hash % table->nbuckets]; i != 0; i++) {
		if (symbols[i].st_shndx != SHN_UNDEF
		    && ELF32_ST_TYPE(symbols[i].st_info) == type
		    && strcmp(&names[symbols[i].st_name], name) == 0) {
			return link->bias + symbols[i].st_value;
		}
		/* The low bit marks a bucket's last symbol. */
		if ((hashes[i - table->first_symbol] & 1) != 0) {
			break;
		}
	}
	return 0;
}

uintptr_t
profx_link_function(const char *name) {
	const profx_namespace_t *ns = profx_namespace_first();
	const profx_link_t *link = ns == NULL ? NULL : (const void *)ns->first;
	uintptr_t           found = 0;
	/* The executable comes first, and defines none of libc's functions. */
	while (found == 0 && link != NULL && link->next != 0
	    && profx_link_next_permanent(ns, link)) {
		link = (const void *)link->next;
		found = profx_link_symbol(link, name, STT_FUNC);
	}
	return found;
}

#endif /* PROFX_MODULES */
