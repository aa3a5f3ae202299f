//! Builds the agent's two libraries, so that the command can carry them.
//!
//! Each takes a Cargo run of its own, because each configures jemalloc in a way that Cargo would give
//! to everything else in the build. Where there can be no agent, only `run` and `attach` are lost.

#[path = "build/old_glibc.rs"]
mod old_glibc;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// One of the libraries.
struct Agent {
    library: &'static str,
    features: &'static str,
    /// Whether its jemalloc only keeps the records of the program's own allocator.
    is_guest: bool,
    /// These two are relative to `agent/link`.
    sources: &'static [&'static str],
    link_flags: &'static [&'static str],
}

const AGENTS: &[Agent] = &[
    Agent {
        library: "libjeheap.so",
        features: "preload",
        is_guest: true,
        sources: &[
            "front/count.c",
            "front/guest.c",
            "front/hooks.c",
            "front/install.c",
            "front/table.c",
        ],
        link_flags: &["-Wl,--version-script=front/exports.map,-u,jeheap_attach"],
    },
    Agent {
        library: "libjemalloc_prof.so",
        features: "preload,jemalloc-prof/override_malloc",
        is_guest: false,
        sources: &["aside.c", "libc.c", "new.c"],
        link_flags: &["-Wl,--version-script=exports.map"],
    },
];

/// What both have of `agent/link`.
const COMMON_SOURCES: &[&str] = &[
    "atfork.c",
    "divert.c",
    "entry.c",
    "exit.c",
    "front/stack.c",
    "mapped/hooks.c",
    "mapped/known.c",
    "mapped/own.c",
    "mapped/pace.c",
    "mapped/tell.c",
    "mapped/threads.c",
    "redirect.c",
    "sanitizer.c",
];

/// A guest holds little, and is to take little memory and address space.
const GUEST_OPTIONS: &str = ",narenas:1,tcache:false,retain:false,dirty_decay_ms:0,thp:never";
const MALLOC_CONF: &str = "JEMALLOC_SYS_WITH_MALLOC_CONF";
/// Asks for an ordinary link, with the glibc of this machine.
const THIS_GLIBC: &str = "JEHEAP_THIS_GLIBC";
/// The workspace's folders and files that go into the agent.
const SOURCES: &[&str] = &[
    "Cargo.lock",
    "agent/Cargo.toml",
    "agent/link",
    "agent/src",
    "bindings/src",
    "files/src",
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
    let portable = match is_supported {
        true => for_old_glibc(&out).unwrap_or_else(|error| {
            warn(
                &*error,
                "this jeheap will need this machine's glibc, or a later one",
            );
            Vec::new()
        }),
        false => Vec::new(),
    };
    for argument in &portable {
        println!("cargo:rustc-link-arg-bins={argument}");
    }
    let built = if variable("CARGO_FEATURE_AGENT").is_empty() {
        Err("it was built without the feature `agent`".to_owned())
    } else if !is_supported {
        Err("the agent is for x86_64 and aarch64 Linux, with glibc linked dynamically".to_owned())
    } else {
        build(&out, &portable).map_err(|error| {
            warn(
                &*error,
                "this jeheap will have no `run` and `attach` commands",
            );
            "the agent could not be built; build jeheap again, and read the warnings".to_owned()
        })
    };
    if built.is_err() {
        for agent in AGENTS {
            fs::write(out.join(agent.library), "")?;
        }
    }
    println!(
        "cargo:rustc-env=JEHEAP_NO_AGENT={}",
        built.err().unwrap_or_default()
    );
    Ok(())
}

fn warn(error: &dyn std::error::Error, consequence: &str) {
    for line in error.to_string().lines().chain([consequence]) {
        println!("cargo:warning={line}");
    }
}

fn compiler() -> Result<cc::Tool> {
    Ok(cc::Build::new()
        .opt_level(2)
        .debug(false)
        .try_get_compiler()?)
}

/// The linker's arguments for a result that runs on an older glibc too, unless none is wanted.
fn for_old_glibc(out: &Path) -> Result<Vec<String>> {
    println!("cargo:rerun-if-env-changed={THIS_GLIBC}");
    if !variable(THIS_GLIBC).is_empty() {
        return Ok(Vec::new());
    }
    let shims = Path::new(&variable("CARGO_MANIFEST_DIR")).join("../agent/link/old_glibc.c");
    println!("cargo:rerun-if-changed={}", shims.display());
    old_glibc::link_arguments(&compiler()?, &shims, &out.join("old-glibc"))
}

/// Puts each library in `out`, and in `target/PROFILE/agent/`.
fn build(out: &Path, portable: &[String]) -> Result<()> {
    let root = Path::new(&variable("CARGO_MANIFEST_DIR")).join("..");
    if !root.join("agent").is_dir() {
        return Err("the agent's source is not here; install from the repository".into());
    }
    for source in SOURCES {
        println!("cargo:rerun-if-changed={}", root.join(source).display());
    }
    // Above `build/jeheap-HASH/out`, so that checks, tests and builds share it.
    let directory = out.ancestors().nth(3).unwrap_or(out).join("agent");
    for agent in AGENTS {
        let (library, copy) = (out.join(agent.library), out.join("copy.so"));
        let archive = compile(agent, &root, &directory)?;
        link(agent, &root, &archive, portable, &library)?;
        fs::copy(library, &copy)?;
        fs::rename(copy, directory.join(agent.library))?;
    }
    Ok(())
}

/// Returns the archive of the Rust code and jemalloc.
fn compile(agent: &Agent, root: &Path, directory: &Path) -> Result<PathBuf> {
    let (profile, folder) = match &*variable("PROFILE") {
        "release" => ("release", "release"),
        _ => ("dev", "debug"),
    };
    let target = variable("TARGET");
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["rustc", "--quiet", "--package", "jemalloc-prof-agent"]);
    cargo.args(["--features", agent.features, "--crate-type", "staticlib"]);
    cargo.args(["--profile", profile, "--target", &target]);
    cargo.arg("--target-dir").arg(directory).current_dir(root);
    // An interpreter takes several native frames for each of its own, and Java's stacks are deep.
    let options = match agent.is_guest {
        true => GUEST_OPTIONS.to_owned(),
        false => env::var(MALLOC_CONF).map_or(String::new(), |given| format!(",{given}")),
    };
    cargo.env(MALLOC_CONF, format!("prof_bt_max:768{options}"));
    cargo.env("JEMALLOC_SYS_GUEST", if agent.is_guest { "1" } else { "" });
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
    Ok((directory.join(target).join(folder)).join("libjemalloc_prof_agent.a"))
}

fn link(
    agent: &Agent,
    root: &Path,
    archive: &Path,
    portable: &[String],
    library: &Path,
) -> Result<()> {
    let sources = root.join("agent/link");
    let mut cc = compiler()?.to_command();
    cc.current_dir(&sources);
    cc.args(["-shared", "-fexceptions", "-I../../patches/files/include"]);
    cc.args(COMMON_SOURCES).args(agent.sources).arg(archive);
    cc.args(agent.link_flags).args(portable);
    cc.args([
        "-Wl,--dynamic-list=replaceable.list",
        "-Wl,--entry=jemalloc_prof_entry,--gc-sections,--build-id,--strip-debug",
        "-Wl,--wrap=mmap,--wrap=mmap64,--wrap=munmap",
        "-Wl,-z,nodelete,-z,now,-z,defs",
        // All that starts the agent, or is exported, is in the objects of these.
        "-Wl,-u,je_prof_serve,-u,jemalloc_prof_constructor,-u,malloc",
        "-Wl,-u,Java_jemallocprof_HeapProfile_push",
        &format!("-Wl,-soname,{}", agent.library),
        // Each further library would slow the start of every process.
        "-static-libgcc",
        "-Wl,--as-needed",
    ]);
    cc.args(["-lpthread", "-lm", "-ldl", "-o"]).arg(library);
    // The script only saves memory, and gold and mold cannot read it.
    let mut ordered = Command::new(cc.get_program());
    ordered.args(cc.get_args()).arg("-Wl,-T,order.ld");
    run(ordered.current_dir(&sources)).or_else(|_| run(&mut cc))?;
    Ok(())
}

/// Returns its output.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = (command.output()).map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!(
            "{program} failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        )
        .into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
