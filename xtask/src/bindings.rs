//! `cargo xtask bindgen`: the committed bindings of `jemalloc-sys-fork`.

use std::process::Command;
use std::{env, fs};

use jemalloc_src::steps::write_if_changed;

use crate::args::Args;
use crate::make::Configured;
use crate::{Result, repo};

const BINDINGS: &str = "jemalloc-sys-fork/src/bindings.rs";

pub fn run(mut args: Args) -> Result {
    let check = args.flag("--check");
    args.finish()?;

    let headers = Configured::new("headers", &repo::patched()?, &["--disable-cxx".into()])?;
    let mut generate = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    generate.args([
        "run",
        "--quiet",
        "--package=xtask",
        "--features=bindgen",
        "--bin=generate-bindings",
    ]);
    let code = repo::output(
        generate
            .arg(headers.dir.join("include"))
            .current_dir(repo::root()),
    )?;
    let code = repo::filter(
        Command::new("rustfmt")
            .arg("--edition=2024")
            .current_dir(repo::root()),
        &code,
    )?;

    let path = repo::root().join(BINDINGS);
    if !check {
        write_if_changed(&path, code.as_bytes())?;
    } else if !fs::read_to_string(&path).is_ok_and(|committed| committed == code) {
        return Err(format!("{BINDINGS} is stale. Run `cargo xtask bindgen`.").into());
    }
    Ok(())
}
