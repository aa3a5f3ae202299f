#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/assert.h"
#include "jemalloc/internal/bit_util.h"
#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_table.h"

#define NFIRST (ZU(1) << PROFX_TABLE_LG_FIRST)

static inline uint64_t
mix(uint64_t state, uint64_t word) {
	state = (state ^ word) * KQU(0x9e3779b97f4a7c15);
	return state ^ (state >> 29);
}

profx_key_t
profx_key(void *const *vec, unsigned len) {
	/* Two chains, so that one's multiplication hides the other's. */
	uint64_t even = len, odd = KQU(0x2545f4914f6cdd1d);
	unsigned i;
	for (i = 0; i + 1 < len; i += 2) {
		even = mix(even, (uintptr_t)vec[i]);
		odd = mix(odd, (uintptr_t)vec[i + 1]);
	}
	if (i < len) {
		even = mix(even, (uintptr_t)vec[i]);
	}
	profx_key_t key = {vec, len, (uint32_t)(mix(mix(0, even), odd) >> 32)};
	return key;
}

static size_t
segment_size(unsigned segment) {
	return sizeof(profx_node_t *) * (NFIRST << segment);
}

static profx_node_t **
bucket_at(profx_table_t *table, size_t index) {
	if (index < NFIRST) {
		return &table->first[index];
	}
	unsigned lg = lg_floor(index);
	return &table->segments[lg - PROFX_TABLE_LG_FIRST]
	                       [index - (ZU(1) << lg)];
}

static profx_node_t **
bucket_of(profx_table_t *table, uint32_t hash_value) {
	size_t half = ZU(1) << lg_floor(table->nbuckets);
	size_t index = hash_value & (2 * half - 1);
	return bucket_at(table, index < table->nbuckets ? index : index - half);
}

static void
link_node(profx_table_t *table, profx_node_t *node) {
	profx_node_t **bucket = bucket_of(table, node->key.hash);
	node->next = *bucket;
	*bucket = node;
}

/* Adds a bucket.  Without memory for it, the chains just get longer. */
static void
split(tsd_t *tsd, profx_table_t *table) {
	size_t   index = table->nbuckets;
	unsigned lg = lg_floor(index);
	unsigned segment = lg - PROFX_TABLE_LG_FIRST;
	if (segment == PROFX_TABLE_NSEGMENTS) {
		return;
	}
	if (table->segments[segment] == NULL) {
		table->segments[segment] = (profx_node_t **)profx_alloc(
		    tsd, segment_size(segment));
		if (table->segments[segment] == NULL) {
			return;
		}
	}

	profx_node_t **old = bucket_at(table, index - (ZU(1) << lg));
	profx_node_t  *node = *old;
	*old = NULL;
	*bucket_at(table, index) = NULL;
	table->nbuckets++;
	while (node != NULL) {
		profx_node_t *next = node->next;
		link_node(table, node);
		node = next;
	}
}

void
profx_table_init(profx_table_t *table) {
	memset(table, 0, sizeof(*table));
	table->nbuckets = NFIRST;
}

void
profx_table_fini(tsd_t *tsd, profx_table_t *table) {
	assert(table->count == 0);
	for (unsigned i = 0;
	     i < PROFX_TABLE_NSEGMENTS && table->segments[i] != NULL; i++) {
		profx_dalloc(tsd, table->segments[i], segment_size(i));
	}
}

profx_node_t *
profx_table_find(profx_table_t *table, const profx_key_t *key) {
	profx_node_t *node = *bucket_of(table, key->hash);
	while (node != NULL
	    && (node->key.hash != key->hash || node->key.len != key->len
	        || memcmp(node->key.vec, key->vec, key->len * sizeof(void *))
	            != 0)) {
		node = node->next;
	}
	return node;
}

void
profx_table_insert(tsd_t *tsd, profx_table_t *table, profx_node_t *node) {
	assert(profx_table_find(table, &node->key) == NULL);
	if (table->count >= table->nbuckets) {
		split(tsd, table);
	}
	link_node(table, node);
	table->count++;
}

void
profx_table_remove(profx_table_t *table, profx_node_t *node) {
	profx_node_t **link = bucket_of(table, node->key.hash);
	while (*link != node) {
		link = &(*link)->next;
	}
	*link = node->next;
	table->count--;
}

profx_node_t *
profx_table_next(profx_table_t *table, size_t *bucket, profx_node_t *prev) {
	if (prev != NULL) {
		if (prev->next != NULL) {
			return prev->next;
		}
		(*bucket)++;
	}
	for (; *bucket < table->nbuckets; (*bucket)++) {
		profx_node_t *node = *bucket_at(table, *bucket);
		if (node != NULL) {
			return node;
		}
	}
	return NULL;
}
