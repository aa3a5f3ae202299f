/*
 * What stands between the program and the calls that map memory.
 *
 * glibc calls its own functions directly, so the mappings of its malloc, of the loader
 * and of threads' stacks never come this way.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "../front/front.h"
#include "mapped.h"

static void *(*real_mmap)(void *, size_t, int, int, int, off_t);
static int (*real_munmap)(void *, size_t);
static void *(*real_mremap)(void *, size_t, size_t, int, ...);

static size_t page_size;
/* The code of this library, and that of the program's malloc if that is another library's. */
static uintptr_t own_code[2], malloc_code[2];

static bool
is_in(const uintptr_t code[2], const void *caller) {
	return (uintptr_t)caller >= code[0] && (uintptr_t)caller < code[1];
}

bool
mapped_is_exempt(const void *caller) {
	return is_in(own_code, caller) || is_in(malloc_code, caller);
}

static range_t
pages_of(const void *start, size_t len) {
	return (range_t){(uintptr_t)start, (uintptr_t)start + ((len + page_size - 1) & -page_size)};
}

/* A record replaces all that was in its range.  Those of malloc's heap have no owner. */
static void
note_map(mapped_kind_t kind, range_t range, bool is_free, const void *caller) {
	unsigned class = pace_class_of(range.end - range.start);
	uint64_t weight = is_free ? 1 : pace_pick(class);
	if (weight == 0) {
		mapped_displace(range);
		return;
	}
	uint64_t since = mapped_now();
	if (is_in(malloc_code, caller)) {
		mapped_tell_map(mapped_heap, range, weight, 0);
	} else {
		mapped_tell_map(kind, range, weight, mapped_tell_stack());
	}
	if (!is_free) {
		pace_charge(class, since);
	}
}

/*
 * A call that unmaps is told of afterwards, as it may fail.  By then another thread may
 * have the addresses, so the record has a time from before the call, and spares what is
 * younger.  Returns that time, or 0 if nothing was recorded there.
 */
static uint64_t
begin_unmap(range_t range) {
	return range.start < range.end && known_take(range) ? mapped_now() : 0;
}

static void
end_unmap(range_t range, uint64_t time, bool has_gone) {
	if (time != 0 && has_gone) {
		mapped_tell_unmap(range, time);
	} else if (time != 0) {
		known_add(range);
	}
}

static void *
hook_mmap(void *place, size_t len, int access, int flags, int file, off_t offset) {
	void *start = real_mmap(place, len, access, flags, file, offset);
	if (start == MAP_FAILED || !mapped_is_on()) {
		return start;
	}
	range_t range = pages_of(start, len);
	bool    is_free = (flags & MAP_FIXED) == 0 && pace_rise(range.end - range.start);
	/* RSS leaves out the pages of hugetlbfs. */
	if ((flags & (MAP_ANONYMOUS | MAP_HUGETLB)) == MAP_ANONYMOUS) {
		mapped_kind_t kind = (flags & MAP_SHARED) != 0 ? mapped_shared : mapped_private;
		note_map(kind, range, is_free, __builtin_return_address(0));
	} else {
		mapped_displace(range);
	}
	return start;
}

static int
hook_munmap(void *start, size_t len) {
	range_t  range = pages_of(start, len);
	bool     is_watched = mapped_is_on();
	uint64_t time = is_watched ? begin_unmap(range) : 0;
	int      result = real_munmap(start, len);
	if (is_watched && result == 0) {
		pace_fall(range.end - range.start);
	}
	end_unmap(range, time, result == 0);
	return result;
}

/*
 * As with realloc(), what has grown or moved belongs to this caller.  What has only shrunk
 * keeps its owner.  The collector finds out for itself if the mapping is a file's.
 */
static void *
hook_mremap(void *old, size_t old_len, size_t len, int flags, void *place) {
	if (!mapped_is_on()) {
		return real_mremap(old, old_len, len, flags, place);
	}
	range_t left = pages_of(old, old_len);
	bool    shrinks = (flags & ~MREMAP_MAYMOVE) == 0 && pages_of(old, len).end <= left.end;
	if (shrinks) {
		left.start = pages_of(old, len).end;
	}
	/* MREMAP_DONTUNMAP, which old headers lack, leaves the old mapping in place. */
	uint64_t time = (flags & 4) == 0 ? begin_unmap(left) : 0;
	void    *start = real_mremap(old, old_len, len, flags, place);
	end_unmap(left, time, start != MAP_FAILED);
	if (start != MAP_FAILED && !shrinks) {
		note_map(mapped_private, pages_of(start, len), false, __builtin_return_address(0));
	}
	return start;
}

/*
 * Only the constructor may call it.  `sampled_malloc` is another library's whose objects
 * are sampled, or NULL.  The hooks do nothing until mapped_turn_on().
 */
__attribute__((visibility("hidden"))) void
mapped_install(const void *sampled_malloc) {
	page_size = getauxval(AT_PAGESZ);
	redirect_code_of(hook_mmap, own_code);
	redirect_code_of(sampled_malloc, malloc_code);
	redirect_t all[5 + MAPPED_THREAD_HOOKS] = {
	    {real_mmap = dlsym(RTLD_NEXT, "mmap"), hook_mmap},
	    {real_munmap = dlsym(RTLD_NEXT, "munmap"), hook_munmap},
	    {real_mremap = dlsym(RTLD_NEXT, "mremap"), hook_mremap}};
	/* front_run() relies on these two, which only a guest has installed already. */
	if (front_real_sigaltstack == NULL) {
		front_real_sigaltstack = dlsym(RTLD_NEXT, "sigaltstack");
		front_real_makecontext = dlsym(RTLD_NEXT, "makecontext");
		all[3] = (redirect_t){front_real_sigaltstack, front_hook_sigaltstack};
		all[4] = (redirect_t){front_real_makecontext, front_hook_makecontext};
	}
	mapped_find_thread_hooks(&all[5]);
	size_t len = 0;
	for (size_t i = 0; i < sizeof(all) / sizeof(*all); i++) {
		if (all[i].from != NULL) {
			all[len++] = all[i];
		}
	}
	redirect(all, len);
}
