//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use jemalloc_profile::internal::query::Format;

use crate::check::Check;
use crate::config::ConfigFile;
use crate::fetch::Network;
use crate::listing::Listing;
use crate::query::QueryFlags;
use crate::source::Source;
use crate::table::Report;
use crate::tree::CallTree;
use crate::viewer::Viewer;
use crate::why::{self, Why};

const AFTER_HELP: &str = "\
Examples:
  jeheap run -- ./server --port 80
  jeheap why 10.0.0.1:6060
  jeheap view --nodes fleet.txt
  jeheap check new.pb.gz --baseline main.pb.gz --max-growth 10%
  jeheap top 10.0.0.1:6060 10.0.0.2:6060
  jeheap tree --bottom-up jeprof.1234.0.f.heap
  jeheap source load_catalog jeprof.1234.0.f.heap
  jeheap diff --nodes fleet.txt --seconds 60
  jeheap collect --nodes fleet.txt -o fleet.pb.gz
  jeheap flamegraph jeprof.1234.0.f.heap -o heap.svg

Exit codes: 0 all well, 1 failed, 2 usage, 3 some sources failed and the rest were used,
4 a budget is broken.";

/// Collect, merge, compare and draw heap profiles, from files and from running nodes.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    pub command: AnyCommand,
}

#[derive(Subcommand)]
pub enum AnyCommand {
    /// Run any program under the profiler, and print who held its memory at the peak
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    Run(Box<crate::run::Run>),
    #[command(flatten)]
    Other(Box<Command>),
}

#[derive(Subcommand)]
pub enum Command {
    /// Account for every byte of RSS, and say what is growing
    #[command(mut_args = why::hide_if_out_of_place)]
    Why {
        #[command(flatten)]
        why: Why,
        #[command(flatten)]
        input: Input,
    },
    /// Open the viewer in a browser, or save it as one HTML file. Two files are compared
    #[command(mut_args = why::hide_if_out_of_place)]
    View {
        #[command(flatten)]
        viewer: Viewer,
        #[command(flatten)]
        input: Input,
    },
    /// Fail when memory is over a budget, or has grown from a baseline
    Check {
        #[command(flatten)]
        check: Check,
        #[command(flatten)]
        input: Input,
    },
    /// Fetch the nodes' profiles and merge them into one pprof file, labelled by node
    Collect {
        /// The file to write, or - for standard output
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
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
    /// Show the call tree, from main down or from the owners up
    Tree {
        #[command(flatten)]
        tree: CallTree,
        #[command(flatten)]
        input: Input,
    },
    /// List a function's source lines, with the memory of each
    Source {
        #[command(flatten)]
        listing: Listing,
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
        #[arg(long, value_name = "FORMAT", value_parser = target())]
        to: Option<Target>,
        /// The same as --to json
        #[arg(long, conflicts_with = "to")]
        json: bool,
        #[command(flatten)]
        drawing: Drawing,
        #[command(flatten)]
        input: Input,
    },
    /// Print a script that completes jeheap's commands and flags
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    Man {
        /// Where to, such as ~/.local/share/man/man1
        directory: PathBuf,
    },
}

/// What `convert` writes.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Format(Format),
    Json,
}

#[derive(Args)]
pub struct Drawing {
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Make root frames of thread, node or any label's key; `function` for none [default: the labels, in a flame graph]
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    pub by: Vec<String>,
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
    pub query: QueryFlags<true>,
    /// The same as --label node=NODE
    #[arg(long, help_heading = "Filters")]
    pub node: Vec<String>,
    #[command(flatten)]
    pub config: ConfigFile,
    /// Whether the command shows owners.
    #[arg(skip)]
    pub for_owners: bool,
    /// The sources, for a command that reads them more than once.
    #[arg(skip)]
    pub resolved: Option<Vec<Source>>,
}

#[derive(Args)]
#[command(next_help_heading = "Names")]
pub struct Naming {
    #[command(flatten)]
    pub places: crate::names::Places,
    /// The same as --names lines: ask nodes, and the programs on this machine, for lines and inlined functions
    #[arg(long)]
    pub lines: bool,
}

fn target() -> impl TypedValueParser<Value = Target> {
    let formats = (Format::ALL.iter()).filter(|format| format.1 != Format::Viewer);
    let names = formats.clone().map(|format| format.0).chain(["json"]);
    PossibleValuesParser::new(names).map(move |name| {
        let found = formats.clone().find(|format| format.0 == name);
        found.map_or(Target::Json, |format| Target::Format(format.1))
    })
}
