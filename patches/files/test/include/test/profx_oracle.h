#ifndef PROFX_ORACLE_H
#define PROFX_ORACLE_H

/* Compares dumps in memory with prof.dump's. */

#include "jemalloc/jemalloc_prof.h"
#include "test/profx_heap.h"

typedef struct text_s {
	char  *bytes;
	size_t len;
} text_t;

static inline int
append(void *opaque, const void *data, size_t len) {
	text_t *text = (text_t *)opaque;
	memcpy(text->bytes + text->len, data, len);
	text->len += len;
	text->bytes[text->len] = '\0';
	return 0;
}

static inline int
stream(int (*sink)(void *, const void *, size_t), void *opaque) {
	je_prof_writer_t writer = {sink, opaque};
	return mallctl("prof.dump_stream", NULL, NULL, &writer, sizeof(writer));
}

/* The header and each stack with its counts, hashed and summed in any order. */
static inline uint64_t
digest(const char *text) {
	const char *end = strstr(text, "\nMAPPED_LIBRARIES:\n");
	assert_ptr_not_null(end, "No maps");
	uint64_t sum = 0, record = 0;
	for (; text < end; text++) {
		if (*text == '@') {
			sum += record;
			record = 0;
		}
		record = (record ^ (uint8_t)*text) * KQU(0x100000001b3);
		record ^= record >> 32;
	}
	return sum + record;
}

/* No other thread may be allocating. */
static inline void
expect_same_as_stock(void) {
	text_t text = {(char *)scratch(TEXT_MAX), 0};
	assert_d_eq(stream(append, &text), 0, "prof.dump_stream failed");
	uint64_t streamed = digest(text.bytes);

	text.len = TEXT_MAX - 1;
	assert_d_eq(mallctl("prof.dump_buffer", text.bytes, &text.len, NULL, 0),
	    0, "prof.dump_buffer failed");
	text.bytes[text.len] = '\0';
	uint64_t stock = digest(stock_dump());
	expect_u64_eq(digest(text.bytes), stock, "prof.dump_buffer differs");
	expect_u64_eq(streamed, stock, "prof.dump_stream differs");
	munmap(text.bytes, TEXT_MAX);
}

/* Mixed sizes on stacks that threads share, some of which have exited. */
#define NSHARED_SITES 300
#define NSHARING_THREADS 300
#define NSHARED_BLOCKS 20

static void *shared_blocks[NSHARING_THREADS][NSHARED_BLOCKS];

static inline void *
share_sites(void *arg) {
	size_t thread = (size_t)arg;
	if (thread % 2 == 0) {
		SET("thread.prof.name", const char *, "even thread");
	}
	for (size_t i = 0; i < NSHARED_BLOCKS; i++) {
		/* Site 1 has more threads than one step of a snapshot takes. */
		size_t site = i < 4 ? 1 : 1 + (thread * 7 + i) % NSHARED_SITES;
		dallocx(alloc_at(site + NSHARED_SITES, 20 * KIB), 0);
		shared_blocks[thread][i] = alloc_at(
		    site, i < 4 ? 32 * KIB : (size_t)8 << (i % 14));
	}
	return NULL;
}

static inline void
check_against_stock(size_t lg_sample) {
	start(lg_sample);
	share_sites((void *)0);
	for (size_t i = 1; i < NSHARING_THREADS; i++) {
		run_thread(share_sites, (void *)i);
	}
	expect_zu_gt(estimate(stock_dump(), 1, NSHARED_SITES).stacks,
	    NSHARED_SITES / 2, "The heap is too plain to prove much");
	expect_same_as_stock();
	for (size_t i = 0; i < NSHARING_THREADS; i++) {
		free_all(shared_blocks[i], NSHARED_BLOCKS);
		if (i == NSHARING_THREADS / 2) {
			expect_same_as_stock();
			/* Live samples from before a reset show in neither. */
			start(lg_sample);
			dallocx(alloc_at(1, MIB), 0);
			expect_same_as_stock();
		}
	}
}

#endif /* PROFX_ORACLE_H */
