//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use jemalloc_profile::Column;
use regex_lite::Regex;

const AFTER_HELP: &str = "\
Examples:
  jeheap top 10.0.0.1:6060 10.0.0.2:6060
  jeheap diff --nodes fleet.txt --seconds 60
  jeheap collect --nodes fleet.txt -o fleet.pb.gz
  jeheap flamegraph jeprof.1234.0.f.heap -o heap.svg

Exit codes: 0 all well, 1 failed, 2 usage, 3 some sources failed and the rest were used.";

/// Collect, merge, compare and draw heap profiles, from files and from running nodes.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Fetch the nodes' profiles and merge them into one pprof file, labelled by node
    Collect {
        /// The file to write, or - for standard output
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
        #[command(flatten)]
        cap: Cap,
        #[command(flatten)]
        input: Input,
    },
    /// List what holds the most memory
    Top {
        #[command(flatten)]
        report: Report,
        #[command(flatten)]
        input: Input,
    },
    /// List what changed from the first source to the rest, or on nodes over --seconds
    Diff {
        /// Also write the difference to this pprof file
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        #[command(flatten)]
        report: Report,
        #[command(flatten)]
        input: Input,
    },
    /// Draw an SVG flame graph
    Flamegraph {
        /// The heading of the graph
        #[arg(long)]
        title: Option<String>,
        /// Write the tree as JSON (name, value, children) instead
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        drawing: Drawing,
        #[command(flatten)]
        input: Input,
    },
    /// Write the sources, merged, in another format
    Convert {
        /// The format [default: by the output's extension, or else pprof]
        #[arg(long, value_name = "FORMAT")]
        to: Option<Format>,
        /// The same as --to json
        #[arg(long, conflicts_with = "to")]
        json: bool,
        #[command(flatten)]
        drawing: Drawing,
        #[command(flatten)]
        cap: Cap,
        #[command(flatten)]
        input: Input,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Pprof,
    Folded,
    Jeprof,
    Svg,
    Json,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Route {
    Heap,
    Allocs,
    Peak,
    Leaks,
    Churn,
}

#[derive(Args)]
pub struct Report {
    /// Group by function, line, caller, thread, node or any label's key [default: the labels and function]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    pub by: Vec<String>,
    /// The column to show [default: the profile's own]
    #[arg(short, long, value_parser = column())]
    pub column: Option<Column>,
    /// How many rows to show; 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    pub limit: usize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Drawing {
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Make root frames of thread, node or any label's key; `function` for none [default: the labels, in a flame graph]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    pub by: Vec<String>,
    /// The column to show [default: the profile's own]
    #[arg(short, long, value_parser = column())]
    pub column: Option<Column>,
}

#[derive(Args)]
pub struct Cap {
    /// Fold the smallest stacks into their callers to leave this many samples
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_samples: Option<u32>,
    /// Likewise, to leave this many bytes of pprof before compression
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_bytes: Option<u32>,
}

#[derive(Args)]
pub struct Input {
    /// HOST:PORT, a URL, a pprof or .heap file, or - for standard input
    #[arg(value_name = "SOURCE")]
    pub sources: Vec<PathBuf>,
    #[command(flatten)]
    pub network: Network,
    #[command(flatten)]
    pub naming: Naming,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Args)]
#[command(next_help_heading = "Nodes")]
pub struct Network {
    /// A file that lists nodes, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub nodes: Vec<PathBuf>,
    /// Which profile to ask for [default: heap]
    #[arg(long)]
    pub view: Option<Route>,
    /// The window to watch, such as 30 or 5m
    #[arg(long, value_name = "TIME", value_parser = positive_seconds)]
    pub seconds: Option<u32>,
    /// With --view leaks: only memory at least this old
    #[arg(long, value_name = "TIME", value_parser = seconds, conflicts_with = "seconds")]
    pub older_than: Option<u32>,
    /// With --view leaks: only memory allocated at least this long after the node started
    #[arg(long, value_name = "TIME", value_parser = seconds, conflicts_with = "seconds")]
    pub after: Option<u32>,
    /// The bearer token. Other users can see a command line, so prefer the variable or a file
    #[arg(long, env = "JEHEAP_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// A file that holds the bearer token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file instead of the public roots
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// How long a node may take, on top of any window
    #[arg(long, value_name = "TIME", value_parser = positive_seconds, default_value = "30")]
    pub timeout: u32,
    /// How many nodes to ask at once [default: 16, or 256 for a window]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
}

#[derive(Args)]
#[command(next_help_heading = "Names")]
pub struct Naming {
    /// Take names, lines and inlined functions from this program, library or debug file
    #[arg(long, value_name = "FILE")]
    pub debug_file: Vec<PathBuf>,
    /// Read lines and inlined functions from the programs on this machine too
    #[arg(long)]
    pub lines: bool,
    /// Keep allocator and standard library frames at the leaf, where the input has them
    #[arg(long)]
    pub keep_allocator: bool,
    /// Remove the frames of the standard library, tokio and other runtimes
    #[arg(long)]
    pub fold_runtime: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Keep the stacks that have a matching function
    #[arg(long, value_name = "REGEX", value_parser = Regex::new, alias = "function")]
    pub focus: Option<Regex>,
    /// Drop the stacks that have a matching function
    #[arg(long, value_name = "REGEX", value_parser = Regex::new)]
    pub ignore: Option<Regex>,
    /// Keep the samples with this label; repeat a key to allow several values
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// The same as --label node=NODE
    #[arg(long)]
    pub node: Vec<String>,
}

fn column() -> impl TypedValueParser<Value = Column> {
    PossibleValuesParser::new(Column::ALL.map(Column::name))
        .try_map(|name| Column::from_name(&name).ok_or("no such column"))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("write KEY=VALUE, as in tenant=acme")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn seconds(text: &str) -> Result<u32, &'static str> {
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', 86400)];
    let (number, unit) = units
        .iter()
        .find_map(|&(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((text, 1));
    let seconds = number
        .parse()
        .ok()
        .and_then(|number: u32| number.checked_mul(unit));
    seconds.ok_or("write a whole number of seconds, or one with a unit, as in 90s, 10m, 2h or 1d")
}

fn positive_seconds(text: &str) -> Result<u32, &'static str> {
    Some(seconds(text)?)
        .filter(|&seconds| seconds > 0)
        .ok_or("it must be at least one second")
}
