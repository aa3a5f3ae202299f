//! Samples Python's small objects, which its own allocator cuts out of arenas from `mmap`.
//!
//! We stand in front of that allocator and count bytes, as jemalloc does. Only an object that the
//! count picks goes to `malloc`, which is told to sample it. `free` is left alone: Python passes any
//! address outside its arenas on.

use std::env;
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, transmute};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};

use jemalloc_prof_ledger::event::{Allocation, Kind};

use super::free_lists;
use crate::channel::record::now;
use crate::runtimes::ffi::Calls;
use crate::runtimes::{Moment, ffi, memory, note_once, symbol, watched};

type Object = *mut c_void;

/// Python passes larger objects to `malloc` itself.
const LARGEST: usize = 512;
/// What Python maps in smaller pieces than this is for frames, and holds no objects.
const SMALLEST_ARENA: usize = 256 << 10;
/// The most that `malloc` counts for an empty object.
const EMPTY: usize = 8;
/// The count is drawn anew after at most this many bytes, so that it follows a new rate.
const LONGEST_COUNT: f64 = (64 << 20) as f64;

/// `PyMemAllocatorEx`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Allocator {
    context: usize,
    malloc: unsafe extern "C" fn(usize, usize) -> Object,
    calloc: unsafe extern "C" fn(usize, usize, usize) -> Object,
    realloc: unsafe extern "C" fn(usize, Object, usize) -> Object,
    free: unsafe extern "C" fn(usize, Object),
}

/// The domains of allocators, and the type of the functions that get and set one.
const RAW: c_int = 0;
const MEMORY: c_int = 1;
const OBJECTS: c_int = 2;
type Access = unsafe extern "C" fn(c_int, *mut Allocator);
static ACCESS: OnceLock<[Access; 2]> = OnceLock::new();

/// `PyObjectArenaAllocator`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Arenas {
    context: usize,
    map: unsafe extern "C" fn(usize, usize) -> Object,
    unmap: unsafe extern "C" fn(usize, Object, usize),
}

static PYMALLOC: OnceLock<Allocator> = OnceLock::new();
static ARENAS: OnceLock<Arenas> = OnceLock::new();
/// Where Python keeps our [`unmap`], if that is among the first bytes of `_PyRuntime`; or 0.
static HOOK_PLACE: AtomicUsize = AtomicUsize::new(0);
const RUNTIME_HEAD: usize = 4096;

/// The bytes until a count ends, and whether the object that ends it is then picked.
#[repr(align(64))]
struct Count {
    left: AtomicIsize,
    picks: AtomicBool,
}

/// The GIL guards a count. Interpreters with a GIL each must not share one, so the address of the
/// thread's stack chooses among many. Counts have no memory, so any way to choose is fair.
static COUNTS: [Count; 64] = [const {
    Count {
        left: AtomicIsize::new(0),
        picks: AtomicBool::new(false),
    }
}; 64];
/// 0 until the first object.
static RANDOM: AtomicU64 = AtomicU64::new(0);
/// The thread that is allocating a picked object, or 0.
static PICKER: AtomicUsize = AtomicUsize::new(0);
/// The size that Python was asked for with that object, before it was rounded.
static REQUESTED: AtomicUsize = AtomicUsize::new(0);

/// Whether the user has Python send all objects to `malloc`.
static USES_MALLOC: AtomicBool = AtomicBool::new(false);

fn this_thread() -> usize {
    // SAFETY: it only reads a register.
    unsafe { libc::pthread_self() as usize }
}

/// Gives the sample that this thread is taking Python's size and weight, if it is a picked object.
/// jemalloc's own go by its size classes, which are coarser.
pub fn claim(allocation: &mut Allocation) {
    if PICKER.load(Relaxed) == this_thread() && PICKER.swap(0, Relaxed) != 0 {
        let size = allocation.requested;
        let chance = -(-(size as f64) / ffi::sample_interval() as f64).exp_m1();
        (allocation.kind, allocation.usable) = (Kind::Pooled, size);
        allocation.weight = 1.0 / chance;
        allocation.requested = REQUESTED.load(Relaxed) as u64;
    }
}

/// What an object takes in an arena.
fn rounded(size: usize) -> usize {
    (size + 15) & !15
}

impl Count {
    #[inline(always)]
    fn of_thread() -> &'static Self {
        let local = MaybeUninit::<u8>::uninit();
        &COUNTS[(local.as_ptr().addr() >> 23) % COUNTS.len()]
    }

    /// Counts an object, and returns whether that ends the count.
    #[inline(always)]
    fn add(&self, size: usize) -> bool {
        if size.wrapping_sub(1) >= LARGEST {
            return false;
        }
        let left = self.left.load(Relaxed).wrapping_sub(rounded(size) as isize);
        self.left.store(left, Relaxed);
        left < 0
    }

    /// Starts the next count, and returns whether the one that has ended picks its object.
    fn restart(&self) -> bool {
        // SplitMix64. The clock keeps forked workers from all drawing the same numbers.
        let state = (RANDOM.load(Relaxed) ^ now()).wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        let bits = bits ^ bits >> 31;
        RANDOM.store(bits | 1, Relaxed);
        let uniform = ((bits >> 11) + 1) as f64 / (1u64 << 53) as f64;
        let distance = -uniform.ln() * ffi::sample_interval() as f64;
        self.left
            .store(distance.min(LONGEST_COUNT) as isize, Relaxed);
        self.picks.swap(distance <= LONGEST_COUNT, Relaxed)
    }
}

/// A child must not pick the objects that its siblings do.
extern "C" fn after_fork() {
    for count in &COUNTS {
        count.left.store(0, Relaxed);
        count.picks.store(false, Relaxed);
    }
}

impl Allocator {
    /// An object from `malloc` that is a sample, or null.
    ///
    /// Python counts the blocks that it has from `malloc`, and asks it for an empty object. So
    /// growing one of those keeps `sys.getallocatedblocks` right.
    ///
    /// # Safety
    ///
    /// The thread must be one that may call Python's allocator.
    unsafe fn sampled(&self, size: usize) -> Object {
        // SAFETY: the caller's promise. Each block goes back to the allocator that it came from.
        unsafe {
            ffi::sample_after(EMPTY);
            let empty = (self.malloc)(0, 0);
            if empty.is_null() {
                return empty;
            }
            REQUESTED.store(size, Relaxed);
            PICKER.store(this_thread(), Relaxed);
            let object = (self.realloc)(0, empty, rounded(size));
            PICKER.store(0, Relaxed);
            if object.is_null() {
                (self.free)(0, empty);
            }
            object
        }
    }

    /// Ends a count at `object`, which has just been allocated, and returns it or its replacement.
    ///
    /// # Safety
    ///
    /// The same, and `object` must be null, or this allocator's with `size` bytes.
    #[cold]
    #[inline(never)]
    unsafe fn pick(&self, count: &Count, object: Object, size: usize, before: Calls) -> Object {
        // An object that ends a count without being picked is the first of the next.
        let is_picked = count.restart() || count.add(size) && count.restart();
        // `realloc` leaves an object with `malloc` if it was there, and that has been counted.
        if !is_picked || object.is_null() || before.gave(object) {
            return object;
        }
        // SAFETY: the caller's promise, and the two objects both have `size` bytes.
        unsafe {
            let sampled = self.sampled(size);
            if sampled.is_null() {
                return object;
            }
            sampled.copy_from_nonoverlapping(object, size);
            (self.free)(0, object);
            sampled
        }
    }
}

/// Has `allocate` get an object of `size` bytes from Python's allocator, and counts it.
///
/// # Safety
///
/// Python must have called us as its allocator.
#[inline(always)]
unsafe fn counted(size: usize, allocate: impl FnOnce(&Allocator) -> Object) -> Object {
    // SAFETY: it is set before Python is given our functions, and the rest is the caller's promise.
    unsafe {
        let pymalloc = PYMALLOC.get().unwrap_unchecked();
        let count = Count::of_thread();
        match count.add(size) {
            false if !free_lists::need_tending() => allocate(pymalloc),
            is_ended => with_care(is_ended.then_some(count), size, allocate),
        }
    }
}

/// The rare case of [`counted`]: a count has `ended`, or a free list is in use.
///
/// # Safety
///
/// The same.
#[cold]
#[inline(never)]
unsafe fn with_care(
    ended: Option<&Count>,
    size: usize,
    allocate: impl FnOnce(&Allocator) -> Object,
) -> Object {
    // SAFETY: as in `counted`.
    unsafe {
        let (pymalloc, before) = (PYMALLOC.get().unwrap_unchecked(), Calls::so_far());
        let object = allocate(pymalloc);
        let object = ended.map_or(object, |count| pymalloc.pick(count, object, size, before));
        free_lists::tend();
        object
    }
}

unsafe extern "C" fn malloc(_: usize, size: usize) -> Object {
    // SAFETY: Python's call is passed on as it is.
    unsafe { counted(size, move |it| (it.malloc)(0, size)) }
}

unsafe extern "C" fn calloc(_: usize, items: usize, size: usize) -> Object {
    // SAFETY: likewise.
    unsafe {
        counted(items.saturating_mul(size), move |it| {
            (it.calloc)(0, items, size)
        })
    }
}

unsafe extern "C" fn realloc(_: usize, object: Object, size: usize) -> Object {
    // SAFETY: likewise.
    unsafe { counted(size, move |it| (it.realloc)(0, object, size)) }
}

/// Whether the environment has Python send all objects to `malloc`.
pub fn is_malloc_chosen() -> bool {
    env::var_os("PYTHONMALLOC").is_some_and(|it| it.as_encoded_bytes().starts_with(b"malloc"))
}

/// Puts our functions in front of Python's allocator. Python may later set others in their place.
///
/// That needs no GIL. The context and `free` stay as they are, and each of our functions does what
/// the one that it replaces did, so any mix of old and new that a running thread sees is right.
pub fn start(moment: Moment) -> Option<()> {
    USES_MALLOC.store(is_malloc_chosen(), Relaxed);
    // SAFETY: these are the functions' types, and both may be called before Python starts. The
    // first fills the structure, and the second copies it. The fork handler is a safe function.
    unsafe {
        let get = transmute::<usize, Access>(symbol(c"PyMem_GetAllocator")?);
        let set = transmute::<usize, Access>(symbol(c"PyMem_SetAllocator")?);
        let _ = ACCESS.set([get, set]);
        let [raw, memory, objects] = [RAW, MEMORY, OBJECTS].map(|domain| {
            let mut allocator = MaybeUninit::uninit();
            get(domain, allocator.as_mut_ptr());
            allocator.assume_init()
        });
        let is_same = |other: Allocator| objects.malloc as usize == other.malloc as usize;
        // A debug build has a context, and checks that leave no object empty.
        if objects.context != 0 || !is_same(memory) {
            return None;
        }
        if is_same(raw) {
            USES_MALLOC.store(true, Relaxed);
            return None;
        }
        PYMALLOC.set(objects).ok()?;
        libc::pthread_atfork(None, None, Some(after_fork));
        let mut ours = Allocator {
            malloc,
            calloc,
            realloc,
            ..objects
        };
        set(MEMORY, &mut ours);
        set(OBJECTS, &mut ours);
    }
    // A Python that is running has made its choice.
    if moment == Moment::Running {
        RANDOM.fetch_or(1, Relaxed);
    }
    Some(())
}

/// Where all objects come from `malloc`, which samples them, only the free lists need a hook.
///
/// # Safety
///
/// The thread must hold the GIL.
pub unsafe fn watch_malloc() -> Option<()> {
    static CHOSEN: OnceLock<Allocator> = OnceLock::new();
    /// With no count to end, this is how the lists learn that `jeheap attach` has left or is back.
    static WAS_SAMPLING: AtomicBool = AtomicBool::new(true);
    unsafe extern "C" fn malloc(context: usize, size: usize) -> Object {
        let is_sampling = ffi::is_sampling();
        // SAFETY: it is set before Python is given this function, and Python's call is passed on.
        unsafe {
            if free_lists::need_tending() || WAS_SAMPLING.load(Relaxed) != is_sampling {
                WAS_SAMPLING.store(is_sampling, Relaxed);
                free_lists::tend();
            }
            (CHOSEN.get().unwrap_unchecked().malloc)(context, size)
        }
    }
    let [get, set] = ACCESS.get().filter(|_| CHOSEN.get().is_none())?;
    // SAFETY: as in `start`.
    unsafe {
        let mut chosen = MaybeUninit::uninit();
        get(OBJECTS, chosen.as_mut_ptr());
        let chosen = chosen.assume_init();
        CHOSEN.set(chosen).ok()?;
        set(OBJECTS, &mut Allocator { malloc, ..chosen });
    }
    Some(())
}

/// Says so if Python code is running, and yet no object has come by.
pub fn check() {
    static IS_SENT: AtomicBool = AtomicBool::new(false);
    if RANDOM.load(Relaxed) == 0 && !USES_MALLOC.load(Relaxed) {
        let text = "has its Python objects of up to 512 bytes unseen, because PYTHONMALLOC, -X dev \
                    or a debug build chose their allocator; set PYTHONMALLOC=malloc or malloc_debug";
        note_once(&IS_SENT, text);
    }
}

unsafe extern "C" fn map(context: usize, len: usize) -> Object {
    // SAFETY: it is set before Python is given this function, and Python's call is passed on.
    let start = unsafe { (ARENAS.get().unwrap_unchecked().map)(context, len) };
    if !start.is_null() {
        watched::add(start.addr()..start.addr() + len);
        // The first object to come by has only ended a count so far. Without one, none may ever.
        let is_sampled = RANDOM.load(Relaxed) != 0 || Count::of_thread().left.load(Relaxed) < 0;
        if len >= SMALLEST_ARENA && is_sampled {
            ffi::mark_arena(start.addr(), len);
        }
    }
    start
}

unsafe extern "C" fn unmap(context: usize, start: Object, len: usize) {
    watched::remove(start.addr()..start.addr() + len);
    // SAFETY: as in `map`.
    unsafe { (ARENAS.get().unwrap_unchecked().unmap)(context, start, len) };
}

/// Follows arenas and blocks of frames, so that their pages need not be tested for each sample.
pub fn watch_arenas() -> Option<()> {
    type Access = unsafe extern "C" fn(*mut Arenas);
    // SAFETY: as in `start`.
    unsafe {
        let get = transmute::<usize, Access>(symbol(c"PyObject_GetArenaAllocator")?);
        let set = transmute::<usize, Access>(symbol(c"PyObject_SetArenaAllocator")?);
        let mut arenas = MaybeUninit::uninit();
        get(arenas.as_mut_ptr());
        let arenas = arenas.assume_init();
        ARENAS.set(arenas).ok()?;
        set(&mut Arenas {
            map,
            unmap,
            ..arenas
        });
    }
    let runtime = symbol(c"_PyRuntime")?;
    let mut places = (runtime..runtime + RUNTIME_HEAD).step_by(size_of::<usize>());
    HOOK_PLACE.store(places.find(|&place| holds_hook(place))?, Relaxed);
    Some(())
}

fn holds_hook(place: usize) -> bool {
    memory::read(place, 0) == Some((unmap as *const ()).addr())
}

/// From 3.12 on, a second `Py_Initialize` puts Python's own allocators back.
pub fn check_hooks() {
    static IS_SENT: AtomicBool = AtomicBool::new(false);
    let place = HOOK_PLACE.load(Relaxed);
    if place != 0 && !holds_hook(place) {
        watched::clear();
        HOOK_PLACE.store(0, Relaxed);
        if !USES_MALLOC.load(Relaxed) {
            let text = "has started Python anew, and since then its objects of up to 512 bytes are \
                        unseen; set PYTHONMALLOC=malloc";
            note_once(&IS_SENT, text);
        }
    }
}
