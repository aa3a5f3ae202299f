//! Tells a Rust program's crates from its dependencies.
//!
//! A source path settles it. Symbol tables have no paths, so there the program's name and the shape
//! of its stacks have to.

use hashbrown::{HashMap, HashSet};

use super::name::{ParsedName, listed};
use super::origin::{self, Origin};
use crate::analyses::role::{Role, role};
use crate::model::{Function, Profile};

/// Widely used libraries, by the first word of their crates' names.
const LIBRARIES: &str = "actix addr2line ahash aho anyhow arc argh arrayvec arrow arrow2 async aws axum \
    backtrace base64 bincode bitvec borsh brotli bson bstr bumpalo bytes chrono ciborium clap \
    compact crossbeam csv curl dashmap datafusion diesel docopt encoding env eyre flate2 flume fxhash \
    gimli git2 gix globset h2 h3 handlebars hashbrown hashlink heapless hickory http httparse \
    hyper idna im image imbl indexmap itertools jiff lazy libloading lock log lru lz4 matchit \
    memchr metrics minijinja miniz mio mlua moka mongodb nalgebra native ndarray nom num once \
    openssl opentelemetry parking parquet pest petgraph polars postcard proc prometheus prost \
    protobuf pulldown pyo3 quick quinn quote rand rdkafka redis regex reqwest ring rkyv rmp \
    roaring rocket rocksdb ron rowan roxmltree rusqlite rustls salsa scoped semver serde sharded \
    simd slab sled slog slotmap smallvec smartstring smol snap sqlx structopt syn tantivy tempfile tera \
    thin thread time tinyvec toml tonic tower tracing triomphe tungstenite typed unicode unsafe \
    ureq url uuid walkdir warp wasmtime webpki winnow xml yaml zip zlib zstd";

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
    /// The program's crates that its name or its `main` gives away. A path cannot overrule these:
    /// `cargo install` builds a program in the registry's directory.
    certain: HashSet<&'a str>,
    inferred: HashMap<&'a str, Origin>,
    /// Whether the profile has no linker names to tell Rust from C++ by.
    all_are_rust: bool,
}

impl<'a> Crates<'a> {
    /// `names` has an entry for each of the profile's functions.
    pub fn new(profile: &'a Profile, names: &[ParsedName<'a>], main_file: &str) -> Self {
        let functions = &profile.functions;
        let from_rust_std = |name: &ParsedName| {
            matches!(
                name.path[..],
                ["core" | "alloc", _, _, ..] | ["std", "rt", ..]
            )
        };
        let has_symbols = functions.iter().any(is_rust);
        let mut crates = Self {
            all_are_rust: !has_symbols && names.iter().any(from_rust_std),
            ..Self::default()
        };
        let in_rust = |(function, name): (&Function, &ParsedName<'a>)| {
            let counts = crates.is_rust(function) && role(function) == Role::Own;
            roots(name).next().filter(|_| counts)
        };
        let of_function: Vec<_> = functions.iter().zip(names).map(in_rust).collect();

        let programs = profile.mappings.iter();
        let programs = programs.filter(|mapping| !origin::is_shared_library(mapping));
        let programs: Vec<_> = programs.map(|mapping| mapping.file_name()).collect();
        let mut prefixes: HashSet<_> = programs.iter().map(|name| prefix(name)).collect();
        for (name, root) in names.iter().zip(&of_function) {
            if let ([_, "main"], Some(root)) = (&name.path[..], root) {
                crates.certain.insert(root);
                prefixes.insert(prefix(root));
            }
        }
        // A program called `http-proxy` has not written `http`.
        prefixes.retain(|prefix| !listed(LIBRARIES, prefix));

        let mut unknown = HashSet::new();
        for (function, root) in functions.iter().zip(&of_function) {
            let Some(root) = *root else { continue };
            if prefixes.contains(prefix(root)) {
                crates.certain.insert(root);
            } else if !function.file.is_empty() {
                match origin::of_file(&function.file, main_file) {
                    Origin::Std => {}
                    Origin::Program => drop(crates.inferred.insert(root, Origin::Program)),
                    origin => drop(crates.inferred.entry(root).or_insert(origin)),
                }
            } else if !listed(LIBRARIES, prefix(root)) {
                unknown.insert(root);
            }
        }
        unknown.retain(|root| !crates.certain.contains(root));
        unknown.retain(|root| !crates.inferred.contains_key(root));
        if crates.certain.is_empty() {
            // With no sign of which crate is the program, each might be.
            let own = unknown.into_iter().map(|root| (root, Origin::Program));
            crates.inferred.extend(own);
        } else if !unknown.is_empty() {
            crates.follow_calls(profile, names, &of_function, &unknown);
        }
        crates
    }

    /// Takes an unknown crate for the program's if `main` calls it, if a thread starts in it, or if
    /// it calls other libraries. What is left only serves its callers.
    fn follow_calls(
        &mut self,
        profile: &Profile,
        names: &[ParsedName],
        of_function: &[Option<&'a str>],
        unknown: &HashSet<&str>,
    ) {
        let mut calls = HashSet::new();
        let mut last_seen = vec![u32::MAX; of_function.len()];
        let mut outermost = HashSet::new();
        for stack in (0..).take(profile.stacks.len()) {
            let locations = profile.stacks.get(stack).iter();
            let lines = locations.flat_map(|&at| &profile.locations[at as usize].lines);
            let functions = lines.map(|line| line.function);
            let callee = (functions.filter(|&function| of_function[function as usize].is_some()))
                .reduce(|callee, caller| {
                    if std::mem::replace(&mut last_seen[callee as usize], caller) != caller {
                        calls.insert((caller as usize, callee as usize));
                    }
                    caller
                });
            outermost.extend(callee.and_then(|function| of_function[function as usize]));
        }
        let mut own: Vec<_> = outermost.into_iter().collect();
        for (caller, callee) in calls {
            let (Some(from), Some(to)) = (of_function[caller], of_function[callee]) else {
                continue;
            };
            if names[caller].path == [from, "main"] {
                own.push(to);
            }
            // A call back into the program is what a library does.
            if prefix(from) != prefix(to) && !self.certain.contains(to) {
                own.push(from);
            }
        }
        own.retain(|root| unknown.contains(root));
        let prefixes: HashSet<_> = own.into_iter().map(prefix).collect();
        let all = of_function.iter().flatten();
        for root in all.filter(|&root| unknown.contains(root) && prefixes.contains(prefix(root))) {
            self.inferred.insert(root, Origin::Program);
        }
    }

    pub fn is_rust(&self, function: &Function) -> bool {
        self.all_are_rust && function.name.contains("::") || is_rust(function)
    }

    /// Whether the program is written in Rust, so that any C in it is a library's.
    pub fn has_program(&self) -> bool {
        !self.certain.is_empty()
    }

    /// Whose a Rust function is. `by_file` is what its source file says, if it has one.
    pub fn origin(&self, name: &ParsedName, by_file: Option<Origin>) -> Origin {
        let is_own = |root| self.inferred.get(root) == Some(&Origin::Program);
        if roots(name).any(|root| self.certain.contains(root)) {
            return Origin::Program;
        }
        match by_file {
            // Code that a macro wrote can have the macro's file.
            Some(Origin::Program) => Origin::Program,
            _ if roots(name).any(is_own) => Origin::Program,
            Some(origin) => origin,
            None => Origin::Dependency,
        }
    }
}

/// Whether a `derive` or the standard library wrote this Rust method, whatever crate it is in.
pub(super) fn is_generated(name: &ParsedName) -> bool {
    const TRAITS: &str = "BorshDeserialize BorshSerialize Clone Debug Decodable Decode Deserialize \
        Encodable Encode FromRow Serialize";
    const METHODS: &str = "clone clone_from deserialize serialize visit_enum visit_map visit_seq";
    let from = |root: &str| name.trait_root().is_some_and(|of| prefix(of) == root);
    name.of_trait.last().is_some_and(|last| listed(TRAITS, last))
        || name.of_trait.contains(&"derive")
        || from("alloc")
        || from("serde")
        || from("prost")
        || name.path.contains(&"_")
        // Line tables give an inlined function no path.
        || name.path.len() == 1 && listed(METHODS, name.function())
}
