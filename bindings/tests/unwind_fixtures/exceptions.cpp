// Threads throw exceptions through frames whose destructors allocate.

#include <atomic>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

static std::atomic<size_t> allocated;

struct Allocates {
	~Allocates() { allocated += std::string(100, 'x').size(); }
};

static void throw_from(int depth) {
	Allocates on_the_way_out;
	if (depth == 0) {
		throw std::runtime_error(std::string(200, 'e'));
	}
	void (*volatile again)(int) = throw_from;
	again(depth - 1);
}

int main() {
	constexpr int threads = 3, rounds = 1000;
	std::atomic<int> caught{0};
	std::vector<std::thread> pool;
	for (int i = 0; i < threads; i++) {
		pool.emplace_back([&] {
			for (int round = 0; round < rounds; round++) {
				try {
					throw_from(round % 8);
				} catch (const std::runtime_error &error) {
					caught += std::string(error.what()).size() == 200;
				}
			}
		});
	}
	for (auto &thread : pool) {
		thread.join();
	}
	return caught == threads * rounds && allocated > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
