#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_snapshot.h"

#ifdef __SSE2__
#	include <emmintrin.h>
#endif

/* A snapshot as heap_v2 text, the format of prof.dump. */

#define BUFSIZE ((size_t)64 << 10)
/* More than the longest line of counts, and than the slack of put_hex(). */
#define ITEM_MAX 192
#define ADDRESS_MAX 19

typedef struct out_s {
	const profx_snapshot_t *snap;
	const je_prof_writer_t *writer;
	/* The text that is not yet written is [buf, at), with room up to end. */
	char         *buf;
	char         *at;
	char         *end;
	/* BUFSIZE bytes, for all but the first piece. */
	char         *scratch;
	/* Room for any stack's. */
	uint64_t     *frames;
	profx_seen_t *seen;
	bool          failed;
	/* The last counts that were converted; the next line often repeats. */
	uint64_t last_in[2];
	uint64_t last_out[2];
} out_t;

typedef struct sums_s {
	profx_counts_t live;
	profx_counts_t total;
} sums_t;

typedef struct thread_sums_s {
	profx_thread_record_t thread;
	sums_t                sums;
} thread_sums_t;

/******************************************************************************/
/* Output. */

static void
flush(out_t *out) {
	if (!out->failed && out->at != out->buf) {
		out->failed = profx_writer_write(
		    out->writer, out->buf, (size_t)(out->at - out->buf));
	}
	out->at = out->buf = out->scratch;
	out->end = out->scratch + BUFSIZE;
}

/* Returns how much can be written, which is at least ITEM_MAX. */
static inline size_t
make_room(out_t *out) {
	if ((size_t)(out->end - out->at) < ITEM_MAX) {
		flush(out);
	}
	return (size_t)(out->end - out->at);
}

static void
write_text(void *opaque, const char *text) {
	out_t *out = (out_t *)opaque;
	for (size_t left = strlen(text); left > 0;) {
		size_t room = make_room(out);
		size_t len = left < room ? left : room;
		memcpy(out->at, text, len);
		out->at += len;
		text += len;
		left -= len;
	}
}

#define PUT(at, literal)                                                       \
	((char *)memcpy(at, literal, sizeof(literal) - 1) + sizeof(literal) - 1)

static inline char *
put_decimal(char *at, uint64_t value) {
	char   digits[20];
	size_t n = 0;
	do {
		digits[n++] = (char)('0' + value % 10);
		value /= 10;
	} while (value != 0);
	while (n > 0) {
		*at++ = digits[--n];
	}
	return at;
}

#ifdef __SSE2__
/* Most of a dump's time goes here. */
static inline void
put_hex16(char *at, uint64_t value) {
	value = __builtin_bswap64(value);
	__m128i bytes = _mm_loadl_epi64((const __m128i *)&value);
	__m128i nibbles = _mm_and_si128(
	    _mm_unpacklo_epi8(_mm_srli_epi16(bytes, 4), bytes),
	    _mm_set1_epi8(0xf));
	__m128i gaps = _mm_and_si128(_mm_cmpgt_epi8(nibbles, _mm_set1_epi8(9)),
	    _mm_set1_epi8('a' - '0' - 10));
	_mm_storeu_si128((__m128i *)at,
	    _mm_add_epi8(_mm_add_epi8(nibbles, _mm_set1_epi8('0')), gaps));
}
#else
/* Spreads the eight nibbles over the bytes of a word, and converts them. */
static inline void
put_hex8(char *at, uint32_t value) {
	uint64_t x = value;
#	ifdef JEMALLOC_BIG_ENDIAN
	x = (x | x << 16) & KQU(0x0000ffff0000ffff);
	x = (x | x << 8) & KQU(0x00ff00ff00ff00ff);
	x = (x | x << 4) & KQU(0x0f0f0f0f0f0f0f0f);
#	else
	x = (x >> 16 | x << 32) & KQU(0x0000ffff0000ffff);
	x = (x >> 8 | x << 16) & KQU(0x00ff00ff00ff00ff);
	x = (x >> 4 | x << 8) & KQU(0x0f0f0f0f0f0f0f0f);
#	endif
	uint64_t ones = KQU(0x0101010101010101);
	uint64_t is_letter = ((x + 6 * ones) >> 4) & ones;
	x += '0' * ones + is_letter * ('a' - '0' - 10);
	memcpy(at, &x, sizeof(x));
}

static inline void
put_hex16(char *at, uint64_t value) {
	put_hex8(at, (uint32_t)(value >> 32));
	put_hex8(at + 8, (uint32_t)value);
}
#endif

/* Always stores 16 bytes. */
static inline char *
put_hex(char *at, uint64_t value) {
	/* Nearly all code has 12 digits, and counting them is slow. */
	if (likely((value >> 44) - 1 < 15)) {
		put_hex16(at, value << 16);
		return at + 12;
	}
	unsigned ndigits = fls_u64(value | 1) / 4 + 1;
	put_hex16(at, value << (64 - 4 * ndigits));
	return at + ndigits;
}

/* Inlined, its loop runs out of registers. */
static JEMALLOC_NOINLINE void
write_frames(out_t *out, const uint64_t *frames, size_t nframes) {
	make_room(out);
	*out->at++ = '@';
	while (nframes > 0) {
		size_t n = make_room(out) / ADDRESS_MAX;
		if (n > nframes) {
			n = nframes;
		}
		char    *at = out->at;
		uint64_t bits = 0;
		for (size_t i = 0; i < n; i++) {
			uint64_t frame = frames[i];
			memcpy(at, " 0x", 4);
			at = put_hex(at + 3, frame);
			bits |= frame;
		}
		/* Every name has all the bits of the first. */
		if ((bits & PROFX_NAMES_START) == PROFX_NAMES_START) {
			for (size_t i = 0; i < n; i++) {
				profx_seen_add(out->seen, frames[i]);
			}
		}
		out->at = at;
		frames += n;
		nframes -= n;
	}
	make_room(out);
	*out->at++ = '\n';
}

static char *
put_pair(out_t *out, char *at, const profx_counts_t *counts) {
	uint64_t objs = counts->samples, bytes = counts->sampled_bytes;
	if (opt_prof_unbias && objs != 0) {
		if (out->last_in[0] != counts->objs_shifted
		    || out->last_in[1] != counts->bytes) {
			out->last_in[0] = counts->objs_shifted;
			out->last_in[1] = counts->bytes;
			profx_unbias(out->snap->lg_sample, counts->objs_shifted,
			    counts->bytes, &out->last_out[0], &out->last_out[1]);
		}
		objs = out->last_out[0];
		bytes = out->last_out[1];
	}
	at = put_decimal(at, objs);
	return put_decimal(PUT(at, ": "), bytes);
}

/* thread is NULL for the line that sums all threads. */
static void
write_counts(
    out_t *out, const uint64_t *thread, const sums_t *sums, const char *name) {
	make_room(out);
	char *at = PUT(out->at, "  t");
	at = thread == NULL ? PUT(at, "*") : put_decimal(at, *thread);
	at = put_pair(out, PUT(at, ": "), &sums->live);
	at = put_pair(out, PUT(at, " ["), &sums->total);
	at = PUT(at, "]");
	if (name != NULL && name[0] != '\0') {
		*at++ = ' ';
		while (*name != '\0') {
			*at++ = *name++;
		}
	}
	out->at = PUT(at, "\n");
}

/******************************************************************************/
/* The sections. */

static thread_sums_t *
find_thread(thread_sums_t *threads, size_t nthreads, uint64_t uid) {
	size_t low = 0, high = nthreads;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (threads[middle].thread.uid < uid) {
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return low < nthreads && threads[low].thread.uid == uid ? &threads[low]
	                                                        : NULL;
}

static sums_t
sums_of(const profx_row_t *row) {
	sums_t sums = {row->counts[0], {0, 0, 0, 0, 0.0, 0.0}};
	if (opt_prof_accum) {
		sums.total = row->counts[1];
	}
	return sums;
}

static void
write_header(out_t *out, thread_sums_t *threads) {
	const profx_snapshot_t *snap = out->snap;
	profx_reader_t          reader = profx_reader(&snap->threads);
	for (size_t i = 0; profx_read(&reader); i++) {
		memcpy(&threads[i].thread, reader.words,
		    sizeof(threads[i].thread));
	}

	sums_t all;
	memset(&all, 0, sizeof(all));
	profx_stack_record_t stack;
	reader = profx_reader(&snap->stacks);
	while (opt_prof_accum && profx_snapshot_next(&reader, &stack)) {
		profx_counts_add(&all.total, &stack.total);
	}
	reader = profx_reader(&snap->rows);
	while (profx_read(&reader)) {
		const profx_row_t *row = (const profx_row_t *)reader.words;
		if (row->key != 0) {
			continue;
		}
		sums_t sums = sums_of(row);
		profx_counts_add(&all.live, &sums.live);
		/* A thread that has exited goes with its last object. */
		thread_sums_t *thread = find_thread(
		    threads, snap->nthreads, row->thread);
		if (thread != NULL) {
			profx_counts_add(&thread->sums.live, &sums.live);
			profx_counts_add(&thread->sums.total, &sums.total);
		}
	}

	out->at = put_decimal(
	    PUT(out->at, "heap_v2/"), snap->status.sample_interval);
	out->at = PUT(out->at, "\n");
	write_counts(out, NULL, &all, NULL);
	for (size_t i = 0; i < snap->nthreads; i++) {
		write_counts(out, &threads[i].thread.uid, &threads[i].sums,
		    threads[i].thread.name);
	}
}

static void
write_stacks(out_t *out) {
	profx_reader_t       reader = profx_reader(&out->snap->stacks);
	profx_stack_record_t stack;
	while (!out->failed && profx_snapshot_next(&reader, &stack)) {
		profx_snapshot_frames(out->snap, &stack, out->frames);
		write_frames(out, out->frames, stack.nframes);

		sums_t             sums = {{0, 0, 0, 0, 0.0, 0.0}, stack.total};
		const profx_row_t *row;
		for (row = stack.rows; row != NULL; row = row->sibling) {
			profx_counts_add(&sums.live, &row->counts[0]);
		}
		write_counts(out, NULL, &sums, NULL);
		for (row = stack.rows; row != NULL; row = row->sibling) {
			sums = sums_of(row);
			write_counts(out, &row->thread, &sums, NULL);
		}
	}
}

static void
write_maps(out_t *out) {
	bool any = false;
	for (profx_reader_t reader = profx_reader(&out->snap->maps.tape);
	     profx_read(&reader);) {
		if (reader.tag == PROFX_MAPS_TEXT) {
			any |= *(const char *)reader.words != '\0';
			write_text(out, (const char *)reader.words);
		}
	}
	if (!any) {
		write_text(out, "\nMAPPED_LIBRARIES:\n");
	}
}

/* The first piece is made in `first`, if that is large enough to be worth it. */
static int
write_all(const profx_snapshot_t *snap, const je_prof_writer_t *writer,
    char *first, size_t first_size) {
	size_t threads_size = snap->nthreads * sizeof(thread_sums_t);
	size_t frames_size = snap->max_frames * sizeof(uint64_t);
	size_t size = BUFSIZE + threads_size + frames_size + sizeof(profx_seen_t);
	char  *buf = (char *)profx_map(size);
	if (buf == NULL) {
		return ENOMEM;
	}
	if (first_size < BUFSIZE) {
		first = buf;
		first_size = BUFSIZE;
		/* The text is longer than its records. */
		if (snap->stacks.size > BUFSIZE) {
			profx_fault_in(buf, BUFSIZE);
		}
	}
	out_t out = {snap, writer, first, first, first + first_size, buf,
	    (uint64_t *)(buf + BUFSIZE + threads_size),
	    (profx_seen_t *)(buf + BUFSIZE + threads_size + frames_size), false,
	    {0, 0}, {0, 0}};
	write_header(&out, (thread_sums_t *)(buf + BUFSIZE));
	write_stacks(&out);
	if (!(snap->flags & PROFX_SNAPSHOT_NO_MAPS_TEXT)) {
		write_maps(&out);
		profx_describe(
		    &snap->facts, &snap->maps, out.seen, write_text, &out);
	}
	flush(&out);
	profx_unmap(buf, size);
	return out.failed ? ECANCELED : 0;
}

int
profx_text_write(const profx_snapshot_t *snap, const je_prof_writer_t *writer) {
	return write_all(snap, writer, NULL, 0);
}

typedef struct copy_s {
	char  *buf;
	size_t capacity;
	size_t len;
} copy_t;

static int
copy_write(void *opaque, const void *data, size_t len) {
	copy_t *copy = (copy_t *)opaque;
	if (copy->len < copy->capacity && data != copy->buf) {
		size_t room = copy->capacity - copy->len;
		memcpy(copy->buf + copy->len, data, len < room ? len : room);
	}
	copy->len += len;
	return 0;
}

int
profx_text_copy(const profx_snapshot_t *snap, char *buf, size_t *len) {
	copy_t           copy = {buf, buf == NULL ? 0 : *len, 0};
	je_prof_writer_t writer = {copy_write, &copy};
	int              err = write_all(snap, &writer, buf, copy.capacity);
	if (err == 0) {
		*len = copy.len;
	}
	return err;
}

char *
profx_text_map(const profx_snapshot_t *snap, size_t *len) {
	char *text = profx_text_copy(snap, NULL, len) == 0
	    ? (char *)profx_map(*len)
	    : NULL;
	if (text != NULL && profx_text_copy(snap, text, len) != 0) {
		profx_unmap(text, *len);
		text = NULL;
	}
	return text;
}
