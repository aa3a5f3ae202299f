use std::future::Future;
use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use jemalloc_prof::testing::{track, track_threads};
use jemalloc_prof::{Error, Frame, Label};
use worker::jemalloc;
use worker::measure::{repeat, time};
use worker::stacks::longest_wait_during;

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

fn dump(buffer: &mut Vec<u8>) -> usize {
    loop {
        match jemalloc_prof::dump_into(buffer) {
            Ok(len) => return len,
            Err(Error::BufferTooSmall { needed, .. }) => buffer.resize(needed + needed / 8, 0),
            Err(error) => panic!("{error}"),
        }
    }
}

fn stream() -> u64 {
    jemalloc_prof::dump_to(std::io::sink()).expect("a dump")
}

fn pprof() -> u64 {
    jemalloc_prof::pprof().expect("a profile").len() as u64
}

fn fragmentation() -> u64 {
    let profile = jemalloc_prof::fragmentation().expect("a profile");
    profile.samples().len() as u64
}

/// Adds this many MiB of slabs, half full.
fn fragment(mib: u64) -> Vec<u64> {
    let objects: Vec<_> = (0..mib << 12).map(|_| Box::new([1u8; 256])).collect();
    objects.into_iter().step_by(2).for_each(std::mem::forget);
    vec![mib]
}

/// The time of `count` calls, and the bytes that they allocate.
fn cost<T>(count: u64, work: impl FnMut() -> T) -> Vec<u64> {
    let before = jemalloc::thread_allocated();
    let elapsed = repeat(count, work);
    let allocated = jemalloc::thread_allocated() - before;
    vec![elapsed, allocated]
}

fn poll_cost(count: u64, future: impl Future) -> Vec<u64> {
    let mut future = pin!(future);
    let mut context = Context::from_waker(Waker::noop());
    cost(count, || {
        black_box(future.as_mut()).poll(&mut context).is_ready()
    })
}

fn main() {
    let mut buffer = Vec::new();
    let frame = Frame::new("GET /cart");
    let label = Label::new("tenant", "a");
    let pending = || std::future::poll_fn(|_| black_box(Poll::<()>::Pending));

    worker::serve(|command, args| {
        Some(match (command, args) {
            ("stream", &[count]) => vec![repeat(count, stream)],
            ("stream-once", []) => jemalloc::once(stream),
            ("stream-stall", &[count]) => {
                vec![(0..count).map(|_| longest_wait_during(stream)).sum()]
            }
            ("fragment", &[mib]) => fragment(mib),
            ("fragmentation", &[count]) => vec![repeat(count, fragmentation)],
            ("fragmentation-stall", &[count]) => {
                vec![(0..count).map(|_| longest_wait_during(fragmentation)).sum()]
            }
            ("track-boxes", &[count]) => {
                vec![time(|| track(|| worker::boxes(count)).expect("counts"))]
            }
            ("track-thread-boxes", &[count]) => {
                let work = || std::thread::spawn(move || worker::boxes(count)).join();
                vec![time(|| track_threads(work).expect("counts"))]
            }
            ("pprof", &[count]) => vec![repeat(count, pprof)],
            ("pause", []) => jemalloc::pause(),
            ("pprof-once", []) => jemalloc::once(pprof),
            ("call", &[count]) => cost(count, || black_box(())),
            ("frame-scope", &[count]) => cost(count, || black_box(frame).scope(|| black_box(()))),
            ("label-scope", &[count]) => cost(count, || black_box(label).scope(|| black_box(()))),
            ("poll", &[count]) => poll_cost(count, pending()),
            ("frame-poll", &[count]) => poll_cost(count, frame.instrument(pending())),
            ("label-poll", &[count]) => poll_cost(count, label.instrument(pending())),
            ("malloc-in-scope", &[count]) => {
                let work = || worker::measured(&mut || worker::malloc_and_free(count));
                vec![time(|| frame.scope(|| label.scope(work)))]
            }
            _ => return jemalloc::dump_command(command, args, &mut buffer, dump),
        })
    });
}
