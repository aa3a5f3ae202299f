#include "jemalloc/internal/jemalloc_preamble.h"

#include "jemalloc/internal/profx_unwind_parts.h"

#ifdef PROFX_UNWIND

/*
 * Reads .eh_frame: DWARF's call frame information, in the dialect of the Linux
 * Standard Base.  A function's FDE holds a program that builds one row of rules
 * per address; its CIE holds what many FDEs have in common.
 */

/* DW_EH_PE_*: the low bits give the format, the high ones the base. */
enum {
	cfi_pe_native = 0x00,
	cfi_pe_uleb = 0x01,
	cfi_pe_u16 = 0x02,
	cfi_pe_u32 = 0x03,
	cfi_pe_u64 = 0x04,
	cfi_pe_sleb = 0x09,
	cfi_pe_s16 = 0x0a,
	cfi_pe_s32 = 0x0b,
	cfi_pe_s64 = 0x0c,
	cfi_pe_format_mask = 0x0f,
	cfi_pe_pc_relative = 0x10
};

/* DW_CFA_*.  The last three carry an operand in their low six bits. */
enum {
	cfi_nop = 0x00,
	cfi_set_loc = 0x01,
	cfi_advance_loc1 = 0x02,
	cfi_advance_loc2 = 0x03,
	cfi_advance_loc4 = 0x04,
	cfi_offset_extended = 0x05,
	cfi_restore_extended = 0x06,
	cfi_undefined = 0x07,
	cfi_same_value = 0x08,
	cfi_register = 0x09,
	cfi_remember_state = 0x0a,
	cfi_restore_state = 0x0b,
	cfi_def_cfa = 0x0c,
	cfi_def_cfa_register = 0x0d,
	cfi_def_cfa_offset = 0x0e,
	cfi_def_cfa_expression = 0x0f,
	cfi_expression = 0x10,
	cfi_offset_extended_sf = 0x11,
	cfi_def_cfa_sf = 0x12,
	cfi_def_cfa_offset_sf = 0x13,
	cfi_val_offset = 0x14,
	cfi_val_offset_sf = 0x15,
	cfi_val_expression = 0x16,
	cfi_negate_ra_state_with_pc = 0x2c,
	cfi_negate_ra_state = 0x2d,
	cfi_gnu_args_size = 0x2e,
	cfi_gnu_negative_offset_extended = 0x2f,
	cfi_advance_loc = 0x40,
	cfi_offset = 0x80,
	cfi_restore = 0xc0
};

/* Compilers never nest DW_CFA_remember_state; this allows for assembly. */
#	define CFI_MAX_REMEMBERED 3

static uint64_t
cfi_leb(profx_cursor_t *c, bool is_signed) {
	uint64_t value = 0;
	for (unsigned shift = 0; shift < 64; shift += 7) {
		uint64_t byte = profx_cursor_unsigned(c, 1);
		value |= (byte & 0x7f) << shift;
		if ((byte & 0x80) == 0) {
			return is_signed && shift + 7 < 64
			    ? profx_sign_extend(value, shift + 7)
			    : value;
		}
	}
	c->failed = true;
	return 0;
}

uint64_t
profx_cursor_uleb(profx_cursor_t *c) {
	return cfi_leb(c, false);
}

uint64_t
profx_cursor_sleb(profx_cursor_t *c) {
	return cfi_leb(c, true);
}

uintptr_t
profx_cursor_pointer(profx_cursor_t *c, uint8_t encoding) {
	uintptr_t base = 0;
	if ((encoding & ~cfi_pe_format_mask) == cfi_pe_pc_relative) {
		base = c->at;
	} else if ((encoding & ~cfi_pe_format_mask) != 0) {
		c->failed = true;
	}
	switch (encoding & cfi_pe_format_mask) {
	case cfi_pe_native:
	case cfi_pe_u64:
	case cfi_pe_s64:
		return base + profx_cursor_unsigned(c, 8);
	case cfi_pe_uleb:
		return base + profx_cursor_uleb(c);
	case cfi_pe_sleb:
		return base + profx_cursor_sleb(c);
	case cfi_pe_u16:
		return base + profx_cursor_unsigned(c, 2);
	case cfi_pe_s16:
		return base + profx_cursor_signed(c, 2);
	case cfi_pe_u32:
		return base + profx_cursor_unsigned(c, 4);
	case cfi_pe_s32:
		return base + profx_cursor_signed(c, 4);
	default:
		c->failed = true;
		return 0;
	}
}

typedef struct {
	uint64_t       code_factor;
	uint64_t       data_factor;
	uint64_t       return_register;
	uint8_t        pointer_encoding;
	bool           has_augmentation;
	bool           is_signal_frame;
	profx_cursor_t program;
} cfi_cie_t;

typedef struct {
	cfi_cie_t      cie;
	uintptr_t      pc;
	uintptr_t      size;
	profx_cursor_t program;
} cfi_fde_t;

/* Sets *c to a record's body.  *cie gets an FDE's CIE, or 0 for a CIE. */
static bool
cfi_open(profx_cursor_t *c, uintptr_t addr, uintptr_t start, uintptr_t limit,
    uintptr_t *cie) {
	*c = (profx_cursor_t){addr, limit, addr < start};
	if (c->failed) {
		return true;
	}
	uint64_t length = profx_cursor_unsigned(c, 4);
	if (length == UINT32_MAX) {
		length = profx_cursor_unsigned(c, 8);
	}
	uintptr_t body = c->at;
	if (profx_cursor_skip(c, length)) {
		return true;
	}
	c->limit = c->at;
	c->at = body;
	uint64_t distance = profx_cursor_unsigned(c, 4);
	*cie = distance == 0 ? 0 : body - distance;
	return c->failed || distance > body - start;
}

static bool
cfi_read_augmentation(
    cfi_cie_t *cie, profx_cursor_t letters, profx_cursor_t data) {
	for (;;) {
		switch (profx_cursor_unsigned(&letters, 1)) {
		case 'R':
			cie->pointer_encoding = (uint8_t)profx_cursor_unsigned(
			    &data, 1);
			break;
		case 'P':
			/* The personality routine, of no use here. */
			profx_cursor_pointer(&data,
			    profx_cursor_unsigned(&data, 1)
			        & cfi_pe_format_mask);
			break;
		case 'L':
			profx_cursor_skip(&data, 1);
			break;
		case 'S':
			cie->is_signal_frame = true;
			break;
		case 'B': /* Signed with pointer authentication's other key. */
		case 'G': /* The frame's memory is tagged. */
			break;
		default:
			/* The end, or news that the data's length lets pass. */
			return data.failed;
		}
	}
}

static bool
cfi_read_cie(cfi_cie_t *cie, uintptr_t addr, uintptr_t start, uintptr_t limit) {
	profx_cursor_t c;
	uintptr_t      parent;
	if (cfi_open(&c, addr, start, limit, &parent) || parent != 0) {
		return true;
	}
	uint64_t       version = profx_cursor_unsigned(&c, 1);
	profx_cursor_t letters = c;
	while (profx_cursor_unsigned(&c, 1) != 0) {
	}
	if (version == 4) {
		/* The sizes of an address and of a segment selector. */
		profx_cursor_skip(&c, 2);
	} else if (version != 1 && version != 3) {
		return true;
	}
	cie->code_factor = profx_cursor_uleb(&c);
	cie->data_factor = profx_cursor_sleb(&c);
	cie->return_register = version == 1 ? profx_cursor_unsigned(&c, 1)
	                                    : profx_cursor_uleb(&c);
	cie->pointer_encoding = cfi_pe_native;
	cie->is_signal_frame = false;

	uint64_t first = profx_cursor_unsigned(&letters, 1);
	cie->has_augmentation = first == 'z';
	if (cie->has_augmentation) {
		uint64_t  size = profx_cursor_uleb(&c);
		uintptr_t data = c.at;
		if (profx_cursor_skip(&c, size)
		    || cfi_read_augmentation(
		        cie, letters, (profx_cursor_t){data, c.at, false})) {
			return true;
		}
	} else if (first != 0) {
		return true;
	}
	cie->program = c;
	return c.failed;
}

static bool
cfi_read_fde(cfi_fde_t *fde, uintptr_t addr, uintptr_t start, uintptr_t limit) {
	profx_cursor_t c;
	uintptr_t      cie;
	if (cfi_open(&c, addr, start, limit, &cie) || cie == 0
	    || cfi_read_cie(&fde->cie, cie, start, limit)) {
		return true;
	}
	fde->pc = profx_cursor_pointer(&c, fde->cie.pointer_encoding);
	fde->size = profx_cursor_pointer(
	    &c, fde->cie.pointer_encoding & cfi_pe_format_mask);
	if (fde->cie.has_augmentation) {
		profx_cursor_skip(&c, profx_cursor_uleb(&c));
	}
	fde->program = c;
	return c.failed;
}

uintptr_t
profx_cfi_record(
    uintptr_t addr, uintptr_t start, uintptr_t limit, uintptr_t *pc) {
	cfi_fde_t fde;
	if (!cfi_read_fde(&fde, addr, start, limit)) {
		*pc = fde.size != 0 ? fde.pc : 0;
		return fde.program.limit;
	}
	*pc = 0;
	return cfi_read_cie(&fde.cie, addr, start, limit)
	    ? 0
	    : fde.cie.program.limit;
}

typedef struct {
	const cfi_cie_t *cie;
	uintptr_t        fde;
	profx_cursor_t   c;
	uintptr_t        loc;
	profx_rules_t   *rules;
	profx_rules_t    initial;
	profx_rules_t    remembered[CFI_MAX_REMEMBERED];
	unsigned         nremembered;
} cfi_machine_t;

static int32_t
cfi_narrow(cfi_machine_t *m, uint64_t operand) {
	if ((int64_t)operand != (int32_t)operand) {
		m->c.failed = true;
	}
	return (int32_t)operand;
}

static void
cfi_set(cfi_machine_t *m, uint64_t reg, uint8_t kind, uint64_t operand) {
	/* The others, such as vector registers, never lead to a caller. */
	if (reg < PROFX_NREGS) {
		m->rules->kind[reg] = kind;
		m->rules->operand[reg] = cfi_narrow(m, operand);
	}
}

static void
cfi_set_cfa(cfi_machine_t *m, uint64_t reg, uint64_t offset) {
	m->c.failed |= reg >= PROFX_NREGS;
	m->rules->cfa_is_expression = false;
	m->rules->cfa_register = (uint8_t)reg;
	m->rules->cfa_offset = cfi_narrow(m, offset);
}

static void
cfi_reset(cfi_machine_t *m, uint64_t reg) {
	if (reg < PROFX_NREGS) {
		m->rules->kind[reg] = m->initial.kind[reg];
		m->rules->operand[reg] = m->initial.operand[reg];
	}
}

/* Passes an expression, and returns its offset from the FDE. */
static uint64_t
cfi_pass_expression(cfi_machine_t *m) {
	uint64_t offset = m->c.at - m->fde;
	profx_cursor_skip(&m->c, profx_cursor_uleb(&m->c));
	return offset;
}

/* The instructions whose first operand is a register. */
static void
cfi_execute_on(cfi_machine_t *m, uint8_t op, uint64_t reg) {
	profx_cursor_t *c = &m->c;
	uint64_t        factor = m->cie->data_factor;

	switch (op) {
	case cfi_offset_extended:
		cfi_set(m, reg, profx_rule_at_offset,
		    profx_cursor_uleb(c) * factor);
		break;
	case cfi_offset_extended_sf:
		cfi_set(m, reg, profx_rule_at_offset,
		    profx_cursor_sleb(c) * factor);
		break;
	case cfi_gnu_negative_offset_extended:
		cfi_set(m, reg, profx_rule_at_offset,
		    -profx_cursor_uleb(c) * factor);
		break;
	case cfi_val_offset:
		cfi_set(m, reg, profx_rule_is_offset,
		    profx_cursor_uleb(c) * factor);
		break;
	case cfi_val_offset_sf:
		cfi_set(m, reg, profx_rule_is_offset,
		    profx_cursor_sleb(c) * factor);
		break;
	case cfi_restore_extended:
		cfi_reset(m, reg);
		break;
	case cfi_undefined:
		cfi_set(m, reg, profx_rule_undefined, 0);
		break;
	case cfi_same_value:
		cfi_set(m, reg, profx_rule_same, 0);
		break;
	case cfi_register:
		cfi_set(m, reg, profx_rule_register, profx_cursor_uleb(c));
		break;
	case cfi_expression:
		cfi_set(
		    m, reg, profx_rule_at_expression, cfi_pass_expression(m));
		break;
	case cfi_val_expression:
		cfi_set(
		    m, reg, profx_rule_is_expression, cfi_pass_expression(m));
		break;
	case cfi_def_cfa:
		cfi_set_cfa(m, reg, profx_cursor_uleb(c));
		break;
	case cfi_def_cfa_sf:
		cfi_set_cfa(m, reg, profx_cursor_sleb(c) * factor);
		break;
	case cfi_def_cfa_register:
		cfi_set_cfa(m, reg, (uint64_t)m->rules->cfa_offset);
		break;
	default:
		c->failed = true;
	}
}

static void
cfi_execute(cfi_machine_t *m, uint8_t op) {
	profx_cursor_t *c = &m->c;
	profx_rules_t  *rules = m->rules;

	switch (op < cfi_advance_loc ? op : op & 0xc0) {
	case cfi_advance_loc:
		m->loc += (op & 0x3f) * m->cie->code_factor;
		break;
	case cfi_advance_loc1:
	case cfi_advance_loc2:
	case cfi_advance_loc4:
		m->loc += m->cie->code_factor
		    * profx_cursor_unsigned(
		        c, (size_t)1 << (op - cfi_advance_loc1));
		break;
	case cfi_set_loc:
		m->loc = profx_cursor_pointer(c, m->cie->pointer_encoding);
		break;
	case cfi_offset:
		cfi_execute_on(m, cfi_offset_extended, op & 0x3f);
		break;
	case cfi_restore:
		cfi_reset(m, op & 0x3f);
		break;
	case cfi_def_cfa_offset:
		rules->cfa_offset = cfi_narrow(m, profx_cursor_uleb(c));
		break;
	case cfi_def_cfa_offset_sf:
		rules->cfa_offset = cfi_narrow(
		    m, profx_cursor_sleb(c) * m->cie->data_factor);
		break;
	case cfi_def_cfa_expression:
		rules->cfa_is_expression = true;
		rules->cfa_expression = cfi_narrow(m, cfi_pass_expression(m));
		break;
	case cfi_remember_state:
		if (m->nremembered == CFI_MAX_REMEMBERED) {
			c->failed = true;
		} else {
			m->remembered[m->nremembered++] = *rules;
		}
		break;
	case cfi_restore_state:
		if (m->nremembered == 0) {
			c->failed = true;
		} else {
			*rules = m->remembered[--m->nremembered];
		}
		break;
	case cfi_gnu_args_size:
		profx_cursor_uleb(c);
		break;
	/* Every return address is stripped, whether it is signed or not. */
	case cfi_negate_ra_state:
	case cfi_negate_ra_state_with_pc:
	case cfi_nop:
		break;
	default:
		cfi_execute_on(m, op, profx_cursor_uleb(c));
	}
}

static bool
cfi_run(cfi_machine_t *m, profx_cursor_t program, uintptr_t pc) {
	m->c = program;
	while (!m->c.failed && m->c.at < m->c.limit && m->loc <= pc) {
		cfi_execute(m, (uint8_t)profx_cursor_unsigned(&m->c, 1));
	}
	return m->c.failed;
}

profx_cfi_result_t
profx_cfi_row(profx_cfi_row_t *row, const profx_index_t *index, uintptr_t pc) {
	cfi_fde_t fde;
	row->fde = profx_index_search(index, pc);
	if (row->fde == 0) {
		return profx_cfi_absent;
	}
	if (cfi_read_fde(
	        &fde, row->fde, index->frames_start, index->frames_limit)) {
		return profx_cfi_malformed;
	}
	if (pc - fde.pc >= fde.size) {
		return profx_cfi_absent;
	}
	if (fde.cie.return_register >= PROFX_NREGS) {
		return profx_cfi_malformed;
	}
	row->return_register = (uint8_t)fde.cie.return_register;
	row->is_signal_frame = fde.cie.is_signal_frame;
	row->frames_limit = index->frames_limit;
	memset(&row->rules, 0, sizeof(row->rules));
	row->rules.cfa_register = PROFX_NREGS;

	cfi_machine_t m;
	m.cie = &fde.cie;
	m.fde = row->fde;
	m.loc = fde.pc;
	m.rules = &row->rules;
	m.initial = row->rules;
	m.nremembered = 0;
	if (cfi_run(&m, fde.cie.program, pc)) {
		return profx_cfi_malformed;
	}
	m.initial = row->rules;
	if (cfi_run(&m, fde.program, pc)
	    || (!row->rules.cfa_is_expression
	        && row->rules.cfa_register >= PROFX_NREGS)) {
		return profx_cfi_malformed;
	}
	return profx_cfi_found;
}

#endif /* PROFX_UNWIND */
