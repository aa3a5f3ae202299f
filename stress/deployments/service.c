/*
 * A service whose heap is known.  It loads 32 MiB, and leaks without end after SIGUSR1.
 * It speaks systemd's protocols where its variables ask for that, and with an argument it daemonises.
 */
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noinline)) static void
load_catalog(void) {
	kept = malloc(32 << 20);
	kept = NULL;
}

__attribute__((noinline)) static void
lose_a_block(void) {
	kept = malloc(1 << 20);
	memset(kept, 1, 1 << 20);
}

static void
notify(const char *message) {
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char        *path = getenv("NOTIFY_SOCKET");
	if (path != NULL) {
		int channel = socket(AF_UNIX, SOCK_DGRAM, 0);
		strncpy(address.sun_path, path, sizeof(address.sun_path) - 1);
		sendto(channel, message, strlen(message), 0, (void *)&address, sizeof(address));
		close(channel);
	}
}

int
main(int argc, char **argv) {
	(void)argv;
	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	if (argc > 1 && daemon(1, 1) != 0) {
		return 1;
	}
	const char *listener = getenv("LISTEN_PID");
	if (listener != NULL && atoi(listener) != getpid()) {
		fprintf(stderr, "the sockets are another's\n");
		return 1;
	}
	load_catalog();
	notify("READY=1");
	for (int signal; (signal = sigwaitinfo(&signals, NULL)) != SIGTERM;) {
		while (signal == SIGUSR1) {
			lose_a_block();
			usleep(50000);
		}
	}
	return 0;
}
