#include "test/jemalloc_test.h"

#include "jemalloc/jemalloc_prof.h"
#include "test/profx_heap.h"

#define NSITES 400
#define TOTALS_MAX 100

typedef struct seen_s {
	je_prof_status_t status;
	bool             own_code_mapped;
	bool             named_thread;
	/* By site.  The last is for the overflow entry. */
	je_prof_stack_t  stacks[NSITES + 2];
	je_prof_counts_t peak[NSITES + 2];
	je_prof_counts_t live[NSITES + 2];
	size_t           nsamples[NSITES + 2];
	size_t           site;
} seen_t;

static seen_t seen;

static int
on_status(void *opaque, const je_prof_status_t *status) {
	seen.status = *status;
	return opaque != NULL;
}

static int
on_mapping(void *opaque, const je_prof_mapping_t *mapping) {
	uintptr_t code = (uintptr_t)on_mapping;
	seen.own_code_mapped |= mapping->start <= code && code < mapping->limit;
	return 0;
}

static int
on_thread(void *opaque, uint64_t thread, const char *name) {
	seen.named_thread |= thread == seen.status.thread
	    && strcmp(name, "tester") == 0;
	return 0;
}

static int
on_stack(void *opaque, const je_prof_stack_t *stack) {
	seen.site = stack->nframes == 1 ? NSITES + 1
	                                : (size_t)stack->frames[0] - SITE_BASE;
	if (seen.site > NSITES + 1) {
		seen.site = 0;
	}
	seen.stacks[seen.site] = *stack;
	return 0;
}

static int
on_peak(void *opaque, const je_prof_counts_t *peak) {
	expect_u64_gt(peak->samples, 0, "A stack that was not in the peak");
	seen.peak[seen.site] = *peak;
	return 0;
}

static int
on_live(void *opaque, uint64_t thread, const je_prof_counts_t *live) {
	seen.live[seen.site] = *live;
	return 0;
}

static int
on_sample(void *opaque, const je_prof_sample_t *sample) {
	expect_u64_le(sample->time, seen.status.now, "A sample of the future");
	for (size_t site = 1; site <= NSITES; site++) {
		seen.nsamples[site] += seen.stacks[site].id == sample->stack_id;
	}
	return 0;
}

static int
snapshot(void *opaque) {
	je_prof_visitor_t visitor = {opaque, on_status, on_mapping, on_thread,
	    on_stack, on_peak, on_live, on_sample};
	memset(&seen, 0, sizeof(seen));
	return mallctl("prof.snapshot", NULL, NULL, &visitor, sizeof(visitor));
}

#define SNAPSHOT() assert_d_eq(snapshot(NULL), 0, "prof.snapshot failed")

TEST_BEGIN(test_records) {
	test_skip_if(!HAVE_PROF);
	static void *blocks[2000];
	start(12);
	SET("thread.prof.name", const char *, "tester");
	for (size_t i = 0; i < 2000; i++) {
		blocks[i] = alloc_at(1, KIB);
	}
	SNAPSHOT();
	je_prof_counts_t live = seen.live[1];
	double           n = (double)live.samples;
	double           weight = 1 / (1 - pow(1 - 1.0 / 4096, 1024));
	expect_near(n, 2000 / weight, 0.3, "Samples");
	expect_u64_eq(live.sampled_bytes, live.samples * KIB, "Sampled bytes");
	expect_near(live.objects, n * weight, 0.001, "Objects");
	expect_near(live.bytes, n * weight * KIB, 0.001, "Bytes");
	expect_near(live.bytes_variance, n * weight * (weight - 1) * KIB * KIB,
	    0.001, "Variance");
	expect_zu_eq(seen.nsamples[1], live.samples, "Listed samples");
	expect_u64_eq(seen.status.sample_interval, 4096, "Interval");
	expect_true(seen.named_thread, "The thread's name is missing");
#ifdef __linux__
	expect_true(seen.own_code_mapped, "The program's mapping is missing");
#endif

	free_all(blocks, 2000);
	SNAPSHOT();
	expect_u64_eq(seen.live[1].samples + seen.nsamples[1], 0, "Still live");
	expect_true(seen.stacks[1].total.bytes == live.bytes, "Total is lost");
}
TEST_END

TEST_BEGIN(test_totals_overflow) {
	test_skip_if(!HAVE_PROF);
	start(0);
	for (size_t site = 1; site <= NSITES; site++) {
		dallocx(alloc_at(site, KIB), 0);
	}
	SNAPSHOT();
	for (size_t site = 1; site <= NSITES; site++) {
		expect_u64_eq(seen.stacks[site].total.samples, site <= TOTALS_MAX,
		    "Total of site %zu", site);
	}
	expect_u64_eq(seen.stacks[NSITES + 1].total.samples, NSITES - TOTALS_MAX,
	    "The overflow entry");

	start(0);
	SNAPSHOT();
	expect_u64_eq(seen.stacks[NSITES + 1].total.samples, 0, "Overflow kept");
	expect_u64_eq(seen.status.totals_stacks, 0, "Totals kept");
	expect_u64_le(seen.status.stacks, 1, "Stacks kept");
}
TEST_END

static uint64_t
all_totals(void) {
	uint64_t bytes = 0;
	for (size_t site = 0; site <= NSITES + 1; site++) {
		bytes += seen.stacks[site].total.sampled_bytes;
	}
	return bytes;
}

/* Sites past NSITES have no entry in `seen`, and must get no total. */
static void
allocate_from_a_crowd(size_t first, size_t n) {
	for (size_t site = first; site < first + n; site++) {
		dallocx(alloc_at(site, KIB), 0);
	}
}

TEST_BEGIN(test_heavy_site_that_begins_late) {
	test_skip_if(!HAVE_PROF);
	const size_t heavy = NSITES, crowd = 20000;
	start(0);
	allocate_from_a_crowd(1, TOTALS_MAX);
	allocate_from_a_crowd(1000, crowd);
	SNAPSHOT();
	for (size_t round = 0; round < 8; round++) {
		static seen_t before;
		uint64_t      all_before = all_totals();
		before = seen;
		for (size_t i = 0; i < 500; i++) {
			dallocx(alloc_at(heavy, 8 * KIB), 0);
			allocate_from_a_crowd(1000 + round * 500 + i, 1);
		}
		SNAPSHOT();
		expect_u64_eq(all_totals() - all_before, 500 * 9 * KIB,
		    "The sum of the totals has moved by what was allocated");
		for (size_t site = 1; site <= NSITES + 1; site++) {
			expect_u64_ge(seen.stacks[site].total.sampled_bytes,
			    before.stacks[site].total.sampled_bytes, "A total fell");
		}
	}
	expect_u64_ge(seen.stacks[heavy].total.sampled_bytes,
	    8 * 500 * 8 * KIB - MIB - 100 * KIB, "The heavy site's total");
	expect_u64_eq(seen.status.totals_stacks, TOTALS_MAX + 1, "Totals kept");
}
TEST_END

TEST_BEGIN(test_heavy_sites_are_bounded) {
	test_skip_if(!HAVE_PROF);
	start(0);
	allocate_from_a_crowd(1, TOTALS_MAX);
	for (size_t site = 1000; site < 4000; site++) {
		dallocx(alloc_at(site, 2 * MIB), 0);
	}
	/* So many have used up places, but not those for a site that stands out. */
	for (size_t i = 0; i < 100; i++) {
		dallocx(alloc_at(NSITES, 2 * MIB), 0);
	}
	SNAPSHOT();
	expect_u64_le(seen.status.totals_stacks, TOTALS_MAX + 64, "Totals kept");
	expect_u64_ge(seen.stacks[NSITES].total.samples, 95, "The last site");
}
TEST_END

/* Such a block is nearly sure to be sampled, but it is under eight intervals. */
TEST_BEGIN(test_one_large_block_is_not_heavy) {
	test_skip_if(!HAVE_PROF);
	start(19);
	for (size_t site = 1; site <= TOTALS_MAX + 30; site++) {
		dallocx(alloc_at(site, 3 * MIB), 0);
	}
	SNAPSHOT();
	expect_u64_eq(seen.status.totals_stacks, TOTALS_MAX, "Totals kept");
}
TEST_END

static void
spike(size_t first, size_t n, size_t size) {
	static void *blocks[NSITES];
	for (size_t i = 0; i < n; i++) {
		blocks[i] = alloc_at(first + i, size);
	}
	free_all(blocks, n);
}

static double
at_peak(size_t first, size_t last) {
	double bytes = 0;
	for (size_t site = first; site <= last; site++) {
		bytes += seen.peak[site].bytes;
	}
	return bytes;
}

/* Most of these stacks are past the limit on totals, and kept for the peak. */
TEST_BEGIN(test_peak) {
	test_skip_if(!HAVE_PROF);
	start(0);
	spike(1, 200, KIB);
	spike(201, 200, 2 * KIB);
	spike(1, 200, KIB);
	SNAPSHOT();
	expect_true(at_peak(1, 200) == 0, "A lower spike is in the peak");
	expect_near(at_peak(201, 400), 400 * KIB, 1.0 / 64, "The peak");

	assert_d_eq(mallctl("prof.peak_reset", NULL, NULL, NULL, 0), 0, "Reset");
	spike(101, 10, KIB);
	SNAPSHOT();
	expect_near(at_peak(1, NSITES), 10 * KIB, 0, "The new peak");
}
TEST_END

TEST_BEGIN(test_old_peaks_are_released) {
	test_skip_if(!HAVE_PROF);
	start(0);
	for (size_t round = 1; round <= 60; round++) {
		mallctl("prof.peak_reset", NULL, NULL, NULL, 0);
		spike(round * 1000, NSITES, 64);
	}
	SNAPSHOT();
	expect_u64_lt(seen.status.stacks, 3000, "Of 24,000, too many are kept");
}
TEST_END

TEST_BEGIN(test_spikes_leave_no_records) {
	test_skip_if(!HAVE_PROF);
	static void *blocks[2000];
	uint64_t     after_first = 0;
	for (size_t round = 1; round <= 20; round++) {
		start(0);
		for (size_t i = 0; i < 2000; i++) {
			blocks[i] = alloc_at(round, 8);
		}
		free_all(blocks, 2000);
		SNAPSHOT();
		if (round == 1) {
			after_first = seen.status.record_bytes;
		}
	}
	/* One spike's records are over 100 KiB. */
	expect_u64_lt(seen.status.record_bytes, after_first + 100 * KIB, "Growth");
}
TEST_END

static void *
allocate_little(void *arg) {
	dallocx(alloc_at(2, 8), 0);
	return NULL;
}

TEST_BEGIN(test_sample_all) {
	test_skip_if(!HAVE_PROF);
	start(50);
	SET("thread.prof.sample_all", bool, true);
	spike(1, 1, 8);
	run_thread(allocate_little, NULL);
	SET("thread.prof.sample_all", bool, false);
	spike(3, 1, 8);
	SNAPSHOT();
	expect_true(seen.stacks[1].total.objects == 1, "It weighs only itself");
	expect_u64_eq(seen.stacks[2].total.samples, 0, "Another thread");
	expect_u64_eq(seen.stacks[3].total.samples, 0, "Afterwards");
}
TEST_END

TEST_BEGIN(test_visitor_stops) {
	test_skip_if(!HAVE_PROF);
	expect_d_eq(snapshot(&seen), ECANCELED, "Wrong result");
	expect_false(seen.own_code_mapped, "It went on");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_records,
	    test_totals_overflow,
	    test_heavy_site_that_begins_late,
	    test_heavy_sites_are_bounded,
	    test_one_large_block_is_not_heavy,
	    test_peak,
	    test_old_peaks_are_released,
	    test_spikes_leave_no_records,
	    test_sample_all,
	    test_visitor_stops);
}
