/*
 * The addresses at which the collector may have a record: sorted ranges that do not touch.
 *
 * Too much in the set costs only a needless message, so nobody ever waits.  A reader that
 * meets a writer assumes a hit.  A writer that meets another leaves a range in, or adds
 * it to the spill, which is one range around all such, and which the next writer moves in.
 */

#include "mapped.h"

#define CAPACITY 4096
/* The spill's two ends are in one word, in units of this many bits. */
#define SPILL_SHIFT 16

static range_t ranges[CAPACITY];
static size_t  len;
/* It is odd while a thread writes. */
static uint64_t version;
/* 0 if it is empty. */
static uint64_t spill;

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELAXED)

static range_t
around(range_t a, range_t b) {
	return (range_t){a.start < b.start ? a.start : b.start, a.end > b.end ? a.end : b.end};
}

static range_t
unpack(uint64_t word) {
	uintptr_t end = (uint32_t)word;
	return (range_t){word >> 32 << SPILL_SHIFT, end == UINT32_MAX ? UINTPTR_MAX : end << SPILL_SHIFT};
}

static uint64_t
pack(range_t range) {
	uint64_t start = range.start >> SPILL_SHIFT, end = ((range.end - 1) >> SPILL_SHIFT) + 1;
	return (start < UINT32_MAX ? start : UINT32_MAX) << 32 | (end < UINT32_MAX ? end : UINT32_MAX);
}

/* The place of the first range that ends above the address. */
static size_t
search(uintptr_t address) {
	size_t low = 0, high = LOAD(len);
	while (low < high) {
		size_t middle = (low + high) / 2;
		if (LOAD(ranges[middle].end) > address) {
			high = middle;
		} else {
			low = middle + 1;
		}
	}
	return low;
}

/* Puts `count` ranges in the place of those from `first` up to `limit`. */
static void
splice(size_t first, size_t limit, const range_t *new, size_t count) {
	if (first + count != limit) {
		__builtin_memmove(&ranges[first + count], &ranges[limit], (len - limit) * sizeof(*ranges));
	}
	for (size_t i = 0; i < count; i++) {
		ranges[first + i] = new[i];
	}
	STORE(len, len - (limit - first) + count);
}

static void
insert(range_t range) {
	size_t first = search(range.start - (range.start != 0)), limit = first;
	while (limit < len && ranges[limit].start <= range.end) {
		range = around(range, ranges[limit++]);
	}
	if (limit == first && len == CAPACITY) {
		first -= first == len;
		limit = first + 1;
		range = around(range, ranges[first]);
	}
	splice(first, limit, &range, 1);
}

static void
erase(range_t range) {
	size_t first = search(range.start), limit = first, count = 0;
	while (limit < len && ranges[limit].start < range.end) {
		limit++;
	}
	range_t rest[2];
	if (limit > first && ranges[first].start < range.start) {
		rest[count++] = (range_t){ranges[first].start, range.start};
	}
	if (limit > first && ranges[limit - 1].end > range.end) {
		rest[count++] = (range_t){range.end, ranges[limit - 1].end};
	}
	if (len - (limit - first) + count <= CAPACITY) {
		splice(first, limit, rest, count);
	}
}

/* Returns false if another thread is writing, or was when this process was forked. */
static bool
change(void (*how)(range_t), range_t range) {
	if (__atomic_fetch_or(&version, 1, __ATOMIC_SEQ_CST) % 2 != 0) {
		return false;
	}
	uint64_t spilt = __atomic_exchange_n(&spill, 0, __ATOMIC_SEQ_CST);
	if (spilt != 0) {
		insert(unpack(spilt));
	}
	how(range);
	__atomic_fetch_add(&version, 1, __ATOMIC_RELEASE);
	return true;
}

void
known_add(range_t range) {
	if (change(insert, range)) {
		return;
	}
	uint64_t old = LOAD(spill);
	while (!__atomic_compare_exchange_n(&spill, &old,
	    pack(old == 0 ? range : around(range, unpack(old))), true, __ATOMIC_SEQ_CST,
	    __ATOMIC_RELAXED)) {
	}
}

bool
known_take(range_t range) {
	uint64_t before = __atomic_load_n(&version, __ATOMIC_ACQUIRE);
	range_t  spilt = unpack(LOAD(spill));
	size_t   at = search(range.start);
	bool     is_hit = (at < LOAD(len) && LOAD(ranges[at].start) < range.end)
	    || (spilt.start < range.end && range.start < spilt.end);
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	if (!is_hit && before % 2 == 0 && LOAD(version) == before) {
		return false;
	}
	change(erase, range);
	return true;
}
