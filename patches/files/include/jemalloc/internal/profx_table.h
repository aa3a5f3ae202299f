#ifndef JEMALLOC_INTERNAL_PROFX_TABLE_H
#define JEMALLOC_INTERNAL_PROFX_TABLE_H

#include "jemalloc/internal/jemalloc_preamble.h"
#include "jemalloc/internal/tsd_types.h"

/*
 * A table of backtraces that grows by one bucket at a time (linear hashing),
 * so that no insertion has to move more than one chain.  Insertion cannot fail
 * and removal does not allocate.  The caller does the locking.
 */

#define PROFX_TABLE_LG_FIRST 4
#define PROFX_TABLE_NSEGMENTS 26

typedef struct profx_key_s {
	void *const *vec;
	unsigned     len;
	uint32_t     hash;
} profx_key_t;

typedef struct profx_node_s profx_node_t;
struct profx_node_s {
	profx_node_t *next;
	profx_key_t   key;
};

typedef struct profx_table_s {
	size_t        count;
	size_t        nbuckets;
	profx_node_t *first[1 << PROFX_TABLE_LG_FIRST];
	/* Each is as large as all the buckets before it. */
	profx_node_t **segments[PROFX_TABLE_NSEGMENTS];
} profx_table_t;

/* The structure whose member `node` this is, or NULL. */
#define PROFX_NODE_OWNER(type, ptr)                                            \
	((type *)profx_node_owner(ptr, offsetof(type, node)))

static inline void *
profx_node_owner(profx_node_t *node, size_t offset) {
	return node == NULL ? NULL : (char *)node - offset;
}

profx_key_t   profx_key(void *const *vec, unsigned len);
void          profx_table_init(profx_table_t *table);
void          profx_table_fini(tsd_t *tsd, profx_table_t *table);
profx_node_t *profx_table_find(profx_table_t *table, const profx_key_t *key);
void profx_table_insert(tsd_t *tsd, profx_table_t *table, profx_node_t *node);
void profx_table_remove(profx_table_t *table, profx_node_t *node);

/*
 * The node after prev or, if prev is NULL, the first one from *bucket on.
 * Start with *bucket at 0.  After removals, go on with prev at NULL, which
 * repeats at most one bucket.
 */
profx_node_t *profx_table_next(
    profx_table_t *table, size_t *bucket, profx_node_t *prev);

#endif /* JEMALLOC_INTERNAL_PROFX_TABLE_H */
