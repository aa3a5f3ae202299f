//! The queue of events out of the allocator, bounded in bytes.
//!
//! Pushing never waits for the receiver and never calls Rust's global allocator, which may be
//! anything. A thread that vanishes in a fork costs at worst the item that it was pushing.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize, Ordering};

use jemalloc_prof_ledger::limits::Cap;
use jemalloc_sys_fork as sys;

const ALIGN: usize = 8;

/// An `H` and a run of `T`s in one block.
#[repr(C)]
struct Node<H, T> {
    next: *mut Self,
    len: usize,
    header: H,
    items: [T; 0],
}

impl<H, T> Node<H, T> {
    fn size(len: usize) -> usize {
        size_of::<Self>() + len * size_of::<T>()
    }
}

pub(crate) struct Queue<H, T> {
    /// The newest first.
    head: AtomicPtr<Node<H, T>>,
    /// Counts an item from before it is pushed until it is dropped.
    bytes: AtomicUsize,
    capacity: AtomicUsize,
    dropped: AtomicU64,
}

impl<H: Send, T: Copy + Send> Queue<H, T> {
    /// A queue with no capacity yet.
    pub(crate) const fn new() -> Self {
        Self {
            head: AtomicPtr::new(ptr::null_mut()),
            bytes: AtomicUsize::new(0),
            capacity: AtomicUsize::new(0),
            dropped: AtomicU64::new(0),
        }
    }

    pub(crate) fn set_capacity(&self, bytes: usize) {
        self.capacity.store(bytes, Ordering::SeqCst);
    }

    /// The bytes in use, and the most that may be.
    pub(crate) fn fill(&self) -> (usize, usize) {
        let load = |bytes: &AtomicUsize| bytes.load(Ordering::Relaxed);
        (load(&self.bytes), load(&self.capacity))
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Ordering::Relaxed)
    }

    fn count_dropped(&self) {
        self.dropped.fetch_add(1, Ordering::Relaxed);
        Cap::Events.count(1);
    }

    /// Copies an item in, or counts it as dropped.
    pub(crate) fn push(&self, header: H, items: &[T]) {
        let capacity = self.capacity.load(Ordering::SeqCst);
        let size = Node::<H, T>::size(items.len());
        let reserve = |bytes: usize| bytes.checked_add(size).filter(|&sum| sum <= capacity);
        let reserved = self
            .bytes
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, reserve);
        if reserved.is_err() {
            return self.count_dropped();
        }
        const { assert!(align_of::<Node<H, T>>() <= ALIGN) };
        // SAFETY: the size is not zero.
        let node = unsafe { sys::mallocx(size, sys::MALLOCX_ALIGN(ALIGN)) }.cast::<Node<H, T>>();
        if node.is_null() {
            self.bytes.fetch_sub(size, Ordering::SeqCst);
            return self.count_dropped();
        }
        // SAFETY: the block has room for the node and its items, and is ours until it is linked.
        unsafe {
            node.write(Node {
                next: ptr::null_mut(),
                len: items.len(),
                header,
                items: [],
            });
            let start = (&raw mut (*node).items).cast::<T>();
            start.copy_from_nonoverlapping(items.as_ptr(), items.len());
            let link = |head| {
                (*node).next = head;
                Some(node)
            };
            let _ = self
                .head
                .fetch_update(Ordering::Release, Ordering::Relaxed, link);
        }
    }
}

/// Takes a queue's items, oldest first.
pub(crate) struct Receiver<H: 'static, T: 'static> {
    queue: &'static Queue<H, T>,
    /// Taken from the queue, and turned round.
    oldest: *mut Node<H, T>,
}

// SAFETY: it owns its nodes, and they hold only `H`s and `T`s.
unsafe impl<H: Send, T: Send> Send for Receiver<H, T> {}
// SAFETY: `&Receiver` gives access to nothing.
unsafe impl<H, T> Sync for Receiver<H, T> {}

impl<H, T> Receiver<H, T> {
    pub(crate) fn new(queue: &'static Queue<H, T>) -> Self {
        Self {
            queue,
            oldest: ptr::null_mut(),
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Item<H, T>> {
        if self.oldest.is_null() {
            let mut node = self.queue.head.swap(ptr::null_mut(), Ordering::Acquire);
            while !node.is_null() {
                // SAFETY: the swap made the whole list ours.
                let next = unsafe { ptr::replace(&raw mut (*node).next, self.oldest) };
                (self.oldest, node) = (node, next);
            }
        }
        let node = NonNull::new(self.oldest)?;
        // SAFETY: the node is ours.
        self.oldest = unsafe { node.as_ref().next };
        Some(Item {
            node,
            bytes: &self.queue.bytes,
            _owns: PhantomData,
        })
    }
}

impl<H, T> Drop for Receiver<H, T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

/// One item. It counts against the queue's capacity until it is dropped.
pub(crate) struct Item<H, T> {
    node: NonNull<Node<H, T>>,
    bytes: &'static AtomicUsize,
    _owns: PhantomData<(H, T)>,
}

// SAFETY: it owns its node, as a `Box` would.
unsafe impl<H: Send, T: Send> Send for Item<H, T> {}
// SAFETY: likewise.
unsafe impl<H: Sync, T: Sync> Sync for Item<H, T> {}

impl<H, T> Item<H, T> {
    pub(crate) fn header(&self) -> &H {
        // SAFETY: the node is ours, and was filled before it was pushed.
        unsafe { &self.node.as_ref().header }
    }

    pub(crate) fn items(&self) -> &[T] {
        let node = self.node.as_ptr();
        // SAFETY: likewise, and `len` items follow it in the same block.
        unsafe { slice::from_raw_parts((&raw const (*node).items).cast(), (*node).len) }
    }
}

impl<H, T> Drop for Item<H, T> {
    fn drop(&mut self) {
        let size = Node::<H, T>::size(self.items().len());
        // SAFETY: the block was made with this size, and nothing else points to it.
        unsafe {
            self.node.drop_in_place();
            sys::sdallocx(self.node.as_ptr().cast(), size, sys::MALLOCX_ALIGN(ALIGN));
        }
        self.bytes.fetch_sub(size, Ordering::SeqCst);
    }
}
