use std::thread;

use super::*;

fn pair() -> (Ring, Ring) {
    let (writer, file) = Ring::create().unwrap();
    (writer, Ring::map(&file).unwrap())
}

#[test]
fn every_record_of_every_writer_arrives_whole_and_in_order() {
    const RECORDS: u64 = 50_000;
    let (writer, reader) = pair();
    let length =
        |slot: usize, number: u64| fastrand::Rng::with_seed(number + slot as u64).usize(1..200);
    thread::scope(|scope| {
        for slot in 0..4 {
            let writer = &writer;
            scope.spawn(move || {
                for number in 0..RECORDS {
                    while !writer.push(slot, slot % 2 == 0, length(slot, number), number..) {
                        thread::yield_now();
                    }
                }
            });
        }
        let mut next = [0; 4];
        while next != [RECORDS; 4] {
            reader.drain(
                |_| false,
                |_, slot, words| {
                    let expected = (next[slot]..).take(length(slot, next[slot]));
                    assert!(words.iter().copied().eq(expected));
                    next[slot] += 1;
                },
            );
        }
    });
    assert!(reader.shared().tail.load(Relaxed) > 3 * reader.cells);
}

#[test]
fn a_full_ring_loses_samples_before_frees() {
    let (writer, reader) = pair();
    let fill = |vital| (0..).take_while(|_| writer.push(0, vital, 1, 0..)).count();
    let (samples, frees) = (fill(false), fill(true));
    assert!(frees > samples / 4);
    let mut read = 0;
    assert!(reader.drain(|_| false, |_, _, _| read += 1));
    assert_eq!((read, fill(false)), (samples + frees, samples));
}

#[test]
fn a_record_that_its_writer_never_finished_is_skipped_once_it_has_ended() {
    let (writer, reader) = pair();
    writer.claim(7, 3, writer.cells).unwrap();
    assert!(writer.push(1, true, 1, 42..));
    let mut read = Vec::new();
    assert!(!reader.drain(|_| false, |_, _, words| read.push(words[0])));
    assert!(reader.drain(|slot| slot == 7, |_, _, words| read.push(words[0])));
    assert_eq!(read, [42]);
}

#[test]
fn the_kernel_marks_the_slot_of_a_thread_that_has_ended() {
    let (writer, reader) = pair();
    let late = writer.claim_slot().unwrap();
    reader.release_slot(late.slot);
    let claim @ Claim { slot, .. } = writer.claim_slot().unwrap();
    assert!(slot == late.slot && !writer.occupy(late));
    assert_eq!(reader.life(slot), Life::Unborn);
    let occupy = move || {
        assert!(writer.occupy(claim));
        assert_eq!(writer.life(slot), Life::Alive);
        writer
    };
    let writer = thread::spawn(occupy).join().unwrap();
    assert_eq!(reader.life(slot), Life::Ended);
    reader.release_slot(slot);
    assert_eq!(writer.claim_slot().unwrap().slot, slot);
}

#[test]
fn damaged_memory_neither_hangs_nor_crashes_either_side() {
    let (writer, reader) = pair();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let start = [random.u64(..), u64::MAX - random.u64(..9), 0][random.usize(..3)];
        writer.shared().tail.store(start, Relaxed);
        (writer.shared().head).store(start.wrapping_add(random.u64(..99)), Relaxed);
        for position in (0..99).map(|cell| start.wrapping_add(cell)) {
            let state = State::free(writer.lap(position)).0 | random.u32(..) >> random.u32(12..32);
            writer.state(position).store(state, Relaxed);
            writer.word(position, 0).store(random.u64(..), Relaxed);
        }
        writer.push(0, true, 100, 0..);
        reader.drain(
            |slot| slot % 2 == 0,
            |_, _, words| assert!(words.len() <= LONGEST),
        );
    }
}
