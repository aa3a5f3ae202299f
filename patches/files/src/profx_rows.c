#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_rows.h"

#define LG_BUCKETS_MIN 8
/* Unmapping more could hold up another thread's mmap(). */
#define LG_BUCKETS_MAX 19

static size_t
index_size(const profx_rows_t *rows) {
	return (2 * sizeof(profx_row_t *)) << rows->lg_nbuckets;
}

bool
profx_rows_init(
    profx_rows_t *rows, profx_tape_t *tape, size_t expected, unsigned ncounts) {
	unsigned lg = lg_floor(expected | 1) + 1;
	lg = lg < LG_BUCKETS_MIN ? LG_BUCKETS_MIN : lg;
	rows->lg_nbuckets = lg > LG_BUCKETS_MAX ? LG_BUCKETS_MAX : lg;
	rows->tape = tape;
	rows->row_words = PROFX_WORDS(
	    sizeof(profx_row_t) + ncounts * sizeof(profx_counts_t));
	rows->first = (profx_row_t **)profx_map(index_size(rows));
	if (rows->first == NULL) {
		return true;
	}
	/* The other half stays untouched while each stack has one thread. */
	rows->others = rows->first + (ZU(1) << rows->lg_nbuckets);
	profx_fault_in(rows->first, PAGE_CEILING(index_size(rows) / 2));
	return false;
}

void
profx_rows_fini(profx_rows_t *rows) {
	if (rows->first != NULL) {
		profx_unmap(rows->first, index_size(rows));
		rows->first = NULL;
	}
}

/* The tape's memory is zero. */
static profx_row_t *
row_new(profx_rows_t *rows, profx_row_t **bucket, uint64_t key, uint64_t thread) {
	if (profx_tape_reserve(rows->tape, rows->row_words)) {
		return NULL;
	}
	profx_row_t *row = (profx_row_t *)profx_tape_append(
	    rows->tape, 0, rows->row_words);
	row->key = key;
	row->thread = thread;
	row->u.next = *bucket;
	*bucket = row;
	return row;
}

profx_row_t *
profx_rows_get(
    profx_rows_t *rows, uint64_t key, uint32_t hash, uint64_t thread) {
	profx_row_t **bucket = profx_rows_bucket(rows, hash);
	profx_row_t  *first = *bucket;
	while (first != NULL && first->key != key) {
		first = first->u.next;
	}
	if (first == NULL) {
		return row_new(rows, bucket, key, thread);
	}
	if (first->thread == thread) {
		return first;
	}

	/* Any number of threads can share a stack, so they are hashed too. */
	uint32_t both = hash + (uint32_t)thread * 0x9e3779b9U;
	bucket = &rows->others[both >> (32 - rows->lg_nbuckets)];
	profx_row_t *row = *bucket;
	while (row != NULL && (row->key != key || row->thread != thread)) {
		row = row->u.next;
	}
	if (row == NULL && (row = row_new(rows, bucket, key, thread)) != NULL) {
		row->sibling = first->sibling;
		first->sibling = row;
	}
	return row;
}

profx_row_t *
profx_rows_claim(
    profx_rows_t *rows, uint64_t key, uint32_t hash, uint64_t stack_id) {
	profx_row_t **link = profx_rows_bucket(rows, hash);
	while (*link != NULL && (*link)->key != key) {
		link = &(*link)->u.next;
	}
	profx_row_t *first = *link;
	if (first != NULL) {
		*link = first->u.next;
	}
	for (profx_row_t *row = first; row != NULL; row = row->sibling) {
		row->key = 0;
		row->u.stack_id = stack_id;
	}
	return first;
}
