#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_snapshot.h"

/* A snapshot as calls to a je_prof_visitor_t.  Non-zero stops everything. */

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
visit_stack(const profx_snapshot_t *snap, const profx_reader_t *reader,
    const je_prof_visitor_t *visitor) {
	profx_stack_record_t record;
	profx_snapshot_stack(snap, reader, &record);
	je_prof_stack_t stack = {record.id, record.frames, record.nframes,
	    export_counts(&record.total)};
	int stop = visitor->stack == NULL
	    ? 0
	    : visitor->stack(visitor->opaque, &stack);
	if (stop != 0 || visitor->peak == NULL || record.peak.samples == 0) {
		return stop;
	}
	je_prof_counts_t peak = export_counts(&record.peak);
	return visitor->peak(visitor->opaque, &peak);
}

static int
visit_stacks(profx_snapshot_t *snap, const je_prof_visitor_t *visitor) {
	int            stop = 0;
	profx_reader_t reader = profx_reader(&snap->stacks);
	while (stop == 0 && profx_read(&reader)) {
		/* The visitor's own copy can then have the same memory. */
		if ((snap->flags & PROFX_SNAPSHOT_KEPT) == 0) {
			profx_tape_free_before(&snap->stacks, reader.chunk);
		}
		if (reader.tag != PROFX_TAG_ROW) {
			stop = visit_stack(snap, &reader, visitor);
		} else if (visitor->live != NULL) {
			profx_row_record_t row;
			profx_snapshot_row(snap, &reader, &row);
			je_prof_counts_t live = export_counts(&row.live);
			stop = visitor->live(visitor->opaque, row.thread, &live);
		}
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
		stop = visitor->sample(visitor->opaque, &sample);
	}
	return stop;
}

static int
visit_totals(const profx_totals_t *totals, const je_prof_visitor_v2_t *visitor) {
	int stop = 0;
	for (unsigned i = 0; stop == 0 && i < totals->len; i++) {
		stop = visitor->total(visitor->v1.opaque, totals->items[i].name,
		    totals->items[i].bytes);
	}
	return stop;
}

int
profx_visit(profx_snapshot_t *snap, const je_prof_visitor_v2_t *latest) {
	const je_prof_visitor_t *visitor = &latest->v1;

	bool stopped = (visitor->status != NULL
	                   && visitor->status(visitor->opaque, &snap->status))
	    || (visitor->mapping != NULL && visit_mappings(snap, visitor))
	    || (visitor->thread != NULL && visit_threads(snap, visitor))
	    || visit_stacks(snap, visitor)
	    || (visitor->sample != NULL && visit_samples(snap, visitor))
	    || (latest->total != NULL
	        && visit_totals(&snap->facts.totals, latest));
	return stopped ? ECANCELED : 0;
}
