//! A timeline stays with its stacks through files and filters, and a damaged one does no harm.

use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use jemalloc_profile::internal::report::Table;
use jemalloc_profile::internal::timeline::axis;
use jemalloc_profile::internal::why::{Explanation, screen};
use jemalloc_profile::{Builder, Column, Info, Key, NAMED_FRAMES, Profile};

use crate::mutation::{mutate, rounds};
use crate::support::{gunzip, live};

const POINTS: u64 = 30;

/// Over five minutes, `leak` gains a megabyte a second for one tenant, and nothing else changes.
fn leaking() -> Profile {
    let mut info = Info::default();
    info.sampling_since = Some(UNIX_EPOCH + Duration::from_secs(1000));
    info.time = Some(UNIX_EPOCH + Duration::from_secs(1300));
    info.sample_rate = 4096;
    let mut builder = Builder::new(info);
    let rows = [
        ("catalog", "a", 0.0),
        ("leak", "a", 0.0),
        ("leak", "b", 1e7),
    ];
    for (name, tenant, step) in rows {
        let address = NAMED_FRAMES.start + 8 * name.len() as u64;
        builder.named_frame(address, name, None, 0);
        let (stack, labels) = (
            builder.stack([address]),
            builder.labels([("tenant", tenant)]),
        );
        let row: Vec<_> = (1..=POINTS).map(|at| 5e7 + step * at as f32).collect();
        builder.add(stack, labels, None, live(row[row.len() - 1].into()));
        builder.add_row(stack, labels, &row).unwrap();
    }
    let mut profile = builder.finish();
    let axis = axis(&mut profile);
    axis.times = (1..=POINTS).map(|at| at * 10_000_000_000).collect();
    axis.heap = (1..=POINTS)
        .map(|at| 150_000_000 + at * 10_000_000)
        .collect();
    (axis.anonymous, axis.files) = (axis.heap.clone(), vec![1 << 20; POINTS as usize]);
    profile
}

fn headline(profile: &Profile) -> String {
    Explanation::new("", profile).headline()
}

#[test]
fn it_survives_a_file_and_follows_filters() {
    let mut profile = Profile::parse(&leaking().to_pprof()).unwrap();
    assert_eq!(axis(&mut profile), axis(&mut leaking()));
    let answer = "leak has grown by 57 MiB/min for 5 min, under tenant=b.";
    assert_eq!(headline(&profile), answer);
    profile.set_label("node", "n");
    profile.fold_plumbing();
    profile.ignore(|name| name == "catalog");
    assert_eq!(headline(&profile), answer);

    // Growth that a filter has left out is not put down to memory outside the heap.
    let mut rest = leaking();
    rest.ignore(|name| name == "leak");
    assert!(headline(&rest).ends_with("in the heap, with no one owner to name."));
    profile.merge(&rest).unwrap();
    assert!(axis(&mut profile).times.is_empty());
}

#[test]
fn a_mutated_one_never_panics() {
    let (whole, mut kept) = (gunzip(&leaking().to_pprof()), 0);
    for seed in 0..rounds(4000) {
        let mut bytes = whole.clone();
        mutate(&mut Rng::with_seed(seed), &mut bytes);
        let Ok(mut profile) = Profile::parse(&bytes) else {
            continue;
        };
        kept += usize::from(!axis(&mut profile).times.is_empty());
        screen(&[Explanation::new("", &profile)], Some(80));
        Table::new(&profile, Column::InuseSpace, vec![Key::Owner], 0, 0).text(None);
        Profile::parse(&profile.to_pprof()).unwrap();
    }
    assert!(kept > 100, "{kept}");
}
