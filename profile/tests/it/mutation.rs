//! Damaged input gives an error or a profile that everything else can handle, never a panic.

use fastrand::Rng;
use jemalloc_profile::{Column, Key, Profile};

use crate::support::*;

pub fn mutate(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..bytes.len());
        let end = bytes.len().min(at + rng.usize(1..24));
        match rng.u8(..6) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes[at] = rng.u8(..),
            2 => drop(bytes.drain(at..end)),
            3 => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            4 => bytes[at..end].fill(0xff),
            _ => drop(bytes.splice(at..at, *b"18446744073709551")),
        }
    }
}

/// `MUTATIONS=1000000 cargo test --release -p jemalloc-profile mutated` searches for longer.
pub fn rounds(default: u64) -> u64 {
    std::env::var("MUTATIONS").map_or(default, |rounds| rounds.parse().unwrap())
}

#[test]
fn mutated_profiles_never_panic() {
    let base = random(3, 0x5000_0000, 6);
    let seeds = [
        gunzip(&base.to_pprof()),
        base.to_jeprof().into_bytes(),
        crate::heap_text::STOCK.into(),
    ];
    let (mut accepted, rounds) = (0, rounds(3000));
    for seed in 0..rounds {
        let mut bytes = seeds[seed as usize % seeds.len()].clone();
        mutate(&mut Rng::with_seed(seed), &mut bytes);
        let Ok(mut profile) = Profile::parse(&bytes) else {
            continue;
        };
        accepted += 1;
        profile.trim_allocator();
        profile.fold_runtime();
        profile.merge(&base).ok();
        profile.since(&base).ok();
        profile.top(Column::InuseSpace, &[Key::Caller, Key::Thread]);
        profile.to_folded(Column::AllocSpace);
        profile.to_jeprof();
        #[cfg(feature = "flamegraph")]
        profile.to_flamegraph(Column::InuseSpace, "").ok();
        profile.cap(3, usize::MAX);
        assert!(
            Profile::parse(&profile.to_pprof()).is_ok_and(|read| read.samples().len() <= 3),
            "seed {seed}"
        );
    }
    assert!(
        (rounds / 20..rounds / 2).contains(&accepted),
        "{accepted} of {rounds} were accepted"
    );
}
