//! Keeps Python's free lists empty while there is sampling.
//!
//! Python keeps dead tuples, dicts, floats and the like for the next object of their type, which
//! then calls no allocator. So a sample would stay with whichever function first had its memory.
//! Nothing tells of an entry's coming or going, so a sample cannot be handed on. With the lists
//! empty, each object is allocated by the function that makes it, and has its own chance.
//!
//! This is the one place that writes to Python's memory. It runs where Python has called us as its
//! allocator or as a deallocator, and so under the GIL. The lists are found by experiment, and are
//! checked against their counts before the first write.

mod deallocators;
mod list;

use std::env;
use std::ffi::{CStr, c_int};
use std::ptr::{self, with_exposed_provenance_mut as at};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicUsize};

use super::layout::{THREAD_INTERPRETER, TYPE, TYPE_FLAGS};
use super::small;
use crate::runtimes::{ffi, memory, note, symbol};
use deallocators::Wrapper;
use list::{Entry, LONGEST, List, Stop, Wrapped};

/// With the value `keep`, the lists are left alone.
const VARIABLE: &str = "JEMALLOC_PROF_FREE_LISTS";

/// The flag of a type whose objects the collector of cycles knows.
const HAS_GC: usize = 1 << 14;
/// How much of an interpreter's state is searched for its lists.
const LONGEST_STATE: usize = 320 << 10;

type Free = unsafe extern "C" fn(usize);

struct FreeLists {
    lists: Vec<List>,
    /// The list that has [`Stop::Keys`].
    keys: Option<List>,
    wrappers: [Option<Wrapper>; 4],
    /// Whether the main interpreter's state is freed when Python ends, as in 3.10.
    is_state_freed: bool,
    /// Whether Python will put `malloc` in the place of our allocator as it starts.
    uses_malloc: bool,
    /// These four only read a variable.
    running_thread: extern "C" fn() -> usize,
    main_interpreter: extern "C" fn() -> usize,
    is_initialized: extern "C" fn() -> c_int,
    is_finalizing: extern "C" fn() -> c_int,
    at_exit: unsafe extern "C" fn(extern "C" fn()) -> c_int,
    new_float: unsafe extern "C" fn(f64) -> usize,
    release: Free,
    free_tracked: Free,
    free_object: Free,
    free_memory: Free,
}

static FREE_LISTS: OnceLock<FreeLists> = OnceLock::new();
/// How far into an interpreter's state the base of its lists is; or 0 if that is not known.
static OFFSET: AtomicUsize = AtomicUsize::new(0);

/// The main interpreter's counts of floats and of keys, which each allocation looks at. Before 3.14,
/// a full collection starts the lists again. When nothing is watched, these point to constants.
static FLOATS: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::from_ref(&STOPPED).cast_mut());
static KEYS: AtomicPtr<AtomicU32> = AtomicPtr::new(ptr::from_ref(&EMPTY).cast_mut());
static STOPPED: AtomicU32 = AtomicU32::new(u32::MAX);
static EMPTY: AtomicU32 = AtomicU32::new(0);
/// Whether Python will call [`on_exit`].
static HAS_EXIT_HOOK: AtomicBool = AtomicBool::new(false);

/// # Safety
///
/// `F` must be the type of a pointer to the function.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
}

/// Has the lists stopped at the first allocation after Python has started.
pub fn start(minor: usize, is_finalizing: extern "C" fn() -> c_int) -> Option<()> {
    let is_declined = env::var_os(VARIABLE).is_some_and(|value| value == "keep");
    // A debug build asserts that its counts are true.
    if is_declined || symbol(c"_Py_NegativeRefcount").is_some() {
        return None;
    }
    let lists = List::all(minor);
    // SAFETY: these are the functions' types in each of the known versions.
    let found = unsafe {
        FreeLists {
            keys: lists.iter().copied().find(|list| list.stop == Stop::Keys),
            wrappers: Wrapper::all(minor, &lists),
            lists,
            is_state_freed: minor == 10,
            uses_malloc: small::is_malloc_chosen(),
            running_thread: function(c"PyThreadState_GetUnchecked")
                .or_else(|| function(c"_PyThreadState_UncheckedGet"))?,
            main_interpreter: function(c"PyInterpreterState_Main")?,
            is_initialized: function(c"Py_IsInitialized")?,
            is_finalizing,
            at_exit: function(c"Py_AtExit")?,
            new_float: function(c"PyFloat_FromDouble")?,
            release: function(c"Py_DecRef")?,
            free_tracked: function(c"PyObject_GC_Del")?,
            free_object: function(c"PyObject_Free")?,
            free_memory: function(c"PyMem_Free")?,
        }
    };
    // After an earlier attach, the wrappers that are stored have Python's own deallocators.
    let python = FREE_LISTS.get_or_init(|| found);
    if python.uses_malloc {
        // Python frees slices later in its start, which is our chance to get in front again.
        (python.wrappers[Wrapped::Slice as usize].as_ref())?.set(true);
    }
    FLOATS.store(ptr::from_ref(&EMPTY).cast_mut(), Relaxed);
    Some(())
}

fn stop_watching() {
    FLOATS.store(ptr::from_ref(&STOPPED).cast_mut(), Relaxed);
    KEYS.store(ptr::from_ref(&EMPTY).cast_mut(), Relaxed);
}

extern "C" fn on_exit() {
    stop_watching();
    HAS_EXIT_HOOK.store(false, Relaxed);
}

/// Whether a list may hold something, so that [`tend`] is due.
#[inline(always)]
pub fn need_tending() -> bool {
    // SAFETY: each points to a static, or into the state of an interpreter that has not ended.
    let count = |watched: &AtomicPtr<AtomicU32>| unsafe { (*watched.load(Relaxed)).load(Relaxed) };
    count(&FLOATS) <= LONGEST || count(&KEYS) != 0
}

/// # Safety
///
/// `thread` must be the state of this thread, which holds its GIL.
unsafe fn interpreter_of(thread: usize) -> usize {
    // SAFETY: the caller's promise.
    unsafe { at::<usize>(thread + THREAD_INTERPRETER).read() }
}

/// # Safety
///
/// The same.
unsafe fn base_of(thread: usize) -> Option<usize> {
    let offset = Some(OFFSET.load(Relaxed)).filter(|&offset| offset != 0)?;
    // SAFETY: the caller's promise.
    Some(unsafe { interpreter_of(thread) } + offset)
}

/// Stops the lists of this thread's interpreter, or starts them again if sampling has ended.
///
/// # Safety
///
/// Python must have called us as its allocator.
#[cold]
#[inline(never)]
pub unsafe fn tend() {
    let Some(python) = FREE_LISTS.get() else {
        return;
    };
    if (python.is_finalizing)() != 0 {
        return stop_watching();
    }
    let thread = (python.running_thread)();
    if thread == 0 || (python.is_initialized)() == 0 {
        return;
    }
    // An interpreter with a GIL of its own cannot tend the main one's lists. The next sample does.
    stop_watching();
    // SAFETY: whoever calls Python's allocator holds the GIL.
    unsafe {
        let interpreter = interpreter_of(thread);
        let Some(base) = base_of(thread).or_else(|| python.find(interpreter)) else {
            return;
        };
        let is_sampling = ffi::is_sampling();
        let floats = at::<AtomicU32>(python.lists[0].count_at(base));
        if is_sampling != ((*floats).load(Relaxed) > LONGEST) {
            python.set_stopped(base, is_sampling);
        }
        if !is_sampling {
            return;
        }
        python.keys.inspect(|keys| python.empty(keys, base));
        if interpreter == (python.main_interpreter)() && python.may_watch() {
            FLOATS.store(floats, Relaxed);
            (python.keys).inspect(|keys| KEYS.store(at(keys.count_at(base)), Relaxed));
        }
    }
}

/// All of these need the GIL of the interpreter that they are given.
impl FreeLists {
    /// Finds the base, once: it is the word that has a float when that is dead, and not when it lives.
    unsafe fn find(&self, interpreter: usize) -> Option<usize> {
        static IS_TRIED: AtomicBool = AtomicBool::new(false);
        if IS_TRIED.swap(true, Relaxed) {
            return None;
        }
        memory::forget_all();
        let holds = |offset, float| memory::read(interpreter, offset) == Some(float);
        // SAFETY: the caller's promise. Making a float runs no other code, and `release` takes null.
        let offset = unsafe {
            let float = Some((self.new_float)(0.5)).filter(|&float| float != 0)?;
            (self.release)(float);
            let offset = (8..LONGEST_STATE).step_by(8).find(|&it| holds(it, float))?;
            let again = (self.new_float)(0.5);
            let was_taken = again == float && !holds(offset, float);
            (self.release)(again);
            was_taken.then_some(offset)
        };
        let is_right =
            |&it: &usize| (self.lists.iter()).all(|list| list.verify(interpreter + it).is_some());
        let Some(offset) = offset.filter(is_right) else {
            note(
                "is a build of Python whose free lists are not known, so a tuple, list, dict or \
                 number may count for the function that had its memory before",
            );
            return None;
        };
        OFFSET.store(offset, Relaxed);
        Some(interpreter + offset)
    }

    unsafe fn may_watch(&self) -> bool {
        if self.is_state_freed && !HAS_EXIT_HOOK.load(Relaxed) {
            // SAFETY: the caller's promise; this only adds a safe function to a table.
            HAS_EXIT_HOOK.store(unsafe { (self.at_exit)(on_exit) } == 0, Relaxed);
        }
        !self.is_state_freed || HAS_EXIT_HOOK.load(Relaxed)
    }

    unsafe fn set_stopped(&self, base: usize, is_stopped: bool) {
        for list in &self.lists {
            // SAFETY: the caller's promise. The list is empty when it gets either count.
            unsafe {
                self.empty(list, base);
                if let Stop::Count(count) = list.stop {
                    list.set_count(base, if is_stopped { count } else { 0 });
                }
            }
        }
        (self.wrappers.iter().flatten()).for_each(|wrapper| wrapper.set(is_stopped));
    }

    #[inline(always)]
    unsafe fn empty(&self, list: &List, base: usize) {
        // SAFETY: the caller's promise. Each entry is freed as Python does when it clears its lists.
        unsafe {
            let word = |object: usize, offset| at::<usize>(object + offset).read();
            while let Some(entry) = list.pop(base) {
                let free = match list.entry {
                    Entry::Object if word(word(entry, TYPE), TYPE_FLAGS) & HAS_GC != 0 => {
                        self.free_tracked
                    }
                    Entry::Object | Entry::ObjectBlock => self.free_object,
                    Entry::MemoryBlock => self.free_memory,
                };
                free(entry);
            }
        }
    }
}
