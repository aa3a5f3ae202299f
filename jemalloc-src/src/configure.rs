//! Runs upstream's `configure`, and reads what it decided from the Makefile.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::error::{At, Error, Result};
use crate::tree::{Tree, remove_if_present, write_if_changed};

/// The script that `configure` is given as its compiler. `CC` and `CFLAGS` would be split at
/// spaces, which paths may hold.
const PROBE: &str = "probe-cc";

/// Configures the tree in `dir`, unless that was already done with the same inputs.
pub(crate) fn run(dir: &Path, tree: &Tree, compiler: &cc::Tool, args: &[String]) -> Result<()> {
    let probe = probe_script(&compiler.to_command());
    let mut hasher = DefaultHasher::new();
    (&probe, args, configure_inputs(tree)).hash(&mut hasher);
    let (stamp, key) = (dir.join("configured.key"), hasher.finish().to_le_bytes());
    if fs::read(&stamp).is_ok_and(|old| old == key) {
        return Ok(());
    }
    remove_if_present(&stamp)?;
    write_if_changed(&dir.join(PROBE), probe.as_bytes())?;

    let mut command = Command::new("sh");
    command
        .arg("./configure")
        .args(args)
        .current_dir(dir)
        .stdin(Stdio::null());
    command
        .envs(compiler.get_envs())
        .env("CC", format!("sh ./{PROBE}"));
    // The script has the user's flags. The rest would come from a parent autoconf build.
    for name in [
        "CFLAGS",
        "CPPFLAGS",
        "EXTRA_CFLAGS",
        "CPP",
        "LIBS",
        "LDFLAGS",
    ] {
        command.env_remove(name);
    }
    let output = command
        .env("CONFIG_SITE", "/dev/null")
        .output()
        .map_err(|error| {
            Error(format!(
                "cannot run `sh` for jemalloc's configure script: {error}\n\
             Put a POSIX shell on PATH (on Windows, the one of MSYS2 or Git)."
            ))
        })?;
    if !output.status.success() {
        let log = dir.join("config.log");
        return Err(Error(format!(
            "jemalloc's configure script failed:\n{}\nIts last checks:\n{}\n\n\
             Check CC, CFLAGS and the JEMALLOC_SYS_* variables. The whole log is {}.",
            String::from_utf8_lossy(&output.stderr),
            last_checks(&String::from_utf8_lossy(
                &fs::read(&log).unwrap_or_default()
            )),
            log.display()
        )));
    }
    write_if_changed(&stamp, &key)
}

/// `configure` pastes its directory between apostrophes, and so fails under `/home/o'brien`.
pub(crate) fn allow_any_directory(tree: &mut Tree) {
    if let Some(script) = tree.files.get_mut("configure") {
        let text = String::from_utf8_lossy(script);
        *script = text
            .replace("\nac_pwd='$ac_pwd'\n", "\nac_pwd=\\`pwd\\`\n")
            .into_bytes();
    }
}

/// The files that `configure` reads.
pub fn configure_inputs(tree: &Tree) -> Vec<&[u8]> {
    let is_input = |name: &str| {
        let generator = name.starts_with("include/") && name.ends_with(".sh");
        name == "configure" || name.ends_with(".in") || generator
    };
    let inputs = tree.files.iter().filter(|(name, _)| is_input(name));
    inputs.map(|(_, content)| content.as_slice()).collect()
}

/// The end of `config.log`'s record of checks, which has the compiler's own words.
fn last_checks(log: &str) -> String {
    let checks = log
        .split("## Cache variables. ##")
        .next()
        .unwrap_or_default();
    let noise = |line: &str| line.is_empty() || line.starts_with('|') || line.starts_with("##");
    let lines: Vec<_> = checks.lines().filter(|line| !noise(line)).collect();
    lines[lines.len().saturating_sub(20)..].join("\n")
}

fn probe_script(compiler: &Command) -> String {
    let words = std::iter::once(compiler.get_program()).chain(compiler.get_args());
    let quoted: String = words
        .map(|word| word.to_string_lossy())
        .filter(|word| !misleads_probes(word))
        .map(|word| format!("'{}' ", word.replace('\'', r"'\''")))
        .collect();
    // `_FORTIFY_SOURCE` warns without optimisation, and many probes take a warning as a no.
    format!("exec {quoted}-O1 \"$@\"\n")
}

/// Probes judge by warnings and by what links, so flags that change either give wrong answers.
fn misleads_probes(flag: &str) -> bool {
    let passes_on = ["-Wl,", "-Wa,", "-Wp,"]
        .iter()
        .any(|prefix| flag.starts_with(prefix));
    let warns = flag.starts_with("-W") && !passes_on && !flag.starts_with("-Wno-");
    warns
        || flag == "-w"
        || ["-pedantic", "-flto", "-O"]
            .iter()
            .any(|prefix| flag.starts_with(prefix))
}

/// The Makefile that `configure` wrote.
pub(crate) struct Makefile(String);

impl Makefile {
    pub(crate) fn read(dir: &Path) -> Result<Makefile> {
        let path = dir.join("Makefile");
        let text = fs::read(&path).at("read", &path)?;
        Ok(Makefile(
            String::from_utf8_lossy(&text).replace("\\\n", " "),
        ))
    }

    /// The words of a variable's first assignment, with paths relative to the tree.
    pub(crate) fn words(&self, name: &str) -> Result<Vec<String>> {
        let value = self.0.lines().find_map(|line| {
            let rest = line.strip_prefix(name)?.trim_start();
            rest.strip_prefix(":=").or(rest.strip_prefix('='))
        });
        let value = value.ok_or_else(|| {
            Error(format!(
                "jemalloc's Makefile sets no {name}. Is the source a clean 5.4.0?"
            ))
        })?;
        let value = value.replace("$(srcroot)", "").replace("$(objroot)", "");
        Ok(value.split_whitespace().map(str::to_owned).collect())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    #[test]
    fn probes_get_quoted_flags_and_no_warnings() {
        let mut compiler = Command::new("/my tools/cc");
        compiler.args([
            "-O0",
            "-Werror",
            "-w",
            "-I/it's here",
            "-Wp,-DX",
            "-flto=auto",
        ]);
        assert_eq!(
            super::probe_script(&compiler),
            "exec '/my tools/cc' '-I/it'\\''s here' '-Wp,-DX' -O1 \"$@\"\n"
        );
    }
}
