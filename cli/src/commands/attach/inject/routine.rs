//! The code that a borrowed thread runs. It is the last page of the library's memfd.
//!
//! The routine needs no tracer. It tells one that it has got somewhere by sending its own thread a
//! *bell*: a signal that the program ignores, which stops a traced thread and is otherwise dropped.
//! So the system calls in between cost no stops.

use std::mem::offset_of;

/// The routine's arguments and results, on the thread's stack. Functions are the target's.
#[repr(C)]
#[derive(Default)]
pub struct Block {
    pub errno_location: u64,
    pub set_cancel_type: u64,
    pub set_cancel_state: u64,
    /// `pthread_mutex_trylock`, or 0 if the program has no library for threads.
    pub try_lock: u64,
    pub unlock: u64,
    /// The loader's outermost lock, which is recursive.
    pub lock: u64,
    /// 0 if the library is loaded already.
    pub dlopen: u64,
    pub dlopen_flags: u64,
    /// 0 if the program has none.
    pub dlerror: u64,
    /// The memfd, which is closed once `dlopen` has been called.
    pub memfd: u64,
    /// `jeheap_attach`: its address, or its offset if the library is yet to be loaded.
    pub attach: u64,
    pub rate: u64,
    pub bell: u64,
    /// The signal frame to return by.
    pub frame: u64,
    /// What `jeheap_attach` returned, or [`LOADER_IS_BUSY`], [`NOT_LOADED`] or [`NO_STACK`].
    pub result: i64,
    /// What `dlerror` returned.
    pub message: u64,
    /// The thread's type of cancellation, and then its state.
    pub cancellation: u64,
    /// What to give to `dlopen`, ended by a zero.
    pub path: [u8; 32],
}

pub const LOADER_IS_BUSY: i64 = -5000;
pub const NOT_LOADED: i64 = -5001;
pub const NO_STACK: i64 = -5002;

impl Block {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the structure is all integers, with no padding.
        unsafe { std::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }
}

// `rbx` points to the block. `r12` and `r13` keep errno's address and value, `r14` the result, and
// `rbp` the routine's stack.
std::arch::global_asm!(
    ".pushsection .rodata",
    ".globl jeheap_routine, jeheap_routine_end",
    ".hidden jeheap_routine, jeheap_routine_end",
    "jeheap_routine:",
    // Functions expect an empty x87 stack and the default rounding and exceptions.
    "fninit",
    "push 0x1f80",
    "ldmxcsr [rsp]",
    "pop rax",
    // The thread may be on a fiber's stack, with another's frames just below. So we bring our own.
    "xor edi, edi",
    "mov esi, {stack_size}",
    "mov edx, {stack_access}",
    "mov r10d, {stack_flags}",
    "mov r8, -1",
    "xor r9d, r9d",
    "mov eax, {mmap}",
    "syscall",
    "mov r14, {no_stack}",
    "test rax, rax",
    "js 20f",
    "mov rbp, rax",
    "lea rsp, [rax + {stack_size}]",
    "call [rbx + {errno_location}]",
    "mov r12, rax",
    "mov r13d, [rax]",
    // A cancellation must not act in here. An asynchronous one comes by a signal, which is blocked.
    // A deferred one is disabled: to enable it again does not act on it.
    "xor edi, edi",
    "lea rsi, [rbx + {cancellation}]",
    "call [rbx + {set_cancel_type}]",
    "mov edi, 1",
    "lea rsi, [rbx + {cancellation} + 4]",
    "cmp dword ptr [rbx + {cancellation}], 0",
    "je 2f",
    "call [rbx + {set_cancel_type}]",
    "jmp 3f",
    "2: call [rbx + {set_cancel_state}]",
    // With the loader's lock in hand, `dlopen` cannot wait for a thread that keeps it for ever.
    "3: mov r14, {busy}",
    "cmp qword ptr [rbx + {try_lock}], 0",
    "je 4f",
    "mov rdi, [rbx + {lock}]",
    "call [rbx + {try_lock}]",
    "test eax, eax",
    "jnz 8f",
    "4: xor r15d, r15d",
    "cmp qword ptr [rbx + {dlopen}], 0",
    "je 6f",
    "lea rdi, [rbx + {path}]",
    "mov rsi, [rbx + {dlopen_flags}]",
    "call [rbx + {dlopen}]",
    "mov r15, rax",
    "mov rdi, [rbx + {memfd}]",
    "mov eax, {close}",
    "syscall",
    "test r15, r15",
    "jnz 5f",
    "mov r14, {not_loaded}",
    "cmp qword ptr [rbx + {dlerror}], 0",
    "je 7f",
    "call [rbx + {dlerror}]",
    "mov [rbx + {message}], rax",
    "jmp 7f",
    // A handle is a `link_map`, which begins with the library's base.
    "5: mov r15, [r15]",
    "6: add r15, [rbx + {attach}]",
    "mov rdi, [rbx + {rate}]",
    "call r15",
    "mov r14, rax",
    "7: cmp qword ptr [rbx + {try_lock}], 0",
    "je 8f",
    "mov rdi, [rbx + {lock}]",
    "call [rbx + {unlock}]",
    "8: cmp dword ptr [rbx + {cancellation}], 0",
    "jne 9f",
    "mov edi, [rbx + {cancellation} + 4]",
    "lea rsi, [rbx + {cancellation} + 4]",
    "call [rbx + {set_cancel_state}]",
    "9: mov [r12], r13d",
    "mov rsp, rbx",
    "mov rdi, rbp",
    "mov esi, {stack_size}",
    "mov eax, {munmap}",
    "syscall",
    "20: mov [rbx + {result}], r14",
    // At the first bell the tracer copies the ring's descriptor. At the last it restores the thread.
    "test r14, r14",
    "js 22f",
    "call 23f",
    "mov rdi, r14",
    "mov eax, {close}",
    "syscall",
    "22: call 23f",
    "mov rsp, [rbx + {frame}]",
    "pop rax",
    "mov eax, {rt_sigreturn}",
    "syscall",
    "23: mov eax, {getpid}",
    "syscall",
    "mov edi, eax",
    "mov eax, {gettid}",
    "syscall",
    "mov esi, eax",
    "mov rdx, [rbx + {bell}]",
    "mov eax, {tgkill}",
    "syscall",
    "ret",
    "jeheap_routine_end:",
    ".popsection",
    errno_location = const offset_of!(Block, errno_location),
    set_cancel_type = const offset_of!(Block, set_cancel_type),
    set_cancel_state = const offset_of!(Block, set_cancel_state),
    try_lock = const offset_of!(Block, try_lock),
    unlock = const offset_of!(Block, unlock),
    lock = const offset_of!(Block, lock),
    dlopen = const offset_of!(Block, dlopen),
    dlopen_flags = const offset_of!(Block, dlopen_flags),
    dlerror = const offset_of!(Block, dlerror),
    memfd = const offset_of!(Block, memfd),
    attach = const offset_of!(Block, attach),
    rate = const offset_of!(Block, rate),
    bell = const offset_of!(Block, bell),
    frame = const offset_of!(Block, frame),
    result = const offset_of!(Block, result),
    message = const offset_of!(Block, message),
    cancellation = const offset_of!(Block, cancellation),
    path = const offset_of!(Block, path),
    busy = const LOADER_IS_BUSY,
    not_loaded = const NOT_LOADED,
    no_stack = const NO_STACK,
    stack_size = const 256 << 10,
    stack_access = const libc::PROT_READ | libc::PROT_WRITE,
    stack_flags = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    mmap = const libc::SYS_mmap,
    munmap = const libc::SYS_munmap,
    close = const libc::SYS_close,
    getpid = const libc::SYS_getpid,
    gettid = const libc::SYS_gettid,
    tgkill = const libc::SYS_tgkill,
    rt_sigreturn = const libc::SYS_rt_sigreturn,
);

/// The routine's machine code, which runs at any address.
pub fn code() -> &'static [u8] {
    unsafe extern "C" {
        static jeheap_routine: u8;
        static jeheap_routine_end: u8;
    }
    let (start, end) = (&raw const jeheap_routine, &raw const jeheap_routine_end);
    // SAFETY: the two labels are the ends of the read-only bytes above.
    unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) }
}
