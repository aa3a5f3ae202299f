#ifndef JEMALLOC_INTERNAL_PROFX_UNWIND_PARTS_H
#define JEMALLOC_INTERNAL_PROFX_UNWIND_PARTS_H

#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_unwind.h"

/*
 * What the unwinder's files share.  A frame is unwound in three steps:
 *
 *   image   which loaded file holds the address, and where its tables are
 *   cfi     which row of those tables applies
 *   step    the caller's registers, from that row and the stack
 *
 * The outcome of the first two is cached.  Tables and stacks are always
 * untrusted: every read is checked.  Functions that return bool return true on
 * failure, unless they ask a question.
 */

#ifdef PROFX_UNWIND
#	include "jemalloc/internal/profx_modules_elf.h"

/* DWARF's register numbers. */
#	ifdef __x86_64__
#		define PROFX_REG_FP 6
#		define PROFX_REG_SP 7
#		define PROFX_NREGS 17
#	else
#		define PROFX_REG_FP 29
#		define PROFX_REG_SP 31
#		define PROFX_NREGS 33
#	endif
#	define PROFX_REG_BIT(reg) ((uint64_t)1 << (reg))

typedef struct {
	uintptr_t value[PROFX_NREGS];
	/* A PROFX_REG_BIT for each value that is known. */
	uint64_t  known;
	uintptr_t pc;
	/* pc is where a signal struck, rather than a return address. */
	bool interrupted;
} profx_regs_t;

/* Removes the signature that pointer authentication puts on an address. */
static inline uintptr_t
profx_strip_pc(uintptr_t pc) {
#	ifdef __aarch64__
	/* XPACLRI, spelt so that processors without it do nothing. */
	register uintptr_t lr __asm__("x30") = pc;
	__asm__("hint #7" : "+r"(lr));
	pc = lr;
#	endif
	return pc;
}

/******************************************************************************/
/* Reading tables.  A read out of bounds gives 0 and sets failed for good. */

typedef struct {
	uintptr_t at;
	uintptr_t limit;
	bool      failed;
} profx_cursor_t;

static inline bool
profx_cursor_skip(profx_cursor_t *c, uint64_t size) {
	if (c->at > c->limit || size > c->limit - c->at) {
		c->at = c->limit;
		c->failed = true;
		return true;
	}
	c->at += size;
	return false;
}

static inline uint64_t
profx_cursor_unsigned(profx_cursor_t *c, size_t size) {
	uint64_t value = 0;
	if (!profx_cursor_skip(c, size)) {
		memcpy(&value, (const void *)(c->at - size), size);
	}
	return value;
}

static inline uint64_t
profx_sign_extend(uint64_t value, unsigned bits) {
	uint64_t sign = (uint64_t)1 << (bits - 1);
	return (value ^ sign) - sign;
}

/* Signed values come in two's complement, so that arithmetic may wrap. */
static inline uint64_t
profx_cursor_signed(profx_cursor_t *c, size_t size) {
	return profx_sign_extend(
	    profx_cursor_unsigned(c, size), (unsigned)size * 8);
}

uint64_t profx_cursor_uleb(profx_cursor_t *c);
uint64_t profx_cursor_sleb(profx_cursor_t *c);
/* Reads a pointer in one of the DW_EH_PE_* encodings. */
uintptr_t profx_cursor_pointer(profx_cursor_t *c, uint8_t encoding);

/******************************************************************************/
/* profx_unwind_stack.c */

typedef struct {
	profx_unwind_thread_t *thread;
	/* [low, high) is known to be readable until the walk ends. */
	uintptr_t low;
	uintptr_t high;
} profx_window_t;

void profx_window_init(
    profx_window_t *stack, profx_unwind_thread_t *thread, uintptr_t sp);
/* Reads size <= 8 bytes from anywhere, and moves [low, high) to hold them. */
bool profx_window_read(
    profx_window_t *stack, uintptr_t addr, size_t size, uintptr_t *value);
/* Whether the frame at sp, which has no tables, is libc starting the thread. */
bool profx_window_is_start(profx_window_t *stack, uintptr_t sp);

/******************************************************************************/
/* profx_unwind_image.c and profx_unwind_index.c */

/* An entry of .eh_frame_hdr's sorted table; both are offsets from its base. */
typedef struct {
	int32_t pc;
	int32_t fde;
} profx_index_entry_t;

typedef struct {
	uintptr_t base;
	uintptr_t entries;
	size_t    count;
	/* Readable memory that holds all of .eh_frame. */
	uintptr_t frames_start;
	uintptr_t frames_limit;
} profx_index_t;

typedef struct {
	/* The executable segment. */
	uintptr_t start;
	uintptr_t size;
	/*
	 * 0 if the image is never unloaded.  Otherwise a hash that tells it
	 * from any that comes in its place.
	 */
	uint64_t identity;
	/* False without a build id, unless it stays, or without an index. */
	bool          cacheable;
	profx_index_t index;
} profx_image_t;

/* This also adds the image to thread->libraries, if it can be unloaded. */
bool profx_image_find(
    profx_image_t *image, profx_unwind_thread_t *thread, uintptr_t pc);

/* The variable that the image with this code exports by that name, or 0. */
uintptr_t profx_image_variable(
    profx_unwind_thread_t *thread, uintptr_t pc, const char *name);

/* Tests clear this, to take the path of a glibc before 2.35. */
extern JET_MUTABLE bool profx_image_may_ask_loader;

/*
 * An image with no usable tables gets an index with no entries.  So does one
 * that could not be indexed just now, and only that is a failure.
 */
bool profx_index_of(
    profx_index_t *index, const profx_elf_t *elf, bool permanent);
/* The address of the only FDE that can cover pc, or 0. */
uintptr_t profx_index_search(const profx_index_t *index, uintptr_t pc);
size_t    profx_index_memory(void);

/******************************************************************************/
/* profx_unwind_cfi.c */

/*
 * Where the caller's value of a register is, and what the operand means.  The
 * CFA, or canonical frame address, is the caller's stack pointer.
 */
typedef enum {
	profx_rule_same,
	profx_rule_undefined,
	/* At, or equal to, the CFA plus the operand. */
	profx_rule_at_offset,
	profx_rule_is_offset,
	/* In the register that the operand names. */
	profx_rule_register,
	/* At, or equal to, the expression at that offset from the FDE. */
	profx_rule_at_expression,
	profx_rule_is_expression
} profx_rule_kind_t;

typedef struct {
	/* The CFA is a register plus an offset, or an expression as above. */
	bool    cfa_is_expression;
	uint8_t cfa_register;
	int32_t cfa_offset;
	int32_t cfa_expression;
	uint8_t kind[PROFX_NREGS];
	int32_t operand[PROFX_NREGS];
} profx_rules_t;

typedef struct {
	profx_rules_t rules;
	uint8_t       return_register;
	bool          is_signal_frame;
	uintptr_t     fde;
	uintptr_t     frames_limit;
} profx_cfi_row_t;

typedef enum {
	profx_cfi_found,
	profx_cfi_absent,
	profx_cfi_malformed
} profx_cfi_result_t;

profx_cfi_result_t profx_cfi_row(
    profx_cfi_row_t *row, const profx_index_t *index, uintptr_t pc);

/*
 * Checks the record at addr, within [start, limit), and returns the address
 * after it, or 0.  *pc gets the first address of an FDE's code, 0 for a CIE.
 */
uintptr_t profx_cfi_record(
    uintptr_t addr, uintptr_t start, uintptr_t limit, uintptr_t *pc);

/******************************************************************************/
/* profx_unwind_step.c */

typedef enum {
	profx_step_done,
	profx_step_outermost,
	profx_step_failed,
	/* It needs a register that is not known. */
	profx_step_unknown_register
} profx_step_result_t;

/* Turns a frame's registers into its caller's. */
profx_step_result_t profx_step(
    profx_regs_t *regs, const profx_cfi_row_t *row, profx_window_t *stack);

/* The same for a signal trampoline with no tables; fails for other code. */
profx_step_result_t profx_step_trampoline(
    profx_regs_t *regs, profx_window_t *stack);
bool profx_is_trampoline(uintptr_t pc);

/* The same by the frame pointer.  Fails unless that leads to a call. */
profx_step_result_t profx_step_frame_pointer(
    profx_regs_t *regs, profx_window_t *stack);
/*
 * The same for code that has come from another stack, as Go does to call C.  The
 * call must be in the same image.
 */
profx_step_result_t profx_step_across(
    profx_regs_t *regs, profx_window_t *stack, const profx_image_t *image);

#endif /* PROFX_UNWIND */
#endif /* JEMALLOC_INTERNAL_PROFX_UNWIND_PARTS_H */
