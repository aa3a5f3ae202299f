//! The steps of a build, in order.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::{At, Error, Result};
use crate::namespace::{added_symbols, namespace_header, upstream_symbols};
use crate::patch::Series;
use crate::source::Source;
use crate::tree::{remove_if_present, write_if_changed};
use crate::{compile, configure, target};

/// A build of the static library.
#[derive(Clone, Debug)]
pub struct Build {
    out_dir: PathBuf,
    target: String,
    args: Vec<String>,
    c_flags: Vec<String>,
    optimize: bool,
}

/// What a build made.
#[derive(Clone, Debug)]
pub struct Artifacts {
    root: PathBuf,
}

impl Build {
    /// A build for the target, profile and `OUT_DIR` that Cargo gives a build script.
    pub fn from_cargo_env() -> Result<Build> {
        let var = |name| {
            env::var_os(name)
                .ok_or_else(|| Error(format!("{name} is not set: call this from a build script")))
        };
        let target = var("TARGET")?.to_string_lossy().into_owned();
        let mut args = vec![
            format!("--with-version={}", crate::VERSION),
            format!(
                "--build={}",
                target::gnu_triple(&var("HOST")?.to_string_lossy())
            ),
        ];
        args.extend(["--disable-cxx", "--disable-doc", "--disable-shared"].map(String::from));
        args.extend(target::platform_args(&target));
        Ok(Build {
            out_dir: var("OUT_DIR")?.into(),
            target,
            args,
            c_flags: Vec::new(),
            optimize: true,
        })
    }

    /// Adds an argument for jemalloc's `configure`, such as `--enable-prof`. Later ones win.
    pub fn configure_arg(&mut self, arg: impl Into<String>) -> &mut Build {
        self.args.push(arg.into());
        self
    }

    /// Adds a flag for the C compiler, before those of `CFLAGS`.
    pub fn c_flag(&mut self, flag: impl Into<String>) -> &mut Build {
        self.c_flags.push(flag.into());
        self
    }

    /// Whether jemalloc is optimised even when Cargo's profile is not. It is by default.
    pub fn always_optimize(&mut self, optimize: bool) -> &mut Build {
        self.optimize = optimize;
        self
    }

    /// Patches, configures and compiles jemalloc, and redoes only what a change has made stale.
    ///
    /// Tells Cargo which files and variables the build depends on, but not what to link.
    pub fn compile(&self) -> Result<Artifacts> {
        let built = Artifacts {
            root: self.out_dir.clone(),
        };
        let dir = built.build_dir();

        println!("cargo:rerun-if-env-changed=JEMALLOC_SRC_DIR");
        let source = Source::locate(&self.out_dir.join("pin"))?;
        let series = Series::bundled()?;
        println!("cargo:rerun-if-changed={}", series.dir.display());
        if env::var_os("JEMALLOC_SRC_DIR").is_some_and(|named| named == source.dir) {
            println!("cargo:rerun-if-changed={}", source.dir.display());
        }
        let mut tree = source.read()?;
        series.apply(&mut tree)?;
        configure::allow_any_directory(&mut tree);
        let added = added_symbols(&series);
        let header = namespace_header(upstream_symbols())
            + &namespace_header(added.iter().map(String::as_str));
        tree.files.insert(
            "include/jemalloc/internal/private_namespace.h".into(),
            header.into(),
        );
        tree.write(&dir)?;

        let mut cc = cc::Build::new();
        cc.extra_warnings(false);
        if self.optimize && env::var("OPT_LEVEL").is_ok_and(|level| level == "0") {
            cc.opt_level(2);
        }
        for flag in &self.c_flags {
            cc.flag(flag);
        }
        configure::run(&dir, &tree, &cc.try_get_compiler()?, &self.args)?;
        let objects = compile::objects(&dir, &tree, &cc)?;
        cc.cargo_metadata(false)
            .out_dir(built.lib_dir())
            .objects(objects);
        fs::create_dir_all(built.lib_dir()).at("create", &built.lib_dir())?;
        cc.try_compile("jemalloc")?;
        self.install(&built)?;
        Ok(built)
    }

    /// Lays out the headers, and the library's other name, as `make install` does.
    fn install(&self, built: &Artifacts) -> Result<()> {
        // `profx_private.h` is left out: only our own crates use it, through their bindings.
        for header in ["jemalloc/jemalloc.h", "jemalloc/jemalloc_prof.h"] {
            let from = built.build_dir().join("include").join(header);
            if from.is_file() {
                write_if_changed(
                    &built.include_dir().join(header),
                    &fs::read(&from).at("read", &from)?,
                )?;
            }
        }
        let alias = if self.target.contains("windows") {
            "jemalloc_s.lib"
        } else {
            "libjemalloc_pic.a"
        };
        let (library, alias) = (
            built.lib_dir().join("libjemalloc.a"),
            built.lib_dir().join(alias),
        );
        remove_if_present(&alias)?;
        fs::hard_link(&library, &alias)
            .or_else(|_| fs::copy(&library, &alias).map(drop))
            .at("write", &alias)
    }
}

impl Artifacts {
    /// The installation prefix, which holds `include` and `lib`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The directory that holds `jemalloc/jemalloc.h` and `jemalloc/jemalloc_prof.h`.
    pub fn include_dir(&self) -> PathBuf {
        self.root.join("include")
    }

    /// The directory that holds the static library `jemalloc`, which is position-independent.
    pub fn lib_dir(&self) -> PathBuf {
        self.root.join("lib")
    }

    /// The patched and configured source tree.
    pub fn build_dir(&self) -> PathBuf {
        self.root.join("build")
    }
}
