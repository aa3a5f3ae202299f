/*
 * A process tree for the agent to follow: threads allocate and free, and fork
 * children that do the same and then exit, crash, are killed or run a program.
 * At the end it has freed all but KEPT blocks, says so, and waits for its input
 * to end.  Usage: tree SECONDS SEED
 */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4
#define HELD 256
#define KEPT 3

static time_t deadline;
void *volatile kept[KEPT];

__attribute__((noinline)) static void
churn(void **held, unsigned *seed, int steps) {
	for (int i = 0; i < steps; i++) {
		void **slot = &held[rand_r(seed) % HELD];
		size_t size = 1 + rand_r(seed) % (8 << rand_r(seed) % 14);
		if (rand_r(seed) % 2 == 0) {
			free(*slot);
			*slot = malloc(size);
		} else {
			*slot = realloc(*slot, size);
		}
	}
}

static void
live_as_child(void **held, unsigned seed) {
	churn(held, &seed, 500);
	switch (rand_r(&seed) % 5) {
	case 0:
		execl("/bin/sh", "sh", "-c", ":", (char *)NULL);
		abort();
	case 1:
		/* A grandchild that outlives its parent. */
		if (fork() == 0) {
			churn(held, &seed, 2000);
		}
		break;
	case 2:
		/* Long enough to be killed, at any point of a sample. */
		churn(held, &seed, 20000);
		break;
	}
	_exit(0);
}

static void *
work(void *argument) {
	unsigned seed = (unsigned)(size_t)argument;
	void    *held[HELD] = {NULL};
	while (time(NULL) < deadline) {
		churn(held, &seed, 2000);
		pid_t child = fork();
		if (child == 0) {
			live_as_child(held, seed);
		}
		churn(held, &seed, 500);
		if (child > 0 && rand_r(&seed) % 2 == 0) {
			kill(child, SIGKILL);
		}
		int status = 0;
		if (child < 0 || waitpid(child, &status, 0) != child
		    || (status != 0 && WTERMSIG(status) != SIGKILL)) {
			abort();
		}
	}
	for (int i = 0; i < HELD; i++) {
		free(held[i]);
	}
	return NULL;
}

__attribute__((noinline)) static void
keep(void) {
	for (int i = 0; i < KEPT; i++) {
		kept[i] = malloc(32 << 20);
	}
}

int
main(int argc, char **argv) {
	if (argc != 3) {
		return 2;
	}
	deadline = time(NULL) + atoi(argv[1]);
	keep();
	pthread_t threads[THREADS];
	for (size_t i = 0; i < THREADS; i++) {
		size_t seed = (size_t)atoi(argv[2]) * THREADS + i;
		pthread_create(&threads[i], NULL, work, (void *)seed);
	}
	for (size_t i = 0; i < THREADS; i++) {
		pthread_join(threads[i], NULL);
	}
	puts("done");
	fflush(stdout);
	getchar();
	return 0;
}
