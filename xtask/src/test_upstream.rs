//! `cargo xtask test-upstream`: jemalloc's C tests, ours among them.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs, iter};

use jemalloc_src::steps::{Tree, platform_args};

use crate::args::Args;
use crate::make::Configured;
use crate::{Result, repo};

/// The one patch that `--unpatched` keeps: without it the Makefile does not know our tests.
const BUILD_PATCH: &str = "build-new-files.patch";

/// What may be skipped. Any other skip is a failure, so that no test stops running unnoticed.
const EXPECTED_SKIPS: &str = include_str!("expected_skips.txt");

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
    let holds = |test: &str, filter: &str| test["test/".len()..].contains(filter);
    let tests: Vec<_> = sources
        .split_whitespace()
        .filter_map(|source| Some(source.rsplit_once('.')?.0))
        .filter(|test| filters.iter().any(|filter| holds(test, filter)))
        .collect();
    let is_idle = |filter: &&String| !tests.iter().any(|test| holds(test, filter));
    if let Some(filter) = filters.iter().find(is_idle) {
        return Err(format!("no test's name holds `{filter}`").into());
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
    let setting = format!(
        "{} {} {}",
        host.as_deref().unwrap_or(env::consts::ARCH),
        if debug { "debug" } else { "release" },
        if link_statically { "static" } else { "shared" }
    );
    let mut failed = Vec::new();
    for test in &tests {
        // As in upstream's `make check`, integration tests also run with the profiler on.
        let both = all && test.starts_with("test/integration/") && !test.contains("prof");
        for conf in iter::once("").chain(both.then_some("prof:true")) {
            if !passes(&build, test, &prefix, conf, &setting)? {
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
fn passes(build: &Configured, test: &str, prefix: &str, conf: &str, setting: &str) -> Result<bool> {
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
    // With only the harness's heading and summary, the test is not for this platform.
    let is_empty = said.lines().filter(|line| !line.is_empty()).count() == 2;
    let counts = counts.or((is_empty && output.status.success()).then_some("skipped"));
    let unexpected = unexpected_skips(test, setting, &said, counts == Some("skipped"));
    let passed = output.status.success() && counts.is_some() && unexpected.is_empty();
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
    for case in unexpected {
        println!("{test} skipped {case} on {setting}, which expected_skips.txt does not list");
    }
    Ok(passed)
}

/// The cases that a test's output reports as skipped, or `*` for the whole test, less those listed.
fn unexpected_skips<'a>(
    test: &str,
    setting: &str,
    said: &'a str,
    whole: bool,
) -> BTreeSet<&'a str> {
    // Upstream's other tests skip by the hundred, for features that we do not build.
    if !test.contains("prof") && !test.ends_with("/thread_event") {
        return BTreeSet::new();
    }
    let skips = said.lines().filter(|line| line.ends_with("): skip"));
    let cases = skips.filter_map(|line| line.split(' ').next());
    let mut cases: BTreeSet<_> = cases.chain(whole.then_some("*")).collect();
    for line in EXPECTED_SKIPS.lines() {
        if let [place, name, listed @ ..] = &Vec::from_iter(line.split_whitespace())[..]
            && (*place == "any" || setting.contains(place))
            && test.strip_prefix("test/") == Some(name)
        {
            cases.retain(|case| !listed.contains(case));
        }
    }
    cases
}

#[test]
fn a_skip_is_expected_only_where_it_is_listed() {
    let said = "test_a (non-reentrant): pass\ntest_b (libc-reentrant): skip\n";
    let skips = |setting, said, whole| {
        Vec::from_iter(unexpected_skips(
            "test/integration/profx_unwind_locks",
            setting,
            said,
            whole,
        ))
    };
    assert_eq!(skips("i686 debug shared", said, false), ["test_b"]);
    assert_eq!(skips("x86_64 debug shared", "", true), ["*"]);
    assert!(skips("i686 debug shared", "", true).is_empty());
}
