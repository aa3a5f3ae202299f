//! Every way to look at the profile, each with what must hold whatever the other threads do.

use std::collections::HashSet;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use fastrand::Rng;
use jemalloc_prof::{Churn, Column, Error, EventKind, Events, Label, Leaks, Profile};

use crate::check::{check, check_event, check_text, unsampled};
use crate::heap::{self, Block};
use crate::{control, raw};

pub static WITNESSED: AtomicU64 = AtomicU64::new(0);

pub fn dump(_: &mut Rng) {
    check_text(&jemalloc_prof::dump().unwrap());
}

pub fn dump_into(rng: &mut Rng) {
    let mut buffer = vec![0; 1 << rng.u32(..21)];
    match jemalloc_prof::dump_into(&mut buffer) {
        Ok(len) => check_text(&buffer[..len]),
        Err(Error::BufferTooSmall { needed }) => assert!(needed > buffer.len()),
        Err(error) => panic!("{error}"),
    }
}

/// Allocates, dumps, resets or fails in the middle of a dump.
struct Meddler<'a>(&'a mut Rng);

impl Write for Meddler<'_> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        match self.0.u8(..64) {
            0 => control::reset(self.0),
            1..4 => drop(jemalloc_prof::dump().unwrap()),
            4..8 => return Err(io::ErrorKind::BrokenPipe.into()),
            _ => heap::allocate(self.0),
        }
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn dump_to(rng: &mut Rng) {
    let result = jemalloc_prof::dump_to(Meddler(rng));
    assert!(
        matches!(result, Ok(1..) | Err(Error::Writer(_))),
        "{result:?}"
    );
}

pub fn stock_dump(_: &mut Rng) {
    assert_eq!(raw::stock_dump(), 0);
}

pub fn snapshot(_: &mut Rng) {
    check(&jemalloc_prof::snapshot().unwrap());
}

pub fn pprof(_: &mut Rng) {
    let pprof = jemalloc_prof::pprof().unwrap();
    unsampled(|| check(&Profile::parse(&pprof).unwrap()));
}

pub fn peak(_: &mut Rng) {
    match jemalloc_prof::peak() {
        Err(Error::PeakOff) => {}
        peak => check(&peak.unwrap()),
    }
}

pub fn leaks(_: &mut Rng) {
    check(&Leaks::new().profile().unwrap());
}

pub fn churn(rng: &mut Rng) {
    let churn = Churn::start().unwrap();
    heap::reallocate(rng);
    check(&churn.finish().unwrap());
}

pub fn status(_: &mut Rng) {
    let status = jemalloc_prof::status();
    let figures = [status.stacks, status.record_bytes, status.padding_bytes];
    assert!(
        status.available && figures.iter().all(|&n| n < 1 << 40),
        "{status}"
    );
    jemalloc_prof::stats().unwrap();
}

/// No object is announced twice, and none after its free.
pub fn events(rng: &mut Rng) {
    let mut events = Events::subscribe(1 << rng.u32(10..20)).unwrap();
    heap::reallocate(rng);
    unsampled(|| {
        let (mut seen, mut freed) = (HashSet::new(), HashSet::new());
        for _ in 0..2000 {
            let Some(event) = events.try_recv() else {
                break;
            };
            check_event(&event);
            let is_new = seen.insert(event.id());
            match event.kind() {
                EventKind::Alloc => assert!(is_new, "{event:?}"),
                _ => assert!(freed.insert(event.id()), "{event:?}"),
            }
        }
    });
}

/// One thread's allocations are counted exactly.
pub fn track(rng: &mut Rng) {
    let count = rng.u64(1..20);
    let work = || (0..count).for_each(|_| drop(std::hint::black_box(Box::new([0u8; 64]))));
    if let Some(result) = control::undisturbed(|| jemalloc_prof::testing::track(work)) {
        let usage = result.unwrap().1;
        assert_eq!((usage.allocations(), usage.bytes()), (count, 64 * count));
    }
}

/// Objects that are live all through a snapshot are in it exactly once, though it is taken in steps
/// while the tables change.
pub fn witness(rng: &mut Rng) {
    const SIZE: usize = 256;
    static TAKEN: AtomicU64 = AtomicU64::new(0);
    // A value of the label that no other thread is using.
    let Some(bit) = (0..64).find(|bit| TAKEN.fetch_or(1 << bit, Ordering::AcqRel) >> bit & 1 == 0)
    else {
        return;
    };
    let name = bit.to_string();
    let (label, count) = (Label::new("witness", &name), rng.usize(1..100));
    let mut blocks = Vec::with_capacity(count);
    // The thread may allocate when it first uses a name.
    drop(Block::of(SIZE));
    let profile = control::undisturbed(|| {
        for _ in 0..count {
            heap::descend(rng.u32(..256), &mut || {
                blocks.push(raw::sampling_all(|| label.scope(|| Block::of(SIZE))));
            });
        }
        match rng.u8(..8) {
            0 => Leaks::new().profile().unwrap(),
            _ => jemalloc_prof::snapshot().unwrap(),
        }
    });
    if let Some(profile) = profile {
        let ours = profile.samples();
        let ours = ours.filter(|sample| sample.label("witness") == Some(&name));
        let bytes = ours.map(|sample| sample.counts()[Column::InuseSpace].value);
        assert_eq!(bytes.sum::<f64>(), (count * SIZE) as f64);
        WITNESSED.fetch_add(1, Ordering::Relaxed);
    }
    drop(blocks);
    TAKEN.fetch_and(!(1 << bit), Ordering::AcqRel);
}
