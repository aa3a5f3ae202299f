/* Runs each plugin that it is given, and unloads every second one. */
#include <dlfcn.h>

#include "check.h"

int
main(int argc, char **argv) {
	for (int i = 1; i < argc; i++) {
		void *plugin = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
		CHECK(plugin != NULL);
		((void (*)(void))dlsym(plugin, "fail_in_every_form"))();
		CHECK(dlerror() == NULL && (i % 2 == 0 || dlclose(plugin) == 0));
	}
}
