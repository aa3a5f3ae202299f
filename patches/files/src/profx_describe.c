#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/malloc_io.h"
#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_describe.h"
#include "jemalloc/internal/profx_records.h"

void
profx_facts_read(
    tsd_t *tsd, const je_prof_status_t *status, profx_facts_t *facts) {
	facts->time = 0;
#ifdef JEMALLOC_HAVE_CLOCK_REALTIME
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	facts->time = (uint64_t)now.tv_sec * KQU(1000000000)
	    + (uint64_t)now.tv_nsec;
#endif
	facts->sampled_for = status->now > status->since
	    ? status->now - status->since
	    : 0;
	facts->paused = !prof_active_get_unlocked();
	facts->interrupted = status->interrupted != 0;
	profx_totals_read(tsd_tsdn(tsd), &facts->totals);
}

/******************************************************************************/

typedef struct lines_s {
	write_cb_t *emit;
	void       *opaque;
	size_t      len;
	char        buf[128];
} lines_t;

static const char digits[] = "0123456789abcdef";

static void
flush(lines_t *lines) {
	lines->buf[lines->len] = '\0';
	lines->emit(lines->opaque, lines->buf);
	lines->len = 0;
}

static void
put(lines_t *lines, char c) {
	if (lines->len == sizeof(lines->buf) - 1) {
		flush(lines);
	}
	lines->buf[lines->len++] = c;
}

static void
put_byte(lines_t *lines, uint8_t byte) {
	put(lines, digits[byte >> 4]);
	put(lines, digits[byte & 0xf]);
}

/* A word of printable ASCII: some readers fail on text that is not UTF-8. */
static void
put_text(lines_t *lines, const char *text, size_t len) {
	put(lines, ' ');
	if (len == 0) {
		put(lines, '-');
	}
	for (size_t i = 0; i < len; i++) {
		uint8_t byte = (uint8_t)text[i];
		if (byte <= ' ' || byte > '~' || byte == '%'
		    || (byte == '-' && len == 1)) {
			put(lines, '%');
			put_byte(lines, byte);
		} else {
			put(lines, (char)byte);
		}
	}
}

static JEMALLOC_FORMAT_PRINTF(2, 3) void
begin_line(lines_t *lines, const char *format, ...) {
	lines->emit(lines->opaque, PROFX_LINE);
	va_list args;
	va_start(args, format);
	lines->len = malloc_vsnprintf(
	    lines->buf, sizeof(lines->buf), format, args);
	va_end(args);
}

static void
end_line(lines_t *lines) {
	put(lines, '\n');
	flush(lines);
}

static void
describe_maps(lines_t *lines, const profx_maps_t *maps) {
	for (profx_reader_t reader = profx_reader(&maps->tape);
	     profx_read(&reader);) {
		if (reader.tag < PROFX_MAPS_PERMANENT) {
			continue;
		}
		je_prof_mapping_t mapping;
		memcpy(&mapping, reader.words, sizeof(mapping));
		begin_line(lines, "%s %" FMTx64 " %" FMTx64 " %" FMTx64 " %s",
		    reader.tag == PROFX_MAPS_UNLOADED ? "unloaded" : "code",
		    mapping.start, mapping.limit, mapping.offset,
		    mapping.build_id_len == 0 ? "-" : "");
		for (size_t i = 0; i < mapping.build_id_len; i++) {
			put_byte(lines, mapping.build_id[i]);
		}
		put_text(lines, mapping.path, strlen(mapping.path));
		end_line(lines);
	}
}

static void
describe_name(lines_t *lines, size_t id) {
	je_prof_name_t name;
	if (profx_name_lookup(PROFX_NAME(id), &name) != 0) {
		return;
	}
	if (name.kind == JE_PROF_NAME_LABEL) {
		begin_line(lines, "label %" FMTxPTR, PROFX_NAME(id));
	} else {
		begin_line(lines, "frame %" FMTxPTR " %" FMTu32, PROFX_NAME(id),
		    name.line);
	}
	put_text(lines, name.name, name.name_len);
	put_text(lines, name.detail, name.detail_len);
	end_line(lines);
}

static void
describe_names(lines_t *lines, const profx_seen_t *seen) {
	for (size_t id = 0; seen->any && id < 8 * sizeof(seen->bits); id++) {
		if (seen->bits[id / 8] == 0) {
			id |= 7;
		} else if ((seen->bits[id / 8] >> id % 8 & 1) != 0) {
			describe_name(lines, id);
		}
	}
	size_t end = seen->any_runtime ? profx_names_end() : 0;
	for (size_t id = PROFX_NAMES_RUNTIME; id < end; id++) {
		describe_name(lines, id);
	}
}

/* It is padded, so that a buffer that held one dump also holds the next. */
static void
describe_number(
    lines_t *lines, const char *kind, const char *name, uint64_t value) {
	begin_line(lines, "%s%s %20" FMTu64, kind, name, value);
	end_line(lines);
}

void
profx_describe(const profx_facts_t *facts, const profx_maps_t *maps,
    const profx_seen_t *seen, write_cb_t *emit, void *opaque) {
	lines_t lines = {emit, opaque, 0, {0}};
	describe_maps(&lines, maps);
	describe_names(&lines, seen);
	for (unsigned i = 0; i < facts->totals.len; i++) {
		describe_number(&lines, "total ", facts->totals.items[i].name,
		    facts->totals.items[i].bytes);
	}
	if (facts->time != 0) {
		describe_number(&lines, "time", "", facts->time);
	}
	describe_number(&lines, "sampled-for", "", facts->sampled_for);
	if (facts->paused || facts->interrupted) {
		emit(opaque,
		    facts->paused ? PROFX_LINE "paused\n"
		                  : PROFX_LINE "was-paused\n");
	}
	emit(opaque, PROFX_LINE "end\n");
}
