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
	void (*profile_own_heap)(void) = dlsym(plugin, "profile_own_heap");
	profile_own_heap();
	return 0;
}
