#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_unwind_parts.h"

#ifdef PROFX_UNWIND

/*
 * Finds the image that holds an address, without the loader's lock.  Code that
 * a thread will return into stays loaded, so that image can be read plainly;
 * all others, met on the way, may be unloaded at any moment.
 */

#	define IMAGE_MAX_LINKS 16384
/* How often a list that changes under the reader is read again. */
#	define IMAGE_MAX_TRIES 64

#	ifdef __GLIBC__
#		define IMAGE_DLCLOSE_UNLOADS true
#	else
#		define IMAGE_DLCLOSE_UNLOADS false
#	endif

JET_MUTABLE bool profx_image_may_ask_loader = true;

/* glibc's _dl_find_object(), which takes no lock, and its result. */
typedef struct {
	uint64_t            flags;
	uintptr_t           start;
	uintptr_t           limit;
	const profx_link_t *link;
	uintptr_t           eh_frame_hdr;
	uint64_t            reserved[7];
} image_object_t;
typedef int(image_find_object_t)(void *pc, image_object_t *found);

/*
 * NULL if there is none.  A reference to it, even a weak one, would keep the
 * program from starting on a glibc before 2.35; and dlsym() takes a lock.
 */
static image_find_object_t *
image_find_object(void) {
	/* 0 until it has been sought, and then its address plus 1. */
	static atomic_zu_t known;

	size_t value = atomic_load_zu(&known, ATOMIC_RELAXED);
	if (value == 0) {
		value = profx_link_function("_dl_find_object") + 1;
		atomic_store_zu(&known, value, ATOMIC_RELAXED);
	}
	return (image_find_object_t *)(value - 1);
}

static bool
image_holds(const profx_elf_t *elf, uintptr_t pc) {
	return profx_elf_segment(elf, pc, PF_X) != NULL;
}

static bool
image_ask_loader(profx_elf_t *elf, profx_peek_t *peek, uintptr_t pc) {
	image_object_t found;
	if (image_find_object()((void *)pc, &found) != 0
	    || found.link == NULL) {
		return true;
	}
	if (!profx_elf_at(
	        elf, found.start == found.link->bias ? NULL : peek, found.start)
	    && elf->dynamic == found.link->dynamic) {
		return !image_holds(elf, pc);
	}
	return profx_elf_of_live_link(elf, peek, found.link)
	    || !image_holds(elf, pc);
}

typedef enum { image_found, image_absent, image_list_changed } image_search_t;

/* *route gets a hash of the nodes passed that can be freed, or 0 if none. */
static image_search_t
image_search_namespace(profx_elf_t *elf, profx_peek_t *peek,
    const profx_namespace_t *ns, uintptr_t pc, bool trust_links,
    uint64_t *route) {
	profx_link_t link, before, nearest = {0, 0, 0, 0, 0};
	uintptr_t    addr = ns->first, before_addr = 0;

	*route = 0;
	for (unsigned i = 0; addr != 0 && i < IMAGE_MAX_LINKS; i++) {
		bool permanent = profx_link_next_permanent(
		    ns, i == 0 ? NULL : &before);
		if (profx_peek(
		        permanent ? NULL : peek, &link, addr, sizeof(link))
		    || (link.prev != before_addr && !trust_links)) {
			return image_list_changed;
		}
		if (link.bias <= pc && pc < link.dynamic) {
			/* Code nearly always lies between these two. */
			if (!(permanent
			            ? profx_elf_of_live_link(elf, peek, &link)
			            : profx_elf_of_link(elf, peek, &link))
			    && image_holds(elf, pc)) {
				return image_found;
			}
		} else if (link.dynamic <= pc
		    && link.dynamic > nearest.dynamic) {
			nearest = link;
		}
		*route = permanent ? 0 : *route * 31 + addr;
		before = link;
		before_addr = addr;
		addr = link.next;
	}
	return nearest.dynamic != 0 && !profx_elf_of_link(elf, peek, &nearest)
	        && image_holds(elf, pc)
	    ? image_found
	    : image_absent;
}

static bool
image_search_lists(profx_elf_t *elf, profx_peek_t *peek, uintptr_t pc) {
	for (const profx_namespace_t *ns = profx_namespace_first(); ns != NULL;
	    ns = profx_namespace_next(ns)) {
		uint64_t route, last_route = 0;
		for (unsigned i = 1; i <= IMAGE_MAX_TRIES; i++) {
			/* fork() in mid-dlclose() leaves a back link wrong. */
			image_search_t result = image_search_namespace(
			    elf, peek, ns, pc, i > IMAGE_MAX_TRIES - 2, &route);
			if (result == image_found) {
				return false;
			}
			/* A reused node can mislead, but not twice. */
			if (result == image_absent) {
				if (route == last_route) {
					break;
				}
				last_route = route;
			}
		}
	}
	return true;
}

/*
 * The loader's list costs a system call a node, so each thread notes where it
 * found libraries.  Whatever header is there now says what it covers.
 */
static bool
image_search(profx_elf_t *elf, profx_peek_t *peek,
    profx_unwind_thread_t *thread, uintptr_t pc) {
	uintptr_t hint = 0;
	for (unsigned i = 0; i < PROFX_UNWIND_NHINTS; i++) {
		if (thread->hints[i] <= pc && thread->hints[i] > hint) {
			hint = thread->hints[i];
		}
	}
	if (!profx_elf_at(elf, peek, hint) && image_holds(elf, pc)) {
		return false;
	}
	/* Static programs keep no list that the vDSO is sure to be on. */
	if (!profx_elf_vdso(elf) && image_holds(elf, pc)) {
		return false;
	}
	if (image_search_lists(elf, peek, pc)) {
		return true;
	}
	if (IMAGE_DLCLOSE_UNLOADS && !profx_link_permanent(elf->bias)) {
		memmove(&thread->hints[1], &thread->hints[0],
		    sizeof(thread->hints) - sizeof(thread->hints[0]));
		thread->hints[0] = elf->header;
	}
	return false;
}

static uint64_t
image_identity(const profx_elf_t *elf) {
	uint64_t hash = elf->header;
	for (size_t i = 0; i < elf->build_id_len; i += sizeof(hash)) {
		uint64_t word = 0;
		size_t   left = elf->build_id_len - i;
		memcpy(&word, &elf->build_id[i],
		    left < sizeof(word) ? left : sizeof(word));
		hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
		hash ^= hash >> 32;
	}
	return hash | 1;
}

bool
profx_image_find(
    profx_image_t *image, profx_unwind_thread_t *thread, uintptr_t pc) {
	profx_elf_t elf;
	bool        permanent = !profx_elf_main(&elf) && image_holds(&elf, pc);

	if (!permanent) {
		profx_peek_t peek;
		profx_peek_init(&peek);
		bool err = profx_image_may_ask_loader
		        && image_find_object() != NULL
		    ? image_ask_loader(&elf, &peek, pc)
		    : image_search(&elf, &peek, thread, pc);
		profx_peek_fini(&peek);
		if (err) {
			return true;
		}
		/* If the image with this code goes, the caches go with it. */
		permanent = !IMAGE_DLCLOSE_UNLOADS
		    || profx_link_permanent(elf.bias)
		    || image_holds(&elf, (uintptr_t)&image_holds);
	}

	const profx_elf_segment_t *text = profx_elf_segment(&elf, pc, PF_X);
	image->start = text->start;
	image->size = text->limit - text->start;
	image->identity = permanent ? 0 : image_identity(&elf);
	image->cacheable = !profx_index_of(&image->index, &elf, permanent)
	    && (permanent || elf.build_id_len != 0);
	return false;
}

#endif /* PROFX_UNWIND */
