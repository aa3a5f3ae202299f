// Plays plans on C++'s containers, each in a process of its own. `Step` in shapes.py has the format.

#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstring>
#include <deque>
#include <fstream>
#include <iostream>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

using Inline = std::array<char, 128>;
using Boxed = std::string;

struct Step {
	double at;
	std::string verb, store, container, owner;
	size_t count, size, path;
	std::string tenant;
};

// Only the container that the steps name is used. Keys run from `first` to `next`.
template <class T> struct Store {
	std::vector<T> vec;
	std::deque<T> deque;
	std::unordered_map<size_t, T> hash;
	std::map<size_t, T> tree;
	std::string string;
	size_t first = 0, next = 0, turn = 0;
};

static std::minstd_rand draw;

static void *park(void *size) {
	void *frame = memset(alloca((size_t)size), 1, (size_t)size);
	for (;;) {
		asm volatile("" : : "r"(frame) : "memory");
		pause();
	}
}

// These two are inlined, in a build with no debug information, so that their caller is the owner.
template <class T> [[gnu::always_inline]] inline T value(size_t size) {
	if constexpr (std::is_same_v<T, Boxed>) return Boxed(size, 'x');
	else return Inline{1};
}

template <class T> [[gnu::always_inline]] inline void apply(Store<T> &s, const Step &step) {
	auto is = [&](std::string_view verb, std::string_view container) {
		return step.verb == verb && step.container == container;
	};
	if (is("reserve", "hash")) return s.hash.reserve(step.count);
	if (is("clear", "vec")) return s.vec.clear();
	if (step.verb == "drop") return void(s = Store<T>());
	for (size_t i = 0, size = step.size; i < step.count; i++) {
		size_t held = s.next - s.first;
		if (is("add", "vec")) s.vec.push_back(value<T>(size));
		else if (is("add", "deque")) s.deque.push_back(value<T>(size));
		else if (is("add", "hash")) s.hash.emplace(s.next, value<T>(size));
		else if (is("add", "tree")) s.tree.emplace(s.next, value<T>(size));
		else if (is("add", "string")) s.string.append(size, 'x');
		else if (is("take", "deque")) s.deque.pop_front();
		else if (is("take", "hash")) s.hash.erase(s.first);
		else if (is("take", "tree")) s.tree.erase(s.tree.begin());
		else if (is("sweep", "hash")) s.hash[s.turn++ % held] = value<T>(size);
		else if (is("replace", "hash")) s.hash[draw() % held] = value<T>(size);
		else if (is("touch", "tree")) {
			if (auto node = s.tree.extract(s.first + draw() % held)) {
				node.key() = s.next++;
				s.first++;
				s.tree.insert(std::move(node));
			}
		} else if (is("add", "mmap")) {
			memset(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, size);
		} else if (is("add", "threads")) {
			pthread_t thread;
			if (pthread_create(&thread, nullptr, park, (void *)size)) throw std::runtime_error("no thread");
		} else throw std::invalid_argument("cannot " + step.verb + " " + step.container);
		s.next += step.verb == "add";
		s.first += step.verb == "take";
	}
}

#define OWNER(name) \
	template <class T> [[gnu::noinline]] void name(Store<T> &store, const Step &step) { apply(store, step); }
OWNER(load_catalog) OWNER(handle_request) OWNER(keep_record) OWNER(fill_cache) OWNER(refresh_entry)

// Each `path` gives another call stack.
template <class T, int Side = 0> [[gnu::noinline]] void route(size_t path, const Step &step) {
	if (path > 1) return path % 2 ? route<T, 1>(path / 2, step) : route<T, 0>(path / 2, step);
	static std::map<std::string, Store<T>> stores;
	static const std::map<std::string, void (*)(Store<T> &, const Step &)> owners = {
	    {"load_catalog", load_catalog}, {"handle_request", handle_request}, {"keep_record", keep_record},
	    {"fill_cache", fill_cache}, {"refresh_entry", refresh_entry}};
	owners.at(step.owner)(stores[step.store], step);
}

int main(int argc, char **argv) {
	using Clock = std::chrono::steady_clock;
	auto push_label = (int (*)(const char *, const char *))dlsym(RTLD_DEFAULT, "je_prof_push_label");
	auto pop_entry = (int (*)())dlsym(RTLD_DEFAULT, "je_prof_pop_entry");
	int process = argc - 2;
	while (process > 0 && fork() != 0) process--;
	std::ifstream plan(argv[process + 1]);
	std::cout << "ready " << process << ' ' << getpid() << std::endl;
	auto start = Clock::now();
	for (Step s; plan >> s.at >> s.verb >> s.store >> s.container >> s.owner >> s.count >> s.size >> s.path >> s.tenant;) {
		auto due = start + std::chrono::duration<double>(s.at);
		std::this_thread::sleep_until(due);
		if (Clock::now() - due > std::chrono::seconds(2)) std::cout << "late" << std::endl;
		bool labelled = s.tenant != "-" && push_label && push_label("tenant", s.tenant.c_str()) == 0;
		if (size_t box = s.container.find("+box"); box != std::string::npos) {
			s.container.resize(box);
			route<Boxed>(s.path, s);
		} else route<Inline>(s.path, s);
		if (labelled) pop_entry();
	}
}
