//! Building the workers.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A worker that has been built.
pub struct Program(pub(crate) PathBuf);

impl Program {
    pub fn ours() -> Self {
        build("ours", "", &[])
    }

    /// Unpatched tikv-jemalloc-sys 0.8, with libgcc's unwinder.
    pub fn stock() -> Self {
        build("stock", "", &[])
    }

    pub fn stock_with_libunwind() -> Self {
        build("stock", "libunwind", &[])
    }

    pub fn jemalloc_pprof() -> Self {
        build("jemalloc-pprof", "", &[])
    }

    pub fn system() -> Self {
        build("system", "", &[])
    }

    /// The same workloads in Go, on its own allocator.
    pub fn go() -> Self {
        let program = scratch().join("go");
        let mut go = Command::new("go");
        go.current_dir(root().join("workers/go"));
        run(go.args(["build", "-o"]).arg(&program));
        Self(program)
    }

    pub fn dhat() -> Self {
        build("system", "dhat", &[])
    }

    /// The two pprof workers, ours first, with over 50 MB of debug information linked in.
    pub fn large_pair() -> [Self; 2] {
        let ballast = ballast();
        ["ours", "jemalloc-pprof"].map(|worker| build(worker, "", &ballast))
    }

    pub fn size(&self) -> f64 {
        fs::metadata(&self.0).expect("it was built").len() as f64
    }
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// For what the benchmarks generate.
pub(crate) fn scratch() -> PathBuf {
    let dir = root().join("target/scratch");
    fs::create_dir_all(&dir).expect("the target directory is writable");
    dir
}

fn run(command: &mut Command) {
    let status = command.status();
    let status = status.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}

fn build(worker: &str, feature: &str, objects: &[PathBuf]) -> Program {
    let target = root().join("target/workers");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(root().join("workers").join(worker));
    cargo.args(["rustc", "--release", "--features", feature, "--target-dir"]);
    cargo.arg(&target).arg("--");
    cargo.args(
        objects
            .iter()
            .map(|o| format!("-Clink-arg={}", o.display())),
    );
    run(&mut cargo);

    // Cargo gives all of a worker's variants one name.
    let large = if objects.is_empty() { "" } else { "large" };
    let name = [worker, feature, large].join("-");
    let program = scratch().join(name.replace("--", "-").trim_end_matches('-'));
    fs::remove_file(&program).ok();
    let built = target.join(format!("release/worker-{worker}"));
    fs::hard_link(built, &program).expect("the worker was built");
    Program(program)
}

/// Object files of generated C, with about 55 MB of DWARF and 200,000 symbols between them. They
/// stand in for the bulk of a large program, which no stack passes through either.
fn ballast() -> Vec<PathBuf> {
    const FUNCTIONS: usize = 2_000;
    const COPIES: usize = 100;

    let object = scratch().join("ballast.o");
    if !object.exists() {
        let mut source = String::new();
        for i in 0..FUNCTIONS {
            writeln!(
                source,
                "struct s{i} {{ long a, b, c, d; struct s{i} *next; }};\n\
                 __attribute__((used, retain))\n\
                 static long ballast_function_with_a_name_of_the_usual_length_{i}(struct s{i} *s) {{\n\
                 long x = s->a, y = s->b;\n\
                 for (long k = 0; k < s->c; k++)\n\
                 x += y * s->next->d;\n\
                 return x;\n}}"
            )
            .expect("strings grow");
        }
        let file = scratch().join("ballast.c");
        fs::write(&file, source).expect("the target directory is writable");
        run(Command::new("cc")
            .args(["-c", "-g", "-O0", "-fPIC", "-o"])
            .args([&object, &file]));
    }
    vec![object; COPIES]
}
