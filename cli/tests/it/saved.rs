//! A profile that a release saved opens, whole, in every later release.
//!
//! `data/saved` has a folder for each version of the format. Beside each profile is what the `jeheap`
//! of its day printed for it, by command, less its sentences of advice. Never regenerate them.

use std::path::Path;

use jemalloc_profile::Profile;
use jemalloc_profile::internal::why::{accounts, details};
use serde_json::{Value, json};

use crate::support::Desk;

fn read(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/saved");
    std::fs::read(folder.join(name)).unwrap()
}

/// Whether `new` is `old`, but for fields that objects have gained, and the order of samples.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => {
            (old.iter()).all(|(key, old)| new.get(key).is_some_and(|new| keeps(new, old)))
        }
        (Value::Array(new), Value::Array(old)) if new.len() == old.len() => old
            .iter()
            .zip(new)
            .all(|(old, same)| match old.get("frames") {
                Some(_) => new.iter().any(|new| keeps(new, old)),
                None => keeps(same, old),
            }),
        (Value::Number(new), Value::Number(old)) => {
            let (new, old) = (new.as_f64().unwrap(), old.as_f64().unwrap());
            (new - old).abs() <= 1e-12 * old.abs()
        }
        _ => new == old,
    }
}

#[track_caller]
fn assert_answers(profile: &[u8], command: &str, old: &Value) {
    let new = Desk::new().pipe(&format!("{command} -"), profile);
    let new = new.ok().json();
    assert!(keeps(&new, old), "{command}\nwas {old}\nis  {new}");
}

/// Also after today's code has saved the file again.
#[track_caller]
fn assert_opens_whole(name: &str) {
    let file = read(&format!("{name}.pb.gz"));
    let answers: Value = serde_json::from_slice(&read(&format!("{name}.json"))).unwrap();
    for profile in [Profile::parse(&file).unwrap().to_pprof(), file] {
        for (command, old) in answers.as_object().unwrap() {
            assert_answers(&profile, command, old);
        }
    }
}

#[test]
fn a_nodes_heap_opens_whole() {
    assert_opens_whole("v1/node");
}

#[test]
fn the_agents_peak_opens_whole() {
    assert_opens_whole("v1/agent");
}

#[test]
fn a_watchers_capture_opens_whole() {
    assert_opens_whole("v1/watcher");
}

#[test]
fn whys_answer_for_a_fleet_opens_whole() {
    assert_opens_whole("v1/why");
}

#[test]
fn what_only_the_advice_shows_is_kept_too() {
    let mut found = Vec::new();
    for name in ["v1/why.pb.gz", "v1/watcher.pb.gz"] {
        for node in details(&mut Profile::parse(&read(name)).unwrap()) {
            let it = accounts(&mut node.profile).unwrap();
            let options = json!([it.variable, it.dirty_decay_ms, it.background_thread]);
            found.push(json!([options, it.absent, it.used]));
        }
    }
    let expected = [
        json!([["MALLOC_CONF", 0, false], 205378, null]),
        json!([["_RJEM_MALLOC_CONF", 10000, true], 1389824, null]),
        json!([["_RJEM_MALLOC_CONF", 10000, false], 811328, 170 << 20]),
    ];
    assert_eq!(found, expected);
}

#[test]
fn a_difference_opens_with_every_fact_about_it() {
    let total = json!({ "value": 128 << 20, "error": 8 << 20, "samples": 1, "noise": false });
    let old = json!({
        "view": "peak", "diff": true, "column": "alloc_space", "time": 1700000100,
        "peak_time": 1700000090, "sampling_since": 1700000000, "seconds": 5, "sample_rate": 524288,
        "totals": { "allocated": 40 << 20, "rss": 50 << 20 }, "notes": ["12 events dropped"],
        "failed": [], "omitted_rows": 0, "total": total, "rows": [total],
    });
    let file = include_bytes!("../../../profile/tests/data/v1.pb.gz");
    assert_answers(file, "top --json", &old);
}
