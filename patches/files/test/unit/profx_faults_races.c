#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_sample.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/jemalloc_prof.h"

/*
 * Every name that the patches add, from several threads at once.  It is small
 * enough for ThreadSanitizer and valgrind, which are its real judges.
 */

#define NWORKERS 4
#define NSTEPS 1500
#define NSLOTS 256

static atomic_p_t  pool[NSLOTS];
static atomic_zu_t nevents[3], ndumps;

static void
set(const char *name, const void *value, size_t size) {
	expect_d_eq(
	    mallctl(name, NULL, NULL, (void *)value, size), 0, "%s", name);
}

static void
get(const char *name, void *value, size_t size) {
	expect_d_eq(mallctl(name, value, &size, NULL, 0), 0, "%s", name);
}

static unsigned
below(uint64_t *rng, unsigned limit) {
	return (unsigned)prng_range_u64(rng, limit);
}

/* Reads every byte that a callback is given. */
static int
touch(const void *data, size_t len) {
	volatile char sum = 0;
	for (size_t i = 0; i < len; i++) {
		if (((const char *)data)[i] == 1) {
			sum = 1;
		}
	}
	return sum > 1;
}

static int
on_text(void *opaque, const void *data, size_t len) {
	return touch(data, len);
}

static int
on_mapping(void *opaque, const je_prof_mapping_t *mapping) {
	return touch(mapping->path, strlen(mapping->path))
	    || touch(mapping->build_id, mapping->build_id_len);
}

static int
on_thread(void *opaque, uint64_t thread, const char *name) {
	return touch(name, strlen(name));
}

static int
on_stack(void *opaque, const je_prof_stack_t *stack) {
	return touch(stack, sizeof(*stack))
	    || touch(stack->frames, stack->nframes * sizeof(uint64_t));
}

static int
on_peak(void *opaque, const je_prof_counts_t *peak) {
	expect_u64_gt(peak->samples, 0, "A stack that was not in the peak");
	return 0;
}

static int
on_live(void *opaque, uint64_t thread, const je_prof_counts_t *live) {
	expect_true(live->samples > 0 && live->samples <= 2 * NSLOTS
	        && live->bytes >= (double)live->sampled_bytes,
	    "Impossible counts");
	return touch(live, sizeof(*live));
}

static int
on_sample(void *opaque, const je_prof_sample_t *sample) {
	return touch(sample, sizeof(*sample));
}

static void
on_dump(void *opaque, int cause, const char *text, size_t len) {
	touch(text, len);
	atomic_fetch_add_zu(&ndumps, 1, ATOMIC_RELAXED);
}

static void
on_event(void *opaque, const je_prof_event_t *event) {
	touch(event->frames, event->nframes * sizeof(uintptr_t));
	atomic_fetch_add_zu(&nevents[event->kind], 1, ATOMIC_RELAXED);
}

static void
on_backtrace(void *opaque, je_prof_trace_t *trace) {
	trace->walk(trace);
	trace->frames[trace->len++] = 0x1000;
}

static void
replace(unsigned slot, void *object) {
	object = atomic_exchange_p(&pool[slot], object, ATOMIC_ACQ_REL);
	if (object != NULL) {
		dallocx(object, 0);
	}
}

static void *
allocate(void *arg) {
	uint64_t      *rng = (uint64_t *)arg;
	je_prof_name_t name = {
	    JE_PROF_NAME_FRAME, below(rng, 200), "frame", 5, "file", 4};
	uintptr_t address;
	size_t    size = sizeof(address);
	expect_d_eq(
	    mallctl("prof.name_intern", &address, &size, &name, sizeof(name)),
	    0, "Cannot intern");
	size = sizeof(name);
	expect_d_eq(mallctl("prof.name_lookup", &name, &size, &address,
	                sizeof(address)),
	    0, "Cannot look up");
	touch(name.name, name.name_len);

	je_prof_context_t *context;
	get("thread.prof.context", &context, sizeof(context));
	je_prof_push(context, address, &name);
	for (unsigned i = 0; i < 4; i++) {
		void *object = mallocx(1 + below(rng, 2000), 0);
		if (i == 0) {
			object = rallocx(object, 1 + below(rng, 40000), 0);
		}
		replace(below(rng, NSLOTS), object);
	}
	je_prof_pop(context);
	return NULL;
}

/* As if the thread had kept finding its shard locked. */
static void
change_shard(void) {
	profx_sampler_t *sampler = &prof_tdata_get(tsd_fetch(), true)->sampler;
	for (unsigned old = sampler->shard; old < 3 && sampler->shard == old;) {
		profx_shard_contended(sampler);
	}
}

static void
step(uint64_t *rng) {
	static const je_prof_backtrace_hook_t hook = {on_backtrace, NULL};
	static const je_prof_writer_t         writer = {on_text, NULL};
	static const je_prof_visitor_t visitor = {NULL, NULL, on_mapping,
	    on_thread, on_stack, on_peak, on_live, on_sample};

	const je_prof_backtrace_hook_t *pointer = below(rng, 2) ? &hook : NULL;
	size_t                          lg_sample = below(rng, 12);
	bool                            on = below(rng, 4) != 0;
	const char                     *null = "/dev/null", *name = "worker";
	je_prof_status_t                status;
	thd_t                           thd;

	switch (below(rng, 100)) {
	case 0:
		set("prof.reset", &lg_sample, sizeof(lg_sample));
		break;
	case 1:
		set("prof.dump_stream", &writer, sizeof(writer));
		break;
	case 2:
		set("prof.snapshot", &visitor, sizeof(visitor));
		break;
	case 3:
		set("prof.dump", &null, sizeof(null));
		break;
	case 4:
		get("prof.status", &status, sizeof(status));
		break;
	case 5:
		set("prof.peak_reset", NULL, 0);
		break;
	case 6:
		set("prof.backtrace_hook", &pointer, sizeof(pointer));
		break;
	case 7:
		set("prof.active", &on, sizeof(on));
		break;
	case 8:
		set("thread.prof.sample_all", &on, sizeof(on));
		break;
	case 9:
		set("thread.prof.name", &name, sizeof(name));
		break;
	case 10:
	case 11:
	case 12:
		thd_create(&thd, allocate, rng);
		thd_join(thd, NULL);
		break;
	case 13:
	case 14:
		change_shard();
		break;
	default:
		allocate(rng);
	}
}

static void *
work(void *seed) {
	uint64_t rng = (uintptr_t)seed;
	for (unsigned i = 0; i < NSTEPS; i++) {
		step(&rng);
	}
	return NULL;
}

TEST_BEGIN(test_everything_at_once) {
	test_skip_if(!config_prof);
	static const je_prof_dump_hook_t  dump_hook = {on_dump, NULL};
	static const je_prof_event_hook_t event_hook = {on_event, NULL};
	const void *pointers[] = {&dump_hook, &event_hook};
	size_t      interval = 1 << 20;
	set("prof.dump_hook", &pointers[0], sizeof(void *));
	set("prof.event_hook", &pointers[1], sizeof(void *));
	set("prof.dump_interval", &interval, sizeof(interval));

	/* Those judges slow samples down so much that none would get a lease. */
	profx_cold_ns = 2000000;

	thd_t workers[NWORKERS];
	for (uintptr_t i = 0; i < NWORKERS; i++) {
		thd_create(&workers[i], work, (void *)(i + 1));
	}
	for (unsigned i = 0; i < NWORKERS; i++) {
		thd_join(workers[i], NULL);
	}
	for (unsigned i = 0; i < NSLOTS; i++) {
		replace(i, NULL);
	}
	set("prof.reset", NULL, 0);

#define LOAD(counter) atomic_load_zu(&(counter), ATOMIC_RELAXED)
	expect_zu_gt(LOAD(ndumps), 0, "No automatic dump");
	expect_zu_gt(LOAD(nevents[JE_PROF_EVENT_ALLOC]), 0, "No sample");
	expect_zu_eq(LOAD(nevents[JE_PROF_EVENT_ALLOC]),
	    LOAD(nevents[JE_PROF_EVENT_FREE]), "Events do not pair up");
	je_prof_status_t status;
	get("prof.status", &status, sizeof(status));
	expect_u64_eq(status.samples, 0, "Samples are left");
	expect_u64_eq(status.stacks, 0, "Stacks are left");
	expect_u64_eq(status.totals_stacks, 0, "Totals are left");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_everything_at_once);
}
