#ifndef JEMALLOC_INTERNAL_PROFX_LIBRARIES_H
#define JEMALLOC_INTERNAL_PROFX_LIBRARIES_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/profx_modules.h"

/*
 * Once a library is unloaded another can take its addresses, and the loader
 * tells nobody.  So the unwinder puts on record each library that it passes
 * through, unless that one stays for good, and a stack is its addresses together
 * with the set of those libraries.  A dump sees which of them are gone.
 *
 * A library here is one executable segment of one file at one address.
 * Libraries and sets are numbered from 1, and are never forgotten.  Nothing
 * here waits for another thread or calls malloc.
 */

#define PROFX_LIBRARIES_MAX 8192

#define PROFX_SET_EMPTY 0
/* The set of a stack with a library for which there was no room. */
#define PROFX_SET_LOST UINT32_MAX

/* Each of these two returns 0 if the library is not on record. */
uint32_t profx_library_find(uint64_t identity);
uint32_t profx_library_add(const profx_module_t *module);

/* No library has a higher number. */
uint32_t profx_library_count(void);
bool     profx_libraries_full(void);
/* NULL if no library has this number. */
const profx_module_t *profx_library(uint32_t id);

/* The set with one more library.  Library 0 makes it the lost one. */
uint32_t profx_set_add(uint32_t set, uint32_t library);
/* False for the lost set, and for a number that no set has. */
bool profx_set_exists(uint32_t set);
/* Takes a library out of *set, which is neither empty nor lost. */
uint32_t profx_set_pop(uint32_t *set);

size_t profx_libraries_memory(void);
/* How many backtraces have ended up with the lost set. */
size_t profx_libraries_nlost(void);

#endif /* JEMALLOC_INTERNAL_PROFX_LIBRARIES_H */
