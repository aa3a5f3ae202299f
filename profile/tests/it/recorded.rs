//! Which columns a profile has, and what other programs call them.

use jemalloc_profile::{Column, Profile, View};

use crate::limits::{field, pprof_head};
use crate::support::*;

fn refusal(profile: &Profile, column: Column) -> String {
    profile.check_column(column).unwrap_err().to_string()
}

/// The totals of a pprof file whose one sample has 10, 20, 30... for these types.
fn totals(types: &[(&str, &str)]) -> [Option<f64>; 4] {
    let values: Vec<u8> = (1..=types.len() as u8).map(|at| 10 * at).collect();
    let profile =
        Profile::parse(&[pprof_head(types), field(2, &field(2, &values))].concat()).unwrap();
    profile.check_column(profile.info().default_column).unwrap();
    Column::ALL.map(|column| {
        profile
            .check_column(column)
            .ok()
            .map(|()| profile.total()[column].value)
    })
}

#[test]
fn sample_types_are_known_by_name_or_else_by_unit() {
    let (count, bytes) = ("count", "bytes");
    let live = [None, None, Some(10.0), Some(20.0)];
    assert_eq!(
        totals(&[
            ("objects", count),
            ("space", bytes),
            ("resident_space", bytes)
        ]),
        live
    );
    assert_eq!(totals(&[("allocations", count), ("size", bytes)]), live);
    assert_eq!(
        totals(&[("space", "kilobytes")]),
        [None, None, None, Some(10240.0)]
    );
    assert_eq!(
        totals(&[
            ("deallocated_space", bytes),
            ("allocated_objects", count),
            ("allocated_space", bytes)
        ]),
        [Some(20.0), Some(30.0), None, None]
    );
    assert_eq!(
        totals(&[
            ("cpu-samples", count),
            ("alloc-samples", count),
            ("alloc-space", bytes),
            ("heap-space", bytes)
        ]),
        [Some(20.0), Some(30.0), None, Some(40.0)]
    );
    let cpu = Profile::parse(&pprof_head(&[("samples", count), ("cpu", "nanoseconds")]));
    assert!(cpu.unwrap_err().to_string().contains("not a heap profile"));
}

#[test]
fn a_missing_column_stays_missing_in_sums_differences_and_files() {
    let dump = |all: &str| {
        let text = format!("heap_v2/1\n@ 0x10\n t*: 1: 64 [{all}]\nMAPPED_LIBRARIES:\n");
        Profile::parse(text.as_bytes()).unwrap()
    };
    let (without, with) = (dump("0: 0"), dump("2: 128"));
    let mut sum = with.clone();
    sum.merge(&without).unwrap();
    let saved = Profile::parse(&without.to_pprof()).unwrap();
    for profile in [&without, &sum, &saved, &with.diff(&without).unwrap()] {
        assert!(refusal(profile, Column::AllocObjects).contains("prof_accum:true"));
        profile.check_column(Column::InuseSpace).unwrap();
    }
    // Nothing was allocated in between, and zero is the answer.
    let quiet = Profile::parse(&with.interval(&with).unwrap().to_pprof()).unwrap();
    quiet.check_column(Column::AllocSpace).unwrap();
}

#[test]
fn the_peak_and_leaks_have_live_memory_only() {
    for view in [View::Peak, View::Leaks] {
        let mut profile = named(&[(&["load"], &[], live(MIB))]);
        profile.info_mut().view = view;
        assert!(refusal(&profile, Column::AllocSpace).contains("allocs view"));
    }
}
