//! Dumps as text, into the caller's memory.

mod common;

use std::alloc::{GlobalAlloc, Layout};
use std::hint::black_box;
use std::io::{self, Write};
use std::panic::catch_unwind;
use std::thread;

use common::{MIB, assert_estimates, isolated};
use jemalloc_prof::{Column, Error, Frame, Jemalloc, Profile, dump, dump_into, dump_to};

#[global_allocator]
static ALLOC: Jemalloc = Jemalloc;

fn live_bytes(text: &[u8]) -> jemalloc_prof::Estimate {
    Profile::parse(text).unwrap().total()[Column::InuseSpace]
}

/// One block on each of `stacks` distinct stacks.
fn spread(stacks: usize) -> Vec<Vec<u8>> {
    let frames = (0..stacks).map(|at| Frame::new(&at.to_string()));
    frames
        .map(|frame| frame.scope(|| Vec::with_capacity(64)))
        .collect()
}

fn count_stacks(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| byte == b'@').count()
}

struct Calls<F>(F);

impl<F: FnMut(&[u8]) -> io::Result<()>> Write for Calls<F> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        self.0(text).map(|()| text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn all_three_forms_show_the_heap_with_no_set_up() {
    isolated("", || {
        let heap: Vec<Vec<u8>> = (0..256).map(|_| Vec::with_capacity(MIB)).collect();
        let mut buffer = vec![0; 1 << 17];
        let len = dump_into(&mut buffer).unwrap();
        let mut streamed = Vec::new();
        assert_eq!(dump_to(&mut streamed).unwrap(), streamed.len() as u64);

        for text in [&buffer[..len], &streamed, &dump().unwrap()] {
            assert!(text.starts_with(b"heap_v2/524288\n"));
            let maps = String::from_utf8_lossy(text);
            let exe = std::env::current_exe().unwrap();
            let maps = maps.split_once("\nMAPPED_LIBRARIES:\n").unwrap().1;
            assert!(maps.contains(exe.to_str().unwrap()));
            assert_estimates(live_bytes(text), 256 * MIB);
        }
        black_box(heap);
    });
}

#[test]
fn a_small_buffer_is_told_the_size() {
    for size in [0, 10] {
        let error = dump_into(&mut vec![0; size]).unwrap_err();
        let Error::BufferTooSmall { needed } = error else {
            panic!("{error}");
        };
        assert!(error.to_string().contains(&needed.to_string()));
        assert!(dump_into(&mut vec![0; 2 * needed + MIB]).unwrap() > 10);
    }
}

#[test]
fn a_writers_error_or_panic_reaches_the_caller() {
    let refusing = Calls(|_: &[u8]| Err(io::ErrorKind::BrokenPipe.into()));
    let error = dump_to(refusing).unwrap_err();
    assert!(matches!(&error, Error::Writer(source) if source.kind() == io::ErrorKind::BrokenPipe));

    // Nothing is written before the flush.
    let full = io::BufWriter::with_capacity(16 * MIB, &mut [][..]);
    assert!(matches!(dump_to(full), Err(Error::Writer(_))));

    let panicking = || dump_to(Calls(|_: &[u8]| std::panic::resume_unwind(Box::new(7u8))));
    assert_eq!(
        catch_unwind(panicking).unwrap_err().downcast_ref(),
        Some(&7u8)
    );

    assert!(dump().unwrap().starts_with(b"heap_v2/"));
    assert!(jemalloc_prof::thread_sampling().unwrap());
}

#[test]
fn a_writer_may_free_dump_and_wait_for_other_threads() {
    isolated("lg_prof_sample:0", || {
        let mut heap = Some(spread(20_000));
        let mut outer = Vec::new();
        let len = dump_to(Calls(|text: &[u8]| {
            if let Some(heap) = heap.take() {
                thread::spawn(|| drop(spread(5_000))).join().unwrap();
                drop(heap);
                assert!(count_stacks(&dump().unwrap()) < 1_000);
            }
            outer.write_all(text)
        }));
        assert!(len.unwrap() > 4 * MIB as u64);
        assert!(count_stacks(&outer) > 20_000);
    });
}

#[test]
fn threads_and_forked_children_dump_at_once() {
    isolated("lg_prof_sample:0", || {
        let heap = spread(3_000);
        let whole = || count_stacks(&dump().unwrap()) > 3_000;
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| assert!((0..10).all(|_| whole())));
            }
            for _ in 0..10 {
                assert!(common::forked(|| assert!(whole())));
            }
        });
        black_box(heap);
    });
}

#[test]
fn the_allocator_keeps_alignment_zeros_and_contents() {
    isolated("lg_prof_sample:14", || {
        let mut random = fastrand::Rng::with_seed(2);
        let mut size = || 1 + (random.usize(..MIB) >> random.u32(..20));
        for round in 0..2_000 {
            let (size, new_size, align) = (size(), size(), 1 << (round % 15));
            let layout = Layout::from_size_align(size, align).unwrap();
            // SAFETY: no size is zero, and each block is used within the layout that it has.
            unsafe {
                let block = ALLOC.alloc_zeroed(layout);
                assert_eq!(
                    (block.addr() % align, *block, *block.add(size - 1)),
                    (0, 0, 0)
                );
                block.write_bytes(7, size);
                let block = ALLOC.realloc(block, layout, new_size);
                let last = *block.add(size.min(new_size) - 1);
                assert_eq!((block.addr() % align, last), (0, 7));
                ALLOC.dealloc(block, Layout::from_size_align(new_size, align).unwrap());

                let block = ALLOC.alloc(layout);
                assert_eq!(block.addr() % align, 0);
                ALLOC.dealloc(block, layout);
            }
        }
    });
}
