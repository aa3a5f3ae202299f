//! `cargo xtask test-upstream`: jemalloc's C tests, ours among them.

use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs, iter};

use jemalloc_src::steps::{Tree, platform_args};

use crate::args::Args;
use crate::make::Configured;
use crate::{Result, repo};

/// The one patch that `--unpatched` keeps: without it the Makefile does not know our tests.
const BUILD_PATCH: &str = "build-new-files.patch";

pub fn run(mut args: Args) -> Result {
    let (all, debug) = (args.flag("--all"), args.flag("--debug"));
    let (unpatched, link_statically) = (args.flag("--unpatched"), args.flag("--static"));
    let host = args.value("--host")?;
    let runner = args.value("--runner")?.unwrap_or_default();
    let timeout = args.value("--timeout")?.unwrap_or("300".into());
    timeout
        .parse::<u32>()
        .map_err(|_| "--timeout takes a number of seconds")?;
    let mut configure = vec!["--enable-prof".to_owned()];
    configure.extend(host.iter().flat_map(|host| platform_args(host)));
    configure.extend(debug.then(|| "--enable-debug".to_owned()));
    configure.extend((!all).then(|| "--disable-cxx".to_owned()));
    if env::var_os("CFLAGS").is_none() {
        // -O0 still inlines what jemalloc forces it to, and takes ten times as long on the result.
        configure.push(
            if debug {
                "CFLAGS=-Og -g1"
            } else {
                "CFLAGS=-O2 -g1"
            }
            .to_owned(),
        );
    }
    configure.extend(args.passed_on());
    let mut filters = args.operands()?;
    if filters.is_empty() {
        filters.push(if all { "" } else { "prof" }.to_owned());
    }

    let build = if unpatched {
        Configured::new("test-unpatched", &upstream_with_our_tests()?, &configure)?
    } else {
        Configured::new("test", &repo::patched()?, &configure)?
    };
    // Our symbols have a prefix already. Leaving them out spares a full rebuild for each new one.
    build.set_namespace(iter::empty())?;

    let sources = build.variable("TESTS_UNIT) $(TESTS_INTEGRATION) $(TESTS_INTEGRATION_CPP")?;
    let tests: Vec<_> = sources
        .split_whitespace()
        .filter_map(|source| Some(source.rsplit_once('.')?.0))
        .filter(|test| {
            filters
                .iter()
                .any(|filter| test["test/".len()..].contains(filter))
        })
        .collect();
    if tests.is_empty() {
        return Err(format!("no test's name holds any of {filters:?}").into());
    }

    // A stale program must not stand in for one that no longer builds, or is linked another way.
    for test in tests
        .iter()
        .map(|test| build.dir.join(test))
        .filter(|test| test.exists())
    {
        fs::remove_file(test)?;
    }
    eprintln!("building {} tests in {}", tests.len(), build.dir.display());
    let strict = if env::var("CFLAGS").is_ok_and(|flags| flags.contains("-Og")) {
        // At this level GCC cannot see that upstream's variables are set before they are used.
        "EXTRA_CFLAGS=-Werror -Wno-maybe-uninitialized -Wno-unknown-warning-option"
    } else {
        "EXTRA_CFLAGS=-Werror"
    };
    let mut make = build.make();
    make.args(["-k", strict]);
    if link_statically {
        repo::output(build.make().args([strict, "lib/libjemalloc_pic.a"]))?;
        make.args(["TEST_LD_MODE=-static", "LJEMALLOC=lib/libjemalloc_pic.a"]);
    }
    // A test that does not build is reported below, and the others still run.
    make.args(&tests)
        .status()
        .map_err(|error| format!("cannot run GNU make: {error}"))?;

    let prefix = format!("timeout -k 5 {timeout} {runner}");
    let mut failed = Vec::new();
    for test in &tests {
        // As in upstream's `make check`, integration tests also run with the profiler on.
        let both = all && test.starts_with("test/integration/") && !test.contains("prof");
        for conf in iter::once("").chain(both.then_some("prof:true")) {
            if !passes(&build, test, &prefix, conf)? {
                failed.push(*test);
            }
        }
    }
    if !failed.is_empty() {
        return Err(format!(
            "{} of {} tests failed: {}",
            failed.len(),
            tests.len(),
            failed.join(" ")
        )
        .into());
    }
    println!("{} tests, none failed", tests.len());
    Ok(())
}

fn upstream_with_our_tests() -> Result<Tree> {
    let (mut tree, mut series) = (repo::upstream()?, repo::series()?);
    series.patches.retain(|patch| patch.name == BUILD_PATCH);
    series
        .added
        .files
        .retain(|name, _| name.starts_with("test/") || name.ends_with("/jemalloc_prof.h"));
    series.apply(&mut tree)?;
    Ok(tree)
}

/// Runs one test through upstream's harness, which applies its `.sh` file.
fn passes(build: &Configured, test: &str, prefix: &str, conf: &str) -> Result<bool> {
    if !build.dir.join(test).is_file() {
        println!("FAILED  {test} does not build");
        return Ok(false);
    }
    let started = Instant::now();
    let output = Command::new("sh")
        .args(["-c", "sh test/test.sh \"$0\" 2>&1", test])
        .env("JEMALLOC_TEST_PREFIX", prefix)
        .env("MALLOC_CONF", conf)
        .current_dir(&build.dir)
        .stdin(Stdio::null())
        .output()?;
    let said = String::from_utf8_lossy(&output.stdout);
    // The harness takes exit code 1 for "skipped", but a loader or a runner may fail with it too.
    let counts = said.lines().rfind(|line| line.starts_with("--- pass:"));
    if output.status.success() && said.lines().filter(|line| !line.is_empty()).count() == 2 {
        // Only the harness's heading and summary: the test is not for this platform.
        println!("skipped {test}");
        return Ok(true);
    }
    let passed = output.status.success() && counts.is_some();
    let (verdict, seconds) = (
        if passed { "ok    " } else { "FAILED" },
        started.elapsed().as_secs_f32(),
    );
    let counts = counts
        .unwrap_or("crashed or timed out")
        .trim_matches(['-', ' ']);
    println!("{verdict}  {test} {conf} ({counts}; {seconds:.1} s)");
    if !passed {
        println!("{said}");
    }
    Ok(passed)
}
