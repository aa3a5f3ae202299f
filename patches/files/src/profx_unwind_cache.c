#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_unwind_cache.h"

#ifdef PROFX_UNWIND

JEMALLOC_ALIGNED(64)
cache_entry_t profx_cache[1 << CACHE_LG_SETS][CACHE_WAYS];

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

void
profx_cache_put(uintptr_t pc, uint64_t key, rule_t rule) {
	cache_entry_t *set = cache_set(cache_place(pc));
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
