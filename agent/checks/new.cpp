/*
 * new and delete do as the standard says, and reach the agent's jemalloc.  With
 * REPLACE, the program has a plain new and delete of its own.
 */
#include <dlfcn.h>

#include <cstdint>
#include <new>

#include "check.h"

static const size_t     too_much = SIZE_MAX / 2;
static const std::align_val_t page{4096};

/* One of jemalloc's counts of bytes for this thread. */
static uint64_t
count(const char *name) {
	using mallctl_t = int(const char *, void *, size_t *, void *, size_t);
	auto     mallctl = (mallctl_t *)dlsym(RTLD_DEFAULT, "mallctl");
	uint64_t bytes = 0;
	size_t   len = sizeof(bytes);
	CHECK(mallctl != nullptr && mallctl(name, &bytes, &len, nullptr, 0) == 0);
	return bytes;
}

static int news, deletes;
#ifdef REPLACE
static const int replaced = 1;

void *
operator new(size_t size) {
	news++;
	void *block = malloc(size);
	return block != nullptr ? block : throw std::bad_alloc();
}

void
operator delete(void *block) noexcept {
	deletes++;
	free(block);
}
#else
static const int replaced = 0;
#endif

static int handled;

static void
handler() {
	if (++handled == 3) {
		std::set_new_handler(nullptr);
	}
}

enum Traits { PLAIN = 0, ALIGNED = 1, NOTHROW = 2 };

static void
check(int traits, void *(*make)(size_t), void (*drop)(void *)) {
	/* The first call of a form may load what it needs. */
	drop(make(64));
	int      own = traits & ALIGNED ? 0 : replaced;
	uint64_t made = count("thread.allocated");
	news = deletes = 0;
	void *block = make(64);
	CHECK(block != nullptr && count("thread.allocated") >= made + 64);
	CHECK(!(traits & ALIGNED) || (uintptr_t)block % (size_t)page == 0);
	uint64_t dropped = count("thread.deallocated");
	drop(block);
	CHECK(count("thread.deallocated") >= dropped + 64);
	CHECK(news == own && deletes == own);

	handled = 0;
	std::set_new_handler(handler);
	try {
		CHECK(make(too_much) == nullptr && (traits & NOTHROW));
	} catch (const std::bad_alloc &) {
		CHECK(!(traits & NOTHROW));
	}
	CHECK(handled == (own ? 0 : 3));
}

/* Checks a form of new with a form of delete, for objects and for arrays. */
#define PAIR(traits, of_new, of_delete)                                        \
	check(traits, [](size_t size) { return operator new of_new; },         \
	    [](void *block) { operator delete of_delete; });                   \
	check(traits, [](size_t size) { return operator new[] of_new; },       \
	    [](void *block) { operator delete[] of_delete; })

int
main() {
	PAIR(PLAIN, (size), (block));
	PAIR(PLAIN, (size), (block, 64));
	PAIR(NOTHROW, (size, std::nothrow), (block, std::nothrow));
	PAIR(ALIGNED, (size, page), (block, page));
	PAIR(ALIGNED, (size, page), (block, 64, page));
	PAIR(ALIGNED | NOTHROW, (size, page, std::nothrow),
	    (block, page, std::nothrow));
}
