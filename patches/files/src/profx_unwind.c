#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_hot.h"
#include "jemalloc/internal/profx_unwind_cache.h"

#ifdef PROFX_UNWIND

/*
 * The walk.
 *
 * Nearly every frame follows a simple rule: the CFA is the stack or the frame
 * pointer plus a constant, and the return address and the frame pointer are
 * saved at constant offsets from it.  Such a rule fits in a word, is cached by
 * return address, and needs only three registers.  Any other frame is unwound
 * from its tables; if it turns out to need a register that was not tracked, the
 * walk starts again and tracks them all.  Code with no tables is offered to the
 * thread's foreign step, if any, and otherwise unwound by its frame pointer.
 */

#	define WALK_NIMAGES 3
/* A caller below its callee is on another stack, or the tables are wrong. */
#	define WALK_MAX_DESCENTS 8
/* No code is mapped this low. */
#	define WALK_MIN_PC 4096
/* How much of a stack is searched for code, and how full the filter may get. */
#	define PREFETCH_BYTES_MAX 8192
#	define FILTER_BITS_MAX 16

typedef struct {
	profx_regs_t   regs;
	profx_window_t stack;
	void         **vec;
	uintptr_t     *cfas;
	unsigned       len;
	unsigned       max;
	unsigned       descents;
	/* The last return address that a frame pointer led to. */
	uintptr_t after_call;
	/* Whether one has led to another stack. */
	bool has_crossed;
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
	profx_cfi_row_t row;
	switch (profx_cfi_row(&row, &image->index, walk_row_pc(w))) {
	case profx_cfi_found:
		return profx_rule_of_row(&row);
	case profx_cfi_absent:
		return profx_is_trampoline(w->regs.pc) ? RULE_GENERAL
		                                       : RULE_NO_TABLES;
	default:
		return RULE_GENERAL;
	}
}

/* 0 for code that is in no image. */
static rule_t
walk_rule(walk_t *w) {
	uintptr_t pc = w->regs.pc;
	rule_t    rule = profx_cache_get(w->stack.thread, pc, pc);
	if (rule != 0) {
		return rule;
	}
	const profx_image_t *image = walk_image(w);
	if (image == NULL) {
		return 0;
	}
	if (!image->cacheable) {
		return walk_read_rule(w, image);
	}
	uint64_t mix = cache_mix(image);
	if (mix != 0) {
		w->mixed_start = image->start;
		w->mixed_size = image->size;
		w->mix = mix;
		rule = profx_cache_get(w->stack.thread, pc, pc ^ mix);
	}
	if (rule == 0) {
		rule = walk_read_rule(w, image);
		profx_cache_put(pc, pc ^ mix, rule);
	}
	return rule;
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
 * nothing to think about, and leaves all else to walk().  Returns true if it has
 * come to the outermost frame.
 */
PROFX_HOT static JEMALLOC_NOINLINE bool
walk_cached(walk_t *w) {
	uintptr_t       pc = w->regs.pc;
	uintptr_t       sp = w->regs.value[PROFX_REG_SP];
	uintptr_t       fp = w->regs.value[PROFX_REG_FP];
	const uintptr_t high = w->stack.high;
	void          **vec = w->vec;
	uintptr_t      *cfas = w->cfas;
	size_t          len = w->len;
	bool            outermost = false;

	/* From here on, [sp, high) is readable, and sp only rises. */
	if (sp < w->stack.low || sp > high) {
		return false;
	}
	PROFX_NO_UNROLL
	for (const size_t max = w->max; len < max; len++) {
		uint64_t  entry, key = pc;
		offsets_t at;
		if (likely(front_get(pc, key, &entry))
		    || (pc - 1 - w->mixed_start < w->mixed_size
		        && front_get(pc, key ^= w->mix, &entry))) {
			at = offsets_of_entry(entry);
			if (unlikely(at.cfa == 0)) {
				outermost = true;
				break;
			}
		} else {
			rule_t rule = profx_cache_get(w->stack.thread, pc, key);
			if ((rule & RULE_SIMPLE) == 0) {
				break;
			}
			at = offsets_of_rule(rule);
		}
		uintptr_t base = sp;
		if (at.from_fp) {
			if (unlikely(fp < sp || fp > high)) {
				break;
			}
			base = fp;
		}
		if (unlikely(base + at.cfa > high)) {
			break;
		}
		uintptr_t ra, saved_fp;
		memcpy(&ra, (const void *)(base + at.ra_slot), WORD);
		memcpy(&saved_fp, (const void *)(base + at.fp_slot), WORD);
		ra = profx_strip_pc(ra);
		if (unlikely(ra < WALK_MIN_PC)) {
			break;
		}
		pc = ra;
		sp = base + at.cfa;
		fp = at.saves_fp ? saved_fp : fp;
		vec[len] = (void *)pc;
		if (cfas != NULL) {
			cfas[len] = sp;
		}
	}
	if (len != w->len) {
		w->len = (unsigned)len;
		walk_set_regs(w, pc, sp, fp);
	}
	return outermost;
}

static profx_step_result_t
walk_step_simple(walk_t *w, rule_t rule) {
	uintptr_t fp = w->regs.value[PROFX_REG_FP];
	frame_t   frame = rule_apply(rule,
	    (rule & RULE_FROM_FP) != 0 ? fp : w->regs.value[PROFX_REG_SP]);
	uintptr_t ra;
	if (((rule & RULE_SAVES_FP) != 0
	        && profx_window_read(&w->stack, frame.fp_slot, WORD, &fp))
	    || profx_window_read(&w->stack, frame.ra_slot, WORD, &ra)) {
		return profx_step_failed;
	}
	walk_set_regs(w, profx_strip_pc(ra), frame.cfa, fp);
	return profx_step_done;
}

/* The step may put any number of names in the place of the last frame. */
static profx_foreign_result_t
walk_step_foreign(walk_t *w) {
	const profx_unwind_thread_t *thread = w->stack.thread;
	if (thread->foreign_step == NULL || w->len == 0) {
		return profx_foreign_unknown;
	}
	uintptr_t sp = w->regs.value[PROFX_REG_SP];
	unsigned  last = w->len - 1;
	profx_foreign_frame_t frame = {w->regs.pc, sp,
	    w->regs.value[PROFX_REG_FP], sp < w->stack.low ? 0 : w->stack.high,
	    (uintptr_t *)w->vec + last, 1, w->max - last};
	profx_foreign_result_t result = thread->foreign_step(
	    thread->foreign_opaque, &frame);
	w->len = last + frame.nnames;
	for (unsigned i = last; i < w->len && w->cfas != NULL; i++) {
		w->cfas[i] = sp;
	}
	if (result == profx_foreign_stepped) {
		walk_set_regs(w, profx_strip_pc(frame.pc), frame.sp, frame.fp);
		w->regs.interrupted = false;
	}
	return result;
}

/*
 * Go calls C on the thread's stack, with the frame pointer still in the stack of
 * the goroutine.  The first frame there has saved a frame pointer of 0.
 */
static JEMALLOC_NOINLINE profx_step_result_t
walk_across(walk_t *w) {
	uintptr_t fp = w->regs.value[PROFX_REG_FP], saved_fp;
	if (w->has_crossed && fp % WORD == 0
	    && !profx_window_read(&w->stack, fp, WORD, &saved_fp) && saved_fp == 0) {
		return profx_step_outermost;
	}
	const profx_image_t *image = walk_image(w);
	profx_step_result_t  result = image == NULL
	     ? profx_step_failed
	     : profx_step_across(&w->regs, &w->stack, image);
	w->has_crossed |= result == profx_step_done;
	return result;
}

static profx_step_result_t
walk_frame_pointer(walk_t *w, bool in_image) {
	if (profx_window_is_start(&w->stack, w->regs.value[PROFX_REG_SP])) {
		return profx_step_outermost;
	}
#	ifndef __GLIBC__
	/* musl has neither tables nor frame pointers, so frames would be missed. */
	if (in_image) {
		return profx_step_failed;
	}
#	endif
	profx_step_result_t result = profx_step_frame_pointer(
	    &w->regs, &w->stack);
	if (result == profx_step_failed && in_image) {
		result = walk_across(w);
	}
	w->after_call = w->regs.pc;
	return result;
}

static profx_step_result_t
walk_no_tables(walk_t *w, bool in_image) {
	profx_foreign_result_t foreign = in_image ? profx_foreign_unknown
	                                          : walk_step_foreign(w);
	if (foreign != profx_foreign_unknown) {
		return foreign == profx_foreign_stepped ? profx_step_done
		                                        : profx_step_failed;
	}
	/* Testing for a trampoline takes a system call; none follows a call. */
	if (w->regs.pc != w->after_call
	    && profx_step_trampoline(&w->regs, &w->stack) == profx_step_done) {
		return profx_step_done;
	}
	return walk_frame_pointer(w, in_image);
}

static JEMALLOC_NOINLINE profx_step_result_t
walk_step_general(walk_t *w, const profx_image_t *image) {
	profx_cfi_row_t row;
	switch (image == NULL
	        ? profx_cfi_absent
	        : profx_cfi_row(&row, &image->index, walk_row_pc(w))) {
	case profx_cfi_found:
		return profx_step(&w->regs, &row, &w->stack);
	case profx_cfi_absent:
		return walk_no_tables(w, image != NULL);
	default:
		return profx_step_failed;
	}
}

static JEMALLOC_NOINLINE profx_step_result_t
walk_step(walk_t *w, bool all_registers) {
	/* Signals strike anywhere; those addresses would crowd the cache. */
	rule_t rule = all_registers || w->regs.interrupted ? RULE_GENERAL
	                                                   : walk_rule(w);
	switch (rule) {
	case 0:
		return walk_step_general(w, NULL);
	case RULE_GENERAL:
		return walk_step_general(w, walk_image(w));
	case RULE_OUTERMOST:
		return profx_step_outermost;
	case RULE_NO_TABLES:
		return walk_frame_pointer(w, true);
	default:
		return walk_step_simple(w, rule);
	}
}

/* Returns profx_step_done if it ran out of room. */
JEMALLOC_ALWAYS_INLINE profx_step_result_t
walk(walk_t *w, bool all_registers) {
	w->len = 0;
	w->descents = 0;
	w->after_call = 0;
	w->has_crossed = false;
	for (;;) {
		if (!all_registers && !w->regs.interrupted && walk_cached(w)) {
			return profx_step_outermost;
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

static inline __attribute__((always_inline)) void
walk_start(walk_t *w, const profx_origin_t *origin) {
	walk_capture(&w->regs);
	if (origin != NULL) {
		walk_set_regs(w, origin->pc, origin->sp, origin->fp);
	}
}

/* One bit of 64, by the 16 MiB that the address is in. */
JEMALLOC_ALWAYS_INLINE unsigned
filter_bit(uintptr_t address) {
	return (unsigned)(((address >> 24) * KQU(0x9e3779b97f4a7c15)) >> 58);
}

/*
 * Most of these words are no return addresses, and some are undefined or belong
 * to other threads.  Nothing but the address of a prefetch depends on them.
 */
PROFX_HOT __attribute__((no_sanitize("address", "thread"))) void
profx_unwind_prefetch(const profx_unwind_thread_t *thread) {
	uintptr_t at = thread->origin != NULL
	    ? thread->origin->sp
	    : (uintptr_t)__builtin_frame_address(0);
	uintptr_t end = PROFX_BLOCK_BASE(at) + PROFX_BLOCK;
	if (at >= thread->stack_low && at < thread->last_sp
	    && thread->last_sp <= thread->stack_top) {
		end = min_zu(thread->last_sp, at + PREFETCH_BYTES_MAX);
	}
	uint64_t filter = thread->code_filter;
	PROFX_NO_UNROLL
	for (; at + WORD <= end; at += WORD) {
		uintptr_t word = *(const volatile uintptr_t *)at;
		uintptr_t is_code = (filter >> filter_bit(word)) & 1;
		profx_prefetch(front_set(word & -is_code));
	}
}

PROFX_HOT void
profx_unwind_prefetch_pages(void) {
	for (size_t at = 0; at < sizeof(profx_front); at += PROFX_PAGE_MIN) {
		profx_prefetch((const char *)profx_front + at);
	}
}

PROFX_HOT void
profx_unwind_learn(
    profx_unwind_thread_t *thread, void *const *vec, unsigned len) {
	uint64_t filter = thread->code_filter;
	/* A full filter lets everything through, as after much generated code. */
	uint64_t rest = filter;
	PROFX_NO_UNROLL
	for (unsigned i = 0; i < FILTER_BITS_MAX && rest != 0; i++) {
		rest &= rest - 1;
	}
	filter = rest == 0 ? filter : 0;
	PROFX_NO_UNROLL
	for (unsigned i = 0; i < len; i++) {
		filter |= KQU(1) << filter_bit((uintptr_t)vec[i]);
	}
	thread->code_filter = filter;
}

/* The walk starts in this function's frame, so it has to have one. */
PROFX_HOT JEMALLOC_NOINLINE unsigned
profx_unwind(profx_unwind_thread_t *thread, void **vec, uintptr_t *cfas,
    unsigned max, profx_unwind_end_t *end) {
	walk_t w;
	w.vec = vec;
	w.cfas = cfas;
	w.max = max;
	w.nimages = 0;
	w.mixed_start = w.mixed_size = w.mix = 0;

	walk_start(&w, thread->origin);
	profx_window_init(&w.stack, thread, w.regs.value[PROFX_REG_SP]);
	profx_step_result_t result = walk(&w, false);
	if (unlikely(result == profx_step_unknown_register)) {
		walk_start(&w, thread->origin);
		result = walk(&w, true);
	}
	*end = result == profx_step_outermost ? profx_unwind_complete
	    : result == profx_step_done       ? profx_unwind_truncated
	                                      : profx_unwind_short;
	thread->last_sp = w.regs.value[PROFX_REG_SP];
	return w.len;
}

size_t
profx_unwind_memory(void) {
	return sizeof(profx_cache) + sizeof(profx_front) + profx_index_memory();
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

void
profx_unwind_prefetch(const profx_unwind_thread_t *thread) {
	(void)thread;
}

void
profx_unwind_prefetch_pages(void) {}

void
profx_unwind_learn(
    profx_unwind_thread_t *thread, void *const *vec, unsigned len) {
	(void)thread;
	(void)vec;
	(void)len;
}

void
profx_unwind_note_libraries(
    profx_unwind_thread_t *thread, void *const *vec, unsigned len) {
	(void)thread;
	(void)vec;
	(void)len;
}

size_t
profx_unwind_memory(void) {
	return 0;
}

#endif /* PROFX_UNWIND */
