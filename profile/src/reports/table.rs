//! The table of a profile's largest rows, as text for people.

use std::fmt::Write;

use super::shorten::shorten;
use super::units;
use crate::analyses::owner::Owners;
use crate::analyses::owner::paths::Path;
use crate::analyses::top::{Key, Members, Row};
use crate::formats::printable::printable;
use crate::model::{Column, Estimate, Frame, Profile};

/// With no width to fit, one long name should not push every row's numbers off the screen.
const WIDEST_PADDING: usize = 60;

/// Sooner than cut an owner's name shorter than this, its via goes on a line of its own.
const NARROWEST: usize = 28;

/// The width of a row's sparkline. A run of fewer points than the second is too short for one.
const SPARKLINE: usize = 16;
const FEWEST_POINTS: usize = 8;

/// The label that holds a node's name. Its values need no key beside them.
pub const NODE: &str = "node";

/// The rows of a report.
pub struct Table<'a> {
    /// The profile that is summed.
    pub profile: &'a Profile,
    /// The column that is shown.
    pub column: Column,
    /// What the rows are grouped by.
    pub keys: Vec<Key>,
    /// The rows, each with the largest paths to it if those were asked for.
    pub rows: Vec<(Row, Vec<Path<'a>>)>,
    /// How many rows the limit left out.
    pub omitted: usize,
    /// For each row, its bytes at even times, if the profile has a timeline.
    pub curves: Vec<Vec<f64>>,
    /// If the rows have resident bytes: all that each has asked for.
    pub asked: Vec<Row>,
}

impl<'a> Table<'a> {
    /// At most `limit` rows, or all if that is 0, with at most `paths` paths to each.
    pub fn new(
        profile: &'a Profile,
        column: Column,
        keys: Vec<Key>,
        limit: usize,
        paths: usize,
    ) -> Self {
        let owners = (paths > 0 || keys.contains(&Key::Owner)).then(|| Owners::new(profile));
        let mut groups = profile.groups(column, &keys, owners.as_ref());
        if profile.info().is_diff {
            groups.sort_by_key(|group| group.0.counts[column].is_noise());
        }
        let omitted = if limit == 0 {
            0
        } else {
            groups.len().saturating_sub(limit)
        };
        groups.truncate(groups.len() - omitted);
        let timeline = Some(&profile.timeline).filter(|it| it.axis.times.len() >= FEWEST_POINTS);
        // The rows of a timeline are the heap's.
        let timeline = timeline.filter(|_| profile.info.view != crate::model::View::Mapped);
        let curve = |(_, members): &(Row, Members)| {
            timeline.map(|it| (it.axis).curve(&it.sum(members.rows.iter().copied()), SPARKLINE))
        };
        let curves = groups.iter().filter_map(curve).collect();
        let with_paths = |(row, members): (Row, Members)| match &owners {
            Some(owners) if paths > 0 => {
                (row, owners.largest_paths(&members.records, column, paths))
            }
            _ => (row, Vec::new()),
        };
        let rows = groups.into_iter().map(with_paths).collect();
        Self {
            profile,
            column,
            keys,
            rows,
            omitted,
            curves,
            asked: Vec::new(),
        }
    }

    /// For a table of resident bytes: shows beside each row what it has `asked` for, if that is more.
    pub fn beside(mut self, asked: &Profile) -> Self {
        self.asked = asked.top(self.column, &self.keys);
        self
    }

    /// The profile's facts and the rows. Given a `width`, names are shortened to fit it.
    pub fn text(&self, width: Option<usize>) -> String {
        self.text_after(&[], width)
    }

    /// The same, without the sentences that have been `said` above it.
    pub(super) fn text_after(&self, said: &[String], width: Option<usize>) -> String {
        let mut text =
            heading_after(said, self.profile, self.column, width) + &self.rows_text(width);
        if self.omitted > 0 {
            let _ = writeln!(text, "# {} more rows; -n 0 shows all", self.omitted);
        }
        text
    }

    /// Only the rows, each line after two spaces.
    pub(super) fn indented(&self, width: Option<usize>) -> String {
        let rows = self.rows_text(width.map(|width| width.saturating_sub(2)));
        rows.lines().flat_map(|row| ["  ", row, "\n"]).collect()
    }

    fn rows_text(&self, width: Option<usize>) -> String {
        let mut text = String::new();
        let mut put = |line: &str| text.extend([line, "\n"]);
        let total = self.profile.total()[self.column];
        let mut rows: Vec<_> = self
            .rows
            .iter()
            .enumerate()
            .map(|(at, row)| self.cells(&row.0, total, self.curves.get(at)))
            .collect();
        let is_via_below = width.is_some_and(|width| self.fit(&mut rows, width));
        for via in rows
            .iter_mut()
            .filter_map(|cells| cells.get_mut(self.keys.len() + 3))
        {
            *via = shorten(via, WIDEST_PADDING);
        }
        let widths = widths(&rows, width.unwrap_or(WIDEST_PADDING));
        let value = self.keys.len();
        for (cells, (row, paths)) in rows.iter().zip(&self.rows) {
            let mut line = String::new();
            for (at, (cell, &width)) in cells.iter().zip(&widths).enumerate() {
                if at == value {
                    line += &format!("{cell:>width$} ");
                } else if at <= value + 2 || width > 0 || !cell.is_empty() {
                    line += &format!("{cell:width$}  ");
                }
            }
            put(line.trim_end());
            if is_via_below && paths.is_empty() {
                let [via, place] = call_of(row);
                if !(via.is_empty() && place.is_empty()) {
                    put(&fitted("    ", &via, &place, width));
                }
            }
            (paths.iter()).for_each(|path| self.put_path(&mut put, path, width));
        }
        text
    }

    /// Shortens the widest cells until the rows fit. Returns whether that took leaving out each
    /// row's via and line.
    fn fit(&self, rows: &mut [Vec<String>], width: usize) -> bool {
        let keys = self.keys.len();
        let natural = widths(rows, usize::MAX);
        let total = |limits: &dyn Fn(usize) -> usize, columns: usize| -> usize {
            let shown = natural[..columns].iter().enumerate();
            let shown = shown.filter(|&(at, &width)| width > 0 || at < keys + 3);
            let cut = shown.map(|(at, &width)| width.min(limits(at)) + 2);
            cut.sum::<usize>().saturating_sub(3)
        };
        // A place needs less room than a name: its end says enough.
        let limit = |most: usize, at: usize| match at {
            _ if at < keys => most,
            _ if at < keys + 3 => usize::MAX,
            _ if at == keys + 3 => most,
            _ => most * 2 / 3,
        };
        let is_via_below = total(&|at| limit(NARROWEST, at), natural.len()) > width;
        let columns = natural
            .len()
            .saturating_sub(if is_via_below { 2 } else { 0 });
        let widest = natural.iter().max().map_or(0, |widest| 2 * widest);
        let fits = |&most: &usize| total(&|at| limit(most, at), columns) <= width;
        let most = (4..=widest).rev().find(fits).unwrap_or(4);
        for cells in rows {
            cells.truncate(columns);
            for (at, cell) in cells.iter_mut().enumerate() {
                *cell = shorten(cell, limit(most, at));
            }
        }
        is_via_below
    }

    fn put_path(&self, put: &mut impl FnMut(&str), path: &Path, width: Option<usize>) {
        let (value, error) = amount(self.profile, self.column, path.counts[self.column]);
        let [via, _] = call_site(path.via.as_deref(), None, None);
        put(&fitted(&format!("    {value} {error}  "), &via, "", width));
        for frame in &path.frames {
            put(&frame_line("      ", frame, width));
        }
        if path.is_cut {
            put("      …");
        }
    }

    /// The keys, the value, its error, a remark with any sparkline, the via and the line.
    fn cells(&self, row: &Row, total: Estimate, curve: Option<&Vec<f64>>) -> Vec<String> {
        let key = |(key, value): (&Key, &Option<String>)| match (key, value) {
            (_, None) => "-".to_owned(),
            (Key::Label(key), Some(value)) if key != NODE => printable(&format!("{key}={value}")),
            (Key::Thread, Some(value)) => printable(&format!("thread={value}")),
            (_, Some(value)) => printable(value),
        };
        let estimate = row.counts[self.column];
        let (value, error) = amount(self.profile, self.column, estimate);
        let mut remark = remark(self.profile, estimate, total);
        if let Some(share) = row.short_lived {
            remark += &format!("  {:3.0}% short-lived", 100.0 * share);
        }
        remark.extend(curve.map(|curve| format!("  {}", sparkline(curve))));
        let asked = row
            .among(&self.asked)
            .map(|it| it.counts[self.column].value);
        let asked = asked.filter(|&it| it > 1.05 * estimate.value);
        remark.extend(asked.map(|it| format!("  of {} asked for", units::size(it as u64))));
        let keys = self.keys.iter().zip(&row.keys).map(key);
        keys.chain([value, error, remark])
            .chain(call_of(row))
            .collect()
    }
}

/// A curve in block characters, from 0 to its highest point.
pub(super) fn sparkline(curve: &[f64]) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let top = curve.iter().copied().fold(1.0, f64::max);
    let bar = |bytes: &f64| BARS[((bytes / top * 7.0).round() as usize).min(7)];
    curve.iter().map(bar).collect()
}

/// For each column, its widest cell that is no wider than `most`.
fn widths(rows: &[Vec<String>], most: usize) -> Vec<usize> {
    let width = |at: usize| {
        let widths = rows.iter().map(|cells| cells[at].chars().count());
        widths.filter(|&width| width <= most).max().unwrap_or(0)
    };
    (0..rows.first().map_or(0, Vec::len)).map(width).collect()
}

/// A line of `start`, a frame's name and its place.
pub(super) fn frame_line(start: &str, frame: &Frame, width: Option<usize>) -> String {
    let place = place(frame.file, frame.line);
    fitted(start, &printable(&frame.name()), &place, width)
}

/// A row's [`call_site`]. An owner with no name has no file either, and gives its caller instead.
fn call_of(row: &Row) -> [String; 2] {
    let [via, place] = call_site(row.via.as_deref(), row.file.as_deref(), row.line);
    let under = row.under.as_deref().map(printable);
    [via, under.map_or(place, |name| format!("under {name}"))]
}

/// A via, and a file and line. Either may be empty.
pub(crate) fn call_site(via: Option<&str>, file: Option<&str>, line: Option<u32>) -> [String; 2] {
    let via = via.map(|via| format!("via {}", printable(via)));
    [via.unwrap_or_default(), place(file, line)]
}

/// `src/catalog.rs:12`. A file under the current directory is given from there.
pub fn place(file: Option<&str>, line: Option<u32>) -> String {
    let Some(file) = file else {
        return String::new();
    };
    let here = (std::env::current_dir().ok()).filter(|here| here.parent().is_some());
    let relative =
        here.and_then(|here| std::path::Path::new(file).strip_prefix(here).ok()?.to_str());
    let file = printable(relative.unwrap_or(file));
    line.map_or(file.clone(), |line| format!("{file}:{line}"))
}

/// A line of `start`, a name and a place. The last two are shortened to fit.
pub fn fitted(start: &str, name: &str, place: &str, width: Option<usize>) -> String {
    let room = width.map_or(usize::MAX, |width| {
        width.saturating_sub(start.chars().count()).max(8)
    });
    let gap = if name.is_empty() || place.is_empty() {
        ""
    } else {
        "  "
    };
    let room = room - gap.len();
    let place = shorten(
        place,
        room.saturating_sub(name.chars().count()).max(room / 3),
    );
    let name = shorten(name, room - place.chars().count());
    format!("{start}{name}{gap}{place}").trim_end().to_owned()
}

/// The comment lines above a report: what it lacks if that matters, the total, and the profile's facts.
pub fn heading(profile: &Profile, column: Column, width: Option<usize>) -> String {
    heading_after(&[], profile, column, width)
}

fn heading_after(
    said: &[String],
    profile: &Profile,
    column: Column,
    width: Option<usize>,
) -> String {
    let info = profile.info();
    let mut total = profile.total()[column];
    if info.is_diff && column.is_bytes() && total == Estimate::default() {
        // No sample came or went, and a change of about one sample's worth would look the same.
        total.variance = (info.sample_rate as f64).powi(2);
    }
    let (value, error) = amount(profile, column, total);
    let mut first = format!("{column}: {value} {error}");
    if let Some(duration) = info.duration {
        first += &format!(" over {:.1} s", duration.as_secs_f64());
    }
    if info.is_diff && total.is_noise() {
        first += " (noise)";
    }
    let caveats = profile.caveats();
    let remarks = info.remarks(&caveats);
    let facts = [caveats, vec![first], info.facts(), remarks]
        .into_iter()
        .flatten()
        .filter(|fact| !said.contains(fact));
    facts.map(|fact| wrapped("# ", &fact, width)).collect()
}

/// A sentence in lines that each begin with `start`. With no `width` it stays whole, so that output
/// to a file or a pipe can be searched.
pub(super) fn wrapped(start: &str, sentence: &str, width: Option<usize>) -> String {
    let (mut text, mut line) = (String::new(), String::new());
    for word in printable(sentence).split(' ') {
        let is_full = |width: usize| line.chars().count() + word.chars().count() > width;
        if !line.is_empty() && width.is_some_and(is_full) {
            text.extend([std::mem::take(&mut line).trim_end(), "\n"]);
        }
        let start = if line.is_empty() { start } else { "" };
        line.extend([start, word, " "]);
    }
    text + line.trim_end() + "\n"
}

/// A value's share of the total, or in a difference, whether it is noise.
pub fn remark(profile: &Profile, estimate: Estimate, total: Estimate) -> String {
    match profile.info().is_diff {
        true if estimate.is_noise() => "(noise)".to_owned(),
        false if total.value > 0.0 => format!("{:5.1}%", 100.0 * estimate.value / total.value),
        _ => String::new(),
    }
}

/// `39 MiB` and `±5`: the error is in the value's unit.
pub fn amount(profile: &Profile, column: Column, estimate: Estimate) -> (String, String) {
    let size = estimate.value.abs().max(estimate.standard_error());
    let (scale, unit) = match column.is_bytes() {
        true => units::suiting(size),
        false => (1.0, ""),
    };
    let (value, error) = (estimate.value / scale, estimate.standard_error() / scale);
    let decimals = match error {
        _ if scale == 1.0 => 0,
        0.005..0.095 if value.abs() < 10.0 => 2,
        _ if value.abs() < 10.0 => 1,
        0.05..0.95 => 1,
        _ => 0,
    };
    let sign = if profile.info().is_diff && value >= 0.0 {
        "+"
    } else {
        ""
    };
    (
        format!("{sign}{value:.decimals$}{unit}"),
        format!("±{error:.decimals$}"),
    )
}
