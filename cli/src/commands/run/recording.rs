//! What `run` and `attach` share: the flags for a collector, and the report on what it has seen.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;
use jemalloc_prof_files::RunFile;
use jemalloc_profile::internal::query::{FileKind, Query};
use jemalloc_profile::internal::why::{Explanation, Part, ending};
use jemalloc_profile::{Column, Gap, GapKind, Names, Profile, View};

use super::collector::{Report, Setting};
use crate::failure::{Failed, Result, about, usage};
use crate::input::config::ConfigFile;
use crate::input::fetch::read_token;
use crate::input::flags::{QueryFlags, no_preflight};
use crate::input::names::{Missing, Namer, Places};
use crate::output::file::{encode_whole, page};
use crate::output::source_files::SourceFiles;
use crate::output::table::TableFlags;
use crate::terminal::{is_dash, warn};

#[derive(Args)]
pub struct RecordingFlags {
    /// Save the profile, with its names. It is kept up to date meanwhile, in the format that its name says: .pb.gz, .html, .svg, .json, .folded or .heap. Earlier runs' files move to FILE.1 and so on
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Answer for all the profiled processes at this address, such as 127.0.0.1:6060
    #[arg(long, value_name = "ADDRESS")]
    serve: Option<String>,
    /// A file that holds the bearer token to ask for. Any address but loopback needs one
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Save profiles in this directory as memory nears the cgroup's limit
    #[arg(long, value_name = "DIR")]
    watch: Option<PathBuf>,
    /// The mean bytes between samples: a power of two, such as 64KiB [default: 512KiB]
    #[arg(long, value_name = "BYTES")]
    rate: Option<String>,
    #[command(flatten)]
    pub table: TableFlags,
    #[command(flatten)]
    pub query: QueryFlags<false>,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten, next_help_heading = "Names")]
    places: Places,
}

/// Flags that have been checked.
pub struct Recording {
    pub flags: RecordingFlags,
    /// The flags that were given, of those that the collector acts on.
    pub settings: Vec<Setting>,
    query: Query,
    namer: Namer,
}

impl RecordingFlags {
    fn settings(&self) -> Result<Vec<Setting>> {
        if self.output.as_deref().is_some_and(is_dash) {
            return usage("standard output is in use; give -o a file's name");
        }
        let token = self.token_file.as_deref().map(read_token);
        let mut settings = Vec::new();
        let mut add = |flag, name, value: Option<OsString>| {
            settings.extend(value.map(|value| Setting { flag, name, value }))
        };
        add("-o", "OUTPUT", self.output.clone().map(Into::into));
        add("--view", "VIEW", self.query.view.map(|it| it.name.into()));
        add("--serve", "SERVE", self.serve.clone().map(Into::into));
        add("--token-file", "TOKEN", token.transpose()?.map(Into::into));
        add("--watch", "WATCH", self.watch.clone().map(Into::into));
        add("--rate", "RATE", self.rate.clone().map(Into::into));
        Ok(settings)
    }

    pub fn check(self) -> Result<Recording> {
        let (settings, namer) = (self.settings()?, Namer::new(&self.places)?);
        let query = self.query.query(false)?;
        self.config.check()?;
        Ok(Recording {
            flags: self,
            settings,
            query,
            namer,
        })
    }
}

impl Recording {
    pub fn wants_lines(&self) -> bool {
        !self.flags.query.has("names")
            || matches!(self.query.names, Some(Names::Lines | Names::Program))
    }

    /// Whether there is an output file.
    pub fn saves(&self) -> bool {
        self.flags.output.is_some()
    }

    /// The collector's profile, with all the names that the flags ask for, and why any are missing.
    pub fn profile(&self, report: &Report) -> Result<(Profile, Missing)> {
        let (mut profile, mut missing) = (Profile::parse(&report.pprof)?, Missing::default());
        // The collector has read all that is on this machine. Flags and servers may have more.
        if let Some(names) = self.query.names {
            let now = Some(std::time::SystemTime::now());
            missing = self.namer.name(&mut profile, names, now)?;
        }
        Ok((profile, missing))
    }

    /// Says how to get the names that the table of this profile lacks.
    pub fn advise(&self, missing: Missing, profile: &Profile) {
        let advice = missing.advice(profile, &self.flags.table.shown());
        advice.into_iter().for_each(warn);
    }

    /// That profile as the table is to show it.
    pub fn for_table(&self, mut profile: Profile) -> Result<Profile> {
        self.query.select(&mut profile, no_preflight)?;
        self.sum_workers(&mut profile);
        self.query.shape(&mut profile, no_preflight)?;
        self.flags.config.apply(&mut profile, &self.query)?;
        Ok(profile)
    }

    /// The answer of `why` about the peak, with the table that the flags ask for. `heap` says which
    /// objects that is of. `now` is the answer for a process that still runs. JSON has only the table.
    pub fn answer(
        &self,
        profile: &Profile,
        (why, now): (&Explanation, Option<&Explanation>),
        heap: &str,
        width: Option<usize>,
    ) -> Result<String> {
        let (flags, info) = (&self.flags.table, profile.info());
        if flags.json {
            return flags.text(profile, &Failed::default(), width);
        }
        let is_live = (info.view, info.default_column) == (View::Heap, Column::InuseSpace);
        let now = now.filter(|it| is_live && it.resident.is_some());
        let by_pages = why.outranks(profile).then_some(why).or(now);
        let keys = profile.label_keys();
        let with_same_labels = |other: &Profile| {
            let (mut other, theirs) = (other.clone(), other.label_keys());
            let extra = theirs.iter().filter(|key| !keys.contains(key));
            extra.for_each(|key| other.set_label(key, ""));
            other
        };
        let pair =
            by_pages.and_then(|it| Some([it.blame(Part::Live)?, &it.live].map(with_same_labels)));
        let (when, table) = match &pair {
            Some([resident, asked]) => (
                ", by what was resident",
                flags.table(resident)?.beside(asked),
            ),
            None if info.view == View::Peak => (", at its largest", flags.table(profile)?),
            None => ("", flags.table(profile)?),
        };
        let heap = match profile.info().view {
            View::Mapped => "Mappings and threads' stacks, at the peak",
            _ => heap,
        };
        Ok(ending(why, &format!("{heap}{when}"), &table, width))
    }

    /// Replaces the output file with that profile, once the collector has written it for the last time.
    pub fn save(&self, profile: &Profile, report: &Report, sources: &SourceFiles) -> Result<()> {
        let Some(path) = &self.flags.output else {
            return Ok(());
        };
        let mut profile = profile.clone();
        let memory = profile.total()[profile.info().default_column].value as u64;
        let bytes = match FileKind::of(path) {
            FileKind::Page => {
                self.query.select(&mut profile, no_preflight)?;
                self.flags.config.apply(&mut profile, &self.query)?;
                page(profile, sources)?
            }
            kind @ FileKind::Svg => {
                Query::from(profile.info().view).render_file(kind, profile, no_preflight)?
            }
            kind => encode_whole(kind, profile, &Failed::default())?,
        };
        let written = RunFile::new(path.clone(), report.stamp).write(&bytes, memory);
        written.map_err(|error| about(path)(format!("cannot save the profile: {error}")))
    }

    /// A second profile of the collector's, with the table's names, filters and owners.
    pub fn alike(&self, pprof: &[u8]) -> Result<Profile> {
        let mut profile = Profile::parse(pprof)?;
        if let Some(names) = self.query.names {
            // The first profile has given the same warnings.
            (self.namer).name(&mut profile, names, Some(std::time::SystemTime::now()))?;
        }
        self.query.select(&mut profile, no_preflight)?;
        self.sum_workers(&mut profile);
        self.flags.config.apply(&mut profile, &self.query)?;
        Ok(profile)
    }

    /// Workers are summed, unless `--by pid` asks otherwise. A label that all samples share tells no
    /// rows apart.
    fn sum_workers(&self, profile: &mut Profile) {
        for key in ["pid", "process"] {
            let mut values = profile.samples().map(|sample| sample.label(key));
            let first = values.next();
            if !self.flags.table.by.iter().any(|by| by.trim() == key)
                && (key == "pid" || values.all(|other| Some(other) == first))
            {
                drop(values);
                profile.set_label(key, "");
            }
        }
    }
}

/// Advises a higher rate, unless the samples are few for a reason that no rate would mend.
pub fn warn_of_few_samples(profile: &Profile, why: &Explanation) {
    if why.is_mostly_outside() || profile.info().view == View::Mapped {
        return;
    }
    let info = profile.info();
    let total = profile.total()[info.default_column];
    let hides = |gap: &Gap| (gap.matters || gap.bytes.is_none()) && gap.kind != GapKind::CutShort;
    let is_rough = 10.0 * total.standard_error() >= total.value && info.sample_rate > 4096;
    if is_rough && !profile.gaps().iter().any(hides) {
        warn("there are few samples; --rate 4KiB shows more");
    }
}
