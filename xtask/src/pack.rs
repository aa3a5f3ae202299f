//! The part of `cargo xtask dist` that packs a prefix as an archive and as a Python wheel.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::prefix::write;
use crate::{Result, repo};

/// The archive's one folder. It has no version, so that a Dockerfile's paths outlast an upgrade.
const FOLDER: &str = "jemalloc-prof";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The wheel's programs, under the prefix.
const IN_WHEEL: &[&str] = &["bin/jeheap", "lib/libjeheap.so", "lib/libjemalloc_prof.so"];

/// An empty prefix in `out`.
pub fn prefix_in(out: &Path) -> Result<PathBuf> {
    let prefix = out.join(FOLDER);
    repo::remove_dir(&prefix)?;
    Ok(prefix)
}

/// The highest N of the versions `GLIBC_2.N` that those of these files that exist ask for.
fn glibc_minor(prefix: &Path, files: &[&str]) -> Result<Option<u32>> {
    let mut highest = None;
    for file in files {
        let path = prefix.join(file);
        let bytes = if path.exists() {
            fs::read(path)?
        } else {
            Vec::new()
        };
        let minors = bytes.split(|&byte| byte == 0).filter_map(|text| {
            let version = str::from_utf8(text.strip_prefix(b"GLIBC_2.")?).ok()?;
            version.split('.').next()?.parse().ok()
        });
        highest = highest.max(minors.max());
    }
    Ok(highest)
}

/// `host` is the target of a cross-compilation.
pub fn pack(out: &Path, host: Option<&str>) -> Result {
    let prefix = out.join(FOLDER);
    for entry in fs::read_dir(prefix.join("lib/pkgconfig"))? {
        let path = entry?.path();
        let text = fs::read_to_string(&path)?;
        let lines = text.lines().map(|line| match line.starts_with("prefix=") {
            true => "prefix=${pcfiledir}/../..\n".to_owned(),
            false => format!("{line}\n"),
        });
        write(&path, &lines.collect::<String>())?;
    }
    let platform = format!("{}-{}", env::consts::ARCH, env::consts::OS);
    let name = format!("{FOLDER}-{VERSION}-{}.tar.gz", host.unwrap_or(&platform));
    let mut tar = Command::new("tar");
    tar.args([
        "-czf",
        &name,
        "--owner=0",
        "--group=0",
        "--mode=a+rX",
        FOLDER,
    ]);
    repo::output(tar.current_dir(out))?;
    println!("{}", out.join(name).display());

    if let Some(minor) = glibc_minor(&prefix, &["lib/libjemalloc.so"])? {
        eprintln!("the plain library needs glibc 2.{minor} or later");
    }
    let Some(minor) = glibc_minor(&prefix, IN_WHEEL)? else {
        return Ok(());
    };
    eprintln!("jeheap and the agents need glibc 2.{minor} or later");
    let mut python = Command::new("python3");
    python.arg(repo::root().join("agent/package/make_wheel.py"));
    let tag = format!("manylinux_2_{minor}_{}", env::consts::ARCH);
    let wheel = repo::output(python.args([&prefix, out]).args([VERSION, &tag]))
        .map_err(|error| format!("the archive is made, but the wheel needs Python 3: {error}"))?;
    println!("{}", wheel.trim_end());
    Ok(())
}
