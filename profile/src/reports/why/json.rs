//! The answer as JSON, for `jeheap why --json` and the viewer.

use std::time::UNIX_EPOCH;

use serde_json::{Map, Value, json};

use crate::analyses::top::{Key, Row};
use crate::analyses::why::Explanation;
use crate::analyses::why::growing::{Growing, Undecided};
use crate::analyses::why::outside::Outside;
use crate::analyses::why::trend::Doubt;
use crate::model::Column;
use crate::model::accounts::{Cause, Member, Part};

/// One node's answer.
pub fn to_json(node: &Explanation) -> Value {
    /// How many owners are listed for the largest part.
    const OWNERS: usize = 20;
    let is_resident = node.resident.is_some() && node.verdict() == Part::Live;
    let asked = is_resident.then(|| node.live.top(Column::InuseSpace, &[Key::Owner]));
    let owner = |row: Row| {
        let sum = row.counts[Column::InuseSpace];
        let mut object =
            json!({ "value": sum.value.round() as i64, "error": sum.standard_error().round() });
        object["owner"] = json!(row.keys.first());
        if let Some(all) = asked.as_ref().and_then(|all| row.among(all)) {
            object["asked"] = json!(all.counts[Column::InuseSpace].value.round() as i64);
        }
        object["via"] = json!(row.via);
        object["under"] = json!(row.under);
        object["owner_file"] = json!(row.file);
        object["owner_line"] = json!(row.line);
        object
    };
    let curve = |curve: &[f64]| curve.iter().map(|&bytes| bytes as u64).collect::<Value>();
    let growing = |it: &Growing| {
        json!({
            "owner": it.owner,
            "via": it.via,
            "owner_file": it.file,
            "owner_line": it.line,
            "labels": it.labels.iter().map(|(key, value)| (key.clone(), json!(value))).collect::<Map<_, _>>(),
            "bytes_per_second": it.bytes_per_second.value,
            "error": it.bytes_per_second.standard_error(),
            "since": it.since.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            "in_steps": it.next_step.is_some(),
            "next_step_seconds": it.next_step,
            "curve": curve(&it.curve),
        })
    };
    let outside = |it: &Outside| {
        json!({
            "parts": it.parts.iter().map(|part| part.name()).collect::<Value>(),
            "where": it.place(),
            "owner": it.mapper,
            "bytes_per_second": it.bytes_per_second.value,
            "seconds": it.seconds,
            "curve": curve(&it.curve),
        })
    };
    let undecided = |it: &Undecided| {
        let Doubt {
            bytes,
            seconds,
            wait,
            ..
        } = it.doubt;
        json!({ "owner": it.owner, "value": bytes as u64, "seconds": seconds, "wait_seconds": wait })
    };
    let growth = node.growth.as_ref();
    let (accounts, verdict) = (&node.accounts, node.verdict());
    let part = |part: Part| {
        let bytes = accounts.knows(part).then(|| accounts.part(part));
        (part.name().to_owned(), json!(bytes))
    };
    let mapping = |(name, bytes)| json!({ "name": name, "value": bytes });
    let mut answer = json!({
        "node": node.node,
        "gaps": crate::reports::json::gaps(&node.live),
        "rss": accounts.rss,
        "limit": accounts.limit,
        "parts": Part::ALL.into_iter().map(part).collect::<Map<_, _>>(),
        "unexplained": accounts.knows(Part::Other).then_some(node.unexplained),
        "verdict": verdict.name(),
        "answer": node.headline(),
        "next_step": node.next_step(),
        "owners": node.owners(verdict).into_iter().take(OWNERS).map(owner).collect::<Value>(),
        "mappings": accounts.mappings(verdict).into_iter().map(mapping).collect::<Value>(),
        "growing": node.growing().iter().map(growing).collect::<Value>(),
        "growing_outside": node.outside().map(outside),
        "undecided": growth.iter().flat_map(|it| &it.undecided).map(undecided).collect::<Value>(),
        "growth_remark": growth.and_then(|it| it.remark(node.has_ended())),
        "is_steady": growth.is_some_and(|it| it.is_steady()),
        "wait_seconds": growth.and_then(|it| it.wait()),
        "seconds_left": node.seconds_left(),
        "notes": node.remarks().iter().chain(&node.since_attaching()).chain(&node.notes).collect::<Vec<_>>(),
    });
    for (key, bytes) in [
        ("peak_rss", accounts.peak.map_or(0, |peak| peak.rss)),
        (
            "peak_of_one_process",
            accounts.peak.map_or(0, |it| it.largest_process),
        ),
        ("copied_after_fork", accounts.of(Cause::Copied)),
        ("static_data", accounts.of(Cause::StaticData)),
        ("shared_memory", accounts.of(Cause::SharedMemory)),
        ("collector_rss", accounts.collector),
    ] {
        if bytes > 0 {
            answer[key] = json!(bytes);
        }
    }
    if accounts.members.len() > 1 {
        let member = |it: &Member| json!({ "pid": it.pid, "name": it.name, "value": it.rss });
        answer["processes"] = accounts.members.iter().map(member).collect();
    }
    if let Some(glibc) = accounts.glibc() {
        answer["glibc"] = json!({
            "in_use": glibc.in_use,
            "free": glibc.free,
            "trimmable": accounts.trimmable(),
            "arenas": glibc.arenas,
            "mmap_threshold": glibc.mmap_threshold,
            "trim_threshold": glibc.trim_threshold,
        });
    }
    if accounts.unsampled_pid().is_some() {
        answer["growing"] = Value::Null;
    }
    answer
}
