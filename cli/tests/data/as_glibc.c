/*
 * Leans on what glibc's malloc does beyond the standard.  Each command prints
 * facts that are to be the same with another malloc, or a figure.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
#define EACH(item, list) for (size_t *item = list; item < *(&list + 1); item++)

static void *
touched(size_t size) {
	return memset(malloc(size), 1, size);
}

static size_t
status_mib(const char *field) {
	char   line[256];
	size_t kib = 0;
	FILE  *file = fopen("/proc/self/status", "r");
	while (fgets(line, sizeof(line), file)) {
		if (strncmp(line, field, strlen(field)) == 0) {
			kib = strtoul(line + strlen(field), NULL, 10);
		}
	}
	fclose(file);
	return kib >> 10;
}

/* Prints what came of a call, which was to give a block with that alignment. */
static void
tell(const char *call, size_t alignment, size_t size, void *block) {
	int    error = errno;
	size_t power = 1;
	while (block != NULL && power < alignment) {
		power *= 2;
	}
	printf("%s(%zu, %zu): ", call, alignment, size);
	if (block == NULL) {
		printf("NULL, errno %d\n", error);
	} else {
		printf("off by %zu, %s\n", (size_t)block % power,
		    malloc_usable_size(block) >= size ? "fits" : "short");
	}
	errno = 0;
}

/* The blocks are kept, so that none is aligned only for being its page's first. */
static void
edges(void) {
	size_t alignments[] = {0, 1, 2, 3, 8, 12, 24, 48, 64, 100, 4095, 4097,
	    3 * MIB, SIZE_MAX / 2 + 2, SIZE_MAX};
	size_t sizes[] = {0, 1, 100, 5000, 70000, SIZE_MAX / 2, SIZE_MAX - 8};
	size_t page = (size_t)getpagesize();
	errno = 0;
	EACH(size, sizes) {
		EACH(alignment, alignments) {
			void *block = NULL;
			tell("memalign", *alignment, *size, memalign(*alignment, *size));
			tell("aligned_alloc", *alignment, *size,
			    aligned_alloc(*alignment, *size));
			errno = posix_memalign(&block, *alignment, *size);
			tell("posix_memalign", *alignment, *size, block);
		}
		tell("valloc", page, *size, valloc(*size));
		tell("pvalloc", page, *size, pvalloc(*size));
		tell("malloc", 1, *size, malloc(*size));
		tell("calloc", 1, *size, calloc(3, *size));
		tell("realloc", 1, *size, realloc(touched(9), *size));
		tell("reallocarray", 1, *size, reallocarray(touched(9), 3, *size));
	}
	void *large = touched(64 * MIB);
	errno = EDOM;
	free(large);
	printf("errno after free: %d\n", errno);
	printf("mallopt: %d\n", mallopt(M_ARENA_MAX, 2));
	printf("malloc_info: %d\n", malloc_info(1, stdout));
	/* glibc keeps it only for old programs, where dlsym() does not look. */
	void (*old_free)(void *) = dlsym(RTLD_DEFAULT, "cfree");
	(old_free != NULL ? old_free : free)(touched(100));
}

/* A log's index grows by an entry for each line.  Prints the peak RSS. */
static void
grow(void) {
	struct entry {
		char  *line;
		size_t more[5];
	} *entries = NULL;
	for (size_t count = 0; count < 200000; count++) {
		entries = realloc(entries, (count + 1) * sizeof(*entries));
		entries[count] = (struct entry){touched(250), {count}};
	}
	printf("%zu\n", status_mib("VmHWM:"));
}

#define WORKERS 4
static pthread_barrier_t turn;

static void *
work_and_idle(void *unused) {
	void **last = NULL;
	for (size_t i = 0; i < 50 * MIB / 1024; i++) {
		void **block = touched(1024);
		*block = last;
		last = block;
	}
	pthread_barrier_wait(&turn);
	for (void **next; last != NULL; last = next) {
		next = *last;
		free(last);
	}
	pthread_barrier_wait(&turn);
	pause();
	return unused;
}

/* Prints the RSS when full, the answer of a trim, and the RSS after that. */
static void
trim(void) {
	pthread_t thread;
	pthread_barrier_init(&turn, NULL, WORKERS + 1);
	for (int i = 0; i < WORKERS; i++) {
		pthread_create(&thread, NULL, work_and_idle, NULL);
	}
	pthread_barrier_wait(&turn);
	pthread_barrier_wait(&turn);
	size_t full = status_mib("VmHWM:");
	int    answer = malloc_trim(0);
	printf("%zu %d %zu\n", full, answer, status_mib("VmRSS:"));
}

/* The MiB in use by each account.  malloc_stats() is left for the test to read. */
static void
print_figures(void) {
	typedef struct {
		size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks,
		    uordblks, fordblks, keepcost;
	} wide_t;
	wide_t (*wide)(void) = dlsym(RTLD_DEFAULT, "mallinfo2");
	struct mallinfo (*narrow)(void) = dlsym(RTLD_DEFAULT, "mallinfo");
	wide_t          sums = wide();
	struct mallinfo old = narrow();
	printf("%zu %zu %zu\n", (sums.uordblks + sums.hblkhd) / MIB,
	    (sums.arena - sums.fordblks + sums.hblkhd) / MIB,
	    (size_t)(old.uordblks + old.hblkhd) / MIB);
	malloc_stats();
}

/* Holds 48 MiB, and then 16. */
static void
figures(void) {
	void *large = touched(32 * MIB);
	for (size_t i = 0; i < 16 * MIB / 512; i++) {
		touched(512);
	}
	print_figures();
	malloc_info(0, stderr);
	free(large);
	print_figures();
}

int
main(int argc, char **argv) {
	const char *names[] = {"edges", "grow", "trim", "figures"};
	void (*commands[])(void) = {edges, grow, trim, figures};
	for (size_t i = 0; argc == 2 && i < sizeof(names) / sizeof(*names); i++) {
		if (strcmp(argv[1], names[i]) == 0) {
			commands[i]();
			return 0;
		}
	}
	return 2;
}
