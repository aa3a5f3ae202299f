//! Signal frames: the one that we write, and those that the kernel has written.
//!
//! Before a borrowed thread is changed, all of its state goes into a frame on its stack, and all
//! that it is made to run ends in `rt_sigreturn`. So it needs no tracer to become itself again.

use std::sync::LazyLock;

use super::super::target::word_at;
use super::tracee::Registers;

/// Offsets in the kernel's `rt_sigframe`, which begins with the address to return to.
const FLAGS: usize = 8;
const LINK: usize = 16;
const ALTERNATE_STACK_MODE: usize = 32;
const GENERAL: usize = 48;
const RAX: usize = GENERAL + 13 * 8;
const RIP: usize = GENERAL + 16 * 8;
const SEGMENTS: usize = GENERAL + 18 * 8;
const XSAVE_POINTER: usize = GENERAL + 23 * 8;
const MASK: usize = 304;
/// With a `siginfo_t`. A multiple of 64 less 8, so that the frame is aligned as after a call.
const SIZE: usize = 440;

/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const ALL_FLAGS: u64 = 7;
/// `rt_sigreturn` ignores a mode that `sigaltstack` refuses, and so leaves that setting alone.
const NO_MODE: u64 = 3;
const USER_CODE_SEGMENT: u64 = 0x33;

/// Offsets in an XSAVE area: of the kernel's description of it, and of the features in use.
const DESCRIPTION: usize = 464;
const FEATURES: usize = 512;
const SMALLEST_XSAVE: usize = 576;
const FIRST_MAGIC: u32 = 0x4650_5853;
const LAST_MAGIC: u32 = 0x4650_5845;
/// What a function may use below its stack pointer.
const RED_ZONE: u64 = 128;

/// Where each feature's registers end in an XSAVE area.
pub static FEATURE_ENDS: LazyLock<[usize; 64]> = LazyLock::new(|| {
    std::array::from_fn(|feature| {
        #[allow(unused_unsafe, reason = "newer compilers call it safe")]
        // SAFETY: every x86_64 processor has the instruction.
        let leaf = unsafe { std::arch::x86_64::__cpuid_count(0xd, feature as u32) };
        leaf.ebx as usize + leaf.eax as usize
    })
});

pub struct Frame {
    pub address: u64,
    pub bytes: Vec<u8>,
}

impl Frame {
    /// The frame that restores this state. `restorer` is code that calls `rt_sigreturn`.
    pub fn new(registers: &Registers, xsave: &[u8], mask: u64, restorer: u64) -> Option<Self> {
        // The kernel takes no area larger than this thread's own, which has no room for a
        // feature that it never asked for, such as AMX. So the area ends with the last one in use.
        let features = word_at(xsave, FEATURES) | 3;
        let used = (2..64).filter(|feature| features >> feature & 1 != 0);
        let len = (used.map(|feature| FEATURE_ENDS[feature])).fold(SMALLEST_XSAVE, usize::max);
        let mut area = xsave.get(..len)?.to_vec();
        let description = [
            u64::from(FIRST_MAGIC) | (len as u64 + 4) << 32,
            features,
            len as u64,
        ];
        area[DESCRIPTION..FEATURES].fill(0);
        put(&mut area, DESCRIPTION, &description);
        area.extend(LAST_MAGIC.to_ne_bytes());

        let it = registers;
        let area_address = it.rsp.checked_sub(RED_ZONE + area.len() as u64)? & !63;
        let mut bytes = vec![0; SIZE];
        put(&mut bytes, 0, &[restorer, ALL_FLAGS]);
        put(&mut bytes, ALTERNATE_STACK_MODE, &[NO_MODE]);
        let general = [
            it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15, it.rdi, it.rsi, it.rbp,
            it.rbx, it.rdx, it.rax, it.rcx, it.rsp, it.rip, it.eflags,
        ];
        put(&mut bytes, GENERAL, &general);
        put(&mut bytes, SEGMENTS, &[it.cs | it.ss << 48]);
        put(&mut bytes, XSAVE_POINTER, &[area_address]);
        put(&mut bytes, MASK, &[mask]);
        bytes.extend(area);
        let address = area_address.checked_sub(SIZE as u64)?;
        Some(Self { address, bytes })
    }
}

fn put(bytes: &mut [u8], offset: usize, words: &[u64]) {
    for (place, word) in bytes[offset..].chunks_exact_mut(8).zip(words) {
        place.copy_from_slice(&word.to_ne_bytes());
    }
}

/// What a signal interrupted.
pub struct Interrupted {
    pub rip: u64,
    pub rax: u64,
    pub mask: u64,
}

/// The kernel's whole frames in a copy of the stack from `address` up. Each is of a handler that
/// is running, or was left in memory that a later function has not written to.
pub fn interruptions(stack: &[u8], address: u64) -> impl Iterator<Item = Interrupted> {
    (0..stack.len()).step_by(8).filter_map(move |offset| {
        let frame = &stack[offset..];
        let field = |offset| word_at(frame, offset);
        if field(SEGMENTS) & 0xffff != USER_CODE_SEGMENT {
            return None;
        }
        let distance = field(XSAVE_POINTER).wrapping_sub(address + offset as u64);
        let area = frame.get(distance as usize..).filter(|_| distance < 1024)?;
        let end = word_at(area, DESCRIPTION + 16) as u32 as usize;
        let is_whole = field(FLAGS) <= ALL_FLAGS
            && field(LINK) == 0
            && word_at(area, DESCRIPTION) as u32 == FIRST_MAGIC
            && word_at(area, end) as u32 == LAST_MAGIC;
        (is_whole && field(ALTERNATE_STACK_MODE) != NO_MODE).then(|| Interrupted {
            rip: field(RIP),
            rax: field(RAX),
            mask: field(MASK),
        })
    })
}
