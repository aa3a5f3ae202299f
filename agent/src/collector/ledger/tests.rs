use jemalloc_prof::Column::{self, AllocSpace, InuseSpace};

use super::*;

fn running() -> Arc<Identity> {
    Arc::new(Identity {
        pid: 1.into(),
        ..Identity::default()
    })
}

fn sum(rows: Vec<Row>, column: Column) -> u64 {
    rows.iter().map(|row| row.counts[column].value).sum::<f64>() as u64
}

/// The model copies a process's objects at a fork, and counts the distinct ones.
#[test]
fn random_trees_agree_with_a_model_that_copies() {
    for seed in 0..40 {
        let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::new(0));
        let window = ledger.open_window(0);
        // Each with its next id, which a child inherits, and its objects: id, serial and size.
        let mut model = vec![(ledger.add_process(running(), None), 0, Vec::new())];
        let (mut peak, mut total) = (0, 0);
        for serial in 0..400 {
            let at = random.usize(..model.len());
            let alone = model.len() == 1;
            let (process, next_id, objects) = &mut model[at];
            match random.u8(..20) {
                0..2 => {
                    let child = (
                        ledger.add_process(running(), Some(*process)),
                        *next_id,
                        objects.clone(),
                    );
                    model.push(child);
                }
                2..4 if !alone => ledger.end(model.swap_remove(at).0, serial),
                4..12 if !objects.is_empty() => {
                    let (id, _, _) = objects.swap_remove(random.usize(..objects.len()));
                    ledger.free(*process, id, serial);
                }
                _ => {
                    let size = random.u64(1..1000);
                    (*next_id, total) = (*next_id + 1, total + size);
                    objects.push((*next_id, serial, size));
                    if random.u8(..30) == 0 {
                        ledger.sum_up_small_sites();
                    }
                    ledger.alloc(
                        *process,
                        *next_id,
                        (size, 1.0, 0),
                        [size % 7].into(),
                        serial,
                    );
                }
            }
            let distinct: HashSet<_> = model.iter().flat_map(|process| &process.2).collect();
            let live = distinct.iter().map(|object| object.2).sum();
            peak = peak.max(live);
            assert_eq!(sum(ledger.heap(false), InuseSpace), live, "seed {seed}");
            assert_eq!(sum(ledger.peak(), InuseSpace), peak, "seed {seed}");
        }
        assert_eq!(sum(ledger.heap(false), AllocSpace), total);
        assert_eq!(sum(ledger.churn(window), AllocSpace), total);
        let left = sum(ledger.heap(true), InuseSpace);
        assert_eq!(sum(ledger.leaks(0..=u64::MAX, 0, true), InuseSpace), left);
        model.iter().for_each(|process| ledger.end(process.0, 0));
        assert!(ledger.processes.is_empty() && ledger.live.is_empty());
    }
}

#[test]
fn a_late_heavy_site_is_named_and_no_total_moves() {
    const OTHER: u64 = 0;
    const HEAVY: u64 = 1;
    const CROWD: u64 = 80_000;
    let mut ledger = Ledger::new(OTHER);
    let process = ledger.add_process(running(), None);
    let mut before = HashMap::new();
    for round in 1..=4 {
        let crowd = (round * CROWD..(round + 1) * CROWD).map(|stack| (stack, 100));
        let heavy = std::iter::repeat_n((HEAVY, 1 << 20), if round == 4 { 4000 } else { 0 });
        let mut allocated = 0;
        for (stack, size) in crowd.chain(heavy) {
            ledger.alloc(process, 0, (size, 1.0, 0), [stack].into(), 0);
            ledger.free(process, 0, 0);
            allocated += size;
        }
        ledger.name_totals();
        let total = |row: &Row| (row.frames[0], row.counts[AllocSpace].value as u64);
        let now: HashMap<_, _> = ledger.heap(false).iter().map(total).collect();
        // A scraper counts what has risen, and drops what has fallen.
        let rise =
            |(stack, &bytes): (_, &u64)| bytes.saturating_sub(*before.get(stack).unwrap_or(&0));
        assert_eq!(
            now.iter().map(rise).sum::<u64>(),
            allocated,
            "round {round}"
        );
        assert!(ledger.sites.len() <= SITES * 5 / 4);
        before = now;
    }
    assert_eq!(before[&HEAVY], 4000 << 20);
    assert_eq!(before.values().sum::<u64>(), 4 * CROWD * 100 + (4000 << 20));
}
