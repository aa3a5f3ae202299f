//! The command line, and a file or a folder for each command.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "ptrace and signals")]
mod attach;
mod check;
mod collect;
mod convert;
mod diff;
mod flamegraph;
mod manual;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "signals and process groups")]
#[cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "parts are for `attach`")
)]
mod run;
mod source;
mod top;
mod tree;
mod view;
mod why;

use std::path::PathBuf;

use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::Result;
use crate::input::flags::hide_if_out_of_place;

const AFTER_HELP: &str = "\
Examples:
  jeheap run -- ./server --port 80
  jeheap attach 4242 --seconds 60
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
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run any program under the profiler, and print who held its memory at the peak
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    Run(run::Run),
    /// Sample a process that is already running, and print who holds what it has allocated since
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    #[command(mut_args = attach::adjust_flag)]
    Attach(attach::Attach),
    /// Account for every byte of RSS, and say what is growing
    #[command(mut_args = hide_if_out_of_place)]
    Why(why::Why),
    /// Open the viewer in a browser, or save it as one HTML file. Two files are compared
    #[command(mut_args = hide_if_out_of_place)]
    View(view::Viewer),
    /// Fail when memory is over a budget, or has grown from a baseline
    Check(check::Check),
    /// Fetch the nodes' profiles and merge them into one pprof file, labelled by node
    Collect(collect::Collect),
    /// List what holds the most memory
    Top(top::Top),
    /// List what changed from the first source to the rest, or on nodes over --seconds
    Diff(diff::Diff),
    /// Show the call tree, from main down or from the owners up
    Tree(tree::CallTree),
    /// List a function's source lines, with the memory of each
    Source(source::Listing),
    /// Draw an SVG flame graph
    Flamegraph(flamegraph::Flamegraph),
    /// Write the sources, merged, in another format
    Convert(convert::Convert),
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

impl Cli {
    /// Returns the exit code.
    pub fn run(self) -> Result<u8> {
        let failed = match self.command {
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            Command::Run(command) => return command.run(),
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            Command::Attach(command) => return command.run().map(|()| 0),
            Command::Completions { shell } => {
                return manual::completions(Self::command(), shell).map(|()| 0);
            }
            Command::Man { directory } => {
                return manual::man_pages(Self::command(), &directory).map(|()| 0);
            }
            Command::Why(command) => command.run(),
            Command::View(command) => command.run(),
            Command::Check(command) => command.run(),
            Command::Collect(command) => command.run(),
            Command::Top(command) => command.run(),
            Command::Diff(command) => command.run(),
            Command::Tree(command) => command.run(),
            Command::Source(command) => command.run(),
            Command::Flamegraph(command) => command.run(),
            Command::Convert(command) => command.run(),
        };
        failed?.exit_code()
    }
}
