//! Finds upstream's source.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::error::{At, Error, Result};
use crate::tree::{Tree, write_if_changed};

const RELEASE: &str = "5.4.0";
const PINNED_CHECKSUM: &str = "0252802f9e9ec5523cf1d5c0c961757c30782f53f96f5828c874690ec93f1a05";
const CARGO_CHECKSUMS: &str = ".cargo-checksum.json";
const WHAT_TO_SET: &str = "Set JEMALLOC_SRC_DIR to the absolute path of the unpacked \
    tikv-jemalloc-sys 0.8.0 crate, or of a jemalloc 5.4.0 tree that has its `configure` script.";

/// A directory with jemalloc's source.
#[derive(Debug)]
pub struct Source {
    /// Either jemalloc's own tree, or the pinned crate's.
    pub dir: PathBuf,
}

/// Where a packaged crate has the source.
fn vendor_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("vendor")
}

/// The folder into which `cargo vendor` has put this crate, if it has.
fn cargo_vendor_dir() -> Option<&'static Path> {
    let own = Path::new(env!("CARGO_MANIFEST_DIR"));
    own.parent().filter(|_| own.join(CARGO_CHECKSUMS).is_file())
}

/// The pinned crate in that folder.
fn vendored_beside() -> Option<PathBuf> {
    let is_pinned = |dir: &PathBuf| {
        let sums = fs::read_to_string(dir.join(CARGO_CHECKSUMS));
        sums.is_ok_and(|sums| sums.contains(PINNED_CHECKSUM))
    };
    let crates = fs::read_dir(cargo_vendor_dir()?).ok()?;
    crates.flatten().map(|entry| entry.path()).find(is_pinned)
}

/// What brings the source to a build that has no registry. `manifest` depends on the pinned crate.
fn offline_advice(manifest: &Path) -> String {
    let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', "'\\''"));
    let folder = cargo_vendor_dir().map_or(String::new(), |dir| format!(" {}", quoted(dir)));
    format!(
        "A plain `cargo vendor` leaves it out. If you vendor your dependencies, run this in your \
         project's folder, with a network:\n\n    cargo vendor --sync {}{folder}\n",
        quoted(manifest)
    )
}

impl Source {
    /// The first of `JEMALLOC_SRC_DIR`, the packaged tree and the pinned crate.
    pub fn locate(scratch: &Path) -> Result<Source> {
        if let Some(dir) = env::var_os("JEMALLOC_SRC_DIR").filter(|dir| !dir.is_empty()) {
            Ok(Source { dir: dir.into() })
        } else if vendor_dir().is_dir() {
            Ok(Source { dir: vendor_dir() })
        } else if let Some(dir) = vendored_beside() {
            Ok(Source { dir })
        } else {
            Source::pinned(scratch)
        }
    }

    /// The pinned crate, from Cargo's cache or else its registry.
    ///
    /// It cannot be a dependency, because its name and `links` key collide with ours. So Cargo
    /// resolves a manifest of its own in `scratch`. The lock file fixes the crate's checksum, and
    /// leaves its dependencies, which are never built, to whichever versions are at hand.
    pub fn pinned(scratch: &Path) -> Result<Source> {
        let manifest = "[package]\nname = \"pin\"\nversion = \"0.0.0\"\nedition = \"2021\"\n\
            [lib]\npath = \"lib.rs\"\n[dependencies]\ntikv-jemalloc-sys = \"=0.8.0\"\n[workspace]\n";
        let lock = format!(
            "version = 3\n\
             [[package]]\nname = \"pin\"\nversion = \"0.0.0\"\n\
             dependencies = [\"tikv-jemalloc-sys\"]\n\
             [[package]]\nname = \"tikv-jemalloc-sys\"\nversion = \"0.8.0+{}\"\n\
             source = \"registry+https://github.com/rust-lang/crates.io-index\"\n\
             checksum = \"{PINNED_CHECKSUM}\"\n",
            crate::VERSION
        );
        write_if_changed(&scratch.join("Cargo.toml"), manifest.as_bytes())?;
        write_if_changed(&scratch.join("lib.rs"), b"")?;

        let cargo = PathBuf::from(env::var_os("CARGO").unwrap_or("cargo".into()));
        let mut complaint = String::new();
        for network in [Some("--offline"), None] {
            write_if_changed(&scratch.join("Cargo.lock"), lock.as_bytes())?;
            let output = Command::new(&cargo)
                .args(["metadata", "--format-version=1"])
                .args(network)
                .current_dir(scratch)
                .output()
                .at("run", &cargo)?;
            if let Some(dir) = pinned_dir(&String::from_utf8_lossy(&output.stdout)) {
                return Ok(Source { dir });
            }
            complaint = String::from_utf8_lossy(&output.stderr).into_owned();
        }
        Err(Error(format!(
            "Cargo could not obtain jemalloc's source, the tikv-jemalloc-sys 0.8.0 crate:\n\
             {complaint}\n{}\nIf not: {WHAT_TO_SET}",
            offline_advice(&scratch.join("Cargo.toml"))
        )))
    }

    /// Reads the tree, with `configure` at its root, and checks its version.
    pub fn read(&self) -> Result<Tree> {
        let unusable = |why: &str| {
            let dir = self.dir.display();
            Error(format!("jemalloc's source in {dir} {why}.\n{WHAT_TO_SET}"))
        };
        let (root, configure) = if self.dir.join("configure").is_dir() {
            (self.dir.join("jemalloc"), "configure/configure")
        } else {
            (self.dir.clone(), "configure")
        };
        if !root.join("src/jemalloc.c").is_file() {
            return Err(unusable("is missing"));
        }
        let mut tree = Tree::read(&root)?;
        match release(&tree) {
            Some(found) if found == RELEASE => {}
            Some(found) => return Err(unusable(&format!("is version {found}, not {RELEASE}"))),
            None => return Err(unusable("has no VERSION or ChangeLog to tell its version")),
        }
        let script = fs::read(self.dir.join(configure))
            .map_err(|_| unusable("has no `configure` script (`autoconf` makes one)"))?;
        tree.files.insert("configure".into(), script);
        // `configure` writes this file itself.
        tree.files.remove("VERSION");
        Ok(tree)
    }
}

/// The release that `VERSION` names, or else the newest one in the change log.
fn release(tree: &Tree) -> Option<String> {
    if let Some(version) = tree.files.get("VERSION") {
        let version = String::from_utf8_lossy(version);
        return version.trim().split('-').next().map(str::to_owned);
    }
    let log = String::from_utf8_lossy(tree.files.get("ChangeLog")?);
    let heading = log.lines().find_map(|line| line.strip_prefix("* "))?;
    heading.split(' ').next().map(str::to_owned)
}

/// Picks the pinned crate's directory out of `cargo metadata`'s JSON.
fn pinned_dir(json: &str) -> Option<PathBuf> {
    json.split("\"manifest_path\":\"")
        .skip(1)
        .filter_map(|rest| Some(Path::new(&json_string(rest)?).parent()?.to_owned()))
        .find(|dir| dir.join("jemalloc/configure.ac").is_file())
}

/// Decodes a JSON string from just after its opening quote. Cargo escapes only quotes,
/// backslashes and control characters, and a path with the last is not found.
fn json_string(rest: &str) -> Option<String> {
    let mut text = String::new();
    let mut chars = rest.chars();
    loop {
        match chars.next()? {
            '"' => return Some(text),
            '\\' => text.push(chars.next().filter(|c| matches!(c, '"' | '\\' | '/'))?),
            c => text.push(c),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::json_string;

    #[test]
    fn json_paths_are_unescaped() {
        let decoded = json_string(r#"C:\\a \"b\"\\é","next":"x""#);
        assert_eq!(decoded.as_deref(), Some(r#"C:\a "b"\é"#));
        assert_eq!(json_string("never closed"), None);
    }
}
