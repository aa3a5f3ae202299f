/* Loads the plugin, runs it, and lives on after it has asked for it to be unloaded. */

#include <dlfcn.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <unistd.h>

/* Runs one function of the plugin.  This thread then ends, after dlclose. */
static void *
run_and_unload(void *arguments) {
	char **argv = arguments;
	void  *plugin = dlopen(argv[1], RTLD_NOW);
	if (plugin == NULL) {
		fprintf(stderr, "%s\n", dlerror());
		_exit(1);
	}
	void (*function)(void) = dlsym(plugin, argv[2]);
	function();
	dlclose(plugin);
	return NULL;
}

int
main(int argc, char **argv) {
	pthread_t thread;
	if (argc != 3 || pthread_create(&thread, NULL, run_and_unload, argv) != 0) {
		return 2;
	}
	pthread_join(thread, NULL);
	/* Any thread that the plugin has left behind wakes meanwhile. */
	usleep(200000);
	return 0;
}
