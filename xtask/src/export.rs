//! `cargo xtask export` and `vendor`: the series and the source, for use elsewhere.

use std::fs;
use std::path::Path;

use jemalloc_src::steps::{Source, write_if_changed};

use crate::args::Args;
use crate::edit::Git;
use crate::{Result, repo};

/// Writes numbered patches for `patch -p1`. The first creates our own files.
pub fn export(args: Args) -> Result {
    let [dir] = &args.operands()?[..] else {
        return Err("usage: cargo xtask export DIR".into());
    };
    let dir = Path::new(dir);
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(format!(
            "{} is not empty, and old patches must not mix with new ones",
            dir.display()
        )
        .into());
    }
    let series = repo::series()?;
    // Fails unless every patch applies.
    repo::patched()?;

    let git = Git::init(repo::scratch("export"), &Default::default())?;
    series.added.write(&git.0)?;
    git.commit_all("files")?;
    let files = format!(
        "Subject: Add jemalloc-prof's sources, headers and tests\n\n{}",
        git.diff("HEAD")?
    );
    let patches = series
        .patches
        .iter()
        .map(|patch| (patch.name.as_str(), &patch.text));
    for (number, (name, text)) in [("add-files.patch", &files)]
        .into_iter()
        .chain(patches)
        .enumerate()
    {
        let path = dir.join(format!("{number:04}-{name}"));
        write_if_changed(&path, text.as_bytes())?;
        println!("{}", path.display());
    }
    Ok(())
}

/// Unpacks the pinned source, upstream's `COPYING` included, into `jemalloc-src`.
pub fn vendor(args: Args) -> Result {
    args.finish()?;
    let tree = Source::pinned(&repo::scratch("pin"))?.read()?;
    let dir = repo::root().join("jemalloc-src/vendor");
    repo::remove_dir(&dir)?;
    for (name, content) in &tree.files {
        write_if_changed(&dir.join(name), content)?;
    }
    println!("{}", dir.display());
    Ok(())
}
