/* Memory that a profile cannot show. Each step takes the arguments that follow it. */
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile sink;

/* Runs a program with no environment, and so with no agent. */
static void *spawn_bare(void *arguments) {
	char **words = arguments, *nothing[] = {NULL};
	pid_t child;
	if (posix_spawn(&child, words[0], NULL, NULL, words, nothing) != 0 || waitpid(child, NULL, 0) < 0)
		exit(1);
	return NULL;
}

int main(int count, char **words) {
	for (int at = 1; at < count; at++) {
		const char *step = words[at];
		if (!strcmp(step, "heap")) {
			size_t size = (size_t)atoi(words[++at]) << 20;
			memset(sink = malloc(size), 1, size);
		} else if (!strcmp(step, "map")) {
			size_t size = (size_t)atoi(words[++at]) << 20;
			sink = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
			memset(sink, 1, size);
		} else if (!strcmp(step, "pause")) {
			char byte;
			if (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) < 0)
				return 1;
		} else if (!strcmp(step, "raise")) {
			raise(atoi(words[++at]));
		} else if (!strcmp(step, "thread")) {
			pthread_t thread;
			return pthread_create(&thread, NULL, spawn_bare, words + at + 1) || pthread_join(thread, NULL);
		}
	}
	return 0;
}
