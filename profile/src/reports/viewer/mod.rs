//! A profile as the viewer's page reads it: JSON, in which all that takes judgement is decided.
//!
//! `viewer/page/types.js` describes it. It is for that page alone, and changes with it.

mod tables;
mod timeline;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::time::UNIX_EPOCH;

use serde_json::{Value, json};

use super::shorten::readable;
use super::table::amount;
use super::units;
use super::why::json::to_json;
use crate::analyses::top::Key;
use crate::analyses::why::details::{EVIDENCE, Evidence};
use crate::analyses::why::{Explanation, outliers_first};
use crate::formats::printable::printable_json;
use crate::model::{Column, Details, NOISE_ERRORS, Profile, Result, View};
use tables::{Sample, Tables};

/// The most that making a report allocates, beyond a profile's working memory.
pub(crate) const REPORT_MEMORY: usize = 64 << 20;
/// The source lines of so many owners are looked for, the largest.
const LISTED_OWNERS: usize = 100;

/// Given a function, its file and some of its lines, gives the text of that file.
pub type FindSource<'a> = &'a dyn Fn(&str, &str, u32) -> Option<String>;

/// The answer of a profile that `why` does not explain.
fn headline(profile: &Profile, column: Column) -> String {
    let mut rows = profile.top(column, &[Key::Owner]);
    let is_diff = profile.info.is_diff;
    // What grew is the news, even where something else shrank by more.
    rows.sort_by_key(|row| row.counts[column].value < 0.0);
    // Names in brackets stand for what has no stack.
    let first = rows.iter().find_map(|row| {
        let owner = row.keys[0].as_ref().filter(|name| !name.starts_with('['))?;
        (!is_diff || !row.counts[column].is_noise()).then_some((readable(owner), row))
    });
    let total = amount(profile, column, profile.total()[column]).0;
    let Some((owner, row)) = first else {
        return match is_diff {
            true => "No owner has changed by more than the noise of sampling.".to_owned(),
            false => "No owner has any memory here.".to_owned(),
        };
    };
    let its = amount(profile, column, row.counts[column]).0;
    let has_shrunk = row.counts[column].value < 0.0;
    let seconds = profile
        .info
        .duration
        .map(|time| units::time(time.as_secs_f64()));
    let within = seconds.map_or(String::new(), |time| format!(" in {time}"));
    let (change, all) = (
        its.trim_start_matches(['+', '-']),
        total.trim_start_matches('+'),
    );
    match profile.info.view {
        _ if column == Column::AllocSpace && !has_shrunk => {
            let brief = row
                .short_lived
                .map(|share| format!(", and freed {:.0}% of that within 100 ms", 100.0 * share));
            format!(
                "{owner} allocated {change} of {all}{within}{}.",
                brief.unwrap_or_default()
            )
        }
        _ if is_diff => {
            let verb = if has_shrunk { "shrank" } else { "grew" };
            format!("{owner} {verb} by {change}{within}; the whole changed by {total}.")
        }
        View::Peak => format!("{owner} held {its} of the {total} at the peak."),
        View::Fragmentation => format!("{owner} pins {its} of {total} of holes."),
        _ => format!("{owner} holds {its} of {total}."),
    }
}

/// The nodes of a profile of what is live, with the profile that has their samples' ages.
fn explained(profile: &Profile) -> Result<(Vec<Explanation>, Cow<'_, Profile>)> {
    let explain = |it: &Details| Explanation::new(&it.node, &it.profile);
    let nodes = outliers_first(profile.details.iter().map(explain).collect());
    Ok(match &profile.details[..] {
        [] => (vec![Explanation::new("", profile)], Cow::Borrowed(profile)),
        [only] => (nodes, Cow::Borrowed(&only.profile)),
        all => {
            let mut sum = Profile::default();
            all.iter().try_for_each(|it| sum.merge(&it.profile))?;
            sum.owner_hints = all[0].profile.owner_hints.without_locations();
            // The earliest start, where a merge keeps the latest.
            sum.info.sampling_since = all
                .iter()
                .filter_map(|it| it.profile.info.sampling_since)
                .min();
            (nodes, Cow::Owned(sum))
        }
    })
}

/// Whether each live sample says how old it is, or else what it stands for.
fn has_ages(profile: &Profile) -> bool {
    let sets: Vec<_> = profile
        .labels
        .iter()
        .map(|it| Evidence::among(it))
        .collect();
    let live = (profile.records.iter()).filter(|it| it.counts[Column::InuseSpace].value != 0.0);
    let mut evidence = live.map(|record| sets[record.site.labels as usize]);
    evidence.clone().all(|it| it.is_some())
        && evidence.any(|it| matches!(it, Some(Evidence::Age(_))))
}

fn sources(tables: &Tables, find: FindSource) -> Value {
    let (mut sources, mut seen) = (BTreeMap::<_, BTreeMap<_, _>>::new(), HashSet::new());
    // Calls are in the order of their largest samples.
    let calls = || tables.calls.iter().filter(|call| call.line > 0);
    for call in calls() {
        let (owner, file, line) = (call.owner, call.file, call.line);
        if !seen.insert((owner, file)) || seen.len() > LISTED_OWNERS {
            continue;
        }
        let Some(text) = find(&tables.names[owner as usize], file, line) else {
            continue;
        };
        let same = calls().filter(|call| (call.owner, call.file) == (owner, file));
        for line in same.map(|call| call.line as usize) {
            let text = text.lines().nth(line - 1).unwrap_or_default();
            let text: String = text.trim().chars().take(200).collect();
            sources.entry(file).or_default().insert(line, text);
        }
    }
    json!(sources)
}

/// The report of a named profile, in its default column or the one in bytes that goes with that.
pub fn report(profile: &Profile, find: Option<FindSource>) -> Result<String> {
    let (outer, info) = (profile, &profile.info);
    let (column, objects) = info.default_column.bytes_and_objects();
    profile.check_column(column)?;
    let (nodes, profile) = match (info.view, column, info.is_diff) {
        (View::Heap, Column::InuseSpace, false) => explained(profile)?,
        (View::Peak, Column::InuseSpace, false) if profile.at_peak.is_some() => {
            (vec![Explanation::new("", profile)], Cow::Borrowed(profile))
        }
        _ => (Vec::new(), Cow::Borrowed(profile)),
    };
    let has_ages = !nodes.is_empty() && has_ages(&profile);
    let uptime = (profile.info.time.zip(profile.info.sampling_since))
        .and_then(|(now, since)| now.duration_since(since).ok());
    let age = |labels: &[(String, String)]| match labels.iter().find(|it| it.0 == EVIDENCE) {
        None => Some(0),
        Some((_, evidence)) => match Evidence::parse(evidence)? {
            Evidence::Age(step) => Some((500.0 * (step.range().start + step.range().end)) as u64),
            _ => None,
        },
    };
    let mut tables = Tables::new(&profile, column, EVIDENCE, age);
    let pasts = timeline::nodes_with_one(outer);
    let timelines = timeline::all(&pasts, &mut tables);
    let unexplained = pasts.iter().filter(|_| nodes.is_empty());

    // A node's answer has the parts of RSS, and so says more than the timeline could.
    let caveats = if nodes.is_empty() {
        outer.caveats()
    } else {
        info.caveats()
    };
    let mut notes = info.remarks(&caveats);
    notes.extend((tables.cut > 0).then(|| {
        format!(
            "the {} smallest stacks are drawn without their callers; the pprof file has them all",
            tables.cut
        )
    }));
    notes.extend((tables.pooled > 0).then(|| {
        format!(
            "{} of those have no owner or labels here, so filters leave them out",
            tables.pooled
        )
    }));
    let main = outer
        .mappings
        .first()
        .filter(|main| main.path.starts_with(b"/"));
    let time = info
        .time
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let head = json!({
        "program": main.map(|main| main.name()).unwrap_or_default(),
        "headline": if nodes.is_empty() { headline(&profile, column) } else { String::new() },
        "caveats": caveats,
        "gaps": super::json::gaps(outer),
        "notes": notes,
        "facts": info.facts(),
        "isDiff": info.is_diff,
        "noise": NOISE_ERRORS,
        "span": uptime.filter(|_| has_ages).unwrap_or_default().as_secs_f64(),
        "time": time.map(|time| time.as_secs_f64()),
        "nodes": nodes.iter().map(to_json).collect::<Value>(),
        "growth": unexplained.map(timeline::growth).collect::<Value>(),
        "sources": find.map_or(json!({}), |find| sources(&tables, find)),
    });

    // The long lists are written one at a time, since a tree of them all would be many times the text.
    macro_rules! text {
        ($value:expr) => {
            &serde_json::to_string(&$value).map_err(std::io::Error::other)?
        };
    }

    let size = |it: &Sample| match it.counts[objects].value {
        count if count > 0.0 && !info.is_diff => it.counts[column].value / count,
        _ => 0.0,
    };
    let mut text = head.to_string();
    text.pop();
    text.extend([",\"timelines\":", &timelines]);
    text.extend([",\"frames\":{\"name\":", text!(tables.names)]);
    text.extend([",\"short\":", text!(tables.short_names)]);
    text.extend([",\"kind\":", text!(tables.colours)]);
    text.extend(["},\"tree\":{\"parent\":", text!(tables.parents)]);
    text.extend([",\"frame\":", text!(tables.frames)]);
    let calls = (tables.calls.iter()).map(|it| (it.owner, &it.via, it.file, it.line));
    text.extend(["},\"calls\":", text!(calls.collect::<Vec<_>>())]);
    text.extend([",\"labels\":", text!(tables.labels)]);
    let mut separator = ",\"samples\":{\"";
    let mut list = |name, of: &dyn Fn(&Sample) -> f64| -> Result<()> {
        let values = tables.samples.iter().map(|it| of(it).round() as i64);
        text.extend([separator, name, "\":", text!(values.collect::<Vec<_>>())]);
        separator = ",\"";
        Ok(())
    };
    list("stack", &|it| it.place.stack.into())?;
    list("path", &|it| it.place.path.into())?;
    list("call", &|it| it.place.call.into())?;
    list("labels", &|it| it.labels.into())?;
    list("value", &|it| it.counts[column].value)?;
    list("error", &|it| it.counts[column].standard_error())?;
    list("size", &size)?;
    list("age", &|it| it.age as f64)?;
    Ok(printable_json(text + "}}"))
}
