#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_memory.h"
#include "jemalloc/internal/profx_table.h"

#define NKEYS 5000
#define NSTEPS 40000

static struct {
	void        *vec[3];
	profx_node_t node;
	bool         present;
} entries[NKEYS];

static size_t
count_by_iteration(profx_table_t *table) {
	size_t        n = 0, bucket = 0;
	profx_node_t *node = NULL;
	while ((node = profx_table_next(table, &bucket, node)) != NULL) {
		n++;
	}
	return n;
}

TEST_BEGIN(test_against_a_model) {
	tsd_t        *tsd = tsd_fetch();
	size_t        allocated = profx_allocated(), count = 0;
	uint64_t      seed = 1;
	profx_table_t table;
	profx_table_init(&table);
	/* Each key is a prefix of the next, or differs from it in one word. */
	for (size_t i = 0; i < NKEYS; i++) {
		entries[i].vec[0] = (void *)(i / 3 * 16);
		entries[i].node.key = profx_key(
		    entries[i].vec, 1 + (unsigned)(i % 3));
	}

	for (size_t step = 0; step < NSTEPS; step++) {
		size_t        i = (size_t)prng_range_u64(&seed, NKEYS);
		profx_node_t *node = &entries[i].node;
		void         *copy[3] = {entries[i].vec[0], NULL, NULL};
		profx_key_t   key = profx_key(copy, node->key.len);
		assert_ptr_eq(profx_table_find(&table, &key),
		    entries[i].present ? node : NULL, "At step %zu", step);
		size_t nbuckets = table.nbuckets;
		if (entries[i].present) {
			profx_table_remove(&table, node);
			count--;
		} else {
			profx_table_insert(tsd, &table, node);
			count++;
		}
		entries[i].present = !entries[i].present;
		assert_zu_le(table.nbuckets, nbuckets + 1, "It grew by a leap");
		assert_zu_ge(table.nbuckets, count, "It did not grow");
		if (step % 1000 == 0) {
			assert_zu_eq(count_by_iteration(&table), count, "Count");
		}
	}

	for (size_t i = 0; i < NKEYS; i++) {
		if (entries[i].present) {
			profx_table_remove(&table, &entries[i].node);
		}
	}
	profx_table_fini(tsd, &table);
	expect_zu_eq(profx_allocated(), allocated, "It leaked");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_against_a_model);
}
