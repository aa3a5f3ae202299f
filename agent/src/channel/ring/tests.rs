use std::thread;

use super::reader::Reader;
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
        let (mut next, mut place) = ([0; 4], Reader::default());
        while next != [RECORDS; 4] {
            let mut read = Vec::new();
            let keep = |rank, slot, words: &[u64]| read.push((rank, slot, words.to_vec()));
            place.drain(&reader, |_| false, keep);
            read.sort();
            for (_, slot, words) in read {
                let expected = (next[slot]..).take(length(slot, next[slot]));
                assert!(words.into_iter().eq(expected));
                next[slot] += 1;
            }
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
    Reader::default().drain(&reader, |_| false, |_, _, _| read += 1);
    assert_eq!((read, fill(false)), (samples + frees, samples));
}

/// The first word of each record that can be read, by rank. The process in slot 7 may have ended.
fn firsts(place: &mut Reader, ring: &Ring, has_ended: bool) -> Vec<u64> {
    let mut read = Vec::new();
    let keep = |rank, _, words: &[u64]| read.push((rank, words[0]));
    place.drain(ring, |slot| has_ended && slot == 7, keep);
    read.sort_unstable();
    read.into_iter().map(|it| it.1).collect()
}

#[test]
fn an_unfinished_record_is_passed_by_and_read_later() {
    let ((writer, reader), mut place) = (pair(), Reader::default());
    let in_mid_record = std::iter::repeat_with(|| {
        assert!(writer.push(1, true, 1, 2..));
        assert!(
            writer
                .overflow()
                .insert(overflow::Part::Live, 1, 0, [3; 15])
        );
        assert_eq!(firsts(&mut place, &reader, false), [2, 3]);
        1
    });
    assert!(writer.push(7, true, 1, in_mid_record) && writer.push(7, true, 1, 4..));
    assert_eq!(firsts(&mut place, &reader, false), [1, 4]);
    assert_eq!(reader.shared().tail.load(Relaxed), 3);
}

#[test]
fn an_unfinished_record_holds_the_room_until_its_writer_has_ended() {
    let ((writer, reader), mut place) = (pair(), Reader::default());
    let fill = || (0..).take_while(|_| writer.push(0, false, 1, 0..)).count();
    writer.claim(7, 3, writer.cells).unwrap();
    assert!(firsts(&mut place, &reader, false).is_empty() && !place.is_stuck(&reader));
    let samples = fill();
    assert_eq!(firsts(&mut place, &reader, false).len(), samples);
    assert!(place.is_stuck(&reader) && fill() == 0);
    assert!(firsts(&mut place, &reader, true).is_empty() && !place.is_stuck(&reader));
    assert_eq!(fill(), samples + 3);
    assert_eq!(firsts(&mut place, &reader, false).len(), samples + 3);
}

#[test]
fn a_claim_whose_writer_died_before_it_moved_the_head_is_dropped() {
    let ((writer, reader), mut place) = (pair(), Reader::default());
    writer.claim(7, 3, writer.cells).unwrap();
    writer.shared().head.store(0, Relaxed);
    assert!(firsts(&mut place, &reader, true).is_empty() && writer.push(7, true, 1, 42..));
    assert_eq!(firsts(&mut place, &reader, false), [42]);
    assert_eq!(reader.shared().tail.load(Relaxed), 4);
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
        Reader::default().drain(
            &reader,
            |slot| slot % 2 == 0,
            |_, _, words| assert!(words.len() <= LONGEST),
        );
    }
}
