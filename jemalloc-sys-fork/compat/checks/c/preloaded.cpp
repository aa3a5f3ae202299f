// Built without jemalloc and run under LD_PRELOAD. Prints a dump in which
// `kept_by_new` holds 256 MiB, and `freed_by_delete` nothing.
#include <dlfcn.h>

#include <cstdio>
#include <cstring>
#include <vector>

#include <jemalloc/jemalloc_prof.h>

struct alignas(256) Block {
	char bytes[16 << 20];
};

Block *blocks[16];

void
kept_by_new() {
	for (auto &block : blocks) {
		block = new Block;
	}
}

void
freed_by_delete() {
	delete new Block;
	delete[] new char[64 << 20];
}

int
main() {
	// operator new(size_t) and operator delete(void *, size_t)
	for (const char *name : {"_Znwm", "_ZdlPvm"}) {
		Dl_info info;
		if (dladdr(dlsym(RTLD_DEFAULT, name), &info) == 0
		    || std::strstr(info.dli_fname, "libjemalloc") == nullptr) {
			std::fprintf(stderr, "%s is not jemalloc's\n", name);
			return 1;
		}
	}
	kept_by_new();
	freed_by_delete();

	using mallctl_t = int(const char *, void *, size_t *, void *, size_t);
	auto *mallctl = reinterpret_cast<mallctl_t *>(
	    dlsym(RTLD_DEFAULT, "mallctl"));
	std::vector<char> text(256 << 10);
	size_t            len = text.size();
	int err = mallctl("prof.dump_buffer", text.data(), &len, nullptr, 0);
	if (err != 0) {
		std::fprintf(stderr, "%s\n", std::strerror(err));
		return 1;
	}
	return std::fwrite(text.data(), 1, len, stdout) != len;
}
