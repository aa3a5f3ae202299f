/* Processes that end in every way, for cli/tests/it/run/ends.rs.  Each argument is a step. */

#define _GNU_SOURCE
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition)                                                       \
	if (!(condition)) {                                                    \
		fprintf(stderr, "line %d: %s\n", __LINE__, #condition);        \
		abort();                                                       \
	}

/* So large that it is always sampled. */
#define BLOCK (32 << 20)
/* The cells of a ring come first, and have this many bytes. */
#define CELLS (32 << 20)
#define WORKERS 4
/* The descriptors by which a worker says that it has its block, and waits for the others. */
#define HAVE 20
#define GO 21

static void *volatile kept[16];
static int nkept;

static void
hold(void) {
	kept[nkept++] = malloc(BLOCK);
}

static void
reap(pid_t child, int expected) {
	int status;
	CHECK(waitpid(child, &status, WUNTRACED) == child && status == expected);
}

static void
pause_here(void) {
	char byte;
	CHECK(write(1, "ready\n", 6) == 6 && read(0, &byte, 1) >= 0);
}

static void
exit_at_once(int signal) {
	(void)signal;
	_exit(7);
}

/* Holds a block until all workers have one.  Returns only for "return". */
static void
work(const char *end) {
	char byte;
	hold();
	CHECK(write(HAVE, "x", 1) == 1 && read(GO, &byte, 1) == 0);
#define END(name) if (strcmp(end, name) == 0)
	END("exit") exit(7);
	END("_exit") _exit(7);
	END("_Exit") _Exit(7);
	END("quick_exit") quick_exit(7);
	END("handler") signal(SIGTERM, exit_at_once), raise(SIGTERM);
	END("kill") raise(SIGKILL);
	END("exec") execl("./ends", "./ends", "7", NULL);
}

/* Runs workers side by side.  Returns true in one that is to return from main(). */
static int
overlap(const char *end, int is_program) {
	int   have[2], go[2];
	pid_t workers[WORKERS];
	char  byte;
	CHECK(pipe(have) == 0 && pipe(go) == 0);
	CHECK(dup2(have[1], HAVE) == HAVE && dup2(go[0], GO) == GO);
	for (int i = 0; i < WORKERS; i++) {
		if ((workers[i] = fork()) == 0) {
			close(go[1]);
			if (is_program) {
				execl("./ends", "./ends", "work", end, NULL);
			}
			work(end);
			return 1;
		}
	}
	for (int i = 0; i < WORKERS; i++) {
		CHECK(read(have[0], &byte, 1) == 1);
	}
	close(go[1]);
	for (int i = 0; i < WORKERS; i++) {
		reap(workers[i], strcmp(end, "kill") == 0 ? SIGKILL : W_EXITCODE(7, 0));
	}
	return 0;
}

/* Stops the collector or lets it go on.  Its pid is the fourth number of the ticket. */
static void
signal_collector(int signal) {
	unsigned pid;
	char     path[64], state = 0;
	CHECK(sscanf(getenv("JEMALLOC_PROF_TREE"), "%*[^-]-%*[^-]-%*[^-]-%x", &pid) == 1);
	CHECK(kill(pid, signal) == 0);
	sprintf(path, "/proc/%u/stat", pid);
	while (signal == SIGSTOP && state != 'T') {
		FILE *file = fopen(path, "r");
		CHECK(fscanf(file, "%*[^)]) %c", &state) == 1 && fclose(file) == 0);
	}
}

static void *ring;

static void
stop_in_mid_record(int signal) {
	(void)signal;
	raise(SIGSTOP);
	mprotect(ring, CELLS, PROT_READ | PROT_WRITE);
}

/* Forks a child that has no block, claims a record, and stops at the fault of writing it. */
static pid_t
stall(void) {
	pid_t child = fork();
	if (child == 0) {
		char  line[512];
		FILE *maps = fopen("/proc/self/maps", "r");
		while (fgets(line, sizeof(line), maps) && !strstr(line, "memfd:jemalloc-prof")) {
		}
		CHECK(sscanf(line, "%p", &ring) == 1);
		while (nkept > 0) {
			free(kept[--nkept]);
		}
		signal(SIGSEGV, stop_in_mid_record);
		CHECK(mprotect(ring, CELLS, PROT_READ) == 0);
		hold();
		_exit(0);
	}
	reap(child, W_STOPCODE(SIGSTOP));
	return child;
}

int
main(int argc, char **argv) {
	pid_t child, stalled = 0;
	for (int i = 1; i < argc; i++) {
#define STEP(name) else if (strcmp(argv[i], name) == 0)
		if (strcmp(argv[i], "hold") == 0) {
			hold();
		}
		STEP("free") free(kept[--nkept]);
		STEP("pause") pause_here();
		STEP("kill") raise(SIGKILL);
		STEP("exec") execv("./ends", argv + i);
		STEP("stop") signal_collector(SIGSTOP);
		STEP("continue") signal_collector(SIGCONT);
		STEP("stall") stalled = stall();
		STEP("unstall") kill(stalled, SIGCONT), reap(stalled, 0);
		STEP("work") {
			work(argv[++i]);
			return 7;
		}
		STEP("forks") {
			if (overlap(argv[++i], 0)) {
				return 7;
			}
		}
		STEP("programs") overlap(argv[++i], 1);
		STEP("fork") {
			if ((child = fork()) == 0) {
				hold();
				_exit(0);
			}
			reap(child, 0);
		}
		STEP("program") {
			char *arguments[] = {"./ends", "hold", NULL};
			CHECK(posix_spawn(&child, "./ends", NULL, NULL, arguments, environ) == 0);
			reap(child, 0);
		}
		STEP("vfork") {
			if ((child = vfork()) == 0) {
				_exit(7);
			}
			reap(child, W_EXITCODE(7, 0));
		}
		else {
			return atoi(argv[i]);
		}
	}
	return 0;
}
