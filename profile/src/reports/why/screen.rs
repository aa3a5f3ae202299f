//! The answer as one screen of text.

use std::fmt::Write;
use std::time::UNIX_EPOCH;

use crate::analyses::top::Key;
use crate::analyses::why::Explanation;
use crate::analyses::why::growing::{Blind, Growing, Growth};
use crate::formats::printable::printable;
use crate::model::accounts::Part;
use crate::model::{Column, View};
use crate::reports::table::{Table, call_site, fitted, sparkline, wrapped};
use crate::reports::units::{percent, rate, size, time};

const ROWS: usize = 5;
const BAR: f64 = 30.0;
/// Sentences are wrapped here, unless the terminal is narrower.
const WIDEST: usize = 100;

/// The first node in full, and a line for each node if there are several.
pub fn screen(nodes: &[Explanation], width: Option<usize>) -> String {
    let mut screen = Screen {
        text: String::new(),
        width,
    };
    if let Some(first) = nodes.first() {
        let said = screen.caveats(first, nodes.len() > 1);
        match nodes.len() {
            1 => screen.sentence("", &first.headline()),
            _ => {
                screen.sentence("", &format!("{}: {}", first.node, first.headline()));
                screen.fleet(nodes);
            }
        }
        screen.parts(first, nodes.len() > 1);
        screen.verdict(first);
        // The next step follows what it is about.
        let is_about_growth = first.growth_headline().is_some();
        if !is_about_growth {
            screen.next(first);
        }
        screen.growth(first);
        if is_about_growth {
            screen.next(first);
        }
        screen.notes(first, &said);
    }
    screen.text
}

/// What a run ends on: [`screen`] up to what grows, with the heap's owners in a `table` of the caller's
/// under its `title`. That is all if the run has no peak.
pub fn ending(node: &Explanation, title: &str, table: &Table, width: Option<usize>) -> String {
    let text = String::new();
    let mut screen = Screen { text, width };
    let is_of_heap = table.profile.info.view != View::Mapped;
    let table = table.text_after(&screen.caveats(node, false), width);
    if node.accounts.peak.is_none() {
        return format!("{}{title}\n{table}", screen.text);
    }
    screen.sentence("", &node.headline());
    screen.parts(node, false);
    let is_live = node.verdict() == Part::Live;
    if node.is_mostly_outside() {
        screen.verdict(node);
        screen.next(node);
    }
    // The table has the run's own notes.
    screen.notes(node, &node.live.info.remarks(&[]));
    screen.line(&format!("\n{title}"));
    screen.text += &table;
    if is_live && is_of_heap {
        screen.next(node);
    }
    screen.text
}

/// Only the part of [`screen`] that says what grows. It is empty for a run that was too short to tell.
pub fn growth(node: &Explanation, width: Option<usize>) -> String {
    let text = String::new();
    let mut screen = Screen { text, width };
    let is_short = |it: &Growth| !it.has_any() && matches!(it.blind, Some(Blind::Young(_)));
    if !(node.has_ended() && node.growth.as_ref().is_some_and(is_short)) {
        screen.growth(node);
    }
    screen.text
}

struct Screen {
    text: String,
    width: Option<usize>,
}

impl Screen {
    fn line(&mut self, line: &str) {
        self.text.extend([line.trim_end(), "\n"]);
    }

    fn sentence(&mut self, start: &str, sentence: &str) {
        let width = self.width.map(|width| width.min(WIDEST));
        self.text += &wrapped(start, sentence, width);
    }

    /// Says what the answer lacks, if that matters, and returns those sentences. Memory outside the
    /// heap is not among them, since the parts of RSS have it.
    fn caveats(&mut self, node: &Explanation, is_named: bool) -> Vec<String> {
        let caveats = node.live.info.caveats();
        for caveat in &caveats {
            match is_named && !caveat.starts_with(&node.node) {
                true => self.sentence("# ", &format!("{}: {caveat}", node.node)),
                false => self.sentence("# ", caveat),
            }
        }
        caveats
    }

    /// The answer's notes and its gaps' sentences, but for those that are `said` elsewhere.
    fn notes(&mut self, node: &Explanation, said: &[String]) {
        let mut info = node.live.info.clone();
        info.notes.clone_from(&node.notes);
        for note in info.remarks(said) {
            self.sentence("# ", &note);
        }
    }

    fn fleet(&mut self, nodes: &[Explanation]) {
        let names: Vec<_> = nodes.iter().map(|node| printable(&node.node)).collect();
        let widest = names.iter().map(|name| name.chars().count()).max();
        let widest = widest.unwrap_or(0).min(WIDEST);
        self.line("\nNodes, the least like the others first");
        for (node, name) in nodes.iter().zip(&names) {
            let (accounts, part) = (&node.accounts, node.verdict());
            let rss = size(accounts.rss.unwrap_or(accounts.total()));
            let share = percent(accounts.part(part) as f64, accounts.total() as f64);
            let owner = node.growing().first();
            let owner = owner.map(|it| (it.bytes_per_second, format!("in {}", it.owner)));
            let outside = || (node.outside()).map(|it| (it.bytes_per_second, it.place()));
            let growing = (owner.or_else(outside))
                .map(|(speed, place)| printable(&format!("+{} {place}", rate(speed).0)));
            let start = format!("  {name:widest$}  {rss:>8}  {share:>4} {part:13}  ");
            self.line(&fitted(
                &start,
                &growing.unwrap_or_default(),
                "",
                self.width,
            ));
        }
    }

    fn parts(&mut self, node: &Explanation, is_named: bool) {
        let accounts = &node.accounts;
        let mut heading = (accounts.rss).map_or("RSS is not known".into(), |rss| {
            format!("RSS {}", size(rss))
        });
        heading = node.peak_heading().unwrap_or(heading);
        if node.is_uncounted() {
            self.line("");
            return self.sentence("", &heading);
        }
        if is_named {
            let _ = write!(heading, " on {}", node.node);
        }
        if accounts.members.len() > 1 {
            let _ = write!(heading, " in {} processes", accounts.members.len());
        }
        if let Some((limit, used)) = accounts.limit.zip(accounts.used) {
            let share = percent(used as f64, limit as f64);
            let _ = write!(heading, "; the cgroup is at {share} of its {}", size(limit));
        }
        self.line("");
        self.sentence("", &heading);
        let total = accounts.total().max(1) as f64;
        for part in Part::ALL {
            if !accounts.knows(part) {
                self.line(&format!("  {part:13} {:>8}", "unknown"));
                continue;
            }
            let bytes = accounts.part(part);
            let bar = "█".repeat((BAR * bytes as f64 / total).round() as usize);
            let (amount, share) = (size(bytes), percent(bytes as f64, total));
            self.line(&format!("  {part:13} {amount:>8} {share:>4}  {bar}"));
        }
        for remark in node.remarks() {
            self.sentence("  ", &remark);
        }
    }

    fn verdict(&mut self, node: &Explanation) {
        let part = node.verdict();
        self.line("");
        if node.growth_headline().is_some() {
            self.sentence("", &node.largest_part());
        } else if node.is_uncounted() {
            if node.first_owner(part).is_some() {
                self.line("Owners of the heap when it was largest");
            }
        } else if node.blame(part).is_some() {
            let what = match part {
                Part::Live => "live memory",
                Part::Fragmentation => "holes",
                Part::Stacks => "stacks, by who started their threads",
                _ => "mappings",
            };
            self.line(&format!("Owners of the {what}"));
        }
        if let Some(profile) = node.blame(part) {
            let mut table = Table::new(profile, Column::InuseSpace, vec![Key::Owner], ROWS, 0);
            if part == Part::Live && node.resident.is_some() {
                table = table.beside(&node.live);
            }
            self.text += &table.indented(self.width);
        }
        // Beside the owners of mappings, those with names are the same memory, or too little to matter.
        let is_owned = node.blame(part).is_some();
        let named = node.accounts.mappings(part).into_iter();
        for (name, bytes) in named.take(if is_owned { 0 } else { ROWS }) {
            let start = format!("  {:>8}  ", size(bytes));
            self.line(&fitted(&start, "", &printable(name), self.width));
        }
    }

    fn next(&mut self, node: &Explanation) {
        self.sentence("", &format!("Next: {}", node.next_step()));
    }

    fn growth(&mut self, node: &Explanation) {
        if let Some(sentence) = node.since_attaching() {
            self.line("");
            self.sentence("", &sentence);
        }
        let Some(growth) = &node.growth else {
            return;
        };
        self.line("");
        if growth.has_any() {
            self.growing(node);
        }
        if let Some(remark) = growth.remark(node.has_ended()) {
            self.sentence("", &remark);
        }
    }

    fn growing(&mut self, node: &Explanation) {
        let growing = node.growing();
        let left = node.seconds_left().map(time);
        let left = left.map(|left| format!(", with {left} left until the limit"));
        match node.has_ended() {
            true => self.line("Still growing at the end"),
            false => self.line(&format!("Growing{}", left.unwrap_or_default())),
        }
        for owner in growing.iter().take(ROWS) {
            let mut name = owner.owner.clone();
            for (key, value) in &owner.labels {
                let _ = write!(name, "  {key}={value}");
            }
            let [via, place] = call_site(owner.via.as_deref(), owner.file.as_deref(), owner.line);
            let name = format!("{}  {via}", printable(&name));
            self.line(&fitted("  ", name.trim_end(), &place, self.width));
            let (rate, error) = rate(owner.bytes_per_second);
            let (curve, since) = (sparkline(&owner.curve), since(owner, node.has_ended()));
            self.line(&format!("    {curve}  +{rate} {error}  {since}"));
            if let Some(due) = owner.next_step.filter(|_| !node.has_ended()) {
                let due = time(due.max(1.0));
                self.sentence(
                    "    ",
                    &format!("It grows in steps. If none comes within {due}, it may have filled."),
                );
            }
        }
        if growing.len() > ROWS {
            self.line(&format!(
                "  and {} more; --json has all",
                growing.len() - ROWS
            ));
        }
        if let Some(outside) = node.outside() {
            self.sentence("  ", &format!("RSS, {}", outside.place()));
            let (curve, rate) = (sparkline(&outside.curve), rate(outside.bytes_per_second).0);
            self.line(&format!(
                "    {curve}  +{rate}  for {}",
                time(outside.seconds)
            ));
        }
    }
}

/// `since 03:12 UTC, 9.5 h ago`. The time of day would mislead for what began on another day.
fn since(owner: &Growing, has_ended: bool) -> String {
    let since = owner.since.duration_since(UNIX_EPOCH).unwrap_or_default();
    let (minutes, ago) = (since.as_secs() / 60, time(owner.seconds));
    match owner.seconds {
        _ if has_ended => format!("for {ago}"),
        600.0..86_400.0 => {
            let (hour, minute) = (minutes / 60 % 24, minutes % 60);
            format!("since {hour:02}:{minute:02} UTC, {ago} ago")
        }
        _ => format!("since {ago} ago"),
    }
}
