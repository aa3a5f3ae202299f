#include <dlfcn.h>
#include <stddef.h>
#include <stdio.h>

int
main(int argc, char **argv) {
	void *plugin = dlopen(argv[argc - 1], RTLD_NOW);
	if (plugin == NULL) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	size_t (*count_stacks)(void) = dlsym(plugin, "count_stacks");
	return count_stacks() == 0;
}
