// What the guides' fragments of C++ take for granted.
#include <string>

struct Request {
	std::string tenant = "acme", script_name = "cart.lua";
} request;

char *volatile kept;

void run(const Request &) { kept = new char[32 << 20]; }

// A fragment's own `handle` is a better match than this one.
template <typename Any> void handle(const Any &any) { run(any); }

// DEFINITIONS

int main() {
	// STATEMENTS
	handle(request);
}
