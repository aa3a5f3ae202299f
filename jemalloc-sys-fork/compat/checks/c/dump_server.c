/*
 * Answers each HTTP request on a loopback port with a heap profile of this
 * process, streamed straight into the socket.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <jemalloc/jemalloc.h>
#include <jemalloc/jemalloc_prof.h>

/* The C library keeps upstream's default, which is not to sample. */
const char *malloc_conf = "prof:true";

/* Something to find in the profile: 256 MiB, of which no page is touched. */
void *cache[4096];

__attribute__((noinline)) static void
fill_cache(void) {
	for (size_t i = 0; i < sizeof(cache) / sizeof(cache[0]); i++) {
		cache[i] = malloc(64 * 1024);
	}
}

typedef struct {
	int  fd;
	bool started;
} response_t;

static int
send_all(int fd, const char *data, size_t len) {
	while (len > 0) {
		ssize_t sent = write(fd, data, len);
		if (sent < 0 && errno != EINTR) {
			return -1;
		}
		if (sent > 0) {
			data += sent;
			len -= (size_t)sent;
		}
	}
	return 0;
}

/* jemalloc holds no lock here, so a slow client delays only this thread. */
static int
write_body(void *opaque, const void *data, size_t len) {
	static const char ok[] =
	    "HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\n";
	response_t *response = opaque;

	/* The status waits for the first bytes, so that it can be an error. */
	if (!response->started) {
		response->started = true;
		if (send_all(response->fd, ok, sizeof(ok) - 1) != 0) {
			return -1;
		}
	}
	return send_all(response->fd, data, len);
}

/* Reads up to the empty line that ends a request's headers. */
static bool
read_request(int fd) {
	int  newlines = 0;
	char c;

	for (int n = 0; n < 8192 && newlines < 2 && read(fd, &c, 1) == 1; n++) {
		if (c != '\r') {
			newlines = c == '\n' ? newlines + 1 : 0;
		}
	}
	return newlines == 2;
}

static void
answer(int fd) {
	struct timeval patience = {.tv_sec = 10};
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	if (!read_request(fd)) {
		return;
	}

	response_t       response = {.fd = fd};
	je_prof_writer_t writer = {.write = write_body, .opaque = &response};
	int err = mallctl(
	    "prof.dump_stream", NULL, NULL, &writer, sizeof(writer));
	if (err != 0 && !response.started) {
		dprintf(fd,
		    "HTTP/1.0 500 Internal Server Error\r\n\r\n"
		    "prof.dump_stream: %s\n",
		    strerror(err));
	}
}

int
main(int argc, char **argv) {
	char *end = NULL;
	long  port = argc == 2 ? strtol(argv[1], &end, 10) : -1;
	if (port < 0 || port > 65535 || end == argv[1] || *end != '\0') {
		fprintf(stderr, "usage: %s PORT (0 picks one)\n", argv[0]);
		return 2;
	}
	signal(SIGPIPE, SIG_IGN);
	fill_cache();

	struct sockaddr_in address = {.sin_family = AF_INET,
	    .sin_port = htons((uint16_t)port),
	    .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct sockaddr   *generic = (struct sockaddr *)&address;
	socklen_t          len = sizeof(address);
	int                listener = socket(AF_INET, SOCK_STREAM, 0);
	if (listener < 0 || bind(listener, generic, len) != 0
	    || listen(listener, 16) != 0
	    || getsockname(listener, generic, &len) != 0) {
		perror("cannot listen");
		return 1;
	}
	printf("http://127.0.0.1:%d/\n", ntohs(address.sin_port));
	fflush(stdout);

	for (;;) {
		int fd = accept(listener, NULL, NULL);
		if (fd >= 0) {
			answer(fd);
			close(fd);
		} else if (errno != EINTR && errno != ECONNABORTED) {
			perror("cannot accept");
			return 1;
		}
	}
}
