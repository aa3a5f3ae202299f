//! Stands in front of the deallocators of the types whose free lists cannot be stopped.

use std::ffi::{CStr, c_int};
use std::mem::transmute;
use std::ptr::with_exposed_provenance_mut as at;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::list::{List, Stop, Wrapped};
use super::{FREE_LISTS, function};
use crate::runtimes::python::layout::{TYPE, TYPE_DEALLOCATOR};
use crate::runtimes::python::small;
use crate::runtimes::{memory, symbol};

/// It can run any code, and Python ends a daemon thread by unwinding its stack.
type Deallocator = unsafe extern "C-unwind" fn(usize);

/// In the order of [`Wrapped`].
const TYPES: [(Wrapped, &CStr, Deallocator); 4] = [
    (Wrapped::List, c"PyList_Type", deallocate::<0>),
    (Wrapped::Dict, c"PyDict_Type", deallocate::<1>),
    (Wrapped::Slice, c"PySlice_Type", deallocate::<2>),
    (Wrapped::Context, c"PyContext_Type", deallocate::<3>),
];

/// What puts off the freeing of deeply nested containers, which would overflow the stack. Python's
/// deallocators leave that to whichever function the type has, and so to ours.
struct Trashcan {
    untrack: unsafe extern "C" fn(usize),
    steps: Steps,
}

enum Steps {
    /// Up to 3.12, Python counts the nesting in functions.
    Calls {
        begin: unsafe extern "C" fn(usize, usize) -> c_int,
        end: unsafe extern "C-unwind" fn(usize),
    },
    /// In 3.13 a macro does, and the deallocator's own frees what has been put off.
    Inline {
        put_off: unsafe extern "C" fn(usize, usize),
    },
}

/// In 3.13: `c_recursion_remaining` in a thread's state, and `Py_TRASHCAN_HEADROOM`.
const THREAD_LEVELS_LEFT: usize = 52;
const HEADROOM: c_int = 50;

impl Trashcan {
    fn find(minor: usize) -> Option<Self> {
        // SAFETY: these are the functions' types up to 3.13, and later lists and dicts are not wrapped.
        unsafe {
            let steps = match minor {
                13 => Steps::Inline {
                    put_off: function(c"_PyTrash_thread_deposit_object")?,
                },
                _ => Steps::Calls {
                    begin: function(c"_PyTrash_begin")?,
                    end: function(c"_PyTrash_end")?,
                },
            };
            let untrack = function(c"PyObject_GC_UnTrack")?;
            Some(Self { untrack, steps })
        }
    }

    /// Calls `original` for the object, unless that must wait.
    ///
    /// # Safety
    ///
    /// The object must be dead, and `thread` the state of this thread, which holds its GIL.
    #[inline(always)]
    unsafe fn free(&self, thread: usize, object: usize, original: Deallocator) {
        // SAFETY: the caller's promise, and the steps are those of Python's own macros.
        unsafe {
            match self.steps {
                Steps::Calls { begin, end } => {
                    (self.untrack)(object);
                    if begin(thread, object) == 0 {
                        original(object);
                        end(thread);
                    }
                }
                Steps::Inline { put_off } => {
                    let left = at::<c_int>(thread + THREAD_LEVELS_LEFT);
                    if *left <= HEADROOM {
                        (self.untrack)(object);
                        return put_off(thread, object);
                    }
                    // Our frame takes stack too, so it counts as a level.
                    *left -= 1;
                    original(object);
                    *left += 1;
                }
            }
        }
    }
}

pub struct Wrapper {
    slot: &'static AtomicUsize,
    original: Deallocator,
    ours: Deallocator,
    trashcan: Option<Trashcan>,
    /// The lists that the deallocator adds to.
    lists: Vec<List>,
}

impl Wrapper {
    /// One for each of [`TYPES`] that needs it, and always one for slices.
    pub fn all(minor: usize, lists: &[List]) -> [Option<Self>; 4] {
        TYPES.map(|(kind, name, ours)| {
            let is_its = |list: &List| {
                list.stop == Stop::After(kind) || list.stop == Stop::Keys && kind == Wrapped::Dict
            };
            let lists: Vec<_> = lists.iter().copied().filter(is_its).collect();
            (kind == Wrapped::Slice || !lists.is_empty()).then_some(())?;
            let slot = symbol(name)? + TYPE_DEALLOCATOR;
            let original = memory::pointer(slot, 0)?;
            let trashcan = match kind {
                Wrapped::List | Wrapped::Dict => Some(Trashcan::find(minor)?),
                Wrapped::Slice | Wrapped::Context => None,
            };
            // SAFETY: the slot is an aligned word of a static type, and holds such a function.
            let (slot, original) = unsafe {
                let original = transmute::<usize, Deallocator>(original);
                (AtomicUsize::from_ptr(at(slot)), original)
            };
            Some(Self {
                slot,
                original,
                ours,
                trashcan,
                lists,
            })
        })
    }

    /// Puts our function in the type, or Python's back. Anyone else's stays.
    pub fn set(&self, is_on: bool) {
        let (original, ours) = (self.original as usize, self.ours as usize);
        let (old, new) = match is_on {
            true => (original, ours),
            false => (ours, original),
        };
        let _ = self.slot.compare_exchange(old, new, Relaxed, Relaxed);
    }
}

unsafe extern "C-unwind" fn deallocate<const INDEX: usize>(object: usize) {
    // SAFETY: a type gets this function only once its wrapper is stored.
    // Python calls it with the GIL, for a dead object.
    unsafe {
        let python = FREE_LISTS.get().unwrap_unchecked();
        let wrapper = python.wrappers[INDEX].as_ref().unwrap_unchecked();
        let thread = (python.running_thread)();
        if thread == 0 {
            return (wrapper.original)(object);
        }
        // A subclass's deallocator has been through the trashcan already.
        let outermost = at::<usize>(at::<usize>(object + TYPE).read() + TYPE_DEALLOCATOR).read();
        match &wrapper.trashcan {
            Some(trashcan) if outermost == wrapper.ours as usize => {
                trashcan.free(thread, object, wrapper.original);
            }
            _ => (wrapper.original)(object),
        }
        if let Some(base) = super::base_of(thread) {
            for list in &wrapper.lists {
                python.empty(list, base);
            }
        }
        if INDEX == Wrapped::Slice as usize && python.uses_malloc {
            small::watch_malloc();
        }
    }
}
