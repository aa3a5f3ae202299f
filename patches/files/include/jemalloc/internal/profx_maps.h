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

/* The tags of the records.  A NUL-terminated piece of that section: */
#define PROFX_MAPS_TEXT 0
/* Working space: */
#define PROFX_MAPS_SPACE 1
/* The others are each a je_prof_mapping_t. */
#define PROFX_MAPS_PERMANENT 2
#define PROFX_MAPS_LOADED 3
#define PROFX_MAPS_UNLOADED 4

/* Where a dump's code is.  All zeros when empty. */
typedef struct profx_maps_s {
	profx_tape_t tape;
	/* For each library on record, whether it is loaded or has been listed. */
	uint8_t *states;
	uint32_t nloaded;
	/* Whether memory has run out, so that a mapping is missing. */
	bool failed;
} profx_maps_t;

/* These two add to maps, and return true if memory has run out. */
bool profx_maps_copy(profx_maps_t *maps);
bool profx_maps_copy_text(profx_maps_t *maps);

/* The rest comes after profx_maps_copy(). */

/*
 * What a dump shows for a frame of a stack with this set of libraries.  If its
 * library is gone, that is an address from JE_PROF_UNLOADED_START on, and maps
 * gets a mapping for it.
 */
uint64_t profx_maps_place(profx_maps_t *maps, uint32_t set, uint64_t frame);
/* Whether any frame of such a stack can need that. */
bool profx_maps_lack(const profx_maps_t *maps, uint32_t set);
/* Adds the mappings of all libraries that are gone. */
void profx_maps_list_unloaded(profx_maps_t *maps);

#endif /* JEMALLOC_INTERNAL_PROFX_MAPS_H */
