//! Memory that is set aside for when the system gives no more.
//!
//! It is an arena that never gives its addresses back. They are mapped and not touched, so they
//! count against `RLIMIT_AS` and the commit limit, but not against a cgroup. No thread of the
//! program's allocates from it, and jemalloc's snapshots fall back on it too.

use std::ffi::{CString, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use jemalloc_prof_ledger::memory::on_reserve;
use jemalloc_sys_fork::{self as sys, extent_hooks_t};

use crate::error::{Error, Result};
use crate::ffi::ctl;

/// jemalloc's own extent hooks, and ours.
static HOOKS: OnceLock<(extent_hooks_t, extent_hooks_t)> = OnceLock::new();

/// Maps as jemalloc does, but always ready for use: a later commit could be refused.
unsafe extern "C" fn map_committed(
    hooks: *mut extent_hooks_t,
    address: *mut c_void,
    size: usize,
    alignment: usize,
    zero: *mut bool,
    commit: *mut bool,
    arena: c_uint,
) -> *mut c_void {
    let Some(map) = HOOKS.get().and_then(|hooks| hooks.0.alloc) else {
        return std::ptr::null_mut();
    };
    // SAFETY: the arguments are an extent hook's, and `commit` is one that it may set.
    unsafe {
        *commit = true;
        map(hooks, address, size, alignment, zero, commit, arena)
    }
}

fn new_arena() -> Result<c_uint> {
    // SAFETY: the names give an unsigned, give and take a pointer to hooks, and take an ssize_t.
    // Both sets of hooks last for good, and jemalloc allows those that are left out to be null.
    unsafe {
        let arena: c_uint = ctl::read(c"arenas.create")?;
        let name = |part| CString::new(format!("arena.{arena}.{part}")).unwrap_or_default();
        let default = *ctl::read::<*const extent_hooks_t>(&name("extent_hooks"))?;
        let ours = extent_hooks_t {
            alloc: Some(map_committed),
            dalloc: None,
            decommit: None,
            ..default
        };
        let ours = &HOOKS.get_or_init(|| (default, ours)).1;
        ctl::write(&name("extent_hooks"), Some(&ours))?;
        // Small requests are not served from large extents that still wait to be purged.
        ctl::write(&name("dirty_decay_ms"), Some(&0isize))?;
        ctl::write(&name("muzzy_decay_ms"), Some(&0isize))?;
        Ok(arena)
    }
}

/// The process's one reserve.
#[derive(Clone, Copy)]
pub(crate) struct Reserve(c_uint);

impl Reserve {
    /// Makes it hold at least `bytes`.
    pub(crate) fn of(bytes: usize) -> Result<Self> {
        /// 0 is always one of jemalloc's own.
        static ARENA: AtomicU32 = AtomicU32::new(0);
        if ARENA.load(Ordering::Acquire) == 0 {
            // A thread that loses the race leaves an empty arena behind.
            let _ = ARENA.compare_exchange(0, new_arena()?, Ordering::AcqRel, Ordering::Acquire);
        }
        let arena = ARENA.load(Ordering::Acquire);
        let flags: c_int = sys::MALLOCX_ARENA(arena as usize) | sys::MALLOCX_TCACHE_NONE;
        // SAFETY: the size is not zero, the arena exists, and the block is freed once.
        unsafe {
            let block = sys::mallocx(bytes.max(1), flags);
            if block.is_null() {
                return Err(Error::OutOfMemory);
            }
            sys::dallocx(block, flags);
        }
        Ok(Self(arena))
    }

    /// Runs `work` with this thread's allocations coming from the reserve.
    pub(crate) fn spend<R>(self, work: impl FnOnce() -> R) -> Result<R> {
        let _usual = UsualArena(switch_arena(self.0)?);
        Ok(on_reserve(work))
    }
}

/// Moves the calling thread to an arena, and returns the one that it had.
fn switch_arena(to: c_uint) -> Result<c_uint> {
    // SAFETY: the name takes and gives an arena's number.
    unsafe { ctl::exchange(c"thread.arena", &to) }
}

/// Takes the thread back to this arena when it is dropped, also by a panic.
struct UsualArena(c_uint);

impl Drop for UsualArena {
    fn drop(&mut self) {
        // With `percpu_arena` it is refused, and the thread stays on the reserve.
        let _ = switch_arena(self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_does_not_leave_the_thread_on_the_reserve() {
        // SAFETY: the name gives an arena's number.
        let arena = || unsafe { ctl::read::<c_uint>(c"thread.arena") }.unwrap();
        let (reserve, usual) = (Reserve::of(1 << 20).unwrap(), arena());
        assert_ne!(reserve.spend(arena).unwrap(), usual);
        assert!(std::panic::catch_unwind(|| reserve.spend(|| panic!("on purpose"))).is_err());
        assert_eq!(arena(), usual);
    }
}
