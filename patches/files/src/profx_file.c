#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/os.h"
#include "jemalloc/internal/prof_sys.h"
#include "jemalloc/internal/profx_file.h"

bool
profx_file_take(tsd_t *tsd, profx_snapshot_t *snap) {
	unsigned flags = PROFX_SNAPSHOT_TEXT
	    | (profx_maps_are_mocked() ? PROFX_SNAPSHOT_NO_MAPS_TEXT : 0);
	if (profx_snapshot_take(tsd, snap, flags) != 0) {
		profx_snapshot_free(snap);
		return true;
	}
	return false;
}

typedef struct piece_s {
	const char *data;
	size_t      len;
} piece_t;

static ssize_t
read_piece(void *opaque, void *buf, size_t limit) {
	piece_t *piece = (piece_t *)opaque;
	size_t   len = piece->len < limit ? piece->len : limit;
	memcpy(buf, piece->data, len);
	piece->data += len;
	piece->len -= len;
	return (ssize_t)len;
}

static int
write_piece(void *opaque, const void *data, size_t len) {
	piece_t piece = {(const char *)data, len};
	buf_writer_pipe((buf_writer_t *)opaque, read_piece, &piece);
	return 0;
}

bool
profx_file_write(const profx_snapshot_t *snap, buf_writer_t *writer) {
	je_prof_writer_t pieces = {write_piece, writer};
	if (profx_text_write(snap, &pieces) != 0) {
		return true;
	}
	if (snap->flags & PROFX_SNAPSHOT_NO_MAPS_TEXT) {
		os_prof_dump_maps(writer, prof_dump_open_maps);
	}
	return false;
}

size_t
profx_file_sum(const profx_snapshot_t *snap, prof_cnt_t *all) {
	size_t               nstacks = 0;
	profx_stack_record_t stack;
	memset(all, 0, sizeof(*all));
	for (profx_reader_t reader = profx_reader(&snap->stacks);
	     profx_snapshot_next(&reader, &stack);) {
		uint64_t before = all->curobjs;
		for (const profx_row_t *row = stack.rows; row != NULL;
		     row = row->sibling) {
			all->curobjs += row->counts[0].samples;
			all->curbytes += row->counts[0].sampled_bytes;
		}
		nstacks += all->curobjs != before;
	}
	return nstacks;
}

void
profx_file_finish(profx_snapshot_t *snap, bool leakcheck) {
	if (leakcheck) {
		prof_cnt_t all;
		size_t     nstacks = profx_file_sum(snap, &all);
		profx_leakcheck(&all, nstacks);
	}
	profx_snapshot_free(snap);
}
