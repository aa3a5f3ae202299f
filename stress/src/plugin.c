/* Allocates under the loader's lock, and calls back through a frame of its own. */

#include <stdlib.h>

static void *volatile held;
static __thread volatile char per_thread[4096];
char plugin_data[DATA_BYTES];

__attribute__((constructor)) static void
load(void) {
	held = malloc(300000);
}

__attribute__((destructor)) static void
unload(void) {
	free(held);
}

int
plugin_call(void (*callback)(void *), void *arg) {
	volatile char frame[FRAME_BYTES];
	frame[0] = per_thread[0]++;
	callback(arg);
	return frame[0];
}
