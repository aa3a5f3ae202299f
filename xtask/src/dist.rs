//! `cargo xtask dist`: jeheap and the libraries for C and C++, installed or packed.

use std::path::{self, Path};
use std::{env, fs};

use jemalloc_src::steps::{added_symbols, platform_args, write_if_changed};

use crate::args::Args;
use crate::make::Configured;
use crate::prefix::{install, pkg_config_path, write};
use crate::{Result, agent, pack, repo};

pub fn run(mut args: Args) -> Result {
    let given = args.value("--prefix")?.map(path::absolute).transpose()?;
    let mut configure = vec!["--enable-prof".to_owned(), "--enable-stats".to_owned()];
    let host = args.value("--host")?;
    match &host {
        Some(host) => configure.extend(platform_args(host)),
        // The library may be copied to a machine with larger pages than this one's.
        None if cfg!(all(target_os = "linux", target_arch = "aarch64")) => {
            configure.push("--with-lg-page=16".into())
        }
        None => {}
    }
    configure.extend(args.flag("--no-cxx").then(|| "--disable-cxx".to_owned()));
    let wants_agent = !args.flag("--no-agent");
    configure.extend(with_our_defaults(args.passed_on()));
    args.finish()?;
    if host.is_some() {
        check_cross_compilers(&configure)?;
    }
    let out = repo::root().join("target/dist");
    let prefix = given.clone().map_or_else(|| pack::prefix_in(&out), Ok)?;
    let lib = prefix.join("lib");
    fs::create_dir_all(&lib)
        .map_err(|error| format!("cannot create {}: {error}", lib.display()))?;

    // The prefix is not passed to `configure`: it refuses spaces, and one build serves any prefix.
    let build = Configured::new("dist", &repo::patched()?, &configure)?;
    build.set_namespace(added_symbols(&repo::series()?).iter().map(String::as_str))?;
    eprintln!("building in {}", build.dir.display());
    // The archive is made of the shared library's objects, so each file is compiled once.
    let archive = "lib/libjemalloc_pic.a";
    repo::output(build.make().args(["build_lib_shared", archive]))?;

    let install = |from: &str, to: &str| install(&build.dir.join(from), &prefix.join(to));
    install(archive, "lib/libjemalloc.a")?;
    install(archive, archive)?;
    let (shared, headers) = (build.variable("DSOS")?, build.variable("C_HDRS")?);
    for file in shared.split_whitespace().chain(headers.split_whitespace()) {
        install(file, file)?;
    }
    // This makes the script executable, which `configure` does not.
    write_if_changed(
        &prefix.join("bin/jeprof"),
        &fs::read(build.dir.join("bin/jeprof"))?,
    )?;
    install("COPYING", "share/doc/jemalloc/COPYING")?;
    self::install(
        &repo::root().join("LICENSE"),
        &prefix.join("share/doc/jemalloc/LICENSE.jemalloc-prof"),
    )?;
    let pkg_config = pkg_config(&fs::read_to_string(build.dir.join("jemalloc.pc"))?, &prefix);
    write(&lib.join("pkgconfig/jemalloc.pc"), &pkg_config)?;
    if prefix.to_string_lossy().contains([',', ':']) && cfg!(unix) {
        eprintln!(
            "warning: linkers split paths at commas and colons; \
             to use pkg-config or CMake, choose a prefix with neither"
        );
    }
    if wants_agent {
        match agent::obstacle(host.as_deref()) {
            Some(reason) => eprintln!("leaving out jeheap and the agents: {reason}"),
            None => agent::install_in(&prefix)?,
        }
    }
    if given.is_none() {
        return pack::pack(&out, host.as_deref());
    }
    println!("installed in {}", prefix.display());
    Ok(())
}

/// The user's arguments for `configure`, in which our options and flags come before theirs.
fn with_our_defaults(mut given: Vec<String>) -> Vec<String> {
    for (start, ours, separator) in [
        ("--with-malloc-conf=", jemalloc_src::LARGE_SIZE_CLASSES, ","),
        ("EXTRA_CFLAGS=", jemalloc_src::AS_GLIBC, " "),
    ] {
        let theirs = given.iter().rev().find_map(|arg| arg.strip_prefix(start));
        given.push(match theirs.filter(|theirs| !theirs.is_empty()) {
            Some(theirs) => format!("{start}{ours}{separator}{theirs}"),
            None => format!("{start}{ours}"),
        });
    }
    given
}

/// `configure` would fall back to this machine's own compilers.
fn check_cross_compilers(configure: &[String]) -> Result {
    let given = |start: &str| configure.iter().any(|arg| arg.starts_with(start));
    let is_set = |name: &str| env::var_os(name).is_some() || given(&format!("{name}="));
    if !is_set("CC") {
        return Err("--host needs that target's C compiler; set CC".into());
    }
    if !is_set("CXX") && !given("--disable-cxx") {
        return Err("--host needs that target's C++ compiler; set CXX, or pass --no-cxx".into());
    }
    Ok(())
}

/// Upstream's pkg-config file, moved to `prefix`.
fn pkg_config(template: &str, prefix: &Path) -> String {
    let line = |line: &str| match line.split_once('=') {
        Some(("prefix", _)) => format!("prefix={}\n", pkg_config_path(prefix)),
        Some(("exec_prefix", _)) => "exec_prefix=${prefix}\n".to_owned(),
        Some(("libdir", _)) => "libdir=${prefix}/lib\n".to_owned(),
        Some(("includedir", _)) => "includedir=${prefix}/include\n".to_owned(),
        // The system's jemalloc has the same soname, and the loader would take that one.
        _ if line.starts_with("Libs:") => format!("{line} -Wl,-rpath,${{libdir}}\n"),
        _ => format!("{line}\n"),
    };
    template.lines().map(line).collect()
}
