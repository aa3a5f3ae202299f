#include "test/jemalloc_test.h"

#include "jemalloc/jemalloc_prof.h"
#include "test/profx_heap.h"

/*
 * Seeded random calls of every entry point, against a ledger.  The ledger knows
 * each object's bytes, size and arena.  Events tell it which objects are
 * sampled, and snapshots must then agree with it exactly.
 */

#define NOBJECTS 500
#define NSITES 12
#define NSTEPS 12000
#define STEPS_PER_AUDIT 400
#define NO_ARENA UINT_MAX

typedef struct object_s {
	unsigned char *ptr;
	size_t         size, usize;
	int            align_flag;
	unsigned       arena;
	unsigned char  fill;
} object_t;

typedef struct sample_s {
	uintptr_t address;
	uint64_t  id, usize;
	size_t    site, size;
	double    weight;
} sample_t;

typedef struct sums_s {
	uint64_t samples, bytes;
	double   objects;
} sums_t;

static object_t objects[NOBJECTS];
/* A realloc has its new sample only after the old one's free. */
static sample_t samples[NOBJECTS];
static size_t   nsamples;
static sums_t   totals[NSITES + 1];
/* The highest that the estimate of the live bytes has been, and where it is. */
static double   highest, estimated;
static uint64_t rng;
static unsigned own_arena;
static size_t   lg_rate;

static size_t
below(size_t limit) {
	rng = rng * 6364136223846793005ULL + 1442695040888963407ULL;
	return (size_t)(rng >> 33) % limit;
}

static sample_t *
sample_at(uintptr_t address) {
	for (size_t i = 0; i < nsamples; i++) {
		if (samples[i].address == address) {
			return &samples[i];
		}
	}
	return NULL;
}

static void
add(sums_t *sums, uint64_t n, uint64_t bytes, double weight) {
	sums->samples += n;
	sums->bytes += bytes;
	sums->objects += weight;
}

static void
on_event(void *opaque, const je_prof_event_t *event) {
	sample_t seen = {event->address, event->sample.id, event->sample.usize,
	    event->frames[0] - SITE_BASE, event->size, event->sample.weight};
	if (seen.site == 0) {
		return;
	}
	sample_t *known = sample_at(event->address);
	if (event->kind == JE_PROF_EVENT_ALLOC) {
		assert_ptr_null(known, "Two live samples have one address");
		double p = lg_rate == 0 ? 1
		    : -expm1((double)seen.usize * log1p(-ldexp(1, -(int)lg_rate)));
		expect_true(fabs(seen.weight - 1 / p) < 0.0005 + 1e-6 / p, "Weight");
		samples[nsamples++] = seen;
		add(&totals[seen.site], 1, seen.usize, seen.weight);
		estimated += seen.weight * (double)seen.usize;
		highest = estimated > highest ? estimated : highest;
	} else {
		assert_ptr_not_null(known, "The free of no sample");
		expect_d_eq(memcmp(known, &seen, sizeof(seen)), 0, "Events differ");
		estimated -= seen.weight * (double)seen.usize;
		*known = samples[--nsamples];
	}
}

/******************************************************************************/
/* The calls. */

static size_t
any_size(void) {
	size_t lg = below(50) == 0 ? 15 + below(5) : below(15);
	return below(4) == 0 ? (size_t)1 << lg : 1 + below((size_t)2 << lg);
}

static unsigned
arena_of(const void *ptr) {
	unsigned arena;
	size_t   len = sizeof(arena);
	assert_d_eq(mallctl("arenas.lookup", &arena, &len, &ptr, sizeof(ptr)), 0,
	    "An object is in no arena");
	return arena;
}

static void
expect_bytes(const unsigned char *from, size_t len, unsigned char value) {
	assert_true(len == 0
	        || (from[0] == value && memcmp(from, from + 1, len - 1) == 0),
	    "Bytes have changed");
}

/* Checks an object that has just been made or resized, and fills it. */
static void
admit(object_t *object, void *ptr, size_t size, size_t usize) {
	assert_ptr_not_null(ptr, "Out of memory");
	object->ptr = (unsigned char *)ptr;
	object->size = size;
	object->usize = usize;
	expect_zu_eq(sallocx(ptr, 0), usize, "sallocx");
	expect_zu_eq(TEST_MALLOC_SIZE(ptr), usize, "The usable size");
	size_t alignment = (size_t)1 << (object->align_flag & 63);
	/* Programs count on the natural alignment of small size classes too. */
	if (usize <= 4096 && (usize & -usize) > alignment) {
		alignment = usize & -usize;
	}
	expect_zu_eq((uintptr_t)ptr % alignment, 0, "The alignment");
	if (object->arena != NO_ARENA) {
		expect_u_eq(arena_of(ptr), object->arena, "The arena");
	}
	const sample_t *sample = sample_at((uintptr_t)ptr);
	expect_true(sample == NULL ? lg_rate != 0 : sample->usize == usize,
	    "The sample of an object of %zu bytes", usize);
	object->fill = (unsigned char)(1 + below(255));
	memset(ptr, object->fill, usize);
}

static int
arena_flags(const object_t *object) {
	return object->arena == NO_ARENA
	    ? 0
	    : MALLOCX_ARENA(object->arena) | MALLOCX_TCACHE_NONE;
}

static void
allocate(object_t *object) {
	size_t size = any_size(), kind = below(7);
	size_t lg_align = 3 + below(below(10) == 0 ? 12 : 5);
	bool   zero = kind == 1 || (kind >= 5 && below(2) == 0);
	void  *ptr = NULL;
	object->align_flag = kind == 3 || kind == 4 || (kind == 5 && below(2) == 0)
	    ? MALLOCX_LG_ALIGN(lg_align)
	    : 0;
	object->arena = kind != 6 ? NO_ARENA : below(2) == 0 ? 0 : own_arena;
	switch (kind) {
	case 0:
		ptr = malloc(size);
		break;
	case 1:
		ptr = calloc(1, size);
		break;
	case 2:
		ptr = realloc(NULL, size);
		break;
	case 3:
		expect_d_eq(posix_memalign(&ptr, (size_t)1 << lg_align, size), 0,
		    "posix_memalign");
		break;
	case 4:
		ptr = aligned_alloc((size_t)1 << lg_align, size);
		break;
	default:
		ptr = mallocx(size,
		    object->align_flag | arena_flags(object)
		        | (zero ? MALLOCX_ZERO : 0));
	}
	size_t usize = nallocx(size, object->align_flag);
	if (zero) {
		expect_bytes((unsigned char *)ptr, usize, 0);
	}
	admit(object, ptr, size, usize);
}

/* With 64 bits, one has a size class and one has none.  With 32, any class may fit. */
static size_t
too_much(void) {
	return SIZE_MAX / 4 * (sizeof(size_t) == 8 ? 1 + below(2) : 3);
}

static void
resize(object_t *object) {
	size_t size = below(3) == 0 ? object->size + below(9) : any_size();
	size_t kind = below(4), usize = nallocx(size, object->align_flag);
	bool   zero = kind != 0 && below(2) == 0;
	int    flags = object->align_flag | arena_flags(object)
	    | (zero ? MALLOCX_ZERO : 0);
	unsigned char *ptr = object->ptr;
	if (kind == 0 && flags == 0) {
		ptr = (unsigned char *)realloc(ptr, size);
	} else if (kind == 1) {
		usize = xallocx(ptr, size, 0, flags);
		if (usize == object->usize) {
			return;
		}
	} else if (kind == 2) {
		expect_ptr_null(rallocx(ptr, too_much(), flags),
		    "No machine has that much");
		expect_bytes(ptr, object->usize, object->fill);
		return;
	} else {
		ptr = (unsigned char *)rallocx(ptr, size, flags);
	}
	assert_ptr_not_null(ptr, "Out of memory");
	expect_bytes(ptr, size < object->usize ? size : object->usize, object->fill);
	if (zero && usize > object->usize) {
		expect_bytes(ptr + object->usize, usize - object->usize, 0);
	}
	admit(object, ptr, size, usize);
}

static void
release(object_t *object) {
	uintptr_t address = (uintptr_t)object->ptr;
	int       flags = object->align_flag | arena_flags(object);
	size_t    kind = below(4);
	expect_bytes(object->ptr, object->usize, object->fill);
	if (kind == 0 && object->arena == NO_ARENA) {
		free(object->ptr);
	} else if (kind == 1 && flags == 0) {
		free_sized(object->ptr, object->size);
	} else if (kind == 2) {
		sdallocx(object->ptr, object->usize, flags);
	} else {
		dallocx(object->ptr, flags);
	}
	expect_ptr_null(sample_at(address), "A freed object is still sampled");
	object->ptr = NULL;
}

static void
reset_own_arena(void) {
	char name[32];
	malloc_snprintf(name, sizeof(name), "arena.%u.reset", own_arena);
	assert_d_eq(mallctl(name, NULL, NULL, NULL, 0), 0, "%s", name);
	for (size_t i = 0; i < NOBJECTS; i++) {
		if (objects[i].ptr != NULL && objects[i].arena == own_arena) {
			expect_ptr_null(sample_at((uintptr_t)objects[i].ptr),
			    "A sample outlived its arena's reset");
			objects[i].ptr = NULL;
		}
	}
}

/******************************************************************************/
/* The audit. */

static struct {
	sums_t live[NSITES + 1], total[NSITES + 1];
	double peak;
	size_t site, nlisted;
} found;

static int
on_stack(void *opaque, const je_prof_stack_t *stack) {
	found.site = (size_t)stack->frames[0] - SITE_BASE;
	add(&found.total[found.site], stack->total.samples,
	    stack->total.sampled_bytes, stack->total.objects);
	return 0;
}

static int
on_peak(void *opaque, const je_prof_counts_t *peak) {
	found.peak += peak->bytes;
	return 0;
}

static int
on_live(void *opaque, uint64_t thread, const je_prof_counts_t *live) {
	add(&found.live[found.site], live->samples, live->sampled_bytes,
	    live->objects);
	return 0;
}

static int
on_sample(void *opaque, const je_prof_sample_t *sample) {
	for (size_t i = 0; i < nsamples; i++) {
		found.nlisted += samples[i].id == sample->id
		    && samples[i].usize == sample->usize
		    && samples[i].weight == sample->weight;
	}
	return 0;
}

static uint64_t
allocated_by_thread(void) {
	uint64_t allocated, freed;
	GET("thread.allocated", allocated);
	GET("thread.deallocated", freed);
	return allocated - freed;
}

static void
audit(void) {
	je_prof_visitor_t visitor = {
	    NULL, NULL, NULL, NULL, on_stack, on_peak, on_live, on_sample};
	memset(&found, 0, sizeof(found));
	assert_d_eq(mallctl("prof.snapshot", NULL, NULL, &visitor, sizeof(visitor)),
	    0, "prof.snapshot failed");

	sums_t live[NSITES + 1];
	size_t nowned = 0;
	memset(live, 0, sizeof(live));
	for (size_t i = 0; i < NOBJECTS; i++) {
		const sample_t *sample = sample_at((uintptr_t)objects[i].ptr);
		if (sample != NULL) {
			add(&live[sample->site], 1, sample->usize, sample->weight);
			nowned++;
		}
	}
	expect_zu_eq(nowned, nsamples, "A sample is of no object");
	expect_zu_eq(found.nlisted, nsamples, "The single samples");
	for (size_t site = 1; site <= NSITES; site++) {
		expect_d_eq(memcmp(&found.live[site], &live[site], sizeof(sums_t)),
		    0, "What site %zu holds", site);
		expect_d_eq(
		    memcmp(&found.total[site], &totals[site], sizeof(sums_t)), 0,
		    "What site %zu has allocated", site);
	}
	/* The mark moves in steps of 1/64; weights are rounded. */
	expect_near(found.peak, highest, 1.0 / 64 + 0.002, "The peak");
}

static void
run(size_t lg_sample, uint64_t seed) {
	static const je_prof_event_hook_t hook = {on_event, NULL};
	rng = seed;
	lg_rate = lg_sample;
	highest = estimated = 0;
	memset(totals, 0, sizeof(totals));
	start(lg_sample);
	SET("prof.event_hook", const void *, &hook);

	for (size_t step = 1; step <= NSTEPS; step++) {
		object_t *object = &objects[below(NOBJECTS)];
		size_t    before = object->ptr == NULL ? 0 : object->usize;
		uint64_t  counted = allocated_by_thread();
		current_site = 1 + below(NSITES);
		if (object->ptr == NULL) {
			allocate(object);
		} else if (below(2) == 0) {
			resize(object);
		} else {
			release(object);
		}
		current_site = 0;
		expect_u64_eq(allocated_by_thread() - counted,
		    (uint64_t)(object->ptr == NULL ? 0 : object->usize) - before,
		    "The thread's statistics, at step %zu", step);
		if (step % STEPS_PER_AUDIT == 0) {
			audit();
		}
		if (step % (7 * STEPS_PER_AUDIT) == 0 && own_arena != 0) {
			reset_own_arena();
		}
	}
	for (size_t i = 0; i < NOBJECTS; i++) {
		if (objects[i].ptr != NULL) {
			release(&objects[i]);
		}
	}
	audit();
	expect_zu_eq(nsamples, 0, "Samples are left");
	expect_u64_gt(totals[1].samples, 0, "Nothing was sampled");
}

static void
run_at_each_rate(uint64_t seed) {
	static const size_t rates[] = {0, 4, 9, 13, 17};
	for (size_t i = 0; i < sizeof(rates) / sizeof(rates[0]); i++) {
		run(rates[i], seed + i);
	}
}

/* A program that has made an arena takes other branches, so this comes first. */
TEST_BEGIN(test_automatic_arenas) {
	test_skip_if(!HAVE_PROF);
	run_at_each_rate(100);
}
TEST_END

TEST_BEGIN(test_with_an_arena_of_its_own) {
	test_skip_if(!HAVE_PROF);
	GET("arenas.create", own_arena);
	run_at_each_rate(200);
}
TEST_END

int
main(void) {
	return test_no_reentrancy(
	    test_automatic_arenas, test_with_an_arena_of_its_own);
}
