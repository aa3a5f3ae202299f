/*
 * Programs for the agent, whose heaps are known.  The arguments are steps, which
 * run in order.  Each block is large enough to be sampled for certain.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define BLOCK (32 << 20)
#define CHECK(condition)                                                       \
	if (!(condition)) {                                                    \
		fprintf(stderr, "line %d: %s\n", __LINE__, #condition);        \
		_exit(99);                                                     \
	}

void *volatile kept[64];
size_t nkept;

__attribute__((noinline)) void
load_catalog(void) {
	kept[nkept++] = malloc(BLOCK);
}

__attribute__((noinline)) void
fill_session(void) {
	kept[nkept++] = malloc(BLOCK);
}

/* Many small objects, of which every other one is freed. */
__attribute__((noinline)) void
parse_requests(void) {
	for (int i = 0; i < 200000; i++) {
		kept[63] = malloc(1024);
		if (i % 2 == 0) {
			free(kept[63]);
		}
	}
}

static int
count_entries(const char *path) {
	int  count = 0;
	DIR *directory = opendir(path);
	while (readdir(directory) != NULL) {
		count++;
	}
	closedir(directory);
	return count - 2;
}

/* All that a program could notice, short of asking. */
static void
check_alone(void) {
	sigset_t set;
	CHECK(count_entries("/proc/self/task") == 1);
	for (int fd = 0; fd < 1024; fd++) {
		char path[32], target[64] = "";
		sprintf(path, "/proc/self/fd/%d", fd);
		CHECK(readlink(path, target, 63) < 0
		    || (!strstr(target, "socket:") && !strstr(target, "memfd:")));
	}
	CHECK(wait(NULL) == -1 && errno == ECHILD);
	CHECK(sigpending(&set) == 0 && sigisemptyset(&set));
	CHECK(sigprocmask(SIG_BLOCK, NULL, &set) == 0 && sigisemptyset(&set));
}

static void
install(struct sock_filter *rules, size_t size) {
	struct sock_fprog filter = {size / sizeof(rules[0]), rules};
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
}

static void
forbid_sockets(void) {
	struct sock_filter rules[] = {
	    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 1),
	    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
	install(rules, sizeof(rules));
}

/* Any system call but those that docs/system-calls.md requires is fatal. */
static void
confine(void) {
#define ALLOW(call)                                                            \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1),                 \
	    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
	struct sock_filter rules[] = {
	    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	    ALLOW(mmap), ALLOW(munmap), ALLOW(madvise), ALLOW(futex),
	    ALLOW(clock_gettime), ALLOW(sched_yield), ALLOW(gettid),
	    ALLOW(getpid), ALLOW(exit_group),
	    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)};
	install(rules, sizeof(rules));
}

/* Says that it has come this far, and waits for a line or the end of input. */
static void
pause_here(void) {
	char byte;
	CHECK(write(1, "ready\n", 6) == 6);
	CHECK(read(0, &byte, 1) >= 0);
}

/* Real-time signals queue.  Exits with how many of one came before the next. */
static void
count_signals(void) {
	sigset_t set;
	int      count = 0;
	sigfillset(&set);
	sigprocmask(SIG_BLOCK, &set, NULL);
	CHECK(write(1, "ready\n", 6) == 6);
	for (int signal; (signal = sigwaitinfo(&set, NULL)) != 41;) {
		count += signal == 40;
	}
	_exit(count);
}

static void *
outlive_main(void *first) {
	CHECK(pthread_join((pthread_t)first, NULL) == 0);
	pause_here();
	fill_session();
	pause_here();
	return NULL;
}

static void
call_plugin(const char *path, const char *function) {
	void *plugin = dlopen(path, RTLD_NOW);
	CHECK(plugin != NULL);
	kept[nkept++] = ((void *(*)(size_t))dlsym(plugin, function))(BLOCK);
	dlclose(plugin);
}

static int
append(void *file, const void *data, size_t len) {
	return fwrite(data, 1, len, file) != len;
}

/* As an FFI would: by name, with no header. */
#define API(name, ...) ((int (*)())dlsym(RTLD_DEFAULT, "je_prof_" name))(__VA_ARGS__)

static void
use_api(void) {
	const char *(*message)(void) = dlsym(RTLD_DEFAULT, "je_prof_error");
	static char buffer[1 << 20];
	size_t      len = 10;
	CHECK(API("push_label", "tenant", "acme") == 0);
	CHECK(API("push_frame", "GET /cart", &len) == 0);
	fill_session();
	CHECK(API("pop_entry") == 0 && API("pop_entry") == 0);
	CHECK(API("pop_entry") == EINVAL && strstr(message(), "pushed"));
	CHECK(API("push_label", "key", NULL) == EINVAL);
	CHECK(API("copy", "cpu", buffer, &len) == EINVAL && strstr(message(), "peak"));
	CHECK(API("copy", "heap", buffer, &len) == ENOSPC && len > 10);
	len = sizeof(buffer) - 1;
	CHECK(API("copy", "leaks?debug=1", buffer, &len) == 0 && strstr(buffer, "tenant=acme"));
	CHECK(API("serve", "0.0.0.0:0", NULL, NULL) == EINVAL);
	FILE *file = fopen("own.pb.gz", "w");
	CHECK(API("write", "heap", append, file) == 0 && fclose(file) == 0);
	unsigned short port = 0;
	CHECK(API("serve", "127.0.0.1:0", NULL, &port) == 0);
	fprintf(stderr, "own http://127.0.0.1:%d/\n", port);
}

int
main(int argc, char **argv, char **envp) {
	for (int i = 1; i < argc; i++) {
#define STEP(name) else if (strcmp(argv[i], name) == 0)
		pthread_t thread;
		if (argv[i][0] == '\0') {
			continue;
		}
		STEP("catalog") load_catalog();
		STEP("session") fill_session();
		STEP("requests") parse_requests();
		STEP("free") free(kept[--nkept]);
		STEP("pause") pause_here();
		STEP("alone") check_alone();
		STEP("seccomp") confine();
		STEP("api") use_api();
		STEP("_exit") _exit(7);
		STEP("crash") prctl(PR_SET_DUMPABLE, 0), raise(SIGSEGV);
		STEP("kill") raise(SIGKILL);
		STEP("exec") execve(argv[0], argv + i, envp);
		STEP("first") call_plugin("./first.so", "first_leak");
		STEP("second") call_plugin("./second.so", "second_leak");
		STEP("chroot") {
			CHECK(chroot("empty") == 0 && chdir("/") == 0);
		}
		STEP("unshare") {
			CHECK(unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0);
		}
		STEP("daemon") {
			CHECK(daemon(1, 1) == 0);
		}
		STEP("worker") {
			if (fork() == 0) {
				fill_session();
				pause_here();
				_exit(0);
			}
		}
		STEP("short") {
			if (fork() == 0) {
				fill_session();
				_exit(0);
			}
			wait(NULL);
		}
		STEP("many") {
			for (int n = 0; n < 500; n++) {
				fill_session();
				pid_t child = fork();
				if (child == 0) {
					load_catalog();
					_exit(0);
				}
				if (n % 50 == 0) {
					kill(child, SIGKILL);
				}
				wait(NULL);
				free(kept[--nkept]);
			}
		}
		STEP("no-sockets") forbid_sockets();
		STEP("count") count_signals();
		STEP("reuse") {
			for (int fd = 3; fd < 1024; fd++) {
				close(fd);
			}
			for (int fd = 3; fd < 64; fd++) {
				CHECK(open("data", O_RDWR | O_CREAT, 0600) == fd);
			}
		}
		STEP("handover") {
			pthread_create(&thread, NULL, outlive_main, (void *)pthread_self());
			pthread_exit(NULL);
		}
		else {
			return atoi(argv[i]);
		}
	}
	return 0;
}
