#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/atomic.h"
#include "jemalloc/internal/profx_unwind_parts.h"
#include "jemalloc/internal/util.h"

#ifdef PROFX_UNWIND

/*
 * The walk, and the cache that makes it quick.
 *
 * Nearly every frame follows a simple rule: the CFA is the stack or the frame
 * pointer plus a constant, and the return address and the frame pointer are
 * saved at constant offsets from it.  Such a rule fits in a word, is cached by
 * return address, and needs only three registers.  Any other frame is unwound
 * from its tables; if it turns out to need a register that was not tracked, the
 * walk starts again and tracks them all.
 */

/*
 * A rule:
 *
 *   63       48 47       32 31          8 7     0
 *   [ fp slot ] [ ra slot ] [ CFA offset ] [flags]
 *
 * Slots are signed numbers of words from the CFA.  0 is no rule at all.
 */
typedef uint64_t rule_t;
#	define RULE_SIMPLE 0x01
#	define RULE_FROM_FP 0x02
#	define RULE_SAVES_FP 0x04
/* Each of these is a whole rule. */
#	define RULE_OUTERMOST 0x10
#	define RULE_NO_TABLES 0x20
#	define RULE_GENERAL 0x40

#	define RULE_MAX_CFA_OFFSET ((1 << 24) - 1)
#	define WORD ((int32_t)sizeof(uintptr_t))

static bool
rule_slot_fits(int32_t offset) {
	return offset % WORD == 0 && offset / WORD == (int16_t)(offset / WORD);
}

static rule_t
rule_of_row(const profx_row_t *row) {
	const profx_rules_t *r = &row->rules;
	if (r->kind[row->return_register] == profx_rule_undefined) {
		return RULE_OUTERMOST;
	}
	bool    saves_fp = r->kind[PROFX_REG_FP] == profx_rule_at_offset;
	int32_t ra_offset = r->operand[row->return_register];
	int32_t fp_offset = saves_fp ? r->operand[PROFX_REG_FP] : ra_offset;
	if (row->is_signal_frame || r->cfa_is_expression
	    || (r->cfa_register != PROFX_REG_SP
	        && r->cfa_register != PROFX_REG_FP)
	    || r->cfa_offset < 0 || r->cfa_offset > RULE_MAX_CFA_OFFSET
	    || r->kind[PROFX_REG_SP] != profx_rule_same
	    || r->kind[row->return_register] != profx_rule_at_offset
	    || (!saves_fp && r->kind[PROFX_REG_FP] != profx_rule_same)
	    || !rule_slot_fits(ra_offset) || !rule_slot_fits(fp_offset)) {
		return RULE_GENERAL;
	}
	return (rule_t)(uint16_t)(fp_offset / WORD) << 48
	    | (rule_t)(uint16_t)(ra_offset / WORD) << 32
	    | (rule_t)r->cfa_offset << 8
	    | (r->cfa_register == PROFX_REG_FP ? RULE_FROM_FP : 0)
	    | (saves_fp ? RULE_SAVES_FP : 0) | RULE_SIMPLE;
}

/******************************************************************************/

/*
 * The cache is shared by all threads; each entry is a sequence lock that nobody
 * waits for.  A tag is a key above a version.  An entry that is being written
 * matches no key, and one that a fork() catches in that state is just lost.
 *
 * The key is the return address.  In a library that can be unloaded it is mixed
 * with the library's identity, so nothing ever needs to be invalidated.
 */
#	define CACHE_LG_SETS 12
#	define CACHE_WAYS 4
#	define CACHE_VERSION_BITS 15
#	define CACHE_VERSION_MASK ((UINT64_C(1) << CACHE_VERSION_BITS) - 1)
#	define CACHE_KEY_BITS (64 - CACHE_VERSION_BITS)
/* Above every address that is cached, so that mixed keys are no address. */
#	define CACHE_MIXED (UINT64_C(1) << (CACHE_KEY_BITS - 1))
#	define CACHE_KEY_EMPTY 0
#	define CACHE_KEY_BUSY 1

typedef struct {
	atomic_u64_t tag;
	atomic_u64_t rule;
} cache_entry_t;

JEMALLOC_ALIGNED(64)
static cache_entry_t cache[1 << CACHE_LG_SETS][CACHE_WAYS];

JEMALLOC_ALWAYS_INLINE cache_entry_t *
cache_set(uintptr_t pc) {
	/* Calls near each other share a line, which helps when it is cold. */
	return cache[((pc >> 4) ^ (pc >> (4 + CACHE_LG_SETS)))
	    & ((1 << CACHE_LG_SETS) - 1)];
}

JEMALLOC_ALWAYS_INLINE rule_t
cache_get(uintptr_t pc, uint64_t key) {
	cache_entry_t *entry = cache_set(pc);
	for (unsigned way = 0; way < CACHE_WAYS; way++, entry++) {
		uint64_t tag = atomic_load_u64(&entry->tag, ATOMIC_ACQUIRE);
		if (likely(tag >> CACHE_VERSION_BITS == key)) {
			rule_t rule = atomic_load_u64(
			    &entry->rule, ATOMIC_ACQUIRE);
			if (likely(atomic_load_u64(&entry->tag, ATOMIC_RELAXED)
			        == tag)) {
				return rule;
			}
		}
	}
	return 0;
}

static void
cache_put(uintptr_t pc, uint64_t key, rule_t rule) {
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

static uint64_t
cache_mix(const profx_image_t *image) {
	return image->identity == 0
	    ? 0
	    : CACHE_MIXED | (image->identity & (CACHE_MIXED - 1));
}

/******************************************************************************/

#	define WALK_NIMAGES 3
/* A caller below its callee is on another stack, or the tables are wrong. */
#	define WALK_MAX_DESCENTS 8
/* No code is mapped this low. */
#	define WALK_MIN_PC 4096

typedef struct {
	profx_regs_t  regs;
	profx_stack_t stack;
	void        **vec;
	uintptr_t    *cfas;
	unsigned      len;
	unsigned      max;
	unsigned      descents;
	/* Those met in this walk, which stay loaded until it ends. */
	profx_image_t images[WALK_NIMAGES];
	unsigned      nimages;
	/* The last of them to be used that can be unloaded. */
	uintptr_t mixed_start;
	uintptr_t mixed_size;
	uint64_t  mix;
} walk_t;

/* The address whose row applies.  A call may be its function's last act. */
static uintptr_t
walk_row_pc(const walk_t *w) {
	return w->regs.pc - (w->regs.interrupted ? 0 : 1);
}

static const profx_image_t *
walk_image(walk_t *w) {
	uintptr_t pc = walk_row_pc(w);
	for (unsigned i = 0; i < w->nimages && i < WALK_NIMAGES; i++) {
		if (pc - w->images[i].start < w->images[i].size) {
			return &w->images[i];
		}
	}
	profx_image_t *image = &w->images[w->nimages % WALK_NIMAGES];
	if (profx_image_find(image, w->stack.thread, pc)) {
		return NULL;
	}
	w->nimages++;
	return image;
}

static JEMALLOC_NOINLINE rule_t
walk_read_rule(const walk_t *w, const profx_image_t *image) {
	profx_row_t row;
	switch (profx_cfi_row(&row, &image->index, walk_row_pc(w))) {
	case profx_cfi_found:
		return rule_of_row(&row);
	case profx_cfi_absent:
		return profx_is_trampoline(w->regs.pc) ? RULE_GENERAL
		                                       : RULE_NO_TABLES;
	default:
		return RULE_GENERAL;
	}
}

static rule_t
walk_rule(walk_t *w) {
	uintptr_t pc = w->regs.pc;
	rule_t    rule = cache_get(pc, pc);
	if (rule != 0) {
		return rule;
	}
	const profx_image_t *image = walk_image(w);
	if (image == NULL) {
		return profx_is_trampoline(pc) ? RULE_GENERAL : RULE_NO_TABLES;
	}
	if (!image->cacheable) {
		return walk_read_rule(w, image);
	}
	uint64_t mix = cache_mix(image);
	if (mix != 0) {
		w->mixed_start = image->start;
		w->mixed_size = image->size;
		w->mix = mix;
		rule = cache_get(pc, pc ^ mix);
	}
	if (rule == 0) {
		rule = walk_read_rule(w, image);
		cache_put(pc, pc ^ mix, rule);
	}
	return rule;
}

JEMALLOC_ALWAYS_INLINE uintptr_t
rule_cfa(rule_t rule, uintptr_t sp, uintptr_t fp) {
	return ((rule & RULE_FROM_FP) != 0 ? fp : sp) + ((uint32_t)rule >> 8);
}

JEMALLOC_ALWAYS_INLINE uintptr_t
rule_ra_slot(rule_t rule, uintptr_t cfa) {
	return cfa + (intptr_t)(int16_t)(rule >> 32) * WORD;
}

JEMALLOC_ALWAYS_INLINE uintptr_t
rule_fp_slot(rule_t rule, uintptr_t cfa) {
	return cfa + (intptr_t)(int16_t)(rule >> 48) * WORD;
}

static void
walk_set_regs(walk_t *w, uintptr_t pc, uintptr_t sp, uintptr_t fp) {
	w->regs.pc = pc;
	w->regs.value[PROFX_REG_SP] = sp;
	w->regs.value[PROFX_REG_FP] = fp;
	w->regs.known = PROFX_REG_BIT(PROFX_REG_SP)
	    | PROFX_REG_BIT(PROFX_REG_FP);
}

/*
 * Where a warm walk spends its time.  Records callers for as long as there is
 * nothing to think about, and leaves all else to walk().
 */
static void
walk_cached(walk_t *w) {
	uintptr_t       pc = w->regs.pc;
	uintptr_t       sp = w->regs.value[PROFX_REG_SP];
	uintptr_t       fp = w->regs.value[PROFX_REG_FP];
	const uintptr_t low = w->stack.low;
	const uintptr_t last = w->stack.high - low - WORD;
	void          **vec = w->vec;
	uintptr_t      *cfas = w->cfas;
	size_t          len = w->len;

	for (const size_t max = w->max; len < max; len++) {
		uint64_t key = pc;
		if (unlikely(pc - 1 - w->mixed_start < w->mixed_size)) {
			key ^= w->mix;
		}
		rule_t    rule = cache_get(pc, key);
		uintptr_t cfa = rule_cfa(rule, sp, fp);
		uintptr_t ra_slot = rule_ra_slot(rule, cfa);
		uintptr_t fp_slot = rule_fp_slot(rule, cfa);
		if (unlikely((rule & RULE_SIMPLE) == 0 || cfa <= sp
		        || ra_slot - low > last || fp_slot - low > last)) {
			break;
		}
		uintptr_t ra, saved_fp;
		memcpy(&ra, (const void *)ra_slot, WORD);
		memcpy(&saved_fp, (const void *)fp_slot, WORD);
		ra = profx_strip_pc(ra);
		if (unlikely(ra < WALK_MIN_PC)) {
			break;
		}
		pc = ra;
		sp = cfa;
		fp = (rule & RULE_SAVES_FP) != 0 ? saved_fp : fp;
		vec[len] = (void *)pc;
		if (cfas != NULL) {
			cfas[len] = sp;
		}
	}
	if (len != w->len) {
		w->len = (unsigned)len;
		walk_set_regs(w, pc, sp, fp);
	}
}

static profx_step_result_t
walk_step_simple(walk_t *w, rule_t rule) {
	uintptr_t fp = w->regs.value[PROFX_REG_FP];
	uintptr_t cfa = rule_cfa(rule, w->regs.value[PROFX_REG_SP], fp);
	uintptr_t ra;
	if (((rule & RULE_SAVES_FP) != 0
	        && profx_stack_read(
	            &w->stack, rule_fp_slot(rule, cfa), WORD, &fp))
	    || profx_stack_read(
	        &w->stack, rule_ra_slot(rule, cfa), WORD, &ra)) {
		return profx_step_failed;
	}
	walk_set_regs(w, profx_strip_pc(ra), cfa, fp);
	return profx_step_done;
}

static profx_step_result_t
walk_no_tables(walk_t *w) {
	return profx_stack_is_start(&w->stack, w->regs.value[PROFX_REG_SP])
	    ? profx_step_outermost
	    : profx_step_failed;
}

static JEMALLOC_NOINLINE profx_step_result_t
walk_step_general(walk_t *w, const profx_image_t *image) {
	profx_row_t row;
	switch (image == NULL
	        ? profx_cfi_absent
	        : profx_cfi_row(&row, &image->index, walk_row_pc(w))) {
	case profx_cfi_found:
		return profx_step(&w->regs, &row, &w->stack);
	case profx_cfi_absent:
		return profx_step_trampoline(&w->regs, &w->stack)
		        == profx_step_done
		    ? profx_step_done
		    : walk_no_tables(w);
	default:
		return profx_step_failed;
	}
}

static profx_step_result_t
walk_step(walk_t *w, bool all_registers) {
	/* Signals strike anywhere; those addresses would crowd the cache. */
	rule_t rule = all_registers || w->regs.interrupted ? RULE_GENERAL
	                                                   : walk_rule(w);
	switch (rule) {
	case RULE_GENERAL:
		return walk_step_general(w, walk_image(w));
	case RULE_OUTERMOST:
		return profx_step_outermost;
	case RULE_NO_TABLES:
		return walk_no_tables(w);
	default:
		return walk_step_simple(w, rule);
	}
}

/* Returns profx_step_done if it ran out of room. */
JEMALLOC_ALWAYS_INLINE profx_step_result_t
walk(walk_t *w, bool all_registers) {
	w->len = 0;
	w->descents = 0;
	for (;;) {
		if (!all_registers && !w->regs.interrupted) {
			walk_cached(w);
		}
		uintptr_t           sp = w->regs.value[PROFX_REG_SP];
		profx_step_result_t result = walk_step(w, all_registers);
		if (result != profx_step_done) {
			return result;
		}
		if (w->regs.pc < WALK_MIN_PC
		    || (w->regs.value[PROFX_REG_SP] <= sp
		        && ++w->descents > WALK_MAX_DESCENTS)) {
			return profx_step_failed;
		}
		if (w->len == w->max) {
			return profx_step_done;
		}
		w->vec[w->len] = (void *)w->regs.pc;
		if (w->cfas != NULL) {
			w->cfas[w->len] = w->regs.value[PROFX_REG_SP];
		}
		w->len++;
	}
}

/*
 * Takes the registers that a call preserves, as they are at this very spot.
 * JEMALLOC_ALWAYS_INLINE would not do: debug builds ignore it.
 */
static inline __attribute__((always_inline)) void
walk_capture(profx_regs_t *regs) {
#	ifdef __x86_64__
	__asm__ volatile(
	    "movq %%rbx, 3*8(%1)\n\t"
	    "movq %%rbp, 6*8(%1)\n\t"
	    "movq %%rsp, 7*8(%1)\n\t"
	    "movq %%r12, 12*8(%1)\n\t"
	    "movq %%r13, 13*8(%1)\n\t"
	    "movq %%r14, 14*8(%1)\n\t"
	    "movq %%r15, 15*8(%1)\n\t"
	    "leaq 0(%%rip), %0"
	    : "=a"(regs->pc)
	    : "D"(regs->value)
	    : "memory");
	regs->known = 0xf0c8;
#	else
	__asm__ volatile(
	    "stp x19, x20, [%1, #19*8]\n\t"
	    "stp x21, x22, [%1, #21*8]\n\t"
	    "stp x23, x24, [%1, #23*8]\n\t"
	    "stp x25, x26, [%1, #25*8]\n\t"
	    "stp x27, x28, [%1, #27*8]\n\t"
	    "stp x29, x30, [%1, #29*8]\n\t"
	    "mov x16, sp\n\t"
	    "str x16, [%1, #31*8]\n\t"
	    "adr %0, ."
	    : "=r"(regs->pc)
	    : "r"(regs->value)
	    : "x16", "memory");
	regs->known = 0xfff80000;
#	endif
	regs->interrupted = false;
}

/* The walk starts in this function's frame, so it has to have one. */
JEMALLOC_NOINLINE unsigned
profx_unwind(profx_unwind_thread_t *thread, void **vec, uintptr_t *cfas,
    unsigned max, profx_unwind_end_t *end) {
	walk_t w;
	w.vec = vec;
	w.cfas = cfas;
	w.max = max;
	w.nimages = 0;
	w.mixed_start = w.mixed_size = w.mix = 0;

	walk_capture(&w.regs);
	profx_stack_init(&w.stack, thread, w.regs.value[PROFX_REG_SP]);
	profx_step_result_t result = walk(&w, false);
	if (unlikely(result == profx_step_unknown_register)) {
		walk_capture(&w.regs);
		result = walk(&w, true);
	}
	*end = result == profx_step_outermost ? profx_unwind_complete
	    : result == profx_step_done       ? profx_unwind_truncated
	                                      : profx_unwind_short;
	return w.len;
}

size_t
profx_unwind_memory(void) {
	return sizeof(cache) + profx_index_memory();
}

#else

unsigned
profx_unwind(profx_unwind_thread_t *thread, void **vec, uintptr_t *cfas,
    unsigned max, profx_unwind_end_t *end) {
	(void)thread;
	(void)vec;
	(void)cfas;
	(void)max;
	*end = profx_unwind_short;
	return 0;
}

size_t
profx_unwind_memory(void) {
	return 0;
}

#endif /* PROFX_UNWIND */
