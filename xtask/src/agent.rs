//! The part of `cargo xtask dist` that installs `jeheap` and the agents.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::Value;

use crate::prefix::{install, pkg_config_path, write};
use crate::{Result, repo};

const LIBRARIES: [&str; 2] = ["libjeheap.so", "libjemalloc_prof.so"];
const HEADERS: [&str; 2] = ["jemalloc_prof_agent.h", "jemalloc_prof_agent.hpp"];
/// Labels for other languages, as they are in `agent/` and under the prefix's `share/jemalloc-prof/`.
const SOURCES: [&str; 3] = [
    "java/jemallocprof/HeapProfile.java",
    "python/jemalloc_prof.py",
    "python/pyproject.toml",
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/jeheap"),
    ("fish", "share/fish/vendor_completions.d/jeheap.fish"),
    ("zsh", "share/zsh/site-functions/_jeheap"),
];
/// Each template in `agent/package`, and its folder under the prefix.
const PACKAGE: [(&str, &str); 3] = [
    ("jemalloc_prof.pc.in", "lib/pkgconfig"),
    ("jemalloc_prof-config.cmake", "lib/cmake/jemalloc_prof"),
    (
        "jemalloc_prof-config-version.cmake.in",
        "lib/cmake/jemalloc_prof",
    ),
];

/// Why there can be no agent. `host` is the target of a cross-compilation.
pub fn obstacle(host: Option<&str>) -> Option<&'static str> {
    let is_supported = cfg!(all(
        target_os = "linux",
        target_env = "gnu",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(target_feature = "crt-static"),
    ));
    match host {
        Some(_) => Some("they are not cross-compiled; run this on the target, without --host"),
        None if is_supported => None,
        None => Some("the agent is for x86_64 and aarch64 Linux, with glibc linked dynamically"),
    }
}

pub fn install_in(prefix: &Path) -> Result {
    let (jeheap, libraries) = build()?;
    install(&jeheap, &prefix.join("bin/jeheap"))?;
    for name in LIBRARIES {
        install(&libraries.join(name), &prefix.join("lib").join(name))?;
    }
    for (shell, file) in COMPLETIONS {
        let script = repo::output(Command::new(&jeheap).args(["completions", shell]))?;
        write(&prefix.join(file), &script)?;
    }
    repo::output(
        Command::new(&jeheap)
            .arg("man")
            .arg(prefix.join("share/man/man1")),
    )?;
    let agent = repo::root().join("agent");
    for header in HEADERS {
        let header = Path::new("include/jemalloc").join(header);
        install(&agent.join(&header), &prefix.join(&header))?;
    }
    for source in SOURCES {
        install(
            &agent.join(source),
            &prefix.join("share/jemalloc-prof").join(source),
        )?;
    }
    for (template, folder) in PACKAGE {
        let text = fs::read_to_string(agent.join("package").join(template))?
            .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
            .replace("@PREFIX@", &pkg_config_path(prefix));
        let name = template.trim_end_matches(".in");
        write(&prefix.join(folder).join(name), &text)?;
    }
    Ok(())
}

/// Returns the command, and the folder with the very copies of the agents that it carries.
fn build() -> Result<(PathBuf, PathBuf)> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo
        .args(["build", "--release", "--package", "jeheap"])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(repo::root())
        .stderr(Stdio::inherit());
    // `cargo run` has set these for xtask. Build scripts that watch them would run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = (cargo.output()).map_err(|error| format!("cannot run cargo: {error}"))?;

    let (mut jeheap, mut libraries) = (None, None);
    for message in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let message = message?;
        let id = message["package_id"].as_str().unwrap_or_default();
        if id.contains("#jeheap@") {
            let path = |field: &str| message[field].as_str().map(PathBuf::from);
            jeheap = path("executable").or(jeheap);
            libraries = path("out_dir").or(libraries);
        }
    }
    // The build script leaves empty files if it fails.
    let is_built = |path: PathBuf| path.metadata().is_ok_and(|file| file.len() > 0);
    let libraries = libraries.filter(|out| LIBRARIES.iter().all(|name| is_built(out.join(name))));
    let built = jeheap.zip(libraries).filter(|_| output.status.success());
    Ok(built.ok_or(
        "cannot build jeheap and the agents: see Cargo's messages above. \
         The rest is installed; pass --no-agent if that is enough",
    )?)
}
