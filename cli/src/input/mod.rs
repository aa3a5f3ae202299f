//! From a command's sources and flags to one named, filtered profile.

pub mod config;
pub mod fetch;
pub mod flags;
pub mod load;
pub mod names;
mod pool;
#[cfg(target_os = "linux")]
pub mod process;
pub mod source;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Mutex;

use clap::Args;
use jemalloc_profile::internal::identity::difference;
use jemalloc_profile::internal::owners::add_program_lines;
use jemalloc_profile::internal::query::{Query, note_inlining};
use jemalloc_profile::internal::report::NODE;
use jemalloc_profile::internal::why::details;
use jemalloc_profile::{Gap, GapKind, Names, Profile};

use self::config::ConfigFile;
use self::fetch::{Fetcher, Network};
use self::flags::{QueryFlags, no_preflight};
use self::load::Loader;
use self::names::{Missing, Namer, Places, Shown, Warning};
use self::source::Source;
use crate::failure::{Failed, Result, usage};
use crate::terminal::warn;

#[derive(Args)]
pub struct Input {
    /// HOST:PORT, a URL, a pprof or .heap file, or - for standard input. `why` also takes pid:PID
    #[arg(value_name = "SOURCE")]
    pub sources: Vec<PathBuf>,
    #[command(flatten)]
    pub network: Network,
    #[command(flatten)]
    pub naming: Naming,
    #[command(flatten)]
    pub query: QueryFlags<true>,
    /// The same as --label node=NODE
    #[arg(long, help_heading = "Filters")]
    pub node: Vec<String>,
    #[command(flatten)]
    pub config: ConfigFile,
    /// Whether the command shows owners.
    #[arg(skip)]
    pub for_owners: bool,
    /// Whether the command can do without stacks, and so takes `pid:PID`.
    #[arg(skip)]
    pub reads_processes: bool,
    /// Which frames the command shows. Only those are missed if they have no names.
    #[arg(skip)]
    pub shown: Shown,
    /// The sources, for a command that reads them more than once.
    #[arg(skip)]
    pub resolved: Option<Vec<Source>>,
}

#[derive(Args)]
#[command(next_help_heading = "Names")]
pub struct Naming {
    #[command(flatten)]
    pub places: Places,
    /// The same as --names lines: ask nodes, and the programs on this machine, for lines and inlined functions
    #[arg(long)]
    pub lines: bool,
}

impl Input {
    /// See [`QueryFlags::query`]. `by` is a table's keys.
    pub fn query(&self, own_window: bool, by: &[String]) -> Result<Query> {
        let mut query = self.query.query(own_window)?;
        if self.naming.lines || by.iter().any(|key| key == "line") {
            query.names = Some(Names::Lines);
        } else if !self.query.has("names") {
            query.names = Some(Names::Program);
        }
        let nodes = self.node.iter().map(|node| (NODE.to_owned(), node.clone()));
        query.labels.extend(nodes);
        Ok(query)
    }

    pub fn loader(&self, query: &Query) -> Result<(Loader, Vec<Source>)> {
        let sources = match &self.resolved {
            Some(sources) => source::again(sources, query)?,
            None => source::resolve(&self.sources, &self.network.nodes, self.query.view, query)?,
        };
        let process = sources.iter().find_map(Source::pid);
        if let Some(pid) = process.filter(|_| !self.reads_processes) {
            return usage(format!(
                "pid:{pid} has no stacks, so only `jeheap why` takes it; `jeheap attach {pid} -o \
                 FILE` samples the process, and every command reads that file"
            ));
        }
        let loader = Loader {
            fetcher: Fetcher::new(&self.network, query.duration())?,
            failed: Failed::default(),
        };
        Ok((loader, sources))
    }

    /// The sum of the sources, named, trimmed and filtered.
    pub fn merged(&self, query: &Query) -> Result<(Profile, Failed)> {
        self.prepare(query, Loader::merged)
    }

    /// Gets a profile with `load`, then names, trims and filters it.
    pub fn prepare(
        &self,
        query: &Query,
        load: impl FnOnce(&mut Loader, &[Source]) -> Result<Profile>,
    ) -> Result<(Profile, Failed)> {
        self.prepare_named(query, |loader, sources, namer| {
            let mut profile = load(loader, sources)?;
            let name = |profile: &mut Profile| self.name(profile, namer, query, sources);
            let missing = name(&mut profile)?;
            for inner in details(&mut profile) {
                // What is missing there is missing in the whole too.
                name(&mut inner.profile)?;
            }
            Ok((profile, missing))
        })
    }

    /// The sum of the other sources minus the first. Each side is named by itself, as the two may be
    /// different builds.
    pub fn difference(&self, query: &Query) -> Result<(Profile, Failed)> {
        self.prepare_named(query, |loader, sources, namer| {
            let (old, rest) = match sources {
                [old, rest @ ..] if rest.len() == 1 || !rest.is_empty() && !old.is_node() => {
                    (old, rest)
                }
                _ => return usage("give two profiles, the older first, or nodes and --seconds N"),
            };
            let [mut base, mut new] = loader.sides(old, rest)?;
            let mut missing = self.name(&mut new, namer, query, rest)?;
            missing.add(self.name(&mut base, namer, query, &sources[..1])?);
            let change = match query.names {
                Some(_) => difference(new, base),
                None => new.diff(&base),
            };
            Ok((change?, missing))
        })
    }

    /// Gets a named profile with `load`, then trims and filters it.
    fn prepare_named(
        &self,
        query: &Query,
        load: impl FnOnce(&mut Loader, &[Source], &Namer) -> Result<(Profile, Missing)>,
    ) -> Result<(Profile, Failed)> {
        let (mut loader, sources) = self.loader(query)?;
        let namer = Namer::new(&self.naming.places)?;
        let (mut profile, missing) = load(&mut loader, &sources, &namer)?;
        if !loader.failed.is_empty() {
            let note = format!("left out, having failed: {}", loader.failed.names());
            profile.info_mut().add_gap(Gap::new(GapKind::Unseen, note));
        }
        let had_samples = profile.samples().len() > 0;
        query.select(&mut profile, no_preflight)?;
        if self.wants_program_lines(query) {
            note_inlining(&mut profile);
            (details(&mut profile).iter_mut()).for_each(|it| note_inlining(&mut it.profile));
        }
        if had_samples && profile.samples().len() == 0 {
            warn("no sample passes the filters");
        }
        (missing.advice(&profile, &self.shown).into_iter()).for_each(warn_once);
        Ok((profile, loader.failed))
    }

    /// Shapes a prepared profile for a report, and applies what the user said of its owners.
    pub fn shape(&self, profile: &mut Profile, query: &Query) -> Result<()> {
        query.shape(profile, no_preflight)?;
        self.config.apply(profile, query)
    }

    /// Whether `--node` lets this node through.
    pub fn wants_node(&self, node: &String) -> bool {
        self.node.is_empty() || self.node.contains(node)
    }

    /// Whether the program's lines are worth reading here, if no node has.
    fn wants_program_lines(&self, query: &Query) -> bool {
        query.names == Some(Names::Program) && (self.for_owners || self.query.has("names"))
    }

    /// Returns why names are missing.
    fn name(
        &self,
        profile: &mut Profile,
        namer: &Namer,
        query: &Query,
        sources: &[Source],
    ) -> Result<Missing> {
        let names = match query.names {
            None => return Ok(Missing::default()),
            Some(Names::Program) => Names::Functions,
            Some(names) => names,
        };
        let came_unnamed = (profile.mappings().first()).is_some_and(|main| !main.has_names());
        // Missing names are weighed by the column that will be shown.
        let info = profile.info_mut();
        info.default_column = query.column.unwrap_or(info.default_column);
        let mut missing = namer.name(profile, names, names::written(sources))?;
        // An optimised program's owners are often inlined, and only its debug information shows them.
        if self.wants_program_lines(query)
            && namer.has_program(profile, names::written(sources))
            && let Err(error) = add_program_lines(profile, came_unnamed)
        {
            let subject = "the program's lines are left out";
            missing
                .remarks
                .push(Warning::new(subject, format!(": {error}")));
        }
        Ok(missing)
    }
}

/// A command that reads several profiles speaks of each subject once.
fn warn_once(warning: Warning) {
    static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SAID
        .lock()
        .is_ok_and(|mut said| said.insert(warning.subject.clone()))
    {
        warn(warning);
    }
}
