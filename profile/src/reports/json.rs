//! A profile as JSON, and the pieces that other JSON reports share.

use std::time::SystemTime;

use serde_json::{Map, Value, json};

use crate::formats::printable::escaped_json;
use crate::model::{Column, Estimate, Frame, Gap, Profile, Sample};

/// A value and its standard error.
pub fn estimate(estimate: Estimate) -> Value {
    json!({ "value": estimate.value.round() as i64, "error": (estimate.standard_error() * 100.0).round() / 100.0 })
}

/// A function and its place.
pub fn frame(frame: Frame) -> Value {
    json!({ "function": frame.name(), "file": frame.file, "line": frame.line })
}

fn seconds(time: Option<SystemTime>) -> Option<f64> {
    let since_epoch = time?.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    Some(since_epoch.as_secs_f64())
}

/// What a profile lacks.
pub fn gaps(profile: &Profile) -> Value {
    let gap = |it: Gap| json!({ "kind": it.kind.name(), "note": it.note, "bytes": it.bytes, "matters": it.matters });
    profile.gaps().into_iter().map(gap).collect()
}

/// The facts of a profile. `failed` lists the sources that it leaves out.
pub fn header(profile: &Profile, failed: Vec<Value>) -> Value {
    let info = profile.info();
    json!({
        "view": info.view.name(),
        "diff": info.is_diff,
        "unfinished": info.is_unfinished,
        "whole": profile.is_whole(),
        "gaps": gaps(profile),
        "time": seconds(info.time),
        "peak_time": seconds(info.peak_time),
        "sampling_since": seconds(info.sampling_since),
        "seconds": info.duration.map(|duration| duration.as_secs_f64()),
        "sample_rate": info.sample_rate,
        "totals": info.totals.iter().map(|(name, bytes)| (name.clone(), json!(bytes))).collect::<Map<_, _>>(),
        "notes": info.notes,
        "failed": failed,
    })
}

/// Every sample, one to a line. They become text one at a time, since a tree of them all would be huge.
pub fn samples(profile: &Profile, failed: Vec<Value>) -> String {
    let sample = |sample: Sample| {
        let frames = sample.frames().map(frame);
        let mut object = json!({
            "frames": frames.collect::<Vec<_>>(),
            "labels": sample.labels().map(|(key, value)| (key.to_owned(), json!(value))).collect::<Map<_, _>>(),
            "thread": sample.thread().map(|thread| json!({ "id": thread.id, "name": thread.name })),
        });
        for column in Column::ALL {
            object[column.name()] = estimate(sample.counts()[column]);
        }
        object
    };
    let mut text = format!("{{\"info\":{},\"samples\":[", header(profile, failed));
    for (at, entry) in profile.samples().enumerate() {
        text += if at == 0 { "\n" } else { ",\n" };
        text += &sample(entry).to_string();
    }
    escaped_json(text + "\n]}\n")
}
