//! A profile's timeline, by owner and labels, within a bounded size.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::tables::Tables;
use crate::analyses::owner::{FrameId, Owners};
use crate::analyses::why::Explanation;
use crate::model::Profile;
use crate::reports::why::json;

/// So many rows are sent for all nodes together, the highest. The rest of a node's are summed.
const ROWS: usize = 4000;

/// A node's name, which may be empty, and the profile that has its timeline.
type Past<'a> = (&'a str, &'a Profile);

/// A difference has none.
pub(super) fn nodes_with_one(profile: &Profile) -> Vec<Past<'_>> {
    let inner = profile.details.iter().map(|it| (&*it.node, &it.profile));
    let all = inner.chain(profile.details.is_empty().then_some(("", profile)));
    all.filter(|(_, it)| !profile.info.is_diff && it.timeline.axis.times.len() > 1)
        .collect()
}

/// What grows, for a view that `why` does not explain.
pub(super) fn growth(&(node, profile): &Past) -> Value {
    let mut answer = json::to_json(&Explanation::new(node, profile));
    let keys = ["node", "growing", "growing_outside", "growth_remark"];
    keys.into_iter()
        .map(|key| (key, answer[key].take()))
        .collect()
}

/// The list of timelines, as text. Owners that have no samples are added to the `tables`' frames.
pub(super) fn all<'a>(pasts: &[Past<'a>], tables: &mut Tables<'a>) -> String {
    let each =
        (pasts.iter()).filter_map(|&past| to_json(past, (ROWS / pasts.len()).max(8), tables));
    format!(
        "[{}]",
        each.map(|it| it.to_string()).collect::<Vec<_>>().join(",")
    )
}

/// See `viewer/page/types.js`.
fn to_json<'a>(
    (node, profile): Past<'a>,
    most_rows: usize,
    tables: &mut Tables<'a>,
) -> Option<Value> {
    let (timeline, axis) = (&profile.timeline, &profile.timeline.axis);
    let start = profile.info.sampling_since?;
    let (owners, mut groups) = (Owners::new(profile), BTreeMap::new());
    for (site, at) in timeline.sites.iter().zip(0..) {
        let frame = owners.of(site.stack).map(|it| it.frame);
        let owner = frame.map(|it| (owners.frame(it).name(), owners.scope(it)));
        let labels = &profile.labels[site.labels as usize][..];
        let (_, members) = groups.entry((owner, labels)).or_insert((frame, Vec::new()));
        members.push(at);
    }
    let mut rows: Vec<_> = groups
        .into_iter()
        .map(|((_, labels), (frame, members))| ((frame, labels), timeline.sum(members)))
        .collect();
    rows.sort_by_cached_key(|row| !(row.1.iter().copied().fold(0.0, f64::max) as u64));
    let rest = rows.split_off(rows.len().min(most_rows));
    let pooled = rest.len();
    let rest = rest.into_iter().map(|row| row.1).reduce(|mut sums, row| {
        sums.iter_mut()
            .zip(row)
            .for_each(|(sum, bytes)| *sum += bytes);
        sums
    });
    let rows = rows
        .into_iter()
        .chain(rest.map(|sums| ((None, &[][..]), sums)));
    let row = |((frame, labels), bytes): ((Option<FrameId>, _), Vec<f64>)| {
        let owner = frame
            .map(|it| tables.frame(owners.frame(it).name(), owners.scope(it), owners.colour(it)));
        let bytes: Value = bytes.into_iter().map(|bytes| bytes as u64).collect();
        json!({ "owner": owner, "labels": labels, "bytes": bytes })
    };
    let rss = |(&anonymous, &files): (&u64, &u64)| {
        (anonymous > 0).then(|| anonymous.saturating_add(files))
    };
    Some(json!({
        "node": node,
        "start": start.duration_since(UNIX_EPOCH).ok()?.as_secs_f64(),
        "times": axis.times.iter().map(|&time| (time / 1000) as f64 / 1e6).collect::<Value>(),
        "peak": axis.peak,
        "rss": axis.anonymous.iter().zip(&axis.files).map(rss).collect::<Value>(),
        "limit": axis.limit,
        "hasEnded": axis.has_ended,
        "pooled": pooled,
        "rows": rows.map(row).collect::<Value>(),
    }))
}
