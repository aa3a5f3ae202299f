#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_snapshot.h"

/* A snapshot as calls to a je_prof_visitor_t.  Non-zero stops everything. */

/* Stacks of up to this many frames are unpacked without mapping memory. */
#define LOCAL_FRAMES 256

static je_prof_counts_t
export_counts(const profx_counts_t *counts) {
	je_prof_counts_t exported = {counts->samples, counts->sampled_bytes,
	    profx_objects(counts->objs_shifted), (double)counts->bytes,
	    counts->objs_variance, counts->bytes_variance};
	return exported;
}

static int
visit_mappings(const profx_snapshot_t *snap, const je_prof_visitor_t *visitor) {
	int            stop = 0;
	profx_reader_t reader = profx_reader(&snap->maps.tape);
	while (stop == 0 && profx_read(&reader)) {
		if (reader.tag < PROFX_MAPS_PERMANENT) {
			continue;
		}
		je_prof_mapping_t mapping;
		memcpy(&mapping, reader.words, sizeof(mapping));
		stop = visitor->mapping(visitor->opaque, &mapping);
	}
	return stop;
}

static int
visit_threads(const profx_snapshot_t *snap, const je_prof_visitor_t *visitor) {
	int            stop = 0;
	profx_reader_t reader = profx_reader(&snap->threads);
	while (stop == 0 && profx_read(&reader)) {
		profx_thread_record_t thread;
		memcpy(&thread, reader.words, sizeof(thread));
		stop = visitor->thread(visitor->opaque, thread.uid, thread.name);
	}
	return stop;
}

static int
visit_stack(const profx_snapshot_t *snap, const profx_stack_record_t *record,
    uint64_t *frames, const je_prof_visitor_t *visitor) {
	int stop = 0;
	if (visitor->stack != NULL) {
		profx_snapshot_frames(snap, record, frames);
		je_prof_stack_t stack = {record->id, frames, record->nframes,
		    export_counts(&record->total)};
		stop = visitor->stack(visitor->opaque, &stack);
	}
	if (stop == 0 && visitor->peak != NULL && record->peak.samples != 0) {
		je_prof_counts_t peak = export_counts(&record->peak);
		stop = visitor->peak(visitor->opaque, &peak);
	}
	for (const profx_row_t *row = record->rows;
	     stop == 0 && visitor->live != NULL && row != NULL;
	     row = row->sibling) {
		je_prof_counts_t live = export_counts(&row->counts[0]);
		stop = visitor->live(visitor->opaque, row->thread, &live);
	}
	return stop;
}

static int
visit_stacks(
    profx_snapshot_t *snap, uint64_t *frames, const je_prof_visitor_t *visitor) {
	int                  stop = 0;
	profx_stack_record_t record;
	profx_reader_t       reader = profx_reader(&snap->stacks);
	while (stop == 0 && profx_snapshot_next(&reader, &record)) {
		/* The visitor's own copy can then have the same memory. */
		if ((snap->flags & PROFX_SNAPSHOT_KEPT) == 0) {
			profx_tape_free_before(&snap->stacks, reader.chunk);
		}
		stop = visit_stack(snap, &record, frames, visitor);
	}
	return stop;
}

static int
visit_samples(const profx_snapshot_t *snap, const je_prof_visitor_t *visitor) {
	int            stop = 0;
	profx_reader_t reader = profx_reader(&snap->samples);
	while (stop == 0 && profx_read(&reader)) {
		je_prof_sample_t sample;
		memcpy(&sample, reader.words, sizeof(sample));
		if (sample.stack_id != 0) {
			stop = visitor->sample(visitor->opaque, &sample);
		}
	}
	return stop;
}

int
profx_visit(profx_snapshot_t *snap, const je_prof_visitor_t *visitor) {
	uint64_t local[LOCAL_FRAMES], *frames = local;
	size_t   size = snap->max_frames * sizeof(uint64_t);
	if (snap->max_frames > LOCAL_FRAMES
	    && (frames = (uint64_t *)profx_map(size)) == NULL) {
		return ENOMEM;
	}

	bool stopped = (visitor->status != NULL
	                   && visitor->status(visitor->opaque, &snap->status))
	    || (visitor->mapping != NULL && visit_mappings(snap, visitor))
	    || (visitor->thread != NULL && visit_threads(snap, visitor))
	    || visit_stacks(snap, frames, visitor)
	    || (visitor->sample != NULL && visit_samples(snap, visitor));
	if (frames != local) {
		profx_unmap(frames, size);
	}
	return stopped ? ECANCELED : 0;
}
