//! `jeheap run`: a command under the agent.

mod child;
mod collector;
mod library;
mod preflight;
mod witness;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::{Names, Profile};

use self::collector::{Collector, Setting};
use self::library::Agent;
use crate::failure::{Result, about, usage};
use crate::input::config::ConfigFile;
use crate::input::fetch::read_token;
use crate::input::flags::{QueryFlags, no_preflight};
use crate::input::names::{Namer, Places};
use crate::output::Output;
use crate::output::page::Saved;
use crate::output::source_files::SourceFiles;
use crate::output::table::TableFlags;
use crate::terminal::{is_dash, warn, width_of};

#[derive(Args)]
pub struct Run {
    /// Save the profile, with its names. The file is kept up to date while the command runs. One that ends in .html is the viewer, written at the end
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Answer for the command and all its descendants at this address, such as 127.0.0.1:6060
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
    /// The command's allocator [default: own, but jemalloc for a program that has a shared jemalloc]
    #[arg(long, value_name = "WHICH")]
    allocator: Option<Agent>,
    #[command(flatten)]
    table: TableFlags,
    #[command(flatten)]
    query: QueryFlags<false>,
    #[command(flatten)]
    config: ConfigFile,
    #[command(flatten, next_help_heading = "Names")]
    places: Places,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Run {
    /// The output file, if it is to be a page, or if it is not to be one.
    fn output_if(&self, is_page: bool) -> Option<&Path> {
        let is_html = |path: &Path| {
            path.extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("html"))
        };
        self.output
            .as_deref()
            .filter(|path| is_html(path) == is_page)
    }

    /// The flags that were given, of those that the collector acts on.
    fn settings(&self) -> Result<Vec<Setting>> {
        if self.output.as_deref().is_some_and(is_dash) {
            return usage("standard output is the command's; give -o a file's name");
        }
        let token = self.token_file.as_deref().map(read_token);
        let mut settings = Vec::new();
        let mut add = |flag, name, value: Option<OsString>| {
            settings.extend(value.map(|value| Setting { flag, name, value }))
        };
        add("-o", "OUTPUT", self.output_if(false).map(Into::into));
        add("--view", "VIEW", self.query.view.map(|it| it.name.into()));
        add("--serve", "SERVE", self.serve.clone().map(Into::into));
        add("--token-file", "TOKEN", token.transpose()?.map(Into::into));
        add("--watch", "WATCH", self.watch.clone().map(Into::into));
        add("--rate", "RATE", self.rate.clone().map(Into::into));
        Ok(settings)
    }

    /// Returns the command's exit code.
    pub fn run(self) -> Result<u8> {
        let (settings, namer) = (self.settings()?, Namer::new(&self.places)?);
        let query = self.query.query(false)?;
        self.config.check()?;
        if let Some(path) = self.output_if(true) {
            Output::new(Some(path), true)?;
        }
        let program = preflight::check(&self.command[0])?;
        let library = library::find(self.allocator.unwrap_or(program.agent))?;
        let signals = child::Signals::block();
        let witness = witness::Witness::start().map_err(about("cannot fork".as_ref()))?;
        let collector = Collector::start(&library, &settings)?;
        if let Some(address) = &collector.address {
            warn(format_args!("serving on http://{address}/"));
        }
        let code = child::run(
            &program.path,
            &self.command,
            &library,
            &collector.ticket,
            signals,
            witness,
        )?;
        // The command's own code matters more than a failure to report on it.
        if let Err(failure) = self.report(collector, &query, &namer) {
            warn(failure);
        }
        Ok(code)
    }

    fn report(&self, collector: Collector, query: &Query, namer: &Namer) -> Result<()> {
        let with_lines = !self.query.has("names") || query.names == Some(Names::Lines);
        let (running, pprof) = collector.report(with_lines)?;
        let mut profile = Profile::parse(&pprof)?;
        // The collector has read all that is on this machine. Flags and servers may have more.
        if let Some(names) = query.names {
            let now = Some(std::time::SystemTime::now());
            (namer.name(&mut profile, names, now)?.into_iter()).for_each(warn);
        }
        if let Some(path) = self.output_if(false).filter(|_| running == 0) {
            Output::new(Some(path), false)?.write(&profile.to_pprof())?;
        }
        query.select(&mut profile, no_preflight)?;
        if let Some(path) = self.output_if(true) {
            let (files, mut profile) = (SourceFiles::default(), profile.clone());
            self.config.apply(&mut profile, query)?;
            let mut saved = Saved::new(String::new(), &files);
            saved.add(profile)?;
            Output::new(Some(path), true)?.write(saved.page().html.as_bytes())?;
        }
        // Workers are summed, unless `--by pid` asks otherwise. A label that all samples share
        // tells no rows apart.
        for key in ["pid", "process"] {
            let mut values = profile.samples().map(|sample| sample.label(key));
            let first = values.next();
            if !self.table.by.iter().any(|by| by.trim() == key)
                && (key == "pid" || values.all(|other| Some(other) == first))
            {
                drop(values);
                profile.set_label(key, "");
            }
        }
        query.shape(&mut profile, no_preflight)?;
        self.config.apply(&mut profile, query)?;
        let text = self.table.text(
            &profile,
            &Default::default(),
            width_of(terminal_size::terminal_size_of(io::stderr())),
        )?;
        io::stderr()
            .write_all(text.as_bytes())
            .map_err(about("standard error".as_ref()))?;
        let info = profile.info();
        let total = profile.total()[info.default_column];
        if 10.0 * total.standard_error() >= total.value && info.sample_rate > 4096 {
            warn("there are few samples; --rate 4KiB shows more");
        }
        if running > 0 {
            warn(format_args!(
                "{running} of the command's processes still run, and are profiled until they end"
            ));
        }
        Ok(())
    }
}
