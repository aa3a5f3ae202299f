//! Turns sources into one profile, going on when some fail.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jemalloc_profile::internal::change::{mark_by_ages, origin};
use jemalloc_profile::internal::report::NODE;
use jemalloc_profile::internal::views::{Span, ViewSpec};
use jemalloc_profile::internal::why::{Details, details, unexplained_change};
use jemalloc_profile::{Profile, View};
use ureq::http::Uri;

use super::fetch::{Fetched, Fetcher};
use super::source::{Source, distinct};
use crate::failure::{Failed, FailedSource, Result};
use crate::room;
use crate::terminal::warn;

pub struct Loader {
    pub fetcher: Fetcher,
    pub failed: Failed,
}

/// Nodes with their first answers, which wait in their compressed form.
#[derive(Default)]
pub struct Earlier {
    pub nodes: Vec<Source>,
    answers: Vec<Vec<u8>>,
}

/// The sum of the profiles so far.
#[derive(Default)]
struct Sum(Option<Profile>);

impl Sum {
    fn add(&mut self, source: &Source, mut profile: Profile) -> std::result::Result<(), String> {
        if let Source::Node { .. } | Source::Process(_) = source {
            let name = &source.to_string();
            profile.set_label(NODE, name);
            let inner = details(&mut profile).iter_mut();
            for inner in inner.filter(|inner| inner.node.is_empty()) {
                inner.node.clone_from(name);
                inner.profile.set_label(NODE, name);
            }
            let info = profile.info_mut();
            let of_gaps = info.gaps.iter_mut().map(|gap| &mut gap.note);
            for note in info.notes.iter_mut().chain(of_gaps) {
                *note = format!("{name}: {note}");
            }
        }
        let held = self.0.as_ref().map_or(0, Profile::working_memory);
        room::check(held + profile.working_memory()).map_err(|error| error.to_string())?;
        match &mut self.0 {
            Some(sum) => sum.merge(&profile).map_err(|error| error.to_string())?,
            None => self.0 = Some(profile),
        }
        Ok(())
    }

    fn finish(self, failed: &Failed) -> Result<Profile> {
        self.0.ok_or_else(|| failed.to_failure())
    }
}

fn parse(source: &Source, fetched: Fetched) -> std::result::Result<Profile, String> {
    let profile = Profile::parse(&fetched?).map_err(|error| error.to_string())?;
    if let Source::Node { url, .. } = source {
        check_answer(url, &profile)?;
    }
    Ok(profile)
}

/// A simple server gives its one dump for any path and query, which is no answer to most questions.
fn check_answer(url: &Uri, profile: &Profile) -> std::result::Result<(), String> {
    let info = profile.info();
    let route = url.path().rsplit('/').next().unwrap_or_default();
    let Some(spec) = ViewSpec::named(route) else {
        return Ok(());
    };
    if spec.view != View::Heap && spec.view != info.view {
        return Err(format!(
            "asked for the {route} view, it answered with a {} profile; that view needs \
             jemalloc-prof's routes, so leave out --view for this server",
            info.view
        ));
    }
    let mut parameters = url.query().unwrap_or_default().split('&');
    let has_window = parameters.any(|pair| pair.starts_with("seconds="));
    let is_change = spec.view == View::Heap && spec.span == Span::InstantOrWindow;
    if has_window && is_change && info.duration.is_none() {
        return Err("asked to watch a window, it answered with a snapshot; \
                    for this server, use `jeheap diff --seconds N`"
            .to_owned());
    }
    Ok(())
}

/// The values that a label has.
fn values(profile: &Profile, key: &str) -> BTreeSet<String> {
    let values: BTreeSet<_> = profile.samples().filter_map(|it| it.label(key)).collect();
    values.into_iter().map(str::to_owned).collect()
}

/// What changed on one node between two of its profiles.
fn change(later: &Profile, earlier: &Profile) -> std::result::Result<Profile, String> {
    let change = room::check(later.working_memory() + earlier.working_memory())
        .and_then(|()| later.since(earlier));
    let mut change = change.map_err(|error| error.to_string())?;
    let notes = &mut change.info_mut().notes;
    let times = later.info().sampling_since.zip(earlier.info().time);
    if times.is_some_and(|(since, then)| since > then) {
        notes.push("restarted, or its profile was reset, in between".to_owned());
    }
    notes.extend(unexplained_change(later, earlier));
    Ok(change)
}

impl Failed {
    fn add(&mut self, source: &Source, reason: String) {
        warn(format_args!("{source}: {reason}"));
        let name = source.to_string();
        self.0.push(FailedSource { name, reason });
    }
}

impl Loader {
    pub fn merged(&mut self, sources: &[Source]) -> Result<Profile> {
        self.sum(sources, |_, _| ())
    }

    /// Like [`merged`](Self::merged), with details for every source. One that has none
    /// stands in for its own.
    pub fn detailed(&mut self, sources: &[Source]) -> Result<Profile> {
        self.sum(sources, |source, profile| {
            let is_file_among_others = !source.is_node() && sources.len() > 1;
            let has_nodes = profile.label_keys().iter().any(|key| key == NODE);
            if is_file_among_others && !has_nodes {
                profile.set_label(NODE, &source.to_string());
            }
            if details(profile).is_empty() {
                let (node, copy) = (String::new(), profile.clone());
                details(profile).push(Details {
                    node,
                    profile: copy,
                });
            }
            let nameless = details(profile).iter_mut().filter(|it| it.node.is_empty());
            for inner in nameless.filter(|_| is_file_among_others) {
                inner.node = source.to_string();
                inner.profile.set_label(NODE, &inner.node);
            }
        })
    }

    fn sum(&mut self, sources: &[Source], edit: impl Fn(&Source, &mut Profile)) -> Result<Profile> {
        let sources = distinct(sources);
        let mut sum = Sum::default();
        self.fetcher.each(&sources, |at, fetched| {
            let add = |mut profile| {
                edit(&sources[at], &mut profile);
                sum.add(&sources[at], profile)
            };
            if let Err(reason) = parse(&sources[at], fetched).and_then(add) {
                self.failed.add(&sources[at], reason);
            }
        });
        sum.finish(&self.failed)
    }

    /// What changed on each node over `window`. A node counts only if it answers both times.
    pub fn change(&mut self, nodes: &[Source], window: Duration) -> Result<Profile> {
        let start = Instant::now();
        let earlier = self.earlier(nodes);
        if !earlier.nodes.is_empty() {
            let left = window.saturating_sub(start.elapsed());
            if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
                warn(format_args!("waiting {:.0} s", left.as_secs_f64()));
            }
            std::thread::sleep(left);
        }
        self.since(&earlier)
    }

    pub fn earlier(&mut self, nodes: &[Source]) -> Earlier {
        let (nodes, mut earlier) = (distinct(nodes), Earlier::default());
        self.fetcher.each(&nodes, |at, fetched| match fetched {
            Ok(bytes) => {
                let origin = Profile::parse(&bytes).ok().as_ref().and_then(origin);
                earlier
                    .nodes
                    .push(nodes[at].kept_since(origin.map(|it| it.time)));
                earlier.answers.push(bytes);
            }
            Err(reason) => self.failed.add(&nodes[at], reason),
        });
        earlier
    }

    /// What has changed on each node since its first answer.
    pub fn since(&mut self, Earlier { nodes, answers }: &Earlier) -> Result<Profile> {
        let mut sum = Sum::default();
        self.fetcher.each(nodes, |at, fetched| {
            let (node, earlier) = (&nodes[at], Ok(answers[at].clone()));
            let add = |earlier| sum.add(node, change(&parse(node, fetched)?, &earlier)?);
            if let Err(reason) = parse(node, earlier).and_then(add) {
                self.failed.add(node, reason);
            }
        });
        sum.finish(&self.failed)
    }

    /// `base` and the sum of `sources`, ready for the first to be taken from the second.
    pub fn sides(&mut self, base: &Source, sources: &[Source]) -> Result<[Profile; 2]> {
        let (mut base, mut new) = (
            self.merged(std::slice::from_ref(base))?,
            self.merged(sources)?,
        );
        mark_by_ages(&mut new, &base);
        mark_by_ages(&mut base, &new);
        // A node that did not answer has not freed its memory.
        let has_failed = |node: &str| self.failed.0.iter().any(|it| it.name == node);
        base.retain(|sample| !sample.label(NODE).is_some_and(has_failed));
        // Two runs of one program, which may have been built under two names.
        for key in ["pid", "process"] {
            if values(&base, key).is_disjoint(&values(&new, key)) {
                base.set_label(key, "");
                new.set_label(key, "");
            }
        }
        let (before, after) = (values(&base, NODE), values(&new, NODE));
        if before.is_disjoint(&after) {
            // One node against another: their stacks are to cancel.
            base.set_label(NODE, "");
            new.set_label(NODE, "");
        } else {
            for node in before.symmetric_difference(&after) {
                new.info_mut().notes.push(format!(
                    "{node} is on one side only, so all its memory shows as a change"
                ));
            }
        }
        if self.failed.is_empty() && (before == after || before.len().max(after.len()) == 1) {
            let note = unexplained_change(&new, &base);
            new.info_mut().notes.extend(note);
        }
        room::check(new.working_memory() + base.working_memory())?;
        Ok([base, new])
    }
}
