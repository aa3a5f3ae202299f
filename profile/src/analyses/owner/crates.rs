//! Tells a Rust program's crates from its dependencies.
//!
//! A source path settles it. Symbol tables have no paths, so there the program's name and the shape
//! of its stacks have to.

use hashbrown::HashSet;

use super::name::{ParsedName, listed};
use super::origin::{self, Origin};
use crate::analyses::role::{Role, role};
use crate::model::{Function, Profile};

/// Widely used libraries, by the first word of their crates' names.
const LIBRARIES: &str = "actix addr2line ahash anyhow arc arrow async aws axum backtrace base64 \
    bincode bitvec borsh brotli bson bstr bumpalo bytes chrono ciborium clap compact crossbeam \
    csv curl dashmap datafusion diesel docopt encoding env eyre flate2 flume gimli git2 gix \
    globset h2 handlebars hashlink hickory http hyper im image imbl indexmap itertools jiff lazy \
    libloading log lru lz4 matchit metrics minijinja mio mlua moka mongodb nalgebra native \
    ndarray nom num once openssl opentelemetry parking parquet pest petgraph polars postcard proc \
    prometheus prost protobuf pulldown pyo3 quick quinn quote rand rdkafka redis regex reqwest \
    ring rkyv rmp roaring rocket rocksdb ron rowan roxmltree rusqlite rustls salsa semver serde \
    simd slab sled slog slotmap smallvec smartstring smol snap sqlx structopt syn tantivy \
    tempfile tera thin thread time tinyvec toml tonic tower tracing triomphe tungstenite typed \
    unicode ureq url uuid walkdir warp wasmtime winnow xml yaml zip zlib zstd";

/// The first word of a crate's or a program's name, which a project's crates share.
fn prefix(name: &str) -> &str {
    name.split(['_', '-', '.']).next().unwrap_or(name)
}

/// The crate that holds a method is its type's or its trait's.
fn roots<'a>(name: &ParsedName<'a>) -> impl Iterator<Item = &'a str> + use<'a> {
    let is_std = |root: &&str| listed("alloc core std", root);
    let roots = name.root().into_iter().chain(name.trait_root());
    roots.filter(move |root| !is_std(root))
}

fn is_rust(function: &Function) -> bool {
    let symbol = &function.system_name;
    let hash = symbol.rsplit_once("17h").map_or("", |parts| parts.1);
    function.file.ends_with(".rs")
        || symbol.starts_with("_R")
        || hash.as_bytes().get(16) == Some(&b'E')
}

#[derive(Default)]
pub(super) struct Crates<'a> {
    /// The program's crates, whatever their paths: `cargo install` builds in the registry's directory.
    own: HashSet<&'a str>,
    /// Whether the program's name or its `main` gave one of them away.
    has_program: bool,
    /// Whether the profile has no linker names to tell Rust from C++ by.
    all_are_rust: bool,
}

impl<'a> Crates<'a> {
    /// `names` has an entry for each of the profile's functions.
    pub fn new(profile: &'a Profile, names: &[ParsedName<'a>], main_file: &str) -> Self {
        let functions = &profile.functions;
        let from_std = |it: &ParsedName| {
            matches!(
                it.path[..],
                ["core" | "alloc", _, _, ..] | ["std", "rt", ..]
            )
        };
        let mut crates = Self {
            all_are_rust: !functions.iter().any(is_rust) && names.iter().any(from_std),
            ..Self::default()
        };
        let in_rust = |(function, name): (&Function, &ParsedName<'a>)| {
            let counts = crates.is_rust(function) && role(function) == Role::Own;
            roots(name).next().filter(|_| counts)
        };
        let of_function: Vec<_> = functions.iter().zip(names).map(in_rust).collect();
        let all = || (of_function.iter().enumerate()).filter_map(|(at, root)| Some((at, (*root)?)));

        let mains = all().filter(|&(at, root)| names[at].path == [root, "main"]);
        crates.own.extend(mains.map(|main| main.1));
        let programs = profile
            .mappings
            .iter()
            .filter(|it| origin::is_executable(it));
        let programs: Vec<_> = programs.map(|it| it.file_name()).collect();
        let known = (programs.iter().map(|it| &**it)).chain(crates.own.iter().copied());
        // A program called `http-proxy` has not written `http`.
        let prefixes: HashSet<_> = known
            .map(prefix)
            .filter(|it| !listed(LIBRARIES, it))
            .collect();
        let kin = all().filter(|it| prefixes.contains(prefix(it.1)));
        crates.own.extend(kin.map(|it| it.1));
        crates.has_program = !crates.own.is_empty();

        let mut unknown: HashSet<_> = all().map(|it| it.1).collect();
        unknown.retain(|root| !listed(LIBRARIES, prefix(root)) && !crates.own.contains(root));
        let mut by_path = Vec::new();
        for (at, root) in all().filter(|it| !functions[it.0].file.is_empty()) {
            let origin = origin::of_file(&functions[at].file, main_file);
            if origin != Origin::Std {
                unknown.remove(root);
            }
            by_path.extend((origin == Origin::Program).then_some(root));
        }
        // With no sign of which crate is the program, each might be.
        if crates.has_program && !unknown.is_empty() {
            let callers = crates.callers(profile, names, &of_function);
            let prefixes: HashSet<_> = callers
                .intersection(&unknown)
                .map(|it| prefix(it))
                .collect();
            unknown.retain(|root| prefixes.contains(prefix(root)));
        }
        crates.own.extend(unknown.into_iter().chain(by_path));
        crates
    }

    /// The crates that `main` calls, that a thread starts in, or that call other libraries. The rest
    /// only serve their callers.
    fn callers(
        &self,
        profile: &Profile,
        names: &[ParsedName],
        of_function: &[Option<&'a str>],
    ) -> HashSet<&'a str> {
        let mut found = HashSet::new();
        // Most calls are in many stacks.
        let mut last_caller = vec![usize::MAX; names.len()];
        for stack in (0..).take(profile.stacks.len()) {
            let locations = profile.stacks.get(stack).iter();
            let lines = locations.flat_map(|&at| &profile.locations[at as usize].lines);
            let functions = lines.map(|line| line.function as usize);
            let in_crates = functions.filter_map(|at| Some((at, of_function[at]?)));
            let outermost = in_crates.reduce(|(callee, to), (caller, from)| {
                if std::mem::replace(&mut last_caller[callee], caller) != caller {
                    found.extend((names[caller].path == [from, "main"]).then_some(to));
                    // A call back into the program is what a library does.
                    let calls_out = prefix(from) != prefix(to) && !self.own.contains(to);
                    found.extend(calls_out.then_some(from));
                }
                (caller, from)
            });
            found.extend(outermost.map(|it| it.1));
        }
        found
    }

    pub fn is_rust(&self, function: &Function) -> bool {
        self.all_are_rust && function.name.contains("::") || is_rust(function)
    }

    /// Whether the program is written in Rust, so that any C in it is a library's.
    pub fn has_program(&self) -> bool {
        self.has_program
    }

    /// Whose a Rust function is. `by_file` is what its source file says, if it has one.
    pub fn origin(&self, name: &ParsedName, by_file: Option<Origin>) -> Origin {
        // Code that a macro wrote can have the macro's file.
        let is_own = roots(name).any(|root| self.own.contains(root));
        (is_own.then_some(Origin::Program).or(by_file)).unwrap_or(Origin::Dependency)
    }
}

/// Whether a `derive` or the standard library wrote this Rust method, whatever crate it is in.
pub(super) fn is_generated(name: &ParsedName) -> bool {
    const TRAITS: &str = "Clone Debug Decode Deserialize Encode FromRow Serialize";
    const METHODS: &str = "clone clone_from deserialize serialize visit_enum visit_map visit_seq";
    let is_from = |root| listed("alloc borsh prost serde", prefix(root));
    name.of_trait.last().is_some_and(|last| listed(TRAITS, last))
        || name.of_trait.contains(&"derive")
        || name.trait_root().is_some_and(is_from)
        || name.path.contains(&"_")
        // Line tables give an inlined function no path.
        || name.path.len() == 1 && listed(METHODS, name.function())
}
