use hashbrown::HashSet;
use jemalloc_profile::Column::{self, AllocSpace, InuseSpace};
use jemalloc_profile::{Counts, NAMED_FRAMES};

use super::totals::SITES;
use super::*;
use crate::assemble::{Assembler, Legend};
use crate::event::Identity;
use crate::source::{Measure, Stack};

fn running() -> Arc<Identity> {
    let pid = 1.into();
    Arc::new(Identity {
        pid,
        ..Identity::default()
    })
}

fn assembler() -> Assembler {
    let legend = Legend {
        addresses: NAMED_FRAMES,
        look_up: Box::new(|_| None),
    };
    Assembler::new(legend).unwrap()
}

fn alloc(book: &mut Book, process: ProcessId, time: u64, id: u64, size: u64, frame: u64) {
    let allocation = Allocation {
        usable: size,
        weight: 1.0,
        thread: id % 3,
        ..Allocation::default()
    };
    let event = Event::Alloc {
        id,
        allocation,
        stack: &[frame],
    };
    book.apply(process, time, event).unwrap();
}

/// A column's value for each leaf.
fn by_leaf(
    snapshot: Result<Snapshot<crate::source::ThreadSums>>,
    out: &mut Assembler,
    column: Column,
) -> HashMap<u64, u64> {
    let mut sums = HashMap::new();
    let mut add = |_: &mut Assembler, stack: &Stack<'_>| {
        let threads: Counts = stack.threads.iter().map(|it| it.live.inuse()).sum();
        *sums.entry(stack.frames[0]).or_default() += (stack.counts + threads)[column].value as u64;
        Ok(())
    };
    snapshot.unwrap().give_stacks(out, &mut add).unwrap();
    sums
}

fn bytes_in<Row>(snapshot: Result<Snapshot<Row>>, sums: fn(&Row) -> Sums) -> u64 {
    let mut all = Sums::default();
    let mut add = |_: &mut Assembler, _, row: &Row| {
        all += sums(row);
        Ok(())
    };
    (snapshot.unwrap().give_rows(&mut assembler(), &mut add)).unwrap();
    all.bytes.value as u64
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Block {
    id: u64,
    serial: u64,
    size: u64,
}

#[derive(Clone)]
struct Model {
    process: ProcessId,
    /// A child inherits this, so its ids repeat its parent's later ones.
    next_id: u64,
    blocks: Vec<Block>,
}

/// The model copies a process's objects at a fork, and counts the distinct ones.
#[test]
fn random_trees_agree_with_a_model_that_copies() {
    let out = &mut assembler();
    let mut sum = |book: &mut Book, measure, unfreed, column| -> u64 {
        let snapshot = book.copy_stacks(measure, unfreed);
        by_leaf(snapshot, out, column).values().sum()
    };
    for seed in 0..40 {
        let (mut random, book) = (fastrand::Rng::with_seed(seed), &mut Book::for_run(0));
        let window = book.open_window(0);
        book.apply(1, 0, Event::Start(Some(running()))).unwrap();
        let mut models = vec![Model {
            process: 1,
            next_id: 0,
            blocks: Vec::new(),
        }];
        let (mut peak, mut total) = (0, 0);
        for serial in 2..400 {
            let (at, alone) = (random.usize(..models.len()), models.len() == 1);
            let model = &mut models[at];
            match random.u8(..20) {
                0..2 => {
                    let (child, identity) = (serial, running());
                    let fork = Event::Fork { child, identity };
                    book.apply(model.process, serial, fork).unwrap();
                    let mut copy = model.clone();
                    copy.process = child;
                    models.push(copy);
                }
                2..4 if !alone => {
                    let ended = models.swap_remove(at).process;
                    book.apply(ended, serial, Event::End).unwrap();
                }
                4..12 if !model.blocks.is_empty() => {
                    let id = (model.blocks.swap_remove(random.usize(..model.blocks.len()))).id;
                    (book.apply(model.process, serial, Event::Free { id })).unwrap();
                }
                _ => {
                    let (id, size) = (model.next_id, random.u64(1..1000));
                    (model.next_id, total) = (id + 1, total + size);
                    model.blocks.push(Block { id, serial, size });
                    if random.u8(..30) == 0 {
                        book.sum_up_small_sites();
                    }
                    alloc(book, model.process, serial, id, size, size % 7);
                }
            }
            let distinct: HashSet<_> = models.iter().flat_map(|model| &model.blocks).collect();
            let live = distinct.iter().map(|block| block.size).sum();
            peak = peak.max(live);
            for (measure, truth) in [(Measure::Live, live), (Measure::Peak, peak)] {
                let found = sum(book, measure, Unfreed::Gone, InuseSpace);
                assert_eq!(found, truth, "seed {seed}");
            }
        }
        assert_eq!(sum(book, Measure::Heap, Unfreed::Gone, AllocSpace), total);
        assert_eq!(bytes_in(book.copy_window(window), |it| it.sums), total);
        let left = bytes_in(book.copy_objects(&|_| Some(0), 0, Unfreed::Live), |it| {
            it.sums
        });
        for measure in [Measure::Heap, Measure::HeapByThread] {
            assert_eq!(sum(book, measure, Unfreed::Live, InuseSpace), left);
        }
        for model in models {
            book.apply(model.process, 0, Event::End).unwrap();
        }
        assert!(book.processes.is_empty() && book.live.is_empty());
    }
}

#[test]
fn a_late_heavy_site_is_shown_and_no_total_moves() {
    const OTHER: u64 = 0;
    const HEAVY: u64 = 1;
    const CROWD: u64 = SITES as u64 / 3;
    let mut book = Book::for_run(OTHER);
    book.apply(1, 0, Event::Start(Some(running()))).unwrap();
    let mut before = HashMap::new();
    for round in 1..=4 {
        let crowd = (round * CROWD..(round + 1) * CROWD).map(|stack| (stack, 100));
        let heavy = std::iter::repeat_n((HEAVY, 1 << 20), if round == 4 { 4000 } else { 0 });
        let mut allocated = 0;
        for (stack, size) in crowd.chain(heavy) {
            alloc(&mut book, 1, 0, 0, size, stack);
            book.apply(1, 0, Event::Free { id: 0 }).unwrap();
            allocated += size;
        }
        assert_eq!(book.totals_are_full(), round > 1);
        let snapshot = book.copy_stacks(Measure::Heap, Unfreed::Gone);
        let now = by_leaf(snapshot, &mut assembler(), AllocSpace);
        // A scraper counts what has risen, and drops what has fallen.
        let rise =
            |(stack, &bytes): (_, &u64)| bytes.saturating_sub(*before.get(stack).unwrap_or(&0));
        let risen: u64 = now.iter().map(rise).sum();
        assert_eq!(risen, allocated, "round {round}");
        assert!(book.sites.len() <= SITES * 5 / 4);
        before = now;
    }
    assert_eq!(before[&HEAVY], 4000 << 20);
    assert_eq!(before.values().sum::<u64>(), 4 * CROWD * 100 + (4000 << 20));
}

#[test]
fn a_full_window_counts_later_samples_as_live_and_keeps_its_total() {
    let mut book = Book::for_window(0, 1);
    let window = book.open_window(0);
    book.apply(1, 0, Event::Start(None)).unwrap();
    (0..FOLLOWED + 5).for_each(|id| alloc(&mut book, 1, 0, id, 8, 1));
    (0..FOLLOWED + 5).for_each(|id| book.apply(1, 0, Event::Free { id }).unwrap());
    let live = |it: &crate::source::Cohort| match it.fate {
        Fate::Live => it.sums,
        _ => Sums::default(),
    };
    assert_eq!(book.unfollowed(), 5);
    assert_eq!(bytes_in(book.copy_window(window), live), 5 * 8);
    let all = bytes_in(book.copy_window(window), |it| it.sums);
    assert_eq!(all, (FOLLOWED + 5) * 8);
}

#[test]
fn the_sites_of_heirs_that_never_allocate_are_summed_up_too() {
    let mut book = Book::for_run(0);
    book.apply(1, 0, Event::Start(Some(running()))).unwrap();
    book.totals.next_cut = 100;
    for child in 2..102 {
        let (id, identity) = (child, running());
        alloc(&mut book, 1, 0, id, 8, 1);
        book.apply(1, 0, Event::Fork { child, identity }).unwrap();
        book.apply(1, 0, Event::Free { id }).unwrap();
        book.apply(child, 0, Event::End).unwrap();
    }
    assert!(book.sites.len() < 60, "{}", book.sites.len());
}

#[test]
fn a_window_has_an_object_where_it_was_allocated_whoever_holds_it() {
    let mut book = Book::for_run(0);
    let (window, child, identity) = (book.open_window(0), 2, running());
    book.apply(1, 0, Event::Start(Some(running()))).unwrap();
    alloc(&mut book, 1, 0, 0, 8, 1);
    alloc(&mut book, 1, 0, 1, 8, 1);
    book.apply(1, 0, Event::Fork { child, identity }).unwrap();
    for (process, id) in [(1, 0), (1, 1), (child, 0)] {
        book.apply(process, 0, Event::Free { id }).unwrap();
    }
    let rows = book.copy_window(window).unwrap().rows;
    let processes: Vec<_> = rows.iter().map(|row| book.sites[&row.0].process).collect();
    assert_eq!(processes, [1, 1]);
}
