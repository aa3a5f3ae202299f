#ifndef JEMALLOC_INTERNAL_PROFX_SNAPSHOT_H
#define JEMALLOC_INTERNAL_PROFX_SNAPSHOT_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_describe.h"
#include "jemalloc/internal/profx_rows.h"
#include "jemalloc/internal/profx_tape.h"
#include "jemalloc/internal/tsd_types.h"
#include "jemalloc/jemalloc_prof.h"

/*
 * A private copy of the profile.  It is taken in short steps, each under one
 * lock, and everything else is done to it with no lock held.  An object that is
 * live from the first step to the last is in it exactly once.
 */

/* What to copy besides the threads. */
#define PROFX_SNAPSHOT_STACKS 1U
#define PROFX_SNAPSHOT_SAMPLES 2U
#define PROFX_SNAPSHOT_MAPPINGS 4U
/*
 * All that the text has.  Unless PROFX_SNAPSHOT_STACKS is also set, the stacks
 * have only the counts that it shows.
 */
#define PROFX_SNAPSHOT_TEXT 8U
/* With the stacks, what each held at the peak. */
#define PROFX_SNAPSHOT_PEAK 16U
/* A visit leaves the snapshot whole. */
#define PROFX_SNAPSHOT_KEPT 32U
/* Nobody will read the status, so its sums are left out. */
#define PROFX_SNAPSHOT_NO_SUMS 64U
/* The text ends after its stacks. */
#define PROFX_SNAPSHOT_NO_MAPS_TEXT 128U

typedef struct profx_snapshot_s {
	unsigned         flags;
	je_prof_status_t status;
	size_t           lg_sample;
	size_t           nthreads;
	/* No stack has more frames. */
	size_t       max_frames;
	profx_tape_t stacks;
	/* profx_row_t.  Those that no stack has claimed are not part of it. */
	profx_tape_t rows;
	/* profx_thread_record_t, by rising uid. */
	profx_tape_t threads;
	/* je_prof_sample_t.  Likewise for those with a stack_id of 0. */
	profx_tape_t  samples;
	profx_maps_t  maps;
	profx_facts_t facts;
} profx_snapshot_t;

typedef struct profx_thread_record_s {
	uint64_t uid;
	char     name[16];
} profx_thread_record_t;

/* What was not copied is zero. */
typedef struct profx_stack_record_s {
	uint64_t           id;
	uint32_t           libraries;
	profx_counts_t     total;
	profx_counts_t     peak;
	const profx_row_t *rows;
	const uint32_t    *packed;
	size_t             nframes;
} profx_stack_record_t;

/* Returns 0 or ENOMEM.  Free the snapshot either way. */
int  profx_snapshot_take(tsd_t *tsd, profx_snapshot_t *snap, unsigned flags);
void profx_snapshot_free(profx_snapshot_t *snap);

/*
 * Two steps of taking it.  The first adds the live samples up into rows, unless
 * that is NULL, and returns true if memory has run out.  The second gives each
 * its stack's id, once the stacks have claimed their rows.
 */
bool profx_snapshot_copy_samples(
    tsd_t *tsd, profx_snapshot_t *snap, profx_rows_t *rows);
void profx_snapshot_link_samples(profx_snapshot_t *snap);

/* Moves a reader of snap->stacks to the next stack, if there is one. */
bool profx_snapshot_next(profx_reader_t *reader, profx_stack_record_t *stack);
/* Unpacks its frames, with those of unloaded libraries moved. */
void profx_snapshot_frames(const profx_snapshot_t *snap,
    const profx_stack_record_t *stack, uint64_t *frames);

/* Unit tests make write() a macro, which would rename the writer's member. */
#pragma push_macro("write")
#undef write
static inline bool
profx_writer_is_valid(const je_prof_writer_t *writer) {
	return writer->write != NULL;
}

static inline bool
profx_writer_write(
    const je_prof_writer_t *writer, const void *data, size_t len) {
	return writer->write(writer->opaque, data, len) != 0;
}
#pragma pop_macro("write")

/* The views of a snapshot.  Each returns 0, ECANCELED or ENOMEM. */
int profx_text_write(
    const profx_snapshot_t *snap, const je_prof_writer_t *writer);
/* A visit uses the snapshot up, unless that has PROFX_SNAPSHOT_KEPT. */
int profx_visit(profx_snapshot_t *snap, const je_prof_visitor_t *visitor);

/* Writes what fits into buf, and sets *len to the size of the whole text. */
int profx_text_copy(const profx_snapshot_t *snap, char *buf, size_t *len);
/* Returns the text in *len bytes from profx_map(), or NULL. */
char *profx_text_map(const profx_snapshot_t *snap, size_t *len);

/* Defined in prof_data.c: the pair from which jeprof gets these estimates. */
void profx_unbias(size_t lg_sample, uint64_t objs_shifted, uint64_t bytes,
    uint64_t *r_objs, uint64_t *r_bytes);

#endif /* JEMALLOC_INTERNAL_PROFX_SNAPSHOT_H */
