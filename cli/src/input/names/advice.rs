//! Says in one line which names are missing from what is shown, and what to do about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use jemalloc_profile::{Column, Error, Key, Mapping, Profile, View};

use super::recorded::{self, is_same};

/// A file with less of the bytes than this is not worth a line.
const SMALLEST_SHARE: f64 = 0.01;
const MOST_LISTED: usize = 3;

/// The public debuginfod server of each distribution, by its `ID` in os-release.
const SERVERS: &[(&str, &str)] = &[
    ("arch", "https://debuginfod.archlinux.org"),
    ("debian", "https://debuginfod.debian.net"),
    ("fedora", "https://debuginfod.fedoraproject.org"),
    ("ubuntu", "https://debuginfod.ubuntu.com"),
];

/// A line for standard error: its subject, and the rest, which varies by profile.
pub struct Warning {
    pub subject: String,
    rest: String,
}

impl Warning {
    pub fn new(subject: impl Into<String>, rest: String) -> Self {
        let subject = subject.into();
        Self { subject, rest }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.subject, self.rest)
    }
}

/// Which of a profile's frames a command shows.
#[derive(Clone, Default)]
pub enum Shown {
    #[default]
    Stacks,
    /// The owners or the functions of so many rows, the largest.
    Rows(Key, usize),
}

impl Shown {
    /// For an answer that names a few owners.
    pub const FIRST_OWNERS: Self = Self::Rows(Key::Owner, 5);
}

/// What naming a profile has found out about its files.
#[derive(Default)]
pub struct Missing {
    /// What is to be said whatever is shown.
    pub remarks: Vec<Warning>,
    /// Whether names were wanted at all.
    pub(super) was_tried: bool,
    /// The mappings whose file was read.
    pub(super) used: Vec<Mapping>,
    pub(super) problems: Vec<(Mapping, Error)>,
    pub(super) without_lines: Vec<Mapping>,
    pub(super) asked_servers: bool,
}

/// How much of a profile has unnamed frames in one file, which can have several mappings.
struct Unnamed {
    /// The mapping that has the most.
    heaviest: usize,
    most: f64,
    share: f64,
}

fn is_packaged(path: &Path) -> bool {
    let roots = ["/usr", "/lib", "/lib64", "/bin", "/sbin"];
    roots.iter().any(|root| path.starts_with(root)) && !path.starts_with("/usr/local")
}

fn distribution_server() -> Option<&'static str> {
    let release = std::fs::read_to_string("/etc/os-release").ok()?;
    let id = release.lines().find_map(|line| line.strip_prefix("ID="))?;
    let server = SERVERS
        .iter()
        .find(|server| server.0 == id.trim_matches('"'));
    server.map(|server| server.1)
}

/// `was_read` tells whether the file that ran was found, so that only its debug file is missing.
fn fix(mapping: &Mapping, was_read: bool, asked_servers: bool) -> String {
    let build = match mapping.build_id.as_str() {
        "" => String::new(),
        id => format!(" (build id {id})"),
    };
    if !was_read {
        return format!(
            "add --debug-file FILE with the original{build}, or --sysroot DIR if the process had another root"
        );
    }
    if !is_packaged(&recorded::path_of(mapping)) {
        return "add --debug-file FILE with its debug file or an unstripped copy".to_owned();
    }
    match distribution_server().filter(|_| !asked_servers) {
        Some(server) => {
            format!("run `export DEBUGINFOD_URLS={server}`, or install its debug package")
        }
        None => "install its debug package, or add --debug-file FILE".to_owned(),
    }
}

/// The files, each with its share of the bytes that are shown with no name. The largest is first.
fn unnamed_files(profile: &Profile, shown: &Shown) -> Vec<Unnamed> {
    let column = match profile.info().default_column {
        Column::AllocSpace | Column::AllocObjects => Column::AllocSpace,
        _ if profile.info().view == View::Churn => Column::AllocSpace,
        _ => Column::InuseSpace,
    };
    let shares = match shown.clone() {
        Shown::Stacks => profile.unnamed_shares(column),
        Shown::Rows(key, rows) => profile.unnamed_shares_of_rows(column, key, rows),
    };
    let mut files = BTreeMap::new();
    for (at, (mapping, share)) in profile.mappings().iter().zip(shares).enumerate() {
        if recorded::is_file(mapping) {
            let first = Unnamed {
                heaviest: at,
                most: share,
                share: 0.0,
            };
            let file = files
                .entry((&mapping.path, &mapping.build_id))
                .or_insert(first);
            if share > file.most {
                (file.heaviest, file.most) = (at, share);
            }
            file.share += share;
        }
    }
    let mut files: Vec<_> = files.into_values().collect();
    files.retain(|file| file.share >= SMALLEST_SHARE);
    files.sort_by(|a, b| b.share.total_cmp(&a.share));
    files
}

impl Missing {
    /// Takes in what was found of another profile's files.
    pub fn add(&mut self, other: Self) {
        self.remarks.extend(other.remarks);
        self.used.extend(other.used);
        self.problems.extend(other.problems);
        self.without_lines.extend(other.without_lines);
    }

    /// The remarks, and at most one line on what `profile` lacks: names, or else lines.
    pub fn advice(mut self, profile: &Profile, shown: &Shown) -> Vec<Warning> {
        if self.was_tried {
            let line = self.on_names(profile, shown).or(self.on_lines(profile));
            self.remarks.extend(line);
        }
        self.remarks
    }

    fn was_read(&self, mapping: &Mapping) -> bool {
        self.used.iter().any(|used| is_same(used, mapping))
    }

    fn problem(&self, mapping: &Mapping) -> Option<&Error> {
        let found = self.problems.iter().find(|it| is_same(&it.0, mapping));
        found.map(|it| &it.1)
    }

    fn fix(&self, mapping: &Mapping) -> String {
        let is_at_hand = self.was_read(mapping) || self.problem(mapping).is_none();
        fix(mapping, is_at_hand, self.asked_servers)
    }

    fn on_names(&self, profile: &Profile, shown: &Shown) -> Option<Warning> {
        let files = unnamed_files(profile, shown);
        let (first, others) = files.split_first()?;
        let mapping = &profile.mappings()[first.heaviest];
        let (name, path) = (mapping.name(), recorded::path_of(mapping));
        let share = format!("for {:.0}% of the bytes", 100.0 * first.share.min(1.0));
        let in_file =
            |reason: &dyn fmt::Display| format!("in {}, {share}: {reason}", path.display());
        let cause = match self.problem(mapping) {
            _ if mapping.has_names() => in_file(&"its symbol table leaves them out"),
            Some(problem) if self.was_read(mapping) => {
                in_file(&format_args!("it is stripped, and {problem}"))
            }
            Some(problem) => in_file(problem),
            None => format!("{share}: {name} is stripped"),
        };
        let more = match others {
            [] => String::new(),
            [only] => format!(" (also {})", profile.mappings()[only.heaviest].name()),
            _ => format!(" (also {} more files)", others.len()),
        };
        let rest = format!(" {cause}{more}; {}", self.fix(mapping));
        Some(Warning::new("names are missing", rest))
    }

    fn on_lines(&self, profile: &Profile) -> Option<Warning> {
        let is_unfit = |it: &&Mapping| self.was_read(it) && self.problem(it).is_some();
        let has_none = |main: &&Mapping| self.without_lines.iter().any(|it| is_same(it, main));
        let mappings = profile.mappings();
        let mapping = (mappings.iter().find(is_unfit)).or(mappings.first().filter(has_none))?;
        let was_read = self.was_read(mapping);
        let reason = match self.problem(mapping) {
            // A debug file, or a part of one, is missing or unfit.
            Some(problem @ Error::Io(_)) if was_read => {
                format!("{problem}; add --debug-dir DIR with the files of that build")
            }
            Some(problem) if was_read => problem.to_string(),
            Some(problem) => format!("{problem}; {}", self.fix(mapping)),
            None if was_read && mapping.has_names() => format!(
                "it has no DWARF; build it with -g (Cargo: debug = \"limited\"), or {}",
                self.fix(mapping)
            ),
            None => format!("it has no DWARF; {}", self.fix(mapping)),
        };
        let rest = format!(" in {}: {reason}", recorded::path_of(mapping).display());
        recorded::is_file(mapping).then(|| Warning::new("lines are missing", rest))
    }
}

/// The line about the files that were used with no build id to vouch for them.
pub fn on_unchecked<'a>(files: impl Iterator<Item = &'a Path>) -> Option<Warning> {
    let mut seen = BTreeSet::new();
    let names = files.filter(|&path| seen.insert(path));
    let mut names: Vec<_> = names
        .map(|path| path.file_name().unwrap_or_default().to_string_lossy())
        .collect();
    if names.len() > MOST_LISTED + 1 {
        let more = names.drain(MOST_LISTED..).count();
        names.push(format!("and {more} more files").into());
    }
    let (first, others) = names.split_first()?;
    let others: String = others.iter().flat_map(|name| [", ", name]).collect();
    let rest = others + "; the input has no build ids to check them by";
    Some(Warning::new(
        format!("names are from this machine's {first}"),
        rest,
    ))
}
