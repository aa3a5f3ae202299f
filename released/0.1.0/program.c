/*
 * Frozen: uses every mallctl name, structure and member that this release added.  Never edit it.
 * It is compiled with this release's jemalloc_prof.h and runs against today's library.
 */
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <jemalloc/jemalloc.h>

#include "jemalloc_prof.h"

#define CHECK(condition)                                                       \
	do {                                                                   \
		if (!(condition)) {                                            \
			fprintf(stderr, "FAILED: %s:%d: %s\n", __FILE__,       \
			    __LINE__, #condition);                             \
			_exit(1);                                              \
		}                                                              \
	} while (0)
#define READ(name, value)                                                      \
	CHECK(mallctl(name, &(value), &(size_t){sizeof(value)}, NULL, 0) == 0)
#define WRITE(name, value)                                                     \
	CHECK(mallctl(name, NULL, NULL, &(value), sizeof(value)) == 0)

/* The block that the checks look for: a size class, and a size that rounds up to it. */
#define USABLE ((size_t)40 << 20)
#define ASKED (USABLE - 100)

const char *malloc_conf = "prof:true,prof_totals_max:1000,prof_peak:true,"
                          "prof_unwinder:libgcc,lg_prof_sample:18,prof_final:true";

static int       opaque;
static uintptr_t frame, label, hook_frame;
static uint64_t  thread;
static void *volatile block;

/* A copy that ends at a guard page, so that a library that takes it for a larger one crashes. */
static void *
fenced(const void *value, size_t size) {
	size_t page = (size_t)sysconf(_SC_PAGESIZE);
	char  *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE,
	     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(pages != MAP_FAILED && mprotect(pages + page, page, PROT_NONE) == 0);
	return memcpy(pages + page - size, value, size);
}
#define FENCED(type, ...) ((type *)fenced(&(type){__VA_ARGS__}, sizeof(type)))

static je_prof_status_t
status(void) {
	je_prof_status_t *status = FENCED(je_prof_status_t, 0);
	READ("prof.status", *status);
	return *status;
}

static void
options(void) {
	size_t      totals_max;
	bool        peak;
	const char *unwinder, *ignored = "";
	READ("opt.prof_totals_max", totals_max);
	READ("opt.prof_peak", peak);
	READ("opt.prof_unwinder", unwinder);
	READ("opt.ignored_malloc_conf", ignored);
	CHECK(totals_max == 1000 && peak && ignored == NULL);
	CHECK(strcmp(unwinder, "libgcc") == 0);
}

/******************************************************************************/

static uintptr_t
intern(uint32_t kind, uint32_t line, const char *name, const char *detail) {
	je_prof_name_t *in = FENCED(je_prof_name_t, kind, line, name, strlen(name),
	    detail, strlen(detail));
	je_prof_name_t *out = FENCED(je_prof_name_t, 0);
	uintptr_t       address;
	CHECK(mallctl("prof.name_intern", &address, &(size_t){sizeof(address)}, in,
	          sizeof(*in)) == 0);
	CHECK(mallctl("prof.name_lookup", out, &(size_t){sizeof(*out)}, &address,
	          sizeof(address)) == 0);
	CHECK(out->kind == kind && out->line == line);
	CHECK(out->name_len == in->name_len && memcmp(out->name, name, in->name_len) == 0);
	CHECK(out->detail_len == in->detail_len
	    && memcmp(out->detail, detail, in->detail_len) == 0);

	uint64_t start = sizeof(void *) == 8 ? JE_PROF_NAMES_START_64 : JE_PROF_NAMES_START_32;
	CHECK(address >= start && address - start < JE_PROF_NAMES_SIZE);
	CHECK((address - start >= JE_PROF_NAMES_SIZE / 2) == (kind == JE_PROF_NAME_LABEL));
	return address;
}

static void
names(void) {
	static char longest[JE_PROF_NAME_LEN_MAX + 1];
	frame = intern(JE_PROF_NAME_FRAME, 12, "handler", "app.lua");
	label = intern(JE_PROF_NAME_LABEL, 0, "tenant", "acme");
	hook_frame = intern(JE_PROF_NAME_FRAME, 0, memset(longest, 'x', JE_PROF_NAME_LEN_MAX), "");

	je_prof_name_t name;
	CHECK(mallctl("prof.name_lookup", &name, &(size_t){sizeof(name)}, &(uintptr_t){1},
	          sizeof(uintptr_t)) == ESRCH);
}

/******************************************************************************/

/* Hooks run inside malloc(), which compilers assume to leave variables alone. */
static volatile int      allocs, frees, dumps[JE_PROF_DUMP_EXIT + 1];
static volatile uint64_t sample_id, stack_id, sample_time;
static volatile uintptr_t sample_address;

static void
on_backtrace(void *arg, je_prof_trace_t *trace) {
	CHECK(arg == &opaque && trace->len == 0 && trace->capacity >= 128);
	trace->frames[trace->len++] = hook_frame;
	trace->walk(trace);
	CHECK(trace->len > 1 && trace->len <= trace->capacity);
}

static void
on_event(void *arg, const je_prof_event_t *event) {
	CHECK(arg == &opaque);
	if (event->sample.usize != USABLE) {
		return;
	}
	int found = 0;
	for (size_t i = 0; i < event->nframes; i++) {
		uintptr_t at = event->frames[i];
		found += at == frame || at == label || at == hook_frame;
	}
	CHECK(found == 3 && event->sample.weight == 1 && event->size == ASKED);
	CHECK(event->time >= event->sample.time && status().in_hook);
	CHECK(mallctl("prof.dump_buffer", NULL, &(size_t){0}, NULL, 0) == EDEADLK);
	if (event->kind == JE_PROF_EVENT_ALLOC) {
		allocs++;
		sample_id = event->sample.id;
		stack_id = event->sample.stack_id;
		sample_time = event->sample.time;
		sample_address = event->address;
	} else {
		CHECK(event->kind == JE_PROF_EVENT_FREE && event->sample.id == sample_id);
		CHECK(event->address == sample_address && event->sample.thread == thread);
		frees++;
	}
}

static void
on_dump(void *arg, int cause, const char *text, size_t len) {
	CHECK(arg == &opaque && cause >= JE_PROF_DUMP_INTERVAL && cause <= JE_PROF_DUMP_EXIT);
	CHECK(len > 15 && memcmp(text, "heap_v2/262144\n", 15) == 0);
	dumps[cause]++;
	if (cause == JE_PROF_DUMP_EXIT) {
		CHECK(write(STDOUT_FILENO, "dumped at exit\n", 15) == 15);
	}
}

static void
set_hook(const char *name, void *hook) {
	void *old = &old;
	CHECK(mallctl(name, &old, &(size_t){sizeof(old)}, &hook, sizeof(hook)) == 0);
	CHECK(old == NULL);
	READ(name, old);
	CHECK(old == hook);
}

static void
allocate(void) {
	set_hook("prof.backtrace_hook", FENCED(je_prof_backtrace_hook_t, on_backtrace, &opaque));
	set_hook("prof.event_hook", FENCED(je_prof_event_hook_t, on_event, &opaque));
	WRITE("thread.prof.name", (const char *){"first"});
	WRITE("thread.prof.sample_all", (bool){true});

	je_prof_context_t *context;
	READ("thread.prof.context", context);
	CHECK(context->len == 0 && context->base == 0);
	/* The first entry is hidden, so the stack has `label` once. */
	je_prof_push(context, label, NULL);
	context->base = 1;
	je_prof_push(context, label, NULL);
	while (context->len < JE_PROF_CONTEXT_MAX - 1) {
		je_prof_push(context, 0, NULL);
	}
	je_prof_push(context, frame, &context);
	block = malloc(ASKED);
	context->base = 0;
	while (context->len > 0) {
		je_prof_pop(context);
	}
	CHECK(allocs == 1 && sample_address == (uintptr_t)block);

	bool all;
	READ("thread.prof.sample_all", all);
	CHECK(all);
	WRITE("thread.prof.sample_all", (bool){false});
	thread = status().thread;
}

/******************************************************************************/

static struct {
	int  status, mapping, thread, stack, peak, live, sample;
	bool in_our_stack;
} seen;

static bool
is_the_block(const je_prof_counts_t *counts) {
	return counts->samples == 1 && counts->sampled_bytes == USABLE && counts->objects == 1
	    && counts->bytes == USABLE && counts->objects_variance == 0
	    && counts->bytes_variance == 0;
}

static int
on_status(void *arg, const je_prof_status_t *now) {
	CHECK(arg == &opaque && now->since <= sample_time && sample_time <= now->now);
	CHECK(now->peak_time >= now->since && now->peak_time <= now->now);
	CHECK(now->peak_generation > 0 && now->resets == 0 && now->sample_interval == 1 << 18);
	CHECK(!now->interrupted && !now->in_hook && now->thread == thread);
	CHECK(now->totals_stacks > 0 && now->totals_stacks < 100 && now->totals_max == 1000);
	CHECK(now->truncated_backtraces == 0 && now->short_backtraces == 0);
	seen.status++;
	return 0;
}

static int
on_mapping(void *arg, const je_prof_mapping_t *mapping) {
	uintptr_t code = (uintptr_t)on_mapping;
	if (mapping->start <= code && code < mapping->limit) {
		CHECK(arg == &opaque && strstr(mapping->path, "/program") != NULL);
		/* The linker is given this build id. */
		CHECK(mapping->build_id_len == 4 && memcmp(mapping->build_id, "\x12\x34\x56\x78", 4) == 0);
		CHECK(mapping->offset < 1 << 20);
		seen.mapping++;
	}
	return 0;
}

static int
on_thread(void *arg, uint64_t number, const char *name) {
	seen.thread += arg == &opaque && number == thread && strcmp(name, "first") == 0;
	return 0;
}

static int
on_stack(void *arg, const je_prof_stack_t *stack) {
	seen.in_our_stack = arg == &opaque && stack->id == stack_id;
	for (size_t i = 0; seen.in_our_stack && i < stack->nframes; i++) {
		seen.stack += stack->frames[i] == frame && is_the_block(&stack->total);
	}
	return 0;
}

static int
on_peak(void *arg, const je_prof_counts_t *peak) {
	seen.peak += arg == &opaque && seen.in_our_stack && is_the_block(peak);
	return 0;
}

static int
on_live(void *arg, uint64_t number, const je_prof_counts_t *live) {
	seen.live += arg == &opaque && seen.in_our_stack && number == thread && is_the_block(live);
	return 0;
}

static int
on_sample(void *arg, const je_prof_sample_t *sample) {
	seen.sample += arg == &opaque && sample->id == sample_id && sample->stack_id == stack_id
	    && sample->thread == thread && sample->time == sample_time && sample->usize == USABLE
	    && sample->weight == 1;
	return 0;
}

static void
snapshot(void) {
	WRITE("prof.snapshot", *FENCED(je_prof_visitor_t, &opaque, on_status, on_mapping,
	    on_thread, on_stack, on_peak, on_live, on_sample));
	CHECK(seen.status == 1 && seen.mapping == 1 && seen.thread == 1 && seen.stack == 1);
	CHECK(seen.peak == 1 && seen.live == 1 && seen.sample == 1);

	je_prof_status_t now = status();
	CHECK(now.stacks > 0 && now.stacks < 100 && now.samples > 0 && now.samples < 100);
	CHECK(now.record_bytes > 100 && now.padding_bytes < USABLE);

	size_t len = offsetof(je_prof_status_t, stacks);
	CHECK(mallctl("prof.status", fenced(&now, len), &len, NULL, 0) == 0);
	CHECK(len == offsetof(je_prof_status_t, stacks));
}

/******************************************************************************/

static char   text[1 << 20];
static size_t text_len;

static int
on_write(void *arg, const void *data, size_t len) {
	CHECK(text_len + len < sizeof(text));
	memcpy(text + text_len, data, len);
	text_len += len;
	return arg != &opaque;
}

static void
check_text(void) {
	CHECK(strncmp(text, "heap_v2/262144\n", 15) == 0);
	CHECK(strstr(text, "t*: 1: 41943040 [") && strstr(text, "\nMAPPED_LIBRARIES:\n"));
	memset(text, 0, sizeof(text));
}

static void
dump(void) {
	size_t len = 0;
	CHECK(mallctl("prof.dump_buffer", NULL, &len, NULL, 0) == 0 && len > 100);
	len = 10;
	CHECK(mallctl("prof.dump_buffer", fenced(text, len), &len, NULL, 0) == ENOSPC && len > 100);
	len = sizeof(text) - 1;
	CHECK(mallctl("prof.dump_buffer", text, &len, NULL, 0) == 0 && len == strlen(text));
	CHECK(mallctl("prof.dump_buffer", text, &len, text, 1) == EPERM);
	check_text();

	WRITE("prof.dump_stream", *FENCED(je_prof_writer_t, on_write, &opaque));
	check_text();
	je_prof_writer_t refuses = {on_write, NULL};
	CHECK(mallctl("prof.dump_stream", NULL, NULL, &refuses, sizeof(refuses)) == ECANCELED);
	CHECK(mallctl("prof.dump_stream", NULL, NULL, NULL, 0) == EINVAL);
}

static void
automatic_dumps(void) {
	set_hook("prof.dump_hook", FENCED(je_prof_dump_hook_t, on_dump, &opaque));
	size_t interval = 1 << 20;
	WRITE("prof.dump_interval", interval);
	READ("prof.dump_interval", interval);
	CHECK(interval == 1 << 20);
	for (int i = 0; i < 8; i++) {
		block = malloc(16 << 20);
	}
	CHECK(dumps[JE_PROF_DUMP_INTERVAL] > 0 && dumps[JE_PROF_DUMP_HIGH_WATER] == 0);
	WRITE("prof.dump_interval", (size_t){0});
	WRITE("prof.gdump", (bool){true});
	block = malloc(256 << 20);
	CHECK(dumps[JE_PROF_DUMP_HIGH_WATER] > 0);
}

int
main(void) {
	options();
	names();
	allocate();
	snapshot();
	dump();
	free(block);
	CHECK(frees == 1);

	uint64_t generation = status().peak_generation;
	CHECK(mallctl("prof.peak_reset", NULL, NULL, NULL, 0) == 0);
	CHECK(status().peak_generation != generation);
	automatic_dumps();

	WRITE("prof.active", (bool){false});
	CHECK(status().interrupted);
	CHECK(mallctl("prof.reset", NULL, NULL, NULL, 0) == 0 && status().resets == 1);
	WRITE("prof.active", (bool){true});
	return 0;
}
