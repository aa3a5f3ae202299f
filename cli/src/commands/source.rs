//! `jeheap source`: a function's lines, with the memory that each of them asked for.

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use jemalloc_profile::internal::report::{amount, fitted, heading, place, printable, remark};
use jemalloc_profile::{Estimate, Frame, Profile};
use regex_lite::Regex;
use serde_json::json;

use crate::failure::{Failed, Failure, Result};
use crate::input::Input;
use crate::output::source_files::{Found, SourceFiles};
use crate::output::source_times::SourceTimes;
use crate::output::{Output, json};
use crate::terminal::{warn, width};

#[derive(Args)]
pub struct Listing {
    /// A function's name, the end of its path, or else a regular expression
    function: String,
    #[command(flatten)]
    source_files: SourceFiles,
    /// How many lines to show around each that has memory
    #[arg(long, value_name = "LINES", default_value_t = 3)]
    context: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

/// One function's memory in one file, with that of all it calls.
#[derive(Default)]
struct Sums {
    total: Estimate,
    lines: BTreeMap<u32, Estimate>,
}

impl Listing {
    pub fn run(self) -> Result<Failed> {
        let query = self.input.query(false, &["line".to_owned()])?;
        let (profile, failed) = self.input.merged(&query)?;
        self.print(&profile, &failed).map(|()| failed)
    }

    fn print(&self, profile: &Profile, failed: &Failed) -> Result<()> {
        self.source_files.check()?;
        let column = profile.info().default_column;
        let wanted = self.matching(profile)?;
        let mut functions = BTreeMap::<(&str, &str), Sums>::new();
        for sample in profile.samples() {
            let estimate = sample.counts()[column];
            // Under recursion a sample still counts once for a function, and once for a line.
            let (mut seen, mut seen_lines) = (BTreeSet::new(), BTreeSet::new());
            for frame in sample.frames().filter(|_| estimate.value != 0.0) {
                if let Frame {
                    function: Some(name),
                    file: Some(file),
                    line: Some(line),
                    ..
                } = frame
                    && wanted.contains(name)
                {
                    let sums = functions.entry((name, file)).or_default();
                    if seen.insert((name, file)) {
                        sums.total += estimate;
                    }
                    if seen_lines.insert((name, file, line)) {
                        *sums.lines.entry(line).or_default() += estimate;
                    }
                }
            }
        }
        if functions.is_empty() {
            return Err(Failure::Failed(format!(
                "the profile has no lines for {}; build with debug information (-g, or debug = \
                 true), and give that build with --debug-file if it is not on this machine",
                self.function
            )));
        }
        let mut functions: Vec<_> = functions.into_iter().collect();
        functions.sort_by(|a, b| b.1.total.value.abs().total_cmp(&a.1.total.value.abs()));

        let (mut text, mut rows) = (heading(profile, column, width()), Vec::new());
        let times = SourceTimes::of(profile);
        for ((name, file), sums) in &functions {
            let source = self.read(name, file, sums, &times);
            let source: Vec<_> = source.trim_start_matches('\u{feff}').lines().collect();
            if self.json {
                rows.extend(sums.lines.iter().map(|(&line, &sum)| {
                    let mut row = json::estimate(sum);
                    (row["function"], row["file"]) = (json!(name), json!(file));
                    (row["line"], row["text"]) =
                        (json!(line), json!(source.get(line as usize - 1)));
                    row
                }));
            } else {
                text += &self.text(profile, name, file, sums, &source);
            }
        }
        if self.json {
            text = json::report(profile, failed, rows);
        }
        Output::Stdout.write(text.as_bytes())
    }

    /// The functions that are meant, with their closures and each of their generic forms.
    fn matching<'a>(&self, profile: &'a Profile) -> Result<BTreeSet<&'a str>> {
        let column = profile.info().default_column;
        let samples = profile.samples();
        let samples = samples.filter(|sample| sample.counts()[column].value != 0.0);
        let frames = samples.flat_map(|sample| sample.frames());
        let names: std::collections::HashSet<_> =
            frames.filter_map(|frame| frame.function).collect();
        let literal = regex_lite::escape(&self.function);
        let patterns = [
            &format!(r"(^|::){literal}($|<| \(|::<|::\{{)"),
            &self.function,
        ];
        let found = patterns.into_iter().find_map(|pattern| {
            let pattern = Regex::new(pattern).ok()?;
            let found = names.iter().copied().filter(|name| pattern.is_match(name));
            Some(found.collect::<BTreeSet<_>>()).filter(|found| !found.is_empty())
        });
        found.ok_or_else(|| {
            Failure::Failed(format!(
                "no function with any {column} matches {:?}; `jeheap top --by caller` lists them",
                self.function
            ))
        })
    }

    /// The file's text, or none and a warning.
    fn read(&self, name: &str, file: &str, sums: &Sums, times: &SourceTimes) -> String {
        let last_line = sums.lines.keys().last().map_or(0, |&line| line);
        match self.source_files.find(name, file, last_line, times) {
            Found::Text(_, text) => return text,
            Found::Newer(path) => warn(format_args!(
                "{} is newer than the program, so it is not quoted; give a copy of the version that \
                 ran with --source-dir",
                path.display()
            )),
            Found::Nothing => warn(format_args!(
                "found no {file} that has the lines of {name} among the files that may be quoted; \
                 give its directory with --source-dir"
            )),
        }
        String::new()
    }

    fn text(
        &self,
        profile: &Profile,
        name: &str,
        file: &str,
        sums: &Sums,
        source: &[&str],
    ) -> String {
        let (column, width) = (profile.info().default_column, width());
        let (value, error) = amount(profile, column, sums.total);
        let share = remark(profile, sums.total, profile.total()[column]);
        let start = format!("# {value} {error}  {}  ", share.trim());
        let mut text = format!(
            "\n{}\n",
            fitted(&start, &printable(name), &place(Some(file), None), width)
        );

        let around = |&line: &u32| {
            let last = line.saturating_add(self.context).min(source.len() as u32);
            (line.saturating_sub(self.context).max(1)..=last).chain([line])
        };
        let shown: BTreeSet<_> = sums.lines.keys().flat_map(around).collect();
        let mut before = None;
        for line in shown {
            if before.replace(line).is_some_and(|before| before + 1 < line) && !source.is_empty() {
                text += &format!("{:>22}\n", "…");
            }
            let sum = sums.lines.get(&line);
            let (value, error) = sum
                .map(|&sum| amount(profile, column, sum))
                .unwrap_or_default();
            let code = source.get(line as usize - 1).unwrap_or(&"");
            let code = printable(&code.replace('\t', "    "));
            let row = format!("{value:>9} {error:6} {line:>5}  {code}");
            text.extend(row.trim_end().chars().take(width.unwrap_or(usize::MAX)));
            text.push('\n');
        }
        text
    }
}
