//! A tree that is built with upstream's own `configure` and `make`, incrementally.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, thread};

use jemalloc_src::steps::{
    Tree, configure_inputs, namespace_header, upstream_symbols, write_if_changed,
};

use crate::{Result, repo};

const TOOLCHAIN: [&str; 6] = ["CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS"];
const NAMESPACE_HEADERS: [&str; 2] = [
    "include/jemalloc/internal/private_namespace.h",
    "include/jemalloc/internal/private_namespace_jet.h",
];

pub struct Configured {
    pub dir: PathBuf,
}

impl Configured {
    /// Writes and configures `tree`. Each set of arguments and tools has a directory of its own.
    pub fn new(purpose: &str, tree: &Tree, args: &[String]) -> Result<Configured> {
        let settings = hash((args, TOOLCHAIN.map(env::var_os))) as u32;
        let dir = repo::scratch(&format!("{purpose}-{settings:08x}"));
        tree.write(&dir)?;
        let (stamp, key) = (
            dir.join("configured.key"),
            hash(configure_inputs(tree)).to_le_bytes(),
        );
        if !fs::read(&stamp).is_ok_and(|old| old == key) {
            eprintln!("configuring {}", dir.display());
            write_if_changed(&stamp, b"")?;
            let mut configure = Command::new("sh");
            configure
                .args(["./configure", "--disable-doc"])
                .current_dir(&dir);
            repo::output(
                configure
                    .arg(format!("--with-version={}", jemalloc_src::VERSION))
                    .args(args),
            )?;
            write_if_changed(&stamp, &key)?;
        }
        Ok(Configured { dir })
    }

    /// Supplies the list of internal symbols, for which `make` would compile everything twice.
    pub fn set_namespace<'a>(&self, added: impl Iterator<Item = &'a str>) -> Result {
        let header = namespace_header(upstream_symbols()) + &namespace_header(added);
        for name in NAMESPACE_HEADERS {
            write_if_changed(&self.dir.join(name), header.as_bytes())?;
        }
        Ok(())
    }

    pub fn make(&self) -> Command {
        let mut make = Command::new(env::var_os("MAKE").unwrap_or("make".into()));
        let jobs = thread::available_parallelism().map_or(1, usize::from);
        make.current_dir(&self.dir)
            .env_remove("MAKEFLAGS")
            .args(["-s", &format!("-j{jobs}")]);
        // An earlier build's lists of dependencies may name a header of ours that is gone.
        make.arg("--eval=include/jemalloc/internal/profx_%.h: ;");
        for header in NAMESPACE_HEADERS {
            make.args(["-o", header]);
        }
        make
    }

    /// The value of one of the Makefile's variables.
    pub fn variable(&self, name: &str) -> Result<String> {
        let rule = format!("print-variable: ; @echo $({name})\n");
        let value = repo::filter(
            self.make()
                .args(["-f", "Makefile", "-f", "-", "print-variable"]),
            &rule,
        )?;
        Ok(value.trim().to_owned())
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
