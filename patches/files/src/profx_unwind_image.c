#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_libraries.h"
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
#	define IMAGE_MAX_PERMANENT 64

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
		elf->name = found.link->name;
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

/* For an image that was found by a hint.  Returns 0 on failure. */
static JEMALLOC_NOINLINE uintptr_t
image_name(profx_peek_t *peek, uintptr_t pc) {
	profx_elf_t elf;
	return image_search_lists(&elf, peek, pc) ? 0 : elf.name;
}

static bool
image_record(void *arg, const profx_module_t *module) {
	(void)arg;
	return profx_library_add(module) == 0;
}

/*
 * Adds a library to the thread's set, and returns its identity.  peek is NULL if
 * the loader itself has vouched for its name.
 */
static uint64_t
image_note(profx_elf_t *elf, profx_peek_t *peek, profx_unwind_thread_t *thread,
    uintptr_t pc) {
	const profx_elf_segment_t *text = profx_elf_segment(elf, pc, PF_X);
	if (peek != NULL && elf->name == 0 && elf->build_id_len == 0) {
		elf->name = image_name(peek, pc);
	}
	uint64_t identity = profx_elf_identity(elf, text, peek);
	uint32_t library = profx_library_find(identity);
	if (unlikely(library == 0) && !profx_libraries_full()) {
		if (peek != NULL && elf->name == 0) {
			elf->name = image_name(peek, pc);
		}
		profx_modules_visit_image(elf, peek, image_record, NULL);
		library = profx_library_find(identity);
	}
	thread->libraries = profx_set_add(thread->libraries, library);
	return identity | 1;
}

/* *identity gets 0 for an image that is never unloaded. */
static bool
image_locate(profx_elf_t *elf, profx_unwind_thread_t *thread, uintptr_t pc,
    uint64_t *identity) {
	*identity = 0;
	if (!profx_elf_main(elf) && image_holds(elf, pc)) {
		return false;
	}
	profx_peek_t peek;
	profx_peek_init(&peek);
	bool ask = profx_image_may_ask_loader && image_find_object() != NULL;
	bool err = ask ? image_ask_loader(elf, &peek, pc)
	               : image_search(elf, &peek, thread, pc);
	/* If the image with this code goes, the caches go with it. */
	if (!err && IMAGE_DLCLOSE_UNLOADS && !profx_link_permanent(elf->bias)
	    && !image_holds(elf, (uintptr_t)&image_holds)) {
		*identity = image_note(elf, ask ? NULL : &peek, thread, pc);
	}
	profx_peek_fini(&peek);
	return err;
}

bool
profx_image_find(
    profx_image_t *image, profx_unwind_thread_t *thread, uintptr_t pc) {
	profx_elf_t elf;
	if (image_locate(&elf, thread, pc, &image->identity)) {
		return true;
	}
	bool                       permanent = image->identity == 0;
	const profx_elf_segment_t *text = profx_elf_segment(&elf, pc, PF_X);
	image->start = text->start;
	image->size = text->limit - text->start;
	image->cacheable = !profx_index_of(&image->index, &elf, permanent)
	    && (permanent || elf.build_id_len != 0);
	return false;
}

uintptr_t
profx_image_variable(
    profx_unwind_thread_t *thread, uintptr_t pc, const char *name) {
	profx_elf_t elf;
	uint64_t    identity;
	if (image_locate(&elf, thread, pc, &identity)) {
		return 0;
	}
	profx_link_t link = {elf.bias, elf.name, elf.dynamic, 0, 0};
	return profx_link_symbol(&link, name, STT_OBJECT);
}

/*
 * Code that is never unloaded, as far as the system's unwinder has met it.  A
 * range's size is 0 until its start is set.
 */
static struct {
	atomic_zu_t start, size;
} image_permanent[IMAGE_MAX_PERMANENT];
static atomic_u_t image_npermanent;

static bool
image_known_permanent(uintptr_t pc) {
	unsigned n = atomic_load_u(&image_npermanent, ATOMIC_RELAXED);
	for (unsigned i = 0; i < n; i++) {
		size_t size = atomic_load_zu(
		    &image_permanent[i].size, ATOMIC_ACQUIRE);
		if (pc - atomic_load_zu(&image_permanent[i].start, ATOMIC_RELAXED)
		    < size) {
			return true;
		}
	}
	return false;
}

/* If another thread gets in first, a later sample tries again. */
static void
image_add_permanent(const profx_elf_segment_t *text) {
	unsigned n = atomic_load_u(&image_npermanent, ATOMIC_RELAXED);
	if (n < IMAGE_MAX_PERMANENT
	    && atomic_compare_exchange_strong_u(
	        &image_npermanent, &n, n + 1, ATOMIC_RELAXED, ATOMIC_RELAXED)) {
		atomic_store_zu(
		    &image_permanent[n].start, text->start, ATOMIC_RELAXED);
		atomic_store_zu(&image_permanent[n].size,
		    text->limit - text->start, ATOMIC_RELEASE);
	}
}

void
profx_unwind_note_libraries(
    profx_unwind_thread_t *thread, void *const *vec, unsigned len) {
	profx_elf_t elf;
	uint64_t    identity;
	bool        found = false;
	/* The last block of memory that was in no image, such as JIT code. */
	uintptr_t outside = 0;
	for (unsigned i = 0; i < len && IMAGE_DLCLOSE_UNLOADS; i++) {
		uintptr_t pc = (uintptr_t)vec[i] - 1;
		if ((found && image_holds(&elf, pc))
		    || pc / PROFX_BLOCK == outside || image_known_permanent(pc)) {
			continue;
		}
		found = !image_locate(&elf, thread, pc, &identity);
		if (!found) {
			outside = pc / PROFX_BLOCK;
		} else if (identity == 0) {
			image_add_permanent(profx_elf_segment(&elf, pc, PF_X));
		}
	}
}

#endif /* PROFX_UNWIND */
