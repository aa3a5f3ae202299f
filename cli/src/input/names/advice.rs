//! Says which files' names are missing, how much that matters, and what to do about it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use jemalloc_profile::{Column, Error, Mapping, Profile, View};

use super::recorded::{self, is_same};

/// A stripped library with less of the bytes than this is not worth a line.
const SMALLEST_SHARE: f64 = 0.01;
const MOST_LINES: usize = 6;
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
        return format!("add --debug-file FILE with its debug file or an unstripped copy{build}");
    }
    match distribution_server().filter(|_| !asked_servers) {
        Some(server) => {
            format!("run `export DEBUGINFOD_URLS={server}`, or install its debug package")
        }
        None => format!("install its debug package, or add --debug-file FILE{build}"),
    }
}

fn percent(share: f64) -> String {
    if share < SMALLEST_SHARE {
        "under 1%".to_owned()
    } else {
        format!("{:.0}%", 100.0 * share.min(1.0))
    }
}

/// The lines to print, the weightiest first. `used` are the mappings whose file was read.
pub fn on(
    profile: &Profile,
    used: &[&Mapping],
    problems: &[(Mapping, Error)],
    without_lines: &[Mapping],
    asked_servers: bool,
) -> Vec<Warning> {
    let column = match profile.info().default_column {
        Column::AllocSpace | Column::AllocObjects => Column::AllocSpace,
        _ if profile.info().view == View::Churn => Column::AllocSpace,
        _ => Column::InuseSpace,
    };
    let shares = profile.unnamed_shares(column);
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
    let mut lines = Vec::new();
    for Unnamed {
        heaviest: at,
        share,
        ..
    } in files.into_values()
    {
        let mapping = &profile.mappings()[at];
        let was_read = used.iter().any(|used| is_same(used, mapping));
        let problem = problems.iter().find(|problem| is_same(&problem.0, mapping));
        let problem = problem.map(|problem| &problem.1);
        let path = recorded::path_of(mapping);
        let (path, name) = (
            path.display(),
            path.file_name().unwrap_or_default().display(),
        );
        let fix = || fix(mapping, was_read || problem.is_none(), asked_servers);
        let lines_missing = |rest| Warning::new(format!("lines are missing in {path}"), rest);
        let matters = share >= SMALLEST_SHARE || share > 0.0 && (at == 0 || problem.is_some());
        let line = if matters && (!mapping.has_names() || share >= SMALLEST_SHARE) {
            let reason = match problem {
                _ if mapping.has_names() => "its symbol table leaves them out".to_owned(),
                Some(problem) if was_read => format!("{name} is stripped, and {problem}"),
                Some(problem) => problem.to_string(),
                None => format!("{name} is stripped"),
            };
            let share = percent(share);
            let rest = format!(
                ", on the stacks of {share} of the bytes: {reason}; {}",
                fix()
            );
            Warning::new(format!("names are missing in {path}"), rest)
        } else if let Some(problem) = problem.filter(|_| was_read) {
            lines_missing(match problem {
                // A debug file, or a part of one, is missing or unfit.
                Error::Io(_) => {
                    format!(": {problem}; add --debug-dir DIR with the files of that build")
                }
                _ => format!(": {problem}"),
            })
        } else if at == 0 && without_lines.iter().any(|other| is_same(other, mapping)) {
            let reason = problem.map_or("it has no DWARF".to_owned(), Error::to_string);
            let or_build = if was_read && mapping.has_names() {
                "build it with -g (Cargo: debug = \"limited\"), or "
            } else {
                ""
            };
            lines_missing(format!(": {reason}; {or_build}{}", fix()))
        } else {
            continue;
        };
        lines.push((share, line));
    }
    lines.sort_by(|a, b| b.0.total_cmp(&a.0));
    if let Some(&(share, _)) = lines
        .get(MOST_LINES)
        .filter(|_| lines.len() > MOST_LINES + 1)
    {
        let more = lines.drain(MOST_LINES..).count();
        let rest = format!("; the largest has {} of the bytes", percent(share));
        let subject = format!("{more} more files lack names or lines");
        lines.push((share, Warning::new(subject, rest)));
    }
    lines.into_iter().map(|line| line.1).collect()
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
