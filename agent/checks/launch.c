/* launch [VARIABLE=VALUE...] -- COMMAND...: `env`, for a root folder that has none. */
#include <string.h>
#include <unistd.h>

int
main(int argc, char **argv) {
	for (int i = 1; i + 1 < argc; i++) {
		if (strcmp(argv[i], "--") == 0) {
			argv[i] = NULL;
			execve(argv[i + 1], argv + i + 1, argv + 1);
			break;
		}
	}
	return 127;
}
