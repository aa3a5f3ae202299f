#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/malloc_io.h"
#include "jemalloc/internal/os.h"
#include "jemalloc/internal/prof_sys.h"
#include "jemalloc/internal/profx_maps.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_modules.h"
#include "jemalloc/internal/tsd.h"
#include "jemalloc/jemalloc_prof.h"

#define TEXT_BUFSIZE 4096

static bool
copy_module(void *arg, const profx_module_t *module) {
	profx_tape_t *tape = (profx_tape_t *)arg;
	size_t        path_size = strlen(module->path) + 1;
	size_t        nwords = PROFX_WORDS(
            sizeof(je_prof_mapping_t) + path_size + module->build_id_len);
	if (profx_tape_reserve(tape, nwords)) {
		return true;
	}
	char    *record = (char *)profx_tape_append(tape, 0, nwords);
	char    *path = record + sizeof(je_prof_mapping_t);
	uint8_t *build_id = (uint8_t *)path + path_size;
	memcpy(path, module->path, path_size);
	if (module->build_id_len != 0) {
		memcpy(build_id, module->build_id, module->build_id_len);
	}
	je_prof_mapping_t mapping = {module->start, module->limit,
	    module->offset, path, build_id, module->build_id_len};
	memcpy(record, &mapping, sizeof(mapping));
	return false;
}

bool
profx_maps_copy(profx_tape_t *tape) {
	return profx_modules_iterate(copy_module, tape);
}

#ifdef PROFX_MODULES
static bool
write_module(void *arg, const profx_module_t *module) {
	char line[128];
	malloc_snprintf(line, sizeof(line),
	    "%" FMTxPTR "-%" FMTxPTR " r-xp %" FMTx64 " 00:00 0 ",
	    module->start, module->limit, module->offset);
	buf_writer_cb(arg, line);
	buf_writer_cb(arg, module->path);
	buf_writer_cb(arg, "\n");
	return false;
}

typedef struct source_s {
	int  fd;
	bool has_text;
} source_t;

static ssize_t
read_source(void *arg, void *buf, size_t limit) {
	source_t *source = (source_t *)arg;
	ssize_t   len = os_prof_dump_read_maps_cb(&source->fd, buf, limit);
	source->has_text |= len > 0;
	return len;
}

bool
profx_maps_write(buf_writer_t *writer) {
	buf_writer_cb(writer, "\nMAPPED_LIBRARIES:\n");
	/*
	 * Not by number, which names some other process if /proc belongs to
	 * another PID namespace.  It is empty once the main thread has exited.
	 */
	source_t source = {os_prof_open_ro_cloexec("/proc/self/maps"), false};
	if (source.fd != -1) {
		buf_writer_pipe(writer, read_source, &source);
		close(source.fd);
	}
	return !source.has_text && profx_modules_iterate(write_module, writer);
}
#else
bool
profx_maps_write(buf_writer_t *writer) {
	os_prof_dump_maps(writer, prof_dump_open_maps);
	return false;
}
#endif

typedef struct text_sink_s {
	profx_tape_t *tape;
	bool          failed;
} text_sink_t;

static void
copy_piece(void *arg, const char *text) {
	text_sink_t *sink = (text_sink_t *)arg;
	size_t       size = strlen(text) + 1;
	if (sink->failed || profx_tape_reserve(sink->tape, PROFX_WORDS(size))) {
		sink->failed = true;
		return;
	}
	memcpy(profx_tape_append(sink->tape, 0, PROFX_WORDS(size)), text, size);
}

bool
profx_maps_copy_text(profx_tape_t *tape) {
	/* Automatic dumps run on the application's stacks, however small. */
	char *buf = (char *)profx_map(TEXT_BUFSIZE);
	if (buf == NULL) {
		return true;
	}
	text_sink_t  sink = {tape, false};
	buf_writer_t writer;
	buf_writer_init(
	    TSDN_NULL, &writer, copy_piece, &sink, buf, TEXT_BUFSIZE);
	bool failed = profx_maps_write(&writer);
	buf_writer_terminate(TSDN_NULL, &writer);
	profx_unmap(buf, TEXT_BUFSIZE);
	return failed || sink.failed;
}
