#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/pages.h"
#include "jemalloc/internal/profx_glibc.h"
#include "jemalloc/internal/util.h"

#ifdef PROFX_GLIBC
#	include <gnu/libc-version.h>
#	include <stdio.h>

/* Weak, since a program that links jemalloc may have stand-ins of its own. */
#	define STAND_IN JEMALLOC_EXPORT __attribute__((weak))

#	define ALL_ARENAS STRINGIFY(MALLCTL_ARENAS_ALL)

/* Before 2.38, glibc's aligned_alloc() is its memalign(). */
static bool
aligned_alloc_is_strict(void) {
	return strverscmp(gnu_get_libc_version(), "2.38") >= 0;
}

size_t
profx_glibc_round(size_t alignment, bool is_aligned_alloc) {
	if (alignment > SIZE_MAX / 2
	    || (is_aligned_alloc && aligned_alloc_is_strict())) {
		/* The caller refuses it with EINVAL. */
		return alignment;
	}
	return alignment < QUANTUM ? QUANTUM : pow2_ceil_zu(alignment);
}

/* Programs that were linked before glibc 2.26 may call it. */
STAND_IN void cfree(void *block);
STAND_IN void
cfree(void *block) {
	je_free(block);
}

/******************************************************************************/

static void
refresh_statistics(void) {
	uint64_t epoch = 1;
	je_mallctl("epoch", NULL, NULL, &epoch, sizeof(epoch));
}

/* Zero if the build has no such statistic. */
static size_t
statistic(const char *name) {
	size_t value = 0, len = sizeof(value);
	return je_mallctl(name, &value, &len, NULL, 0) == 0 ? value : 0;
}
#	define OF_ALL_ARENAS(name) statistic("stats.arenas." ALL_ARENAS "." name)

/* The bytes of pages that hold no object, and have not gone back yet. */
static size_t
purgeable(void) {
	return (OF_ALL_ARENAS("pdirty") + OF_ALL_ARENAS("pmuzzy")) << LG_PAGE;
}

/*
 * Purges every arena, and returns whether there was anything to purge.  As with
 * glibc, other threads' caches stay.  `pad` is for the top of a heap that grows
 * by sbrk(), and jemalloc has none.
 */
STAND_IN int malloc_trim(size_t pad);
STAND_IN int
malloc_trim(size_t pad) {
	(void)pad;
	je_mallctl("thread.tcache.flush", NULL, NULL, NULL, 0);
	refresh_statistics();
	bool had_any = purgeable() != 0;
	je_mallctl("arena." ALL_ARENAS ".purge", NULL, NULL, NULL, 0);
	return had_any;
}

/*
 * The fields of struct mallinfo and struct mallinfo2.  <malloc.h> has the second
 * only from glibc 2.33, and the library may run on a later one than built it.
 */
#	define FIGURES(type)                                                  \
		struct {                                                       \
			type arena, ordblks, smblks, hblks, hblkhd, usmblks,   \
			    fsmblks, uordblks, fordblks, keepcost;             \
		}
typedef FIGURES(size_t) figures_t;
typedef FIGURES(int) int_figures_t;

/*
 * No block has a mapping of its own, so all are in `arena`, which is the sum of
 * `uordblks` and `fordblks`.  Free blocks are not counted one by one.
 */
static figures_t
figures(void) {
	refresh_statistics();
	figures_t sums = {0};
	sums.keepcost = purgeable();
	sums.fsmblks = OF_ALL_ARENAS("tcache_bytes");
	size_t allocated = statistic("stats.allocated");
	size_t not_the_programs = sums.fsmblks + OF_ALL_ARENAS("internal");
	/* Another thread may have refreshed the statistics between two reads. */
	sums.uordblks = allocated - min_zu(allocated, not_the_programs);
	sums.arena = max_zu(OF_ALL_ARENAS("pactive") << LG_PAGE, allocated)
	    + sums.keepcost;
	sums.fordblks = sums.arena - sums.uordblks;
	return sums;
}

/* By other names in C, which <malloc.h> has not given other types. */
STAND_IN figures_t wide_figures(void) __asm__("mallinfo2");
STAND_IN figures_t
wide_figures(void) {
	return figures();
}

/* The figures wrap around, as glibc's do. */
STAND_IN int_figures_t narrow_figures(void) __asm__("mallinfo");
STAND_IN int_figures_t
narrow_figures(void) {
	figures_t     sums = figures();
	int_figures_t narrow = {.arena = (int)sums.arena,
	    .fsmblks = (int)sums.fsmblks,
	    .uordblks = (int)sums.uordblks,
	    .fordblks = (int)sums.fordblks,
	    .keepcost = (int)sums.keepcost};
	return narrow;
}

/* Prints the totals in glibc's form, as those of one arena. */
STAND_IN void malloc_stats(void);
STAND_IN void
malloc_stats(void) {
	static const char *const titles[] = {"Arena 0", "Total (incl. mmap)"};
	figures_t                sums = figures();
	for (unsigned i = 0; i < 2; i++) {
		fprintf(stderr,
		    "%s:\nsystem bytes     = %10zu\nin use bytes     = %10zu\n",
		    titles[i], sums.arena, sums.uordblks);
	}
	fprintf(stderr, "max mmap regions = %10d\nmax mmap bytes   = %10d\n", 0, 0);
}

static void
print_xml_totals(FILE *file, const figures_t *sums, const char *mapped) {
	fprintf(file,
	    "<total type=\"fast\" count=\"0\" size=\"%zu\"/>\n"
	    "<total type=\"rest\" count=\"0\" size=\"%zu\"/>\n%s"
	    "<system type=\"current\" size=\"%zu\"/>\n"
	    "<aspace type=\"total\" size=\"%zu\"/>\n",
	    sums->fsmblks, sums->fordblks - min_zu(sums->fordblks, sums->fsmblks),
	    mapped, sums->arena, sums->arena);
}

/* Writes the totals in glibc's XML, as those of one heap. */
STAND_IN int malloc_info(int options, FILE *file);
STAND_IN int
malloc_info(int options, FILE *file) {
	if (options != 0) {
		return EINVAL;
	}
	figures_t sums = figures();
	fputs("<malloc version=\"1\">\n<heap nr=\"0\">\n<sizes>\n</sizes>\n", file);
	print_xml_totals(file, &sums, "");
	fputs("</heap>\n", file);
	print_xml_totals(
	    file, &sums, "<total type=\"mmap\" count=\"0\" size=\"0\"/>\n");
	fputs("</malloc>\n", file);
	return 0;
}
#endif
