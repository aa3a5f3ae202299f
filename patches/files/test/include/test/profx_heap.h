#ifndef PROFX_HEAP_H
#define PROFX_HEAP_H

/*
 * Heaps of known make-up, and a reader for their dumps.  This uses only what
 * jemalloc 5.4.0 has, so that tests of its faults also run without the patches.
 */

#include <math.h>
#include <sys/mman.h>
#include <sys/wait.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
/* Turns a hang into a failure, even on a busy machine or an emulator. */
#define TIME_LIMIT 280
#define TEXT_MAX (128 * MIB)
/* The leaf of each stack that is made up here, and the depth of all. */
#define SITE_BASE 0x100000
#define SITE_DEPTH 36

#ifdef JEMALLOC_PROF
#	define HAVE_PROF true
#else
#	define HAVE_PROF false
#endif

#define SET(name, type, value)                                                 \
	do {                                                                   \
		type set_value = (value);                                      \
		assert_d_eq(mallctl(name, NULL, NULL, (void *)&set_value,      \
		                sizeof(set_value)),                            \
		    0, "Cannot set %s", name);                                 \
	} while (0)

#define GET(name, variable)                                                    \
	do {                                                                   \
		size_t get_size = sizeof(variable);                            \
		assert_d_eq(                                                   \
		    mallctl(name, (void *)&(variable), &get_size, NULL, 0), 0, \
		    "Cannot get %s", name);                                    \
	} while (0)

typedef void (*backtrace_hook_t)(void **, unsigned *, unsigned);

static __thread volatile size_t current_site;

static inline void
site_backtrace(void **vec, unsigned *len, unsigned max_len) {
	for (*len = 0; *len < SITE_DEPTH && *len < max_len; (*len)++) {
		vec[*len] = (void *)(*len == 0 ? SITE_BASE + current_site
		                               : (size_t)0x12345678 + *len);
	}
}

/* Starts an empty profile, in which stacks are told apart by their site. */
static inline void
start(size_t lg_sample) {
	alarm(TIME_LIMIT);
	SET("experimental.hooks.prof_backtrace", backtrace_hook_t,
	    site_backtrace);
	SET("prof.reset", size_t, lg_sample);
}

/* Sites count from 1.  All else is allocated at site 0. */
static inline void *
alloc_at(size_t site, size_t size) {
	current_site = site;
	void *ptr = mallocx(size, 0);
	current_site = 0;
	assert_ptr_not_null(ptr, "Out of memory");
	return ptr;
}

/* Zeroed memory that is not jemalloc's. */
static inline void *
scratch(size_t size) {
	void *pages = mmap(NULL, size, PROT_READ | PROT_WRITE,
	    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	assert_ptr_ne(pages, MAP_FAILED, "Out of memory");
	return pages;
}

static inline void
free_all(void **ptrs, size_t n) {
	for (size_t i = 0; i < n; i++) {
		dallocx(ptrs[i], 0);
	}
}

static inline void
run_thread(void *(*work)(void *), void *arg) {
	thd_t thread;
	thd_create(&thread, work, arg);
	thd_join(thread, NULL);
}

/* Runs work in a forked child, and returns its exit status. */
static inline int
in_child(int (*work)(void)) {
	pid_t pid = fork();
	assert_d_ne(pid, -1, "Cannot fork");
	if (pid == 0) {
		alarm(TIME_LIMIT);
		_exit(work());
	}
	int status;
	assert_d_eq(waitpid(pid, &status, 0), pid, "Cannot wait");
	return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/* The text of prof.dump, valid until the next call. */
static inline char *
stock_dump(void) {
	static char *text;
	if (text == NULL) {
		text = (char *)scratch(TEXT_MAX);
	}
	char path[] = "profx_heap.XXXXXX";
	int  fd = mkstemp(path);
	assert_d_ne(fd, -1, "Cannot make a file");
	SET("prof.dump", const char *, path);
	unlink(path);
	size_t  len = 0;
	ssize_t got;
	while ((got = read(fd, text + len, TEXT_MAX - 1 - len)) > 0) {
		len += (size_t)got;
	}
	close(fd);
	text[len] = '\0';
	return text;
}

typedef struct estimate_s {
	size_t stacks;
	double objects, bytes, total_objects, total_bytes;
} estimate_t;

static inline const char *
next_line(const char *line) {
	line = strchr(line, '\n');
	return line == NULL ? "" : line + 1;
}

/* Reads "N: B", and adds it as jeprof would scale it. */
static inline char *
add_pair(const char *at, double rate, double *objects, double *bytes) {
	char  *end;
	double n = (double)strtoull(at, &end, 10);
	double b = (double)strtoull(end + 1, &end, 10);
	if (n != 0) {
		double scale = 1 / (1 - exp(-b / n / rate));
		*objects += n * scale;
		*bytes += b * scale;
	}
	return end;
}

/* What a dump says of the sites from first to last. */
static inline estimate_t
estimate(const char *text, size_t first, size_t last) {
	estimate_t sum = {0, 0, 0, 0, 0};
	assert_d_eq(strncmp(text, "heap_v2/", 8), 0, "No header");
	double rate = (double)strtoull(text + 8, NULL, 10);
	for (const char *line = text; *line != '\0'; line = next_line(line)) {
		if (*line != '@') {
			continue;
		}
		size_t site = (size_t)strtoull(line + 1, NULL, 16) - SITE_BASE;
		line = next_line(line);
		if (site >= first && site <= last) {
			sum.stacks++;
			char *end = add_pair(
			    line + 6, rate, &sum.objects, &sum.bytes);
			add_pair(end + 2, rate, &sum.total_objects,
			    &sum.total_bytes);
		}
	}
	return sum;
}

#define expect_near(found, truth, share, what)                                 \
	expect_true(fabs((found) - (double)(truth)) <= (share) * (double)(truth), \
	    "%s: %" FMTu64 " is not near %" FMTu64, what, (uint64_t)(found),   \
	    (uint64_t)(truth))

#endif /* PROFX_HEAP_H */
