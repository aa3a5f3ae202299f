//! Blocks of all sizes, from many stacks, that pass from thread to thread.

use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use fastrand::Rng;
use jemalloc_prof::{Context, Frame, Label, script};
use jemalloc_sys_fork as sys;

/// The key of the label that every [`Block`] is allocated under.
pub const OWNED: &str = "block";

pub static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static POOL: [AtomicPtr<usize>; 2048] = [const { AtomicPtr::new(ptr::null_mut()) }; 2048];

/// An allocation whose first word holds its size.
pub struct Block(NonNull<usize>);

fn any_size(rng: &mut Rng) -> usize {
    let lg = if rng.u8(..64) == 0 {
        rng.u32(14..22)
    } else {
        rng.u32(3..14)
    };
    rng.usize(1 << lg..2 << lg)
}

fn any_flags(rng: &mut Rng) -> i32 {
    match rng.u8(..16) {
        0 => sys::MALLOCX_ALIGN(1 << rng.u32(4..15)),
        1 => sys::MALLOCX_ZERO,
        2 => sys::MALLOCX_TCACHE_NONE,
        _ => 0,
    }
}

impl Block {
    fn made(size: usize, allocate: impl FnOnce() -> *mut std::ffi::c_void) -> Self {
        ALLOCATIONS.fetch_add(1, Ordering::Relaxed);
        let block = Label::new(OWNED, "yes").scope(allocate);
        let block = NonNull::new(block.cast::<usize>()).expect("out of memory");
        // SAFETY: no block is smaller or less aligned than a word.
        unsafe { block.write(size) };
        Self(block)
    }

    pub fn of(size: usize) -> Self {
        // SAFETY: it takes any size.
        Self::made(size, || unsafe { sys::malloc(size) })
    }

    pub fn any(rng: &mut Rng) -> Self {
        let (size, flags) = (any_size(rng), any_flags(rng));
        // SAFETY: the size is not zero.
        Self::made(size, || unsafe { sys::mallocx(size, flags) })
    }

    fn size(&self) -> usize {
        // SAFETY: the block is live, and `made` wrote the word.
        let (size, usable) = unsafe { (self.0.read(), sys::sallocx(self.0.as_ptr().cast(), 0)) };
        assert!((8..=usable).contains(&size), "a block has been overwritten");
        size
    }

    fn into_raw(self) -> *mut usize {
        std::mem::ManuallyDrop::new(self).0.as_ptr()
    }

    fn resize(self, rng: &mut Rng) -> Self {
        let (old_size, size) = (self.size(), any_size(rng));
        let old = self.into_raw().cast();
        let (in_place, flags) = (rng.u8(..4) == 0, any_flags(rng));
        // SAFETY: the block is live and ours, and the size is not zero.
        unsafe {
            if in_place {
                Self::made(size.min(old_size), || {
                    sys::xallocx(old, size, size / 2, 0);
                    old
                })
            } else {
                Self::made(size, || {
                    let new = sys::rallocx(old, size, flags);
                    assert_eq!(new.cast::<usize>().read(), old_size);
                    new
                })
            }
        }
    }

    /// Leaves the block for any thread, and frees the one that was in its place.
    pub fn share(self, rng: &mut Rng) {
        drop(exchange(rng.usize(..POOL.len()), self.into_raw()));
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.size();
        // SAFETY: the block is live and ours.
        unsafe { sys::free(self.0.as_ptr().cast()) }
    }
}

fn exchange(slot: usize, block: *mut usize) -> Option<Block> {
    NonNull::new(POOL[slot].swap(block, Ordering::AcqRel)).map(Block)
}

pub fn free_pool() {
    (0..POOL.len()).for_each(|slot| drop(exchange(slot, ptr::null_mut())));
}

/// Runs `work` on a stack that has a frame for each bit of `path` below the highest.
#[inline(never)]
pub fn descend(path: u32, work: &mut dyn FnMut()) {
    if path <= 1 {
        work();
    } else if path & 1 == 0 {
        descend(path >> 1, work);
        black_box(0u8);
    } else {
        descend(path >> 1, work);
        black_box(1u64);
    }
}

/// Runs `work` on one of a few stacks that all threads share, or on one of thousands.
fn anywhere(rng: &mut Rng, work: impl Fn(&mut Rng)) {
    let bits = rng.u32(1..12);
    descend(rng.u32(..1 << bits), &mut || work(rng));
}

pub fn allocate(rng: &mut Rng) {
    for _ in 0..16 {
        anywhere(rng, |rng| Block::any(rng).share(rng));
        anywhere(rng, |rng| drop(Block::any(rng)));
    }
}

pub fn reallocate(rng: &mut Rng) {
    for _ in 0..16 {
        anywhere(rng, |rng| {
            let block = exchange(rng.usize(..POOL.len()), ptr::null_mut());
            let block = block.unwrap_or_else(|| Block::any(rng));
            block.resize(rng).resize(rng).share(rng);
        });
    }
}

pub fn free(rng: &mut Rng) {
    let from = rng.usize(..POOL.len() - 64);
    (from..from + 64).for_each(|slot| drop(exchange(slot, ptr::null_mut())));
}

/// Allocates under named frames, labels and a script's stack.
pub fn frames(rng: &mut Rng) {
    let frame = Frame::new(&format!("frame {}", rng.u16(..500)));
    let label = Label::new("tenant", &rng.u8(..20).to_string());
    frame.scope(|| {
        label.scope(|| match rng.u8(..3) {
            0 => allocate(rng),
            1 => Context::current().scope(|| allocate(rng)),
            _ => script::enter(|| {
                // The label that marks a block has to fit.
                for line in 0..rng.u32(..120) {
                    script::push(Frame::with_location("script", "stress.lua", line)).unwrap();
                }
                script::pop().unwrap();
                allocate(rng);
            }),
        });
    });
}
