/* Makes heaps whose truth is known. Each line of standard input is a command with up to three
 * numbers, and gets one line in answer. It uses no FILE, which would allocate. */
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

struct object {
	char *address;
	size_t usable;
	size_t is_freed;
};

struct command {
	char name[32];
	size_t a, b, c;
};

enum { MOST = 1 << 25, CHURNED = 2000 };
static struct object *objects;
static size_t count;
static uint64_t seed = 88172645463325252u;
static atomic_int stopping;
static pthread_t churners[16];
static size_t churning;
static pthread_barrier_t barrier;
/* What `make` does with a new object: 0 fills it, 1 leaves it, 2 only zeroes a word, and 3 links
 * it to the one before. */
static size_t touch;

static uint64_t random_from(uint64_t *state) {
	*state ^= *state << 13;
	*state ^= *state >> 7;
	return *state ^= *state << 17;
}

/* Small numbers and pointers, as real objects have. Many of them look like a chunk's size. */
static void fill(char *address, size_t size, uint64_t *state) {
	for (size_t at = 0; at + 8 <= size; at += 8) {
		uint64_t word = random_from(state);
		word = word % 4 == 0 ? (uintptr_t)address : word >> (40 + word % 23);
		memcpy(address + at, &word, 8);
	}
}

static void keep(char *address, size_t size) {
	if (address == NULL || count == MOST)
		abort();
	if (touch != 1)
		memset(address, 0, 8);
	if (touch == 0)
		fill(address, size, &seed);
	if (touch == 3 && count > 0)
		memcpy(address, &objects[count - 1].address, 8);
	size_t usable = malloc_usable_size(address);
	objects[count++] = (struct object){address, usable < size + 40 ? usable : size + 40, 0};
}

static void release(struct object *object) {
	if (!object->is_freed)
		free(object->address);
	object->is_freed = 1;
}

static void *churn(void *argument) {
	uint64_t state = (uintptr_t)argument;
	char *slots[CHURNED] = {0};
	for (size_t turn = 0; !stopping; turn++) {
		size_t at = turn < CHURNED ? turn : random_from(&state) % CHURNED;
		/* Each slot keeps to one range of sizes, so that the sum stays about the same. */
		size_t least = at % 50 == 0 ? 20000 : at % 2 ? 16 : 600;
		size_t size = least + random_from(&state) % (least < 600 ? 100 : least);
		free(slots[at]);
		fill(slots[at] = malloc(size), size, &state);
		if (turn == 20 * CHURNED)
			pthread_barrier_wait(&barrier);
	}
	return NULL;
}

static void run(const struct command *command);

static void *run_and_stay(void *command) {
	run(command);
	pthread_barrier_wait(&barrier);
	for (;;)
		pause();
	return NULL;
}

static int is(const struct command *command, const char *name) {
	return strcmp(command->name, name) == 0;
}

static void run(const struct command *command) {
	size_t a = command->a, b = command->b, c = command->c;
	if (is(command, "make")) { /* a objects, of b to c bytes */
		while (a--) {
			size_t size = b + random_from(&seed) % (c - b + 1);
			keep(malloc(size), size);
		}
	} else if (is(command, "burst")) { /* as `make`, and frees them again, but for one on top */
		size_t first = count;
		run(&(struct command){"make", a, b, c});
		for (size_t at = first; at + 1 < count; at++)
			release(&objects[at]);
	} else if (is(command, "hide")) {
		prctl(PR_SET_DUMPABLE, 0);
	} else if (is(command, "align")) { /* to a, b bytes, then resized to c */
		char *address = memalign(a, b);
		keep(c ? realloc(address, c) : address, c ? c : b);
	} else if (is(command, "free")) { /* a% of them; b: rising, falling or shuffled; in rows of c */
		for (size_t turn = 0; turn < count; turn++) {
			size_t at = b == 0 ? turn : b == 1 ? count - 1 - turn : turn * 1000000007 % count;
			uint64_t row = (at / c + 1) * 0x9e3779b97f4a7c15u;
			if (random_from(&row) % 100 < a)
				release(&objects[at]);
		}
	} else if (is(command, "touch")) {
		touch = a;
	} else if (is(command, "sbrk")) {
		memset(sbrk(a), 1, a);
	} else if (is(command, "map")) {
		memset(mmap(NULL, a, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, a);
	} else if (is(command, "block")) { /* makes `brk` fail from now on */
		uintptr_t end = ((uintptr_t)sbrk(0) + 0x1ffff) & ~(uintptr_t)0xffff;
		mmap((void *)end, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	} else if (is(command, "trim")) {
		malloc_trim(0);
	} else if (is(command, "churn")) { /* in a more threads */
		for (; a--; churning++) {
			pthread_create(&churners[churning], NULL, churn, (void *)random_from(&seed));
			pthread_barrier_wait(&barrier);
		}
	} else if (is(command, "rest")) {
		for (stopping = 1; churning;)
			pthread_join(churners[--churning], NULL);
	} else if (is(command, "damage")) { /* a words near objects, or at address b for c bytes */
		while (a--) {
			struct object *object = &objects[random_from(&seed) % count];
			uint64_t word = random_from(&seed), *at = (uint64_t *)object->address - 2 + word % 4;
			if (b != 0)
				at = (uint64_t *)b + random_from(&seed) % (c / 8);
			uint64_t other = (uintptr_t)objects[random_from(&seed) % count].address - 16;
			uint64_t self = (uintptr_t)object->address - 16;
			uint64_t words[] = {word, word >> word % 64, other, self, self ^ self >> 12, 0, -15, 17};
			*at = words[random_from(&seed) % 8];
		}
	} else if (is(command, "seed")) {
		seed = a * 0x9e3779b97f4a7c15u + 1;
	} else if (is(command, "exec")) {
		execlp("cat", "cat", NULL);
	} else if (!is(command, "tell")) {
		abort();
	}
}

static void *work(void *unused) {
	char line[256];
	for (size_t len = 0; read(0, line + len, 1) == 1; len = line[len] == '\n' ? 0 : len + 1) {
		if (line[len] != '\n')
			continue;
		struct command command = {0};
		char copy[256] = {0};
		/* A command that begins with `+` runs in a new thread, which has an arena of its own. */
		int is_threaded = line[0] == '+';
		memcpy(copy, line + is_threaded, len - is_threaded);
		sscanf(copy, "%31s %zu %zu %zu", command.name, &command.a, &command.b, &command.c);
		pthread_t thread;
		if (is_threaded) {
			pthread_create(&thread, NULL, run_and_stay, &command);
			pthread_barrier_wait(&barrier);
		} else if (is(&command, "leave")) { /* the main thread ends, and another goes on */
			pthread_create(&thread, NULL, work, NULL);
			pthread_exit(NULL);
		} else {
			run(&command);
		}
		size_t in_use = 0, unused_bytes = 0, fast = 0;
		if (is(&command, "tell")) {
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
			struct mallinfo2 info = mallinfo2();
#else
			struct mallinfo info = mallinfo();
#endif
			in_use = (size_t)info.uordblks + info.hblkhd;
			unused_bytes = info.fordblks;
			fast = info.fsmblks;
		}
		int size = snprintf(copy, sizeof copy, "%zu %zu %zu %zu %zu\n", in_use, unused_bytes, fast,
		    (size_t)objects, count);
		if (write(1, copy, size) != size)
			break;
	}
	_exit(0);
	return unused;
}

int main(void) {
	/* Shared memory keeps these records out of the anonymous memory that is counted. */
	objects = mmap(NULL, MOST * sizeof *objects, PROT_READ | PROT_WRITE,
	    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	pthread_barrier_init(&barrier, NULL, 2);
	work(NULL);
}
