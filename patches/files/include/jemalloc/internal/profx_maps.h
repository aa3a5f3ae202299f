#ifndef JEMALLOC_INTERNAL_PROFX_MAPS_H
#define JEMALLOC_INTERNAL_PROFX_MAPS_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/buf_writer.h"
#include "jemalloc/internal/profx_tape.h"

/*
 * Writes the MAPPED_LIBRARIES section from /proc or, failing that, from the
 * loader's list.  Returns true if memory has run out.
 */
bool profx_maps_write(buf_writer_t *writer);

/* These two fill a snapshot's maps, and return true if memory has run out. */
bool profx_maps_copy(profx_tape_t *tape);
bool profx_maps_copy_text(profx_tape_t *tape);

#endif /* JEMALLOC_INTERNAL_PROFX_MAPS_H */
