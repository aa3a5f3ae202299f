#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/malloc_io.h"
#include "jemalloc/internal/os.h"
#include "jemalloc/internal/prof_sys.h"
#include "jemalloc/internal/profx_describe.h"
#include "jemalloc/internal/profx_libraries.h"
#include "jemalloc/internal/profx_maps.h"
#include "jemalloc/internal/profx_modules.h"
#include "jemalloc/internal/tsd.h"
#include "jemalloc/jemalloc_prof.h"

#define TEXT_BUFSIZE 2048

/******************************************************************************/
/* As records. */

/* A library's state takes two bits. */
#define STATE_LOADED 1
#define STATE_LISTED 2

/* Each library that is gone has this many addresses, in the order of numbers. */
#define UNLOADED_SPAN (KQU(1) << 32)

/* Stands for all the libraries that could not be put on record. */
static const profx_module_t lost_library = {
    0, 4096, 0, "[unknown library]", NULL, 0, 0, false};

static unsigned
state_of(const profx_maps_t *maps, uint32_t id) {
	return maps->states == NULL ? 0
	                            : maps->states[id / 4] >> id % 4 * 2 & 3;
}

static void
state_add(profx_maps_t *maps, uint32_t id, unsigned state) {
	maps->states[id / 4] |= (uint8_t)(state << id % 4 * 2);
}

static void
append(profx_maps_t *maps, unsigned tag, const profx_module_t *module,
    uint64_t start, const char *suffix) {
	size_t path_len = strlen(module->path);
	size_t path_size = path_len + strlen(suffix) + 1;
	size_t nwords = PROFX_WORDS(
	    sizeof(je_prof_mapping_t) + path_size + module->build_id_len);
	if (profx_tape_reserve(&maps->tape, nwords)) {
		maps->failed = true;
		return;
	}
	char    *record = (char *)profx_tape_append(&maps->tape, tag, nwords);
	char    *path = record + sizeof(je_prof_mapping_t);
	uint8_t *build_id = (uint8_t *)path + path_size;
	memcpy(path, module->path, path_len);
	memcpy(path + path_len, suffix, path_size - path_len);
	if (module->build_id_len != 0) {
		memcpy(build_id, module->build_id, module->build_id_len);
	}
	je_prof_mapping_t mapping = {start,
	    start + (module->limit - module->start), module->offset, path,
	    build_id, module->build_id_len};
	memcpy(record, &mapping, sizeof(mapping));
}

static bool
copy_module(void *arg, const profx_module_t *module) {
	profx_maps_t *maps = (profx_maps_t *)arg;
	uint32_t      id = profx_library_find(module->identity);
	if (id != 0 && state_of(maps, id) == 0) {
		state_add(maps, id, STATE_LOADED);
		maps->nloaded++;
	}
	bool is_ours = (uintptr_t)&copy_module - module->start
	    < module->limit - module->start;
	append(maps,
	    module->permanent || is_ours ? PROFX_MAPS_PERMANENT
	                                 : PROFX_MAPS_LOADED,
	    module, module->start, "");
	return maps->failed;
}

/* Zeros that last as long as maps, or NULL. */
static void *
space(profx_maps_t *maps, size_t size) {
	return profx_tape_reserve(&maps->tape, PROFX_WORDS(size))
	    ? NULL
	    : profx_tape_append(&maps->tape, PROFX_MAPS_SPACE, PROFX_WORDS(size));
}

bool
profx_maps_copy(profx_maps_t *maps) {
	maps->states = (uint8_t *)space(maps, PROFX_LIBRARIES_MAX / 4);
	return maps->states == NULL || profx_modules_iterate(copy_module, maps);
}

/* Lists a library that is gone, once, and returns its first address. */
static uint64_t
list_unloaded(profx_maps_t *maps, uint32_t id, const profx_module_t *library) {
	uint64_t start = JE_PROF_UNLOADED_START + id * UNLOADED_SPAN;
	if (maps->states != NULL && state_of(maps, id) == 0) {
		state_add(maps, id, STATE_LISTED);
		/* With no build id, nothing shows that its file is the same. */
		append(maps, PROFX_MAPS_UNLOADED, library, start,
		    id != 0 && library->build_id_len == 0 ? " (unloaded)" : "");
	}
	return start;
}

void
profx_maps_list_unloaded(profx_maps_t *maps) {
	for (uint32_t id = profx_library_count(); id > 0; id--) {
		const profx_module_t *library = profx_library(id);
		if (library != NULL) {
			list_unloaded(maps, id, library);
		}
	}
}

bool
profx_maps_lack(const profx_maps_t *maps, uint32_t set) {
	while (set != PROFX_SET_EMPTY) {
		if (set == PROFX_SET_LOST
		    || state_of(maps, profx_set_pop(&set)) != STATE_LOADED) {
			return true;
		}
	}
	return false;
}

static bool
is_permanent(const profx_maps_t *maps, uint64_t frame) {
	for (profx_reader_t reader = profx_reader(&maps->tape);
	     profx_read(&reader) && reader.tag != PROFX_MAPS_UNLOADED;) {
		if (reader.tag == PROFX_MAPS_PERMANENT) {
			je_prof_mapping_t mapping;
			memcpy(&mapping, reader.words, sizeof(mapping));
			if (frame > mapping.start && frame <= mapping.limit) {
				return true;
			}
		}
	}
	return profx_is_name(frame);
}

uint64_t
profx_maps_place(profx_maps_t *maps, uint32_t set, uint64_t frame) {
	if (set == PROFX_SET_LOST) {
		return is_permanent(maps, frame)
		    ? frame
		    : list_unloaded(maps, 0, &lost_library) + 1;
	}
	while (set != PROFX_SET_EMPTY) {
		uint32_t              id = profx_set_pop(&set);
		const profx_module_t *library = profx_library(id);
		/* A frame is the address after a call. */
		if (state_of(maps, id) != STATE_LOADED && frame > library->start
		    && frame <= library->limit) {
			return list_unloaded(maps, id, library)
			    + (frame - library->start);
		}
	}
	return frame;
}

/******************************************************************************/
/* As text. */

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
	buf_writer_cb(writer, "\nMAPPED_LIBRARIES:\n" PROFX_LINE_BEGIN);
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

static void
copy_piece(void *arg, const char *text) {
	profx_maps_t *maps = (profx_maps_t *)arg;
	size_t        size = strlen(text) + 1;
	if (maps->failed || profx_tape_reserve(&maps->tape, PROFX_WORDS(size))) {
		maps->failed = true;
		return;
	}
	memcpy(profx_tape_append(&maps->tape, PROFX_MAPS_TEXT, PROFX_WORDS(size)),
	    text, size);
}

bool
profx_maps_copy_text(profx_maps_t *maps) {
	/* Automatic dumps run on the application's stacks, however small. */
	char *buf = (char *)space(maps, TEXT_BUFSIZE);
	if (buf == NULL) {
		return true;
	}
	buf_writer_t writer;
	buf_writer_init(
	    TSDN_NULL, &writer, copy_piece, maps, buf, TEXT_BUFSIZE);
	bool failed = profx_maps_write(&writer);
	buf_writer_terminate(TSDN_NULL, &writer);
	return failed || maps->failed;
}
