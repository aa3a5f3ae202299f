#ifndef JEMALLOC_INTERNAL_PROFX_FILE_H
#define JEMALLOC_INTERNAL_PROFX_FILE_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/buf_writer.h"
#include "jemalloc/internal/profx_snapshot.h"

/* Upstream's dumps to files.  The first two return true if memory has run out. */

/* Runs with no lock held.  After a failure there is nothing to finish. */
bool profx_file_take(tsd_t *tsd, profx_snapshot_t *snap);
bool profx_file_write(const profx_snapshot_t *snap, buf_writer_t *writer);
/* Frees the snapshot.  A leak check may exit. */
void profx_file_finish(profx_snapshot_t *snap, bool leakcheck);

/* Sums the live counts, and returns how many stacks have any. */
size_t profx_file_sum(const profx_snapshot_t *snap, prof_cnt_t *all);

/* Defined in prof_sys.c: whether a test decides what the maps are. */
bool profx_maps_are_mocked(void);
/* Defined in prof_data.c. */
void profx_leakcheck(const prof_cnt_t *cnt_all, size_t leak_ngctx);

#endif /* JEMALLOC_INTERNAL_PROFX_FILE_H */
