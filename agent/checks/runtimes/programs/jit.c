/*
 * A JIT that puts `first` and then `second` at one address, and `third` at another. Each keeps a
 * block of its own size. With an argument it writes no perf map. It saves its own profile.
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int je_prof_copy(const char *view, void *buffer, size_t *len) __attribute__((weak));

/* push %rbp; mov %rsp, %rbp; call *%rsi; pop %rbp; ret */
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd6, 0x5d, 0xc3};
static char profile[1 << 20];

static void
run(FILE *map, char *place, const char *name, size_t mebibytes) {
	memcpy(place, code, sizeof(code));
	fprintf(map, "%lx %zx %s\n", (unsigned long)place, sizeof(code), name);
	fflush(map);
	((void *(*)(size_t, void *(*)(size_t)))place)(mebibytes << 20, malloc);
}

int
main(int argc, char **argv) {
	(void)argv;
	char path[64];
	snprintf(path, sizeof(path), "/tmp/perf-%d.map", (int)getpid());
	FILE *map = fopen(argc > 1 ? "/dev/null" : path, "w");
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	run(map, page + 64, "first", 16);
	run(map, page + 64, "second", 32);
	run(map, page + 128, "third", 64);

	size_t len = sizeof(profile);
	FILE  *own = fopen("own.pb.gz", "w");
	if (je_prof_copy("heap", profile, &len) != 0 || fwrite(profile, len, 1, own) != 1) {
		return 1;
	}
	puts(path);
	return 0;
}
