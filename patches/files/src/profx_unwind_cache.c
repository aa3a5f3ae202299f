#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/prng.h"
#include "jemalloc/internal/profx_unwind_cache.h"

#ifdef PROFX_UNWIND

JEMALLOC_ALIGNED(64)
cache_entry_t profx_cache[1 << CACHE_LG_SETS][CACHE_WAYS];

JEMALLOC_ALIGNED(PROFX_PAGE_MIN)
atomic_u64_t profx_front[1 << FRONT_LG_SETS][2];

/* A full set of the front cache takes one in this many of the rules it lacks. */
#	define FRONT_PATIENCE 8

static bool
rule_fits(int64_t offset, int64_t limit) {
	return offset >= 0 && offset < limit && offset % WORD == 0;
}

rule_t
profx_rule_of_row(const profx_cfi_row_t *row) {
	const profx_rules_t *r = &row->rules;
	if (r->kind[row->return_register] == profx_rule_undefined) {
		return RULE_OUTERMOST;
	}
	bool    saves_fp = r->kind[PROFX_REG_FP] == profx_rule_at_offset;
	int64_t cfa_offset = r->cfa_offset;
	int64_t ra_offset = cfa_offset + r->operand[row->return_register];
	int64_t fp_offset = saves_fp ? cfa_offset + r->operand[PROFX_REG_FP]
	                             : ra_offset;
	if (row->is_signal_frame || r->cfa_is_expression
	    || (r->cfa_register != PROFX_REG_SP
	        && r->cfa_register != PROFX_REG_FP)
	    || !rule_fits(cfa_offset, WORD << 16)
	    || r->kind[PROFX_REG_SP] != profx_rule_same
	    || r->kind[row->return_register] != profx_rule_at_offset
	    || (!saves_fp && r->kind[PROFX_REG_FP] != profx_rule_same)
	    || !rule_fits(ra_offset, cfa_offset)
	    || !rule_fits(fp_offset, cfa_offset)) {
		return RULE_GENERAL;
	}
	return (rule_t)(ra_offset / WORD) << 48
	    | (rule_t)(fp_offset / WORD) << 32
	    | (rule_t)(cfa_offset / WORD) << 16
	    | (r->cfa_register == PROFX_REG_FP ? RULE_FROM_FP : 0)
	    | (saves_fp ? RULE_SAVES_FP : 0) | RULE_SIMPLE;
}

/* Calls near each other share a set, and so a cache line. */
static cache_entry_t *
cache_set(uintptr_t pc) {
	return profx_cache[((pc ^ (pc >> CACHE_LG_SETS)) >> 4)
	    & ((1 << CACHE_LG_SETS) - 1)];
}

static rule_t
cache_get_one(cache_entry_t *entry, uint64_t key) {
	uint64_t tag = atomic_load_u64(&entry->tag, ATOMIC_ACQUIRE);
	rule_t   rule = atomic_load_u64(&entry->rule, ATOMIC_ACQUIRE);
	if (tag >> CACHE_VERSION_BITS != key
	    || atomic_load_u64(&entry->tag, ATOMIC_RELAXED) != tag) {
		return 0;
	}
	return rule;
}

/* Evicting seldom favours frequent rules, and keeps the lines shared. */
static void
front_offer(
    profx_unwind_thread_t *thread, uintptr_t pc, uint64_t key, rule_t rule) {
	offsets_t at = offsets_of_rule(rule);
	uintptr_t gap = (at.ra_slot - at.fp_slot) / WORD;
	if ((rule != RULE_OUTERMOST && (rule & RULE_SIMPLE) == 0)
	    || at.cfa / WORD > FRONT_OFFSET_MASK || gap > FRONT_GAP_MASK
	    || at.saves_fp != (gap != 0)) {
		return;
	}
	atomic_u64_t *set = front_set(pc);
	unsigned      way = atomic_load_u64(&set[0], ATOMIC_RELAXED) != 0;
	if (way == 1 && atomic_load_u64(&set[1], ATOMIC_RELAXED) != 0) {
		uint64_t luck = prng_lg_range_u64(&thread->prng_state, 16);
		if (luck / 2 % FRONT_PATIENCE != 0) {
			return;
		}
		way = luck % 2;
	}
	atomic_store_u64(&set[way],
	    front_tag(key) << FRONT_TAG_SHIFT | (uint64_t)at.from_fp << 23
	        | at.cfa / WORD << 13 | at.ra_slot / WORD << 3 | gap,
	    ATOMIC_RELAXED);
}

rule_t
profx_cache_get(profx_unwind_thread_t *thread, uintptr_t pc, uint64_t key) {
	cache_entry_t *set = cache_set(pc);
	rule_t         rule = 0;
	uint64_t       entry;
	for (unsigned way = 0; way < CACHE_WAYS && rule == 0; way++) {
		rule = cache_get_one(&set[way], key);
	}
	if (rule != 0 && !front_get(pc, key, &entry)) {
		front_offer(thread, pc, key, rule);
	}
	return rule;
}

void
profx_cache_put(uintptr_t pc, uint64_t key, rule_t rule) {
	cache_entry_t *set = cache_set(pc);
	uint64_t       turn = 0, tag;
	unsigned       way;

	if (pc >= CACHE_MIXED) {
		return;
	}
	for (way = 0; way < CACHE_WAYS; way++) {
		tag = atomic_load_u64(&set[way].tag, ATOMIC_RELAXED);
		if (tag >> CACHE_VERSION_BITS == CACHE_KEY_EMPTY) {
			break;
		}
		turn += tag;
	}
	/* Each write adds one to a version, so a full set evicts by turns. */
	cache_entry_t *entry = &set[way < CACHE_WAYS ? way : turn % CACHE_WAYS];
	tag = atomic_load_u64(&entry->tag, ATOMIC_RELAXED);
	uint64_t version = (tag + 1) & CACHE_VERSION_MASK;
	if (tag >> CACHE_VERSION_BITS != CACHE_KEY_BUSY
	    && atomic_compare_exchange_strong_u64(&entry->tag, &tag,
	        CACHE_KEY_BUSY << CACHE_VERSION_BITS | version, ATOMIC_ACQUIRE,
	        ATOMIC_RELAXED)) {
		atomic_store_u64(&entry->rule, rule, ATOMIC_RELEASE);
		atomic_store_u64(&entry->tag,
		    key << CACHE_VERSION_BITS | version, ATOMIC_RELEASE);
	}
}

#endif /* PROFX_UNWIND */
