#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_unwind_parts.h"

#ifdef PROFX_UNWIND
#	include <signal.h>
#	include <sys/auxv.h>
#	include <ucontext.h>

/* Applies a row of any kind to a full set of registers. */

#	define STEP_MAX_DEPTH 16
/* Expressions can branch, and so can loop. */
#	define STEP_MAX_OPERATIONS 256

/* DW_OP_* */
enum {
	op_addr = 0x03,
	op_deref = 0x06,
	op_const1u = 0x08,
	op_const8s = 0x0f,
	op_constu = 0x10,
	op_consts = 0x11,
	op_dup = 0x12,
	op_drop = 0x13,
	op_over = 0x14,
	op_pick = 0x15,
	op_swap = 0x16,
	op_rot = 0x17,
	op_abs = 0x19,
	op_and = 0x1a,
	op_div = 0x1b,
	op_minus = 0x1c,
	op_mod = 0x1d,
	op_mul = 0x1e,
	op_neg = 0x1f,
	op_not = 0x20,
	op_or = 0x21,
	op_plus = 0x22,
	op_plus_uconst = 0x23,
	op_shl = 0x24,
	op_shr = 0x25,
	op_shra = 0x26,
	op_xor = 0x27,
	op_bra = 0x28,
	op_eq = 0x29,
	op_ge = 0x2a,
	op_gt = 0x2b,
	op_le = 0x2c,
	op_lt = 0x2d,
	op_ne = 0x2e,
	op_skip = 0x2f,
	op_lit0 = 0x30,
	op_lit31 = 0x4f,
	op_breg0 = 0x70,
	op_breg31 = 0x8f,
	op_bregx = 0x92,
	op_deref_size = 0x94,
	op_nop = 0x96
};

typedef struct {
	const profx_regs_t *regs;
	profx_window_t     *stack;
	uintptr_t           start;
	profx_cursor_t      c;
	bool                lacks_register;
	unsigned            depth;
	uint64_t            values[STEP_MAX_DEPTH];
} step_machine_t;

#	ifdef __aarch64__
/* The length of SVE's vectors in words.  Frames that hold some are sized by it. */
#		define STEP_REG_VG 46
#		define STEP_HWCAP_SVE (1UL << 22)

static uintptr_t
step_vector_words(void) {
	/* CNTD, spelt so that an assembler without SVE takes it. */
	register uintptr_t words __asm__("x0");
	__asm__ __volatile__(".inst 0x04e0e3e0" : "=r"(words));
	return words;
}
#	endif

static profx_step_result_t
step_register(const profx_regs_t *regs, uint64_t reg, uintptr_t *value) {
#	ifdef __aarch64__
	if (reg == STEP_REG_VG && (getauxval(AT_HWCAP) & STEP_HWCAP_SVE) != 0) {
		*value = step_vector_words();
		return profx_step_done;
	}
#	endif
	if (reg >= PROFX_NREGS) {
		return profx_step_failed;
	}
	if ((regs->known & PROFX_REG_BIT(reg)) == 0) {
		return profx_step_unknown_register;
	}
	*value = regs->value[reg];
	return profx_step_done;
}

static void
step_push(step_machine_t *m, uint64_t value) {
	if (m->depth == STEP_MAX_DEPTH) {
		m->c.failed = true;
	} else {
		m->values[m->depth++] = value;
	}
}

static uint64_t
step_pick(step_machine_t *m, uint64_t from_top) {
	if (from_top >= m->depth) {
		m->c.failed = true;
		return 0;
	}
	return m->values[m->depth - 1 - from_top];
}

static uint64_t
step_pop(step_machine_t *m) {
	uint64_t value = step_pick(m, 0);
	m->depth -= m->depth != 0;
	return value;
}

static void
step_push_register(step_machine_t *m, uint64_t reg) {
	uintptr_t           value = 0;
	profx_step_result_t result = step_register(m->regs, reg, &value);
	m->c.failed |= result != profx_step_done;
	m->lacks_register = result == profx_step_unknown_register;
	step_push(m, value + profx_cursor_sleb(&m->c));
}

static void
step_deref(step_machine_t *m, uint64_t size) {
	uintptr_t value = 0;
	m->c.failed |= size == 0 || size > sizeof(value)
	    || profx_window_read(m->stack, step_pop(m), size, &value);
	step_push(m, value);
}

static void
step_jump(step_machine_t *m, bool taken) {
	uint64_t distance = profx_cursor_signed(&m->c, 2);
	if (taken) {
		m->c.at += distance;
		m->c.failed |= m->c.at < m->start || m->c.at > m->c.limit;
	}
}

static uint64_t
step_binary(step_machine_t *m, uint8_t op, uint64_t a, uint64_t b) {
	switch (op) {
	case op_and:
		return a & b;
	case op_or:
		return a | b;
	case op_xor:
		return a ^ b;
	case op_plus:
		return a + b;
	case op_minus:
		return a - b;
	case op_mul:
		return a * b;
	case op_div:
		if (b == 0) {
			break;
		}
		/* INT64_MIN / -1 would trap. */
		return b == UINT64_MAX ? -a
		                       : (uint64_t)((int64_t)a / (int64_t)b);
	case op_mod:
		if (b == 0) {
			break;
		}
		return a % b;
	case op_shl:
		return b < 64 ? a << b : 0;
	case op_shr:
		return b < 64 ? a >> b : 0;
	case op_shra:
		return (uint64_t)((int64_t)a >> (b < 64 ? b : 63));
	case op_eq:
		return a == b;
	case op_ne:
		return a != b;
	case op_ge:
		return (int64_t)a >= (int64_t)b;
	case op_gt:
		return (int64_t)a > (int64_t)b;
	case op_le:
		return (int64_t)a <= (int64_t)b;
	case op_lt:
		return (int64_t)a < (int64_t)b;
	default:
		break;
	}
	m->c.failed = true;
	return 0;
}

static void
step_operate(step_machine_t *m, uint8_t op) {
	profx_cursor_t *c = &m->c;
	uint64_t        top, second, third;

	if (op >= op_lit0 && op <= op_lit31) {
		step_push(m, op - op_lit0);
		return;
	}
	if (op >= op_breg0 && op <= op_breg31) {
		step_push_register(m, op - op_breg0);
		return;
	}
	if (op >= op_const1u && op <= op_const8s) {
		/* Unsigned and signed by turns, of 1, 2, 4 and 8 bytes. */
		size_t size = (size_t)1 << ((op - op_const1u) / 2);
		step_push(m,
		    op % 2 == 0 ? profx_cursor_unsigned(c, size)
		                : profx_cursor_signed(c, size));
		return;
	}
	switch (op) {
	case op_addr:
		step_push(m, profx_cursor_unsigned(c, sizeof(uintptr_t)));
		break;
	case op_constu:
		step_push(m, profx_cursor_uleb(c));
		break;
	case op_consts:
		step_push(m, profx_cursor_sleb(c));
		break;
	case op_bregx:
		step_push_register(m, profx_cursor_uleb(c));
		break;
	case op_deref:
		step_deref(m, sizeof(uintptr_t));
		break;
	case op_deref_size:
		step_deref(m, profx_cursor_unsigned(c, 1));
		break;
	case op_dup:
		step_push(m, step_pick(m, 0));
		break;
	case op_over:
		step_push(m, step_pick(m, 1));
		break;
	case op_pick:
		step_push(m, step_pick(m, profx_cursor_unsigned(c, 1)));
		break;
	case op_drop:
		step_pop(m);
		break;
	case op_swap:
		top = step_pop(m);
		second = step_pop(m);
		step_push(m, top);
		step_push(m, second);
		break;
	case op_rot:
		top = step_pop(m);
		second = step_pop(m);
		third = step_pop(m);
		step_push(m, top);
		step_push(m, third);
		step_push(m, second);
		break;
	case op_abs:
		top = step_pop(m);
		step_push(m, (int64_t)top < 0 ? -top : top);
		break;
	case op_neg:
		step_push(m, -step_pop(m));
		break;
	case op_not:
		step_push(m, ~step_pop(m));
		break;
	case op_plus_uconst:
		top = step_pop(m);
		step_push(m, top + profx_cursor_uleb(c));
		break;
	case op_skip:
		step_jump(m, true);
		break;
	case op_bra:
		step_jump(m, step_pop(m) != 0);
		break;
	case op_nop:
		break;
	default:
		top = step_pop(m);
		second = step_pop(m);
		step_push(m, step_binary(m, op, second, top));
	}
}

/* cfa, unless NULL, is what the expression finds on its stack. */
static profx_step_result_t
step_evaluate(const profx_regs_t *regs, const profx_cfi_row_t *row,
    profx_window_t *stack, int32_t offset, const uintptr_t *cfa,
    uintptr_t *value) {
	step_machine_t m;
	m.regs = regs;
	m.stack = stack;
	m.c = (profx_cursor_t){row->fde + offset, row->frames_limit, false};
	m.lacks_register = false;
	m.depth = 0;

	uint64_t size = profx_cursor_uleb(&m.c);
	m.start = m.c.at;
	profx_cursor_skip(&m.c, size);
	m.c.limit = m.c.at;
	m.c.at = m.start;
	if (cfa != NULL) {
		step_push(&m, *cfa);
	}
	for (unsigned n = 0; !m.c.failed && m.c.at < m.c.limit; n++) {
		step_operate(&m, (uint8_t)profx_cursor_unsigned(&m.c, 1));
		m.c.failed |= n == STEP_MAX_OPERATIONS;
	}
	*value = step_pop(&m);
	if (m.lacks_register) {
		return profx_step_unknown_register;
	}
	return m.c.failed ? profx_step_failed : profx_step_done;
}

static profx_step_result_t
step_recover(const profx_regs_t *regs, const profx_cfi_row_t *row,
    profx_window_t *stack, unsigned reg, uintptr_t cfa, uintptr_t *value) {
	uint8_t             kind = row->rules.kind[reg];
	int32_t             operand = row->rules.operand[reg];
	profx_step_result_t result = profx_step_done;

	switch (kind) {
	case profx_rule_same:
		*value = cfa;
		return reg == PROFX_REG_SP ? profx_step_done
		                           : step_register(regs, reg, value);
	case profx_rule_register:
		return step_register(regs, (uint64_t)operand, value);
	case profx_rule_at_offset:
	case profx_rule_is_offset:
		*value = cfa + operand;
		break;
	case profx_rule_at_expression:
	case profx_rule_is_expression:
		result = step_evaluate(regs, row, stack, operand, &cfa, value);
		break;
	default:
		return profx_step_failed;
	}
	if (result == profx_step_done
	    && (kind == profx_rule_at_offset
	        || kind == profx_rule_at_expression)
	    && profx_window_read(stack, *value, sizeof(*value), value)) {
		return profx_step_failed;
	}
	return result;
}

profx_step_result_t
profx_step(
    profx_regs_t *regs, const profx_cfi_row_t *row, profx_window_t *stack) {
	const profx_rules_t *rules = &row->rules;
	profx_step_result_t  result;
	uintptr_t            cfa = 0;

	if (rules->kind[row->return_register] == profx_rule_undefined) {
		return profx_step_outermost;
	}
#	ifdef __x86_64__
	/* The return address's column doubles as %rip, in PLT entries. */
	regs->value[16] = regs->pc;
	regs->known |= PROFX_REG_BIT(16);
#	endif
	if (rules->cfa_is_expression) {
		result = step_evaluate(
		    regs, row, stack, rules->cfa_expression, NULL, &cfa);
	} else {
		result = step_register(regs, rules->cfa_register, &cfa);
		cfa += rules->cfa_offset;
	}
	if (result != profx_step_done) {
		return result;
	}

	profx_regs_t caller;
	caller.known = 0;
	for (unsigned reg = 0; reg < PROFX_NREGS; reg++) {
		result = step_recover(
		    regs, row, stack, reg, cfa, &caller.value[reg]);
		if (result == profx_step_done) {
			caller.known |= PROFX_REG_BIT(reg);
		} else if (reg == row->return_register || reg == PROFX_REG_SP
		    || (reg == PROFX_REG_FP
		        && result == profx_step_unknown_register
		        && rules->kind[reg] != profx_rule_same)) {
			return result;
		} else {
			caller.value[reg] = 0;
		}
	}
	caller.pc = profx_strip_pc(caller.value[row->return_register]);
	caller.interrupted = row->is_signal_frame;
	/* A frame cannot be its own caller. */
	if (caller.pc == regs->pc
	    && rules->kind[row->return_register] == profx_rule_same) {
		return profx_step_failed;
	}
	*regs = caller;
	return profx_step_done;
}

/******************************************************************************/

/*
 * A signal handler returns into code that calls rt_sigreturn().  In musl, under
 * qemu and in recent aarch64 kernels that code has no tables, so it is known by
 * its instructions.
 */
#	ifdef __x86_64__
/* mov $15, %rax; syscall */
static const uint8_t step_trampoline[] = {
    0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};
/* For each DWARF register, its place in the saved context. */
static const uint8_t step_slots[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX,
    REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8, REG_R9, REG_R10, REG_R11,
    REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
#		define STEP_SAVED(reg)                                        \
			(offsetof(ucontext_t, uc_mcontext.gregs)               \
			    + step_slots[reg] * sizeof(uintptr_t))
#	else
/* mov x8, #139; svc #0 */
static const uint8_t step_trampoline[] = {
    0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4};
/* x0 to x30, sp and pc are saved in DWARF's order. */
#		define STEP_SAVED(reg)                                        \
			(sizeof(siginfo_t)                                     \
			    + offsetof(ucontext_t, uc_mcontext.regs)           \
			    + (reg) * sizeof(uintptr_t))
#	endif

bool
profx_is_trampoline(uintptr_t pc) {
	uintptr_t last = pc + sizeof(step_trampoline) - 1;
	return profx_peek_readable(pc)
	    && (PROFX_BLOCK_BASE(last) == PROFX_BLOCK_BASE(pc)
	        || profx_peek_readable(last))
	    && memcmp(
	           (const void *)pc, step_trampoline, sizeof(step_trampoline))
	    == 0;
}

profx_step_result_t
profx_step_trampoline(profx_regs_t *regs, profx_window_t *stack) {
	uintptr_t frame = regs->value[PROFX_REG_SP];
	if (!profx_is_trampoline(regs->pc)) {
		return profx_step_failed;
	}
	for (unsigned reg = 0; reg < PROFX_NREGS; reg++) {
		if (profx_window_read(stack, frame + STEP_SAVED(reg),
		        sizeof(uintptr_t), &regs->value[reg])) {
			return profx_step_failed;
		}
	}
	regs->known = PROFX_REG_BIT(PROFX_NREGS) - 1;
	regs->pc = regs->value[PROFX_NREGS - 1];
	regs->interrupted = true;
	return profx_step_done;
}

/******************************************************************************/

/* A frame pointer that is further above the stack pointer is something else. */
#	define STEP_MAX_FRAME ((uintptr_t)1 << 20)

/* Whether the instruction before pc can be read, and may be a call. */
static bool
step_follows_call(uintptr_t pc) {
	uint8_t   code[8];
	uintptr_t first = pc - sizeof(code);
	if (!profx_peek_readable(pc - 1)
	    || (PROFX_BLOCK_BASE(first) != PROFX_BLOCK_BASE(pc - 1)
	        && !profx_peek_readable(first))) {
		return false;
	}
	memcpy(code, (const void *)first, sizeof(code));
#	ifdef __x86_64__
	/* E8 and an offset; or FF /2, with an operand of up to six bytes. */
	bool is_call = code[3] == 0xe8;
	for (unsigned at = 1; at < 7; at++) {
		is_call |= code[at] == 0xff && (code[at + 1] & 0x38) == 0x10;
	}
	return is_call;
#	else
	/* BL; or BLR, with or without pointer authentication. */
	uint32_t word;
	memcpy(&word, code + 4, sizeof(word));
	return (word & 0xfc000000) == 0x94000000
	    || (word & 0xfefff000) == 0xd63f0000;
#	endif
}

/* The frame pointer must lead to a call among the size bytes from start. */
static profx_step_result_t
step_frame_pointer(
    profx_regs_t *regs, profx_window_t *stack, uintptr_t start, uintptr_t size) {
	const size_t word = sizeof(uintptr_t);
	uintptr_t    fp = regs->value[PROFX_REG_FP], saved_fp, pc;
	if ((regs->known & PROFX_REG_BIT(PROFX_REG_FP)) == 0 || fp % word != 0
	    || profx_window_read(stack, fp, word, &saved_fp)
	    || profx_window_read(stack, fp + word, word, &pc)
	    || profx_strip_pc(pc) - start >= size
	    || !step_follows_call(profx_strip_pc(pc))) {
		return profx_step_failed;
	}
	regs->pc = profx_strip_pc(pc);
	regs->value[PROFX_REG_SP] = fp + 2 * word;
	regs->value[PROFX_REG_FP] = saved_fp;
	regs->known = PROFX_REG_BIT(PROFX_REG_SP) | PROFX_REG_BIT(PROFX_REG_FP);
	regs->interrupted = false;
	return profx_step_done;
}

static bool
step_is_near(const profx_regs_t *regs) {
	return regs->value[PROFX_REG_FP] - regs->value[PROFX_REG_SP]
	    <= STEP_MAX_FRAME;
}

profx_step_result_t
profx_step_frame_pointer(profx_regs_t *regs, profx_window_t *stack) {
	return step_is_near(regs) ? step_frame_pointer(regs, stack, 0, UINTPTR_MAX)
	                          : profx_step_failed;
}

profx_step_result_t
profx_step_across(
    profx_regs_t *regs, profx_window_t *stack, const profx_image_t *image) {
	return step_is_near(regs)
	    ? profx_step_failed
	    : step_frame_pointer(regs, stack, image->start, image->size);
}

#endif /* PROFX_UNWIND */
