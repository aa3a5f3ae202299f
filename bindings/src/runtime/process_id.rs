//! Tells a forked child from its parent.
//!
//! A pid cannot: PID 1 may fork into a new pid namespace, where the child is PID 1 too, and a pid
//! that is used again can come to a descendant of its last owner. So each process also has a
//! *generation*, which is kept in a word that is zero again in a child.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU32, Ordering};

/// Differs between a process and each of those that it has inherited memory from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId(NonZeroU64);

impl ProcessId {
    /// The calling process's. It takes no lock and allocates nothing, except that a program's first
    /// call may register a fork handler. So that call must not come from inside the allocator.
    pub fn current() -> Self {
        /// A child inherits this, so its generation is above all that its ancestors have had.
        static NEXT: AtomicU32 = AtomicU32::new(1);
        let word = generation_word();
        if word.load(Ordering::Acquire) == 0 {
            let fresh = NEXT.fetch_add(1, Ordering::AcqRel);
            let _ = word.compare_exchange(0, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
        // The pid covers a raw `clone` on a kernel that cannot zero the word.
        let bits = u64::from(word.load(Ordering::Acquire)) << 32 | u64::from(std::process::id());
        Self(NonZeroU64::new(bits).unwrap_or(NonZeroU64::MAX))
    }

    /// As a number that is never 0, to keep in an atomic.
    pub fn bits(self) -> u64 {
        self.0.get()
    }
}

#[cfg(target_os = "linux")]
fn generation_word() -> &'static AtomicU32 {
    use std::ptr;
    use std::sync::atomic::AtomicPtr;

    static WORD: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::null_mut());
    /// The word where there is no `MADV_WIPEONFORK`, as under gVisor, or no memory for a page.
    static SPARE: AtomicU32 = AtomicU32::new(0);
    extern "C" fn in_child() {
        SPARE.store(0, Ordering::Release);
    }

    if WORD.load(Ordering::Acquire).is_null() {
        let (size, access) = (size_of::<AtomicU32>(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, and the handler is a safe function.
        let word = unsafe {
            let page = libc::mmap(ptr::null_mut(), size, access, flags, -1, 0);
            if page != libc::MAP_FAILED && libc::madvise(page, size, libc::MADV_WIPEONFORK) == 0 {
                page.cast()
            } else {
                libc::pthread_atfork(None, None, Some(in_child));
                ptr::from_ref(&SPARE).cast_mut()
            }
        };
        // A page that is not used stays untouched, and so takes no memory.
        let _ = WORD.compare_exchange(ptr::null_mut(), word, Ordering::AcqRel, Ordering::Acquire);
    }
    // SAFETY: it points to `SPARE` or to a page of zeros that is never unmapped.
    unsafe { &*WORD.load(Ordering::Acquire) }
}

/// Other systems have no pid namespaces, so all processes have the one generation.
#[cfg(not(target_os = "linux"))]
fn generation_word() -> &'static AtomicU32 {
    static WORD: AtomicU32 = AtomicU32::new(0);
    &WORD
}
