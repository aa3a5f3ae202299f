#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prof_inlines.h"
#include "jemalloc/internal/profx_census.h"
#include "jemalloc/internal/profx_ctl.h"
#include "jemalloc/internal/profx_hooks.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_snapshot.h"

typedef struct kept_s {
	/* First, so that a pointer to the dump leads back to the snapshot. */
	profx_dump_t     dump;
	profx_snapshot_t snap;
} kept_t;

static void
dump_release(profx_dump_t *dump) {
	if (dump->text != NULL) {
		profx_unmap((void *)dump->text, dump->len);
	}
	profx_snapshot_free(&((kept_t *)dump)->snap);
	profx_unmap(dump, sizeof(kept_t));
}

static profx_dump_t *
dump_take(void) {
	kept_t *kept = (kept_t *)profx_map(sizeof(kept_t));
	if (kept == NULL) {
		return NULL;
	}
	profx_dump_t     *dump = &kept->dump;
	profx_snapshot_t *snap = &kept->snap;
	unsigned          flags = PROFX_SNAPSHOT_TEXT | PROFX_SNAPSHOT_STACKS
	    | PROFX_SNAPSHOT_KEPT;
	if (profx_snapshot_take(tsd_fetch(), snap, flags) != 0
	    || (dump->text = profx_text_map(snap, &dump->len)) == NULL) {
		dump_release(dump);
		return NULL;
	}
	dump->totals = snap->facts.totals.items;
	dump->ntotals = snap->facts.totals.len;
	dump->size = PAGE + dump->len + snap->stacks.size + snap->rows.size
	    + snap->threads.size + snap->maps.tape.size;
	return dump;
}

static int
dump_visit(const profx_dump_t *dump, const je_prof_visitor_t *visitor) {
	return profx_visit(&((kept_t *)dump)->snap, visitor);
}

atomic_p_t profx_sample_all_if;

static void
sample_all_if(profx_sample_all_if_t ask) {
	atomic_store_p(&profx_sample_all_if, (void *)ask, ATOMIC_RELAXED);
}

const profx_private_t profx_private = {
    .version = PROFX_PRIVATE_VERSION,
    .dump_take = dump_take,
    .dump_release = dump_release,
    .dump_visit = dump_visit,
    .extents_root = (uintptr_t)&profx_extents_root,
    .extents = profx_extents_next,
    .arenas = profx_extents_arenas,
    .samples = profx_census_samples,
    .lifetimes = profx_census_lifetimes,
    .timelines = profx_census_timelines,
    .proxy = profx_census_proxy,
    .sample_all_if = sample_all_if,
    .event_set = profx_event_set,
    .set_libraries = profx_set_libraries,
};
