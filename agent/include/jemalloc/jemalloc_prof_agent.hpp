#ifndef JEMALLOC_PROF_AGENT_HPP_
#define JEMALLOC_PROF_AGENT_HPP_

/*
 * jemalloc_prof_agent.h for C++11 and later.
 *
 * A failure throws std::system_error or, under -fno-exceptions, is printed and
 * aborts.  Each call also has a form that sets a std::error_code instead, and
 * leaves the message in je_prof_error().
 */

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <system_error>

#include "jemalloc_prof_agent.h"

namespace jemalloc_prof {

/* Two names, so that one program can have files of both kinds. */
#ifdef __cpp_exceptions
inline namespace with_exceptions {
#else
inline namespace without_exceptions {
#endif

namespace detail {

/* An argument that is a C string or a std::string. */
struct Text {
	Text(const char *text) noexcept : chars(text) {}
	Text(const std::string &text) noexcept : chars(text.c_str()) {}
	const char *chars;
};

inline std::error_code
code(int number) noexcept {
	return number == 0 ? std::error_code()
	                   : std::error_code(number, std::generic_category());
}

inline void
check(std::error_code error) {
	if (error) {
#ifdef __cpp_exceptions
		throw std::system_error(error, je_prof_error());
#else
		std::fprintf(stderr, "jemalloc-prof: %s\n", je_prof_error());
		std::abort();
#endif
	}
}

/* Pops what was pushed.  It must be a local variable, to end in order. */
class Scope {
  public:
	Scope(const Scope &) = delete;
	Scope &operator=(const Scope &) = delete;
	static void *operator new(std::size_t) = delete;
	static void *operator new[](std::size_t) = delete;

  protected:
	Scope() noexcept : is_pushed(false) {}
	~Scope() {
		if (is_pushed) {
			je_prof_pop_entry();
		}
	}

	/* Turning profiling off must not break the program. */
	std::error_code
	enter(int result) noexcept {
		is_pushed = result == 0;
		return code(result == ENOTSUP ? 0 : result);
	}

  private:
	bool is_pushed;
};

/* No exception may cross the library. */
inline int
append(void *string, const void *data, std::size_t len) noexcept {
#ifdef __cpp_exceptions
	try {
#endif
		static_cast<std::string *>(string)->append(
		    static_cast<const char *>(data), len);
#ifdef __cpp_exceptions
	} catch (const std::exception &) {
		return ENOMEM;
	}
#endif
	return 0;
}

} // namespace detail

/*
 * Labels what this thread allocates, until the variable's end.  Like a Frame,
 * it must not be held across a co_await or a switch of fibers.
 */
class Label : public detail::Scope {
  public:
	Label(detail::Text key, detail::Text value) {
		detail::check(enter(je_prof_push_label(key.chars, value.chars)));
	}
	Label(detail::Text key, detail::Text value,
	    std::error_code &error) noexcept {
		error = enter(je_prof_push_label(key.chars, value.chars));
	}
};

/* Adds a frame, shown as called by the function that has this variable. */
class Frame : public detail::Scope {
  public:
	explicit Frame(detail::Text name) {
		detail::check(enter(je_prof_push_frame(name.chars, this)));
	}
	Frame(detail::Text name, std::error_code &error) noexcept {
		error = enter(je_prof_push_frame(name.chars, this));
	}
};

/* A view, such as "heap" or "leaks?older_than=10m", as gzipped pprof. */
inline std::string
profile(detail::Text view, std::error_code &error) noexcept {
	std::string bytes;
	error = detail::code(je_prof_write(view.chars, detail::append, &bytes));
	if (error) {
		bytes.clear();
	}
	return bytes;
}

inline std::string
profile(detail::Text view = "heap") {
	std::error_code error;
	std::string     bytes = profile(view, error);
	detail::check(error);
	return bytes;
}

/* Serves profiles over HTTP.  Returns the port. */
inline std::uint16_t
serve(detail::Text address, detail::Text token,
    std::error_code &error) noexcept {
	std::uint16_t port = 0;
	error = detail::code(je_prof_serve(address.chars, token.chars, &port));
	return port;
}

inline std::uint16_t
serve(detail::Text address, detail::Text token = nullptr) {
	std::error_code error;
	std::uint16_t   port = serve(address, token, error);
	detail::check(error);
	return port;
}

} // inline namespace
} // namespace jemalloc_prof

#endif /* JEMALLOC_PROF_AGENT_HPP_ */
