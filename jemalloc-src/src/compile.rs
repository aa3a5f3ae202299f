//! Compiles a configured tree: each file once, and only if it or a header has changed.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::configure::Makefile;
use crate::error::{At, Error, Result};
use crate::jobs;
use crate::tree::{Tree, remove_if_present, write_if_changed};

/// Returns the object files. Commands use paths relative to `dir`, so that compiler caches hit
/// and the objects do not depend on where they were built.
pub(crate) fn objects(dir: &Path, tree: &Tree, base: &cc::Build) -> Result<Vec<PathBuf>> {
    let makefile = Makefile::read(dir)?;
    let compiler = compiler(base, &makefile)?;
    let template = compiler.to_command();
    let flags: Vec<_> = template
        .get_args()
        // A new compiler's new warning in upstream's code is no reason to stop a user's build.
        .filter(|flag| {
            !flag.to_string_lossy().starts_with("-Werror") && *flag != "-pedantic-errors"
        })
        .map(OsString::from)
        .collect();

    let mut common = DefaultHasher::new();
    (template.get_program(), &flags).hash(&mut common);
    Tree::read(&dir.join("include"))?.files.hash(&mut common);

    let mut sources = makefile.words("C_SRCS")?;
    if makefile.words("enable_zone_allocator")? == ["1"] {
        sources.push("src/zone.c".into());
    }
    let added = |name: &&String| name.starts_with("src/profx_") && name.ends_with(".c");
    sources.extend(tree.files.keys().filter(added).cloned());
    let object = |source: &String| {
        format!(
            "obj/{}.o",
            source.trim_start_matches("src/").trim_end_matches(".c")
        )
    };
    let objects = sources
        .iter()
        .map(|source| dir.join(object(source)))
        .collect();

    // The longest first, so that none is left to run alone at the end.
    sources.sort_by_key(|name| {
        (
            name != "src/jemalloc.c",
            Reverse(tree.files.get(name).map(Vec::len)),
        )
    });
    fs::create_dir_all(dir.join("obj")).at("create a folder in", dir)?;
    jobs::run(&sources, |source| {
        let object = object(source);
        let mut hasher = common.clone();
        tree.files.get(source).hash(&mut hasher);
        let (stamp, key) = (
            dir.join(format!("{object}.key")),
            hasher.finish().to_le_bytes(),
        );
        if fs::read(&stamp).is_ok_and(|old| old == key) && dir.join(&object).is_file() {
            return Ok(());
        }
        remove_if_present(&stamp)?;
        let mut command = Command::new(template.get_program());
        command.envs(compiler.get_envs()).current_dir(dir);
        command.args(&flags).args(["-c", source]);
        if compiler.is_like_msvc() {
            command.arg(format!("-Fo{object}"));
        } else {
            command.args(["-o", &object]);
        }
        run(command, source)?;
        write_if_changed(&stamp, &key)
    })?;
    Ok(objects)
}

/// The user's compiler, with the flags that `configure` chose. The user's own flags come last.
fn compiler(base: &cc::Build, makefile: &Makefile) -> Result<cc::Tool> {
    let plain = base.try_get_compiler()?;
    let mut build = base.clone();
    for variable in ["CONFIGURE_CFLAGS", "CPPFLAGS", "PIC_CFLAGS"] {
        for flag in makefile.words(variable)? {
            // Cargo's profile decides these.
            if !flag.starts_with("-O") && flag != "-g3" && flag != "-Zi" && flag != "-MT" {
                build.flag(flag);
            }
        }
    }
    if plain.is_like_msvc() {
        build.define("DLLEXPORT", None);
    } else {
        // Every sampled stack starts in jemalloc's own frames.
        build.flag("-fasynchronous-unwind-tables");
    }
    let lto = plain
        .args()
        .iter()
        .any(|flag| flag.to_string_lossy().starts_with("-flto"));
    if lto && plain.is_like_gnu() {
        // Rust's linker may not read GCC's intermediate code.
        build.flag("-ffat-lto-objects");
    }
    Ok(build.try_get_compiler()?)
}

fn run(mut command: Command, source: &str) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    let output = command.output().at("run the C compiler", &program)?;
    let said = [output.stdout, output.stderr].concat();
    let said = String::from_utf8_lossy(&said);
    if !output.status.success() {
        return Err(Error(format!(
            "jemalloc's {source} does not compile:\n{said}\nThe command: {command:?}"
        )));
    }
    eprint!("{said}");
    Ok(())
}
