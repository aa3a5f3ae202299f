/*
 * A storage node that answers with its heap profile over its own protocol, and
 * a client for it.  docs/c-interface.md says how to build it.
 *
 *   node 7000 &
 *   node 7000 put acme <some-file
 *   node 7000 profile heap | jeheap top -
 *
 * A message is its length, as four bytes in network order, and then its bytes.
 * A request is three messages: a verb, an argument and a body.  An answer is
 * two: "ok" or "error", and a body.
 */
#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include <jemalloc/jemalloc_prof_agent.hpp>

class Store {
  public:
	/* Not inlined, so that it is named without debug information too. */
	__attribute__((noinline)) void
	put(const std::string &tenant, const std::string &value) {
		/* The profile now tells whose memory this is. */
		jemalloc_prof::Label label("tenant", tenant);
		values[tenant].emplace_back(value.begin(), value.end());
	}

  private:
	std::map<std::string, std::vector<std::vector<char>>> values;
};

static std::string
handle(Store &store, const std::string &verb, const std::string &argument,
    const std::string &body) {
	if (verb == "put") {
		store.put(argument, body);
		return "";
	}
	if (verb == "profile") {
		return jemalloc_prof::profile(argument);
	}
	throw std::invalid_argument("unknown verb; use put or profile");
}

/* The rest is the protocol, which knows nothing of profiles. */

template <typename T>
static T
checked(T result, const char *what) {
	if (result < 0) {
		throw std::system_error(errno, std::generic_category(), what);
	}
	return result;
}

struct Socket {
	explicit Socket(int opened) : fd(checked(opened, "cannot open a socket")) {}
	Socket(const Socket &) = delete;
	~Socket() {
		close(fd);
	}

	void
	send(const std::string &message) const {
		uint32_t len = htonl(allowed(message.size()));
		send_bytes(reinterpret_cast<char *>(&len), sizeof(len));
		send_bytes(message.data(), message.size());
	}

	std::string
	receive() const {
		uint32_t len;
		receive_bytes(reinterpret_cast<char *>(&len), sizeof(len));
		std::string message(allowed(ntohl(len)), '\0');
		receive_bytes(&message[0], message.size());
		return message;
	}

	const int fd;

  private:
	static uint32_t
	allowed(size_t len) {
		if (len > 64 << 20) {
			throw std::length_error("a message is over 64 MiB");
		}
		return static_cast<uint32_t>(len);
	}

	void
	send_bytes(const char *data, size_t len) const {
		for (size_t done = 0; done < len;) {
			done += checked(
			    ::send(fd, data + done, len - done, MSG_NOSIGNAL),
			    "cannot send");
		}
	}

	void
	receive_bytes(char *data, size_t len) const {
		for (size_t done = 0; done < len;) {
			ssize_t got = recv(fd, data + done, len - done, 0);
			if (checked(got, "cannot receive") == 0) {
				throw std::runtime_error("the peer has hung up");
			}
			done += got;
		}
	}
};

static void
answer(Store &store, const Socket &client) {
	timeval patience = {10, 0};
	for (int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
		setsockopt(client.fd, SOL_SOCKET, option, &patience, sizeof(patience));
	}
	std::string verb = client.receive();
	std::string argument = client.receive();
	std::string status = "ok", body;
	try {
		body = handle(store, verb, argument, client.receive());
	} catch (const std::exception &error) {
		status = "error";
		body = error.what();
	}
	client.send(status);
	client.send(body);
}

[[noreturn]] static void
run_node(sockaddr_in address) {
	Socket    listener(socket(AF_INET, SOCK_STREAM, 0));
	sockaddr *generic = reinterpret_cast<sockaddr *>(&address);
	socklen_t len = sizeof(address);
	int       yes = 1;
	setsockopt(listener.fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
	checked(bind(listener.fd, generic, len), "cannot take the port");
	checked(listen(listener.fd, 16), "cannot listen");
	checked(getsockname(listener.fd, generic, &len), "cannot read the port");
	std::cout << ntohs(address.sin_port) << std::endl;

	for (Store store;;) {
		Socket client(accept(listener.fd, nullptr, nullptr));
		try {
			answer(store, client);
		} catch (const std::exception &error) {
			std::cerr << "dropped a client: " << error.what() << '\n';
		}
	}
}

static void
ask(sockaddr_in address, const std::string &verb, const std::string &argument) {
	std::ostringstream input;
	if (verb == "put") {
		input << std::cin.rdbuf();
	}
	Socket    node(socket(AF_INET, SOCK_STREAM, 0));
	sockaddr *generic = reinterpret_cast<sockaddr *>(&address);
	checked(connect(node.fd, generic, sizeof(address)), "cannot connect");
	node.send(verb);
	node.send(argument);
	node.send(input.str());
	if (node.receive() != "ok") {
		throw std::runtime_error(node.receive());
	}
	std::cout << node.receive();
}

int
main(int argc, char **argv) {
	std::ios::sync_with_stdio(false);
	char *end = nullptr;
	long  port = argc == 2 || argc == 4 ? std::strtol(argv[1], &end, 10) : -1;
	if (port < 0 || port > 65535 || end == argv[1] || *end != '\0') {
		std::cerr << "usage: node PORT (0 picks one, and prints it)\n"
		             "       node PORT put TENANT <VALUE\n"
		             "       node PORT profile VIEW\n";
		return 2;
	}
	sockaddr_in address = {};
	address.sin_family = AF_INET;
	address.sin_port = htons(static_cast<uint16_t>(port));
	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	try {
		if (argc == 2) {
			run_node(address);
		}
		ask(address, argv[2], argv[3]);
	} catch (const std::exception &error) {
		std::cerr << "node: " << error.what() << '\n';
		return 1;
	}
}
