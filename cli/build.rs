//! Builds the agent, `libjemalloc_prof.so`, so that the command can carry it.
//!
//! It takes a Cargo run of its own, because the agent's jemalloc is `malloc`, and Cargo would give
//! that feature to everything else in the build. Where there can be no agent, only `run` is lost.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const LIBRARY: &str = "libjemalloc_prof.so";
const MALLOC_CONF: &str = "JEMALLOC_SYS_WITH_MALLOC_CONF";
/// The workspace's folders and files that go into the agent.
const SOURCES: &[&str] = &[
    "Cargo.lock",
    "agent/Cargo.toml",
    "agent/link",
    "agent/src",
    "bindings/src",
    "jemalloc-src/src",
    "jemalloc-sys-fork/build.rs",
    "jemalloc-sys-fork/src",
    "ledger/src",
    "patches",
    "profile/src",
    "viewer/page",
    "viewer/src",
];

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn main() -> Result<()> {
    println!("cargo:rerun-if-changed=build.rs");
    let out = PathBuf::from(variable("OUT_DIR"));
    let is_supported = variable("CARGO_CFG_TARGET_OS") == "linux"
        && variable("CARGO_CFG_TARGET_ENV") == "gnu"
        && ["x86_64", "aarch64"].contains(&&*variable("CARGO_CFG_TARGET_ARCH"))
        && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    let built = if variable("CARGO_FEATURE_AGENT").is_empty() {
        Err("it was built without the feature `agent`".to_owned())
    } else if !is_supported {
        Err("the agent is for x86_64 and aarch64 Linux, with glibc linked dynamically".to_owned())
    } else {
        build(&out).map_err(|error| {
            (error.to_string().lines()).for_each(|line| println!("cargo:warning={line}"));
            println!("cargo:warning=this jeheap will have no `run` command");
            "the agent could not be built; build jeheap again, and read the warnings".to_owned()
        })
    };
    match &built {
        Ok(library) => fs::copy(library, out.join(LIBRARY)).map(drop)?,
        Err(_) => fs::write(out.join(LIBRARY), "")?,
    }
    println!(
        "cargo:rustc-env=JEHEAP_NO_AGENT={}",
        built.err().unwrap_or_default()
    );
    Ok(())
}

/// Returns the library, which is `target/PROFILE/agent/libjemalloc_prof.so`.
fn build(out: &Path) -> Result<PathBuf> {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    if !root.join("agent").is_dir() {
        return Err("the agent's source is not here; install from the repository".into());
    }
    for source in SOURCES {
        println!("cargo:rerun-if-changed={}", root.join(source).display());
    }
    // Above `build/jeheap-HASH/out`, so that checks, tests and builds share it.
    let directory = out.ancestors().nth(3).unwrap_or(out).join("agent");
    let (profile, folder) = match &*variable("PROFILE") {
        "release" => ("release", "release"),
        _ => ("dev", "debug"),
    };
    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args([
        "rustc",
        "--quiet",
        "--package",
        "jemalloc-prof-agent",
        "--features",
        "preload",
    ]);
    cargo.args([
        "--crate-type",
        "staticlib",
        "--profile",
        profile,
        "--target",
        &target,
    ]);
    cargo.arg("--target-dir").arg(&directory).current_dir(&root);
    // An interpreter takes several native frames for each of its own, and Java's stacks are deep.
    let given = env::var(MALLOC_CONF).map_or(String::new(), |given| format!(",{given}"));
    cargo.env(MALLOC_CONF, format!("prof_bt_max:768{given}"));
    for (name, _) in env::vars_os() {
        let of_this_build = [
            "CARGO_FEATURE_",
            "CARGO_CFG_",
            "CLIPPY_",
            "RUSTC_WORKSPACE_WRAPPER",
        ];
        if of_this_build
            .iter()
            .any(|start| name.to_string_lossy().starts_with(start))
        {
            cargo.env_remove(name);
        }
    }
    run(&mut cargo)?;

    let (link, linked) = (root.join("agent/link"), out.join("linked.so"));
    let mut cc = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .try_get_compiler()?
        .to_command();
    cc.current_dir(&link)
        .args(["-shared", "-fexceptions", "entry.c", "new.c"]);
    cc.arg(
        directory
            .join(target)
            .join(folder)
            .join("libjemalloc_prof_agent.a"),
    );
    cc.args([
        "-Wl,--version-script=exports.map,--dynamic-list=replaceable.list",
        "-Wl,--entry=jemalloc_prof_entry,--gc-sections,--build-id,--strip-debug",
        "-Wl,-z,nodelete,-z,now,-z,defs",
        // All that starts the agent, or is exported, is in the objects of these.
        "-Wl,-u,je_prof_serve,-u,jemalloc_prof_constructor,-u,malloc",
        "-Wl,-u,Java_jemallocprof_HeapProfile_push",
        &format!("-Wl,-soname,{LIBRARY}"),
        // Each further library would slow the start of every process.
        "-static-libgcc",
        "-Wl,--as-needed",
    ]);
    cc.args(["-lpthread", "-lm", "-ldl", "-o"]).arg(&linked);
    // The script only saves memory, and gold and mold cannot read it.
    let mut ordered = Command::new(cc.get_program());
    ordered.args(cc.get_args()).arg("-Wl,-T,order.ld");
    run(ordered.current_dir(&link)).or_else(|_| run(&mut cc))?;
    fs::rename(linked, directory.join(LIBRARY))?;
    Ok(directory.join(LIBRARY))
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = (command.output()).map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!(
            "{program} failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        )
        .into());
    }
    Ok(())
}
