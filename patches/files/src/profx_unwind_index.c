#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_unwind_parts.h"

#ifdef PROFX_UNWIND

/*
 * The sorted index of an image's FDEs.  The linker normally writes one, as
 * .eh_frame_hdr.  "gcc -static" and musl-gcc do not ask it to, and then nothing
 * in memory even says where .eh_frame is; so it is found by its shape, and
 * indexed here, once.
 */

#	define INDEX_VERSION 1
/* DW_EH_PE_datarel | DW_EH_PE_sdata4, which is all that linkers write. */
#	define INDEX_ENTRY_ENCODING 0x3b
#	define INDEX_MAX_BUILT 32

/* Its entries follow it.  Never freed, as the image is never unloaded. */
typedef struct {
	profx_index_t index;
	size_t        size;
} index_built_t;

static atomic_p_t index_built[INDEX_MAX_BUILT];

static bool
index_from_linker(profx_index_t *index, const profx_elf_t *elf) {
	const profx_elf_segment_t *segment = profx_elf_segment(
	    elf, elf->eh_frame_hdr, PF_R);
	if (elf->eh_frame_hdr == 0 || segment == NULL) {
		return true;
	}
	profx_cursor_t c = {elf->eh_frame_hdr, segment->limit, false};
	uint8_t        version = (uint8_t)profx_cursor_unsigned(&c, 1);
	uint8_t        frames_encoding = (uint8_t)profx_cursor_unsigned(&c, 1);
	uint8_t        count_encoding = (uint8_t)profx_cursor_unsigned(&c, 1);
	uint8_t        entry_encoding = (uint8_t)profx_cursor_unsigned(&c, 1);
	uintptr_t      frames = profx_cursor_pointer(&c, frames_encoding);
	size_t         count = profx_cursor_pointer(&c, count_encoding);

	segment = profx_elf_segment(elf, frames, PF_R);
	if (c.failed || version != INDEX_VERSION
	    || entry_encoding != INDEX_ENTRY_ENCODING || segment == NULL
	    || count > (c.limit - c.at) / sizeof(profx_index_entry_t)) {
		return true;
	}
	*index = (profx_index_t){
	    elf->eh_frame_hdr, c.at, count, segment->start, segment->limit};
	return false;
}

/* Whether a CIE may start here: an id of 0, a version, and "z". */
static bool
index_looks_like_cie(uintptr_t addr) {
	const uint8_t *bytes = (const uint8_t *)addr;
	return bytes[9] == 'z' && (bytes[8] == 1 || bytes[8] == 3)
	    && memcmp(&bytes[4], "\0\0\0\0", 4) == 0;
}

/*
 * Finds the segment's FDEs, stores the first max, and returns their number.
 * Data that merely looks like a table does not point into the image's code.
 */
static size_t
index_scan(const profx_elf_t *elf, const profx_elf_segment_t *segment,
    profx_index_entry_t *entries, size_t max) {
	size_t    count = 0;
	uintptr_t at = (segment->start + 3) & ~(uintptr_t)3;

	while (at + 16 <= segment->limit) {
		uintptr_t resume = at + 4;
		if (index_looks_like_cie(at)) {
			uintptr_t record = at, next, pc;
			while ((next = profx_cfi_record(
			            record, at, segment->limit, &pc))
			    != 0) {
				if (profx_elf_segment(elf, pc, PF_X) != NULL
				    && pc - elf->header <= INT32_MAX
				    && record - elf->header <= INT32_MAX) {
					if (count < max) {
						entries[count].pc = (int32_t)(pc
						    - elf->header);
						entries[count].fde =
						    (int32_t)(record
						        - elf->header);
					}
					count++;
					resume = (next + 3) & ~(uintptr_t)3;
				}
				record = next;
			}
		}
		at = resume;
	}
	return count;
}

static void
index_sift_down(profx_index_entry_t *entries, size_t root, size_t count) {
	profx_index_entry_t entry = entries[root];
	for (size_t child; (child = 2 * root + 1) < count; root = child) {
		if (child + 1 < count
		    && entries[child + 1].pc > entries[child].pc) {
			child++;
		}
		if (entries[child].pc <= entry.pc) {
			break;
		}
		entries[root] = entries[child];
	}
	entries[root] = entry;
}

/* A heapsort, since qsort() may allocate. */
static void
index_sort(profx_index_entry_t *entries, size_t count) {
	for (size_t i = count / 2; i-- > 0;) {
		index_sift_down(entries, i, count);
	}
	while (count > 1) {
		profx_index_entry_t largest = entries[0];
		entries[0] = entries[--count];
		entries[count] = largest;
		index_sift_down(entries, 0, count);
	}
}

/* The segment with .eh_frame, or NULL.  Code is the largest, so it is last. */
static const profx_elf_segment_t *
index_find_frames(const profx_elf_t *elf, size_t *count) {
	static const unsigned kinds[] = {PF_R, PF_R | PF_X};
	for (unsigned kind = 0; kind < 2; kind++) {
		for (unsigned i = elf->nsegments; i-- > 0;) {
			const profx_elf_segment_t *segment = &elf->segments[i];
			if (segment->flags == kinds[kind]
			    && (*count = index_scan(elf, segment, NULL, 0))
			        != 0) {
				return segment;
			}
		}
	}
	return NULL;
}

static index_built_t *
index_build(const profx_elf_t *elf) {
	size_t                     count = 0;
	const profx_elf_segment_t *segment = index_find_frames(elf, &count);
	size_t                     size = sizeof(index_built_t)
	    + count * sizeof(profx_index_entry_t);

	index_built_t *built = mmap(NULL, size, PROT_READ | PROT_WRITE,
	    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (built == MAP_FAILED) {
		return NULL;
	}
	built->size = size;
	built->index.base = elf->header;
	if (segment != NULL) {
		profx_index_entry_t *entries = (void *)(built + 1);
		index_scan(elf, segment, entries, count);
		index_sort(entries, count);
		built->index = (profx_index_t){elf->header, (uintptr_t)entries,
		    count, segment->start, segment->limit};
	}
	return built;
}

/* Threads that race each build their own, so that none of them waits. */
static JEMALLOC_NOINLINE const index_built_t *
index_find_or_build(const profx_elf_t *elf) {
	int                  saved_errno = errno;
	index_built_t       *mine = NULL;
	const index_built_t *result = NULL;

	for (unsigned i = 0; i < INDEX_MAX_BUILT && result == NULL; i++) {
		void *held = atomic_load_p(&index_built[i], ATOMIC_ACQUIRE);
		if (held == NULL) {
			if (mine == NULL && (mine = index_build(elf)) == NULL) {
				break;
			}
			if (atomic_compare_exchange_strong_p(&index_built[i],
			        &held, mine, ATOMIC_ACQ_REL, ATOMIC_ACQUIRE)) {
				held = mine;
				mine = NULL;
			}
		}
		if (((const index_built_t *)held)->index.base == elf->header) {
			result = held;
		}
	}
	if (mine != NULL) {
		munmap(mine, mine->size);
	}
	errno = saved_errno;
	return result;
}

bool
profx_index_of(profx_index_t *index, const profx_elf_t *elf, bool permanent) {
	if (!index_from_linker(index, elf)) {
		return false;
	}
	const index_built_t *built = permanent ? index_find_or_build(elf)
	                                       : NULL;
	*index = built != NULL ? built->index : (profx_index_t){0, 0, 0, 0, 0};
	return permanent && built == NULL;
}

uintptr_t
profx_index_search(const profx_index_t *index, uintptr_t pc) {
	uintptr_t fde = 0;
	for (size_t low = 0, high = index->count; low < high;) {
		size_t              middle = low + (high - low) / 2;
		profx_index_entry_t entry;
		memcpy(&entry,
		    (const void *)(index->entries + middle * sizeof(entry)),
		    sizeof(entry));
		if (index->base + entry.pc <= pc) {
			fde = index->base + entry.fde;
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return fde;
}

size_t
profx_index_memory(void) {
	size_t total = 0;
	for (unsigned i = 0; i < INDEX_MAX_BUILT; i++) {
		const index_built_t *built = atomic_load_p(
		    &index_built[i], ATOMIC_ACQUIRE);
		total += built != NULL ? built->size : 0;
	}
	return total;
}

#endif /* PROFX_UNWIND */
