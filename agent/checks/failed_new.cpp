/*
 * Each form of new fails, and this runtime's own new-handler is told.  It is
 * built as a program, and with PLUGIN as a library for load.c.
 */
#include <cstdint>
#include <cstring>
#include <new>

#include "check.h"

static volatile size_t        too_much = SIZE_MAX / 2;
static const std::align_val_t page{4096};
static int                    handled;

static void
give_up_at_last() {
	if (++handled == 3) {
		std::set_new_handler(nullptr);
	}
}

/* Whether `make` throws std::bad_alloc.  If not, it must return nothing. */
template <class Make>
static bool
throws(Make make) {
	try {
		CHECK(make() == nullptr);
		return false;
	} catch (const std::bad_alloc &error) {
		CHECK(strcmp(error.what(), "std::bad_alloc") == 0);
		return true;
	}
}

template <class Make>
static void
check(bool should_throw, Make make) {
	CHECK(throws(make) == should_throw);
	handled = 0;
	std::set_new_handler(give_up_at_last);
	CHECK(throws(make) == should_throw && handled == 3);
	/* Only a runtime's own nothrow forms can catch what a handler throws. */
#ifndef LINKED_WITHOUT_NEW
	std::set_new_handler([] { throw std::bad_alloc(); });
	CHECK(throws(make) == should_throw);
	std::set_new_handler(nullptr);
#endif
}

#define FORMS(should_throw, ...)                                               \
	check(should_throw, [] { return operator new(__VA_ARGS__); });         \
	check(should_throw, [] { return operator new[](__VA_ARGS__); })

extern "C" void
fail_in_every_form() {
	FORMS(true, too_much);
	FORMS(true, too_much, page);
	FORMS(false, too_much, std::nothrow);
	FORMS(false, too_much, page, std::nothrow);
	/* A plugin that is loaded later must not find this one. */
	std::set_new_handler(abort);
}

#ifndef PLUGIN
int
main() {
	fail_in_every_form();
}
#endif
