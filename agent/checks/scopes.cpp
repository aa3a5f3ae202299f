/*
 * The C++ wrapper.  Prints a profile in which 16 MiB are inside a label and a
 * frame, and 32 MiB outside.  With "off" it expects profiling to be off, and
 * with "fail" it leaves an error unhandled.
 */
#include <jemalloc/jemalloc_prof_agent.hpp>

#include <iostream>
#include <type_traits>

#include "check.h"

using jemalloc_prof::Frame;
using jemalloc_prof::Label;

static_assert(!std::is_move_constructible<Label>::value, "ends in order");
static_assert(!std::is_move_constructible<Frame>::value, "is its own anchor");

char *volatile kept;

extern "C" __attribute__((noinline)) void
allocate(size_t mebibytes) {
	kept = new char[mebibytes << 20];
}

extern "C" __attribute__((noinline)) void
interpret(const std::string &tenant) {
	Label label("tenant", tenant);
	Frame frame("script");
	allocate(16);
}

static void
errors() {
	std::error_code error;
	CHECK(jemalloc_prof::profile("nonsense", error).empty());
	CHECK(error == std::errc::invalid_argument);
	jemalloc_prof::serve("nonsense", nullptr, error);
	CHECK(error && *je_prof_error() != '\0');
	{
		Frame outer("outer", error);
		CHECK(!error);
		{
			Label failed("tenant", "\xff", error);
			CHECK(error == std::errc::invalid_argument);
		}
		/* The failed scope has left the outer one alone. */
		CHECK(je_prof_pop_entry() == 0);
		CHECK(je_prof_push_frame("outer", nullptr) == 0);
	}
#ifdef __cpp_exceptions
	try {
		Label unwound("tenant", "unwound");
		jemalloc_prof::profile("nonsense");
		CHECK(!"it returns");
	} catch (const std::system_error &thrown) {
		CHECK(thrown.code() == std::errc::invalid_argument);
		CHECK(std::string(thrown.what()).find(je_prof_error()) == 0);
	}
#endif
	CHECK(je_prof_pop_entry() == EINVAL);
}

int
main(int argc, char **argv) {
	std::string mode = argc > 1 ? argv[1] : "";
	interpret("acme");
	allocate(32);
	if (mode == "off") {
		std::error_code error;
		jemalloc_prof::profile("heap", error);
		CHECK(error == std::errc::not_supported);
		return 0;
	}
	errors();
	CHECK(jemalloc_prof::serve("127.0.0.1:0") != 0);
	std::cout << jemalloc_prof::profile(mode == "fail" ? "nonsense" : "heap");
}
