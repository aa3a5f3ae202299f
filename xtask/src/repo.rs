//! Places in this repository, and running other programs.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use jemalloc_src::steps::{Series, Source, Tree};

use crate::Result;

pub fn root() -> PathBuf {
    // `cargo run` sets this too, which stays right when checkouts share a target directory.
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask)
        .parent()
        .unwrap_or(Path::new("."))
        .to_owned()
}

/// A working directory of these commands.
pub fn scratch(name: &str) -> PathBuf {
    root().join("target/jemalloc").join(name)
}

pub fn series() -> Result<Series> {
    Ok(Series::read(&root().join("patches"))?)
}

pub fn upstream() -> Result<Tree> {
    Ok(Source::locate(&scratch("pin"))?.read()?)
}

pub fn patched() -> Result<Tree> {
    let mut tree = upstream()?;
    series()?.apply(&mut tree)?;
    Ok(tree)
}

pub fn remove_dir(dir: &Path) -> Result {
    if dir.exists() {
        fs::remove_dir_all(dir)
            .map_err(|error| format!("cannot remove {}: {error}", dir.display()))?;
    }
    Ok(())
}

/// Runs a command, and returns what it printed. Its complaints become the error.
pub fn output(command: &mut Command) -> Result<String> {
    filter(command, "")
}

/// The same, with input, which the command must read before it prints much.
pub fn filter(command: &mut Command, input: &str) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .map_err(|error| format!("cannot run `{program}`: {error}. Is it installed?"))?;
    let sent = child
        .stdin
        .take()
        .ok_or("no pipe to the command")?
        .write_all(input.as_bytes());
    let output = child.wait_with_output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?} failed ({}):\n{complaint}", output.status).into());
    }
    sent?;
    Ok(String::from_utf8(output.stdout)?)
}
