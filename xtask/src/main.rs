//! Maintainers' commands. `docs/building.md` describes them.

mod agent;
mod args;
mod bindings;
mod dist;
mod edit;
mod export;
mod make;
mod pack;
mod prefix;
mod repo;
mod test_upstream;

use std::process::ExitCode;

use args::Args;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: cargo xtask COMMAND

  edit [--force]       make an editable git tree of the patched jemalloc
  save [--force]       write that tree's commits and new files back to patches/
  bindgen [--check]    regenerate jemalloc-sys-fork's bindings, or fail if they are stale
  vendor               unpack the pinned source into jemalloc-src, for packaging
  export DIR           write the series, added files included, as plain patches
  dist [--prefix DIR] [--host TRIPLE] [--no-cxx] [--no-agent] [-- CONFIGURE-ARGS]
                       build the C library and jeprof and, unless --no-agent, jeheap and
                       its agents; install them in DIR, or else pack them in
                       target/dist as an archive and a wheel; with --host, set CC and CXX
  test-upstream [OPTIONS] [FILTER...]
                       run jemalloc's C tests whose names, such as unit/prof_reset, hold a
                       filter; with none, our tests and upstream's profiling tests
      --all            with no filter, the whole suite
      --debug          with assertions and lock-order checks
      --unpatched      against jemalloc without our changes
      --static         link the integration tests statically
      --host TRIPLE    cross-compile; set CC too
      --runner CMD     run each test under this command, such as qemu-aarch64
      --timeout SECS   the limit for each test (300)

dist and test-upstream honour CC, CXX, CFLAGS, CXXFLAGS, CPPFLAGS and LDFLAGS.";

fn main() -> ExitCode {
    match run(Args::from_env()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(mut args: Args) -> Result {
    if args.flag("--help") || args.flag("-h") {
        println!("{USAGE}");
        return Ok(());
    }
    match args.command().as_deref() {
        Some("edit") => edit::edit(args),
        Some("save") => edit::save(args),
        Some("bindgen") => bindings::run(args),
        Some("vendor") => export::vendor(args),
        Some("export") => export::export(args),
        Some("dist") => dist::run(args),
        Some("test-upstream") => test_upstream::run(args),
        Some("help") | None => {
            println!("{USAGE}");
            Ok(())
        }
        Some(other) => Err(format!("there is no command `{other}`\n\n{USAGE}").into()),
    }
}
