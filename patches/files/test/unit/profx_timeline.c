#include "test/jemalloc_test.h"

#include "jemalloc/internal/profx_census.h"
#include "jemalloc/internal/profx_records.h"
#include "jemalloc/internal/profx_sample.h"
#include "jemalloc/internal/profx_slots.h"
#include "jemalloc/internal/profx_timeline.h"
#include "test/profx_heap.h"

#define NCHANGES 200

static uint64_t
bytes_of(uint16_t code) {
	return code < 2048 ? code
	                   : (uint64_t)(2048 + code % 2048) << (code / 2048 - 1);
}

/* The tick of a point, by the layout's definition; 0 if it has none yet. */
static uint64_t
tick_of_point(unsigned point, uint64_t now) {
	unsigned era = 0;
	while (now >> era > 30) {
		era++;
	}
	if (point < 30) {
		return point < now >> era ? (uint64_t)(point + 1) << era : 0;
	}
	unsigned ring = (point - 30) / 3;
	if (ring >= era || (ring >= 2 && era - 1 - ring < 8)) {
		return 0;
	}
	uint64_t odd = ((now >> (era - 1 - ring)) - 1) | 1;
	while (odd / 2 % 3 != (point - 30) % 3) {
		odd -= 2;
	}
	return odd << (era - 1 - ring);
}

/* What has been added late, as a lease does, counts as if it had been there. */
TEST_BEGIN(test_each_point_has_what_was_held_then) {
	test_skip_if(!HAVE_PROF);
	for (uint64_t seed = 1; seed <= 200; seed++) {
		uint64_t      rng = seed, ticks[NCHANGES], levels[NCHANGES];
		profx_stack_t stack;
		memset(&stack, 0, sizeof(stack));
		for (unsigned i = 0; i < NCHANGES; i++) {
			unsigned lg = 1 + (unsigned)prng_range_u64(&rng, 1 + seed % 33);
			uint64_t from = i == 0 ? 0 : ticks[i - 1];
			uint64_t late = prng_range_u64(&rng, 2) << 20;
			ticks[i] = from + prng_lg_range_u64(&rng, lg);
			levels[i] = stack.live.bytes + late;
			profx_timeline_save(&stack, ticks[i]);
			profx_timeline_add(&stack, from, late);
			stack.live.bytes = prng_lg_range_u64(&rng, 40)
			    >> prng_range_u64(&rng, 64);

			profx_timeline_t copy;
			profx_timeline_copy(&stack, &copy);
			for (unsigned point = 0; point < PROFX_POINTS; point++) {
				uint64_t tick = tick_of_point(point, ticks[i]);
				unsigned at = 0;
				while (ticks[at] < tick) {
					at++;
				}
				uint64_t found = bytes_of(copy.points[point]);
				assert_true(tick == 0
				        || (found <= levels[at] + levels[at] / 2000
				            && found >= levels[at] - levels[at] / 2000),
				    "Seed %u, change %u, point %u", (unsigned)seed, i,
				    point);
			}
		}
		profx_timeline_clear(&stack);
	}
}
TEST_END

#define NBLOCKS 1000

static uint64_t highest;

static int
on_timeline(void *opaque, const profx_timeline_t *timeline) {
	for (unsigned i = 0; i < PROFX_POINTS; i++) {
		uint64_t bytes = bytes_of(timeline->points[i]);
		highest = bytes > highest ? bytes : highest;
	}
	return 0;
}

TEST_BEGIN(test_leased_samples_are_in_it) {
	test_skip_if(!HAVE_PROF);
	static void *blocks[NBLOCKS];
	profx_cold_ns = UINT64_MAX;
	start(0);
	SET("prof.active", bool, true);
	while (profx_shards_used() < 2) {
		profx_shard_contended(&prof_tdata_get(tsd_fetch(), true)->sampler);
	}
	for (size_t i = 0; i < NBLOCKS; i++) {
		blocks[i] = alloc_at(1, KIB);
	}
	void *last = blocks[NBLOCKS - 1];
	expect_true(!profx_is_slot(last) || profx_place_of_slot(last).sample->leased,
	    "The stack was not leased");
	/* A point of this time stays for a good while. */
	uint64_t until = profx_now_coarse() * 5 / 4 + 200 * 1000 * 1000;
	while (profx_now_coarse() < until) {
		sleep_ns(10 * 1000 * 1000);
	}
	free_all(blocks, NBLOCKS);
	assert_d_eq(profx_census_timelines(on_timeline, NULL), 0, "No timelines");
	expect_near((double)highest, NBLOCKS * KIB, 0.001, "The highest point");
}
TEST_END

/* This uses up the pool, so it comes last. */
TEST_BEGIN(test_pool_is_bounded_and_keeps_room_for_heavy_stacks) {
	test_skip_if(!HAVE_PROF);
	profx_stack_t stack;
	unsigned      ncells[2] = {0, 0};
	for (unsigned heavy = 0; heavy < 2; heavy++) {
		do {
			memset(&stack, 0, sizeof(stack));
			stack.live.bytes = heavy ? 4 << 20 : 4096;
			profx_timeline_save(&stack, 5);
			profx_timeline_stock(tsd_fetch());
		} while (stack.cell != PROFX_CELL_REFUSED && ++ncells[heavy] < 70000);
	}
	expect_true(ncells[0] > 49000 && ncells[1] > 16000, "Too few cells");
	expect_u_le(ncells[0] + ncells[1], 65520, "Too many cells");
}
TEST_END

int
main(void) {
	return test_no_reentrancy(test_each_point_has_what_was_held_then,
	    test_leased_samples_are_in_it,
	    test_pool_is_bounded_and_keeps_room_for_heavy_stacks);
}
