//! Tells the mappings that are pools from those that their callers own.
//!
//! An allocator maps a region once, and hands it out to all who come. The caller that happened to need
//! the region first owns no more of it than any other, so a pool has its name in place of a stack.

mod table;

use hashbrown::HashMap;

use super::owner::origin::{is_dependency, is_language_runtime, stem};
use super::why::details::{EVIDENCE, Evidence};
use crate::model::{Frame, Mapping, Profile, Site, View};
use table::KNOWN;
pub use table::Known;

/// The key of the label that gives a mapping's [`Use`].
pub const MAPPING: &str = "mapping";
/// The keys of the labels that give a pool's name, and the file that has it.
pub const POOL: &str = "pool";
pub const LIBRARY: &str = "library";

/// The name of a pool that is not in the table, and that has an allocator's functions.
pub const ALLOCATOR: &str = "an allocator";
/// Of one that an interpreter or a virtual machine has mapped.
pub const RUNTIME: &str = "a language's heap";
/// And of whatever else an installed library has mapped.
pub const LIBRARYS_OWN: &str = "a library's own memory";
/// What is left of Python's pools beside their objects, which have owners of their own.
pub const ARENAS: &str = "the free space of Python's arenas";
/// And of the heap of a `malloc` that is neither glibc's nor ours.
pub const HEAP: &str = "the free space and tables of malloc's heap";

/// How the functions of allocators that get built into programs begin, without `_`.
#[rustfmt::skip]
const ALLOCATORS: &[&str] = &[
    "je_", "rjem_", "mi_", "tcmalloc::", "TCMalloc_", "snmalloc::", "rpmalloc", "scudo::", "GC_",
];
/// Words in the name of a function that gets more memory for an allocator.
const POOL_WORDS: &[&str] = &["arena", "extent", "malloc", "pool", "slab"];
/// How many frames from the leaf are looked at for those.
const NEAR_LEAF: usize = 4;
/// Files that map only what a script asks them to. Python's own pools are sampled by the object.
const GO_BETWEENS: &[&str] = &["python", "mmap", "_ctypes", "_cffi_backend", "ffi"];

/// What a mapping is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Use {
    /// Anything of the process's own.
    Private,
    /// Memory that it shares with its children.
    Shared,
    /// The stack of a thread that runs.
    Stack,
    /// That of a thread which has ended, and which nobody has joined or detached.
    UnjoinedStack,
    /// One that glibc keeps for the next thread.
    CachedStack,
    /// An interpreter's pool for objects that have samples of their own.
    Arena,
    /// The heap of a `malloc` that is known only from its samples.
    Heap,
}

impl Use {
    /// The value of the label [`MAPPING`].
    pub const fn name(self) -> &'static str {
        match self {
            Self::Private => "private",
            Self::Shared => "shared",
            Self::Stack => "stack",
            Self::UnjoinedStack => "unjoined stack",
            Self::CachedStack => "cached stack",
            Self::Arena => "arena",
            Self::Heap => "heap",
        }
    }
}

/// The table's entry for a value of the label [`POOL`].
pub fn known(name: &str) -> Option<&'static Known> {
    KNOWN.iter().find(|it| it.name == name)
}

fn is_allocators(frame: &Frame<'_>) -> bool {
    let function = frame.function.unwrap_or_default().trim_start_matches('_');
    let path = function.split(['(', '<']).next().unwrap_or_default();
    ALLOCATORS.iter().any(|start| function.starts_with(start))
        || words(path).any(|word| POOL_WORDS.iter().any(|it| word.eq_ignore_ascii_case(it)))
}

/// The words of `MemoryPool::grow_by`.
fn words(name: &str) -> impl Iterator<Item = &str> {
    let chunks = name.as_bytes().chunk_by(|a, b| {
        a.is_ascii_alphabetic()
            && (b.is_ascii_lowercase() || a.is_ascii_uppercase() && b.is_ascii_uppercase())
    });
    chunks.filter_map(|word| str::from_utf8(word).ok())
}

impl Profile {
    /// The name of the pool that this stack maps memory for, if it does, and the file that has it.
    fn pool_of(&self, stack: u32) -> Option<(&'static str, &Mapping)> {
        let locations = self.stacks.get(stack).iter();
        let mut frames = locations.flat_map(|&at| self.frames_at(&self.locations[at as usize]));
        let leaf = frames.next()?;
        let file = leaf.mapping.filter(|it| !it.holds_named_frames())?;
        let stem = stem(file);
        if GO_BETWEENS.contains(&&*stem) && !is_allocators(&leaf) {
            return None;
        }
        // A program is not taken for a library whose name its own only begins with.
        let is_file = |name: &&str| {
            let rest = stem.trim_start_matches('_').strip_prefix(name);
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with("_runtime"))
        };
        let is_it = |it: &&Known| {
            it.files.iter().any(is_file) || it.function.is_some() && it.function == leaf.function
        };
        let in_file = |frame: &Frame<'_>| frame.mapping.is_some_and(|it| it.path == file.path);
        let mut near = [leaf]
            .into_iter()
            .chain(frames)
            .take(NEAR_LEAF)
            .take_while(in_file);
        let name = match KNOWN.iter().find(is_it) {
            Some(known) => known.name,
            None if is_language_runtime(file) => RUNTIME,
            None if near.any(|frame| is_allocators(&frame)) => ALLOCATOR,
            None if is_dependency(file, &self.mappings) => LIBRARYS_OWN,
            None => return None,
        };
        Some((name, file))
    }

    /// Whether samples with these labels are of private mappings. A program may use our key too.
    fn is_private_mapping(&self, labels: &[(String, String)]) -> bool {
        let is_detail = matches!(Evidence::among(labels), Some(Evidence::Mapped(_)));
        (is_detail || self.info.view == View::Mapped)
            && (labels.iter()).any(|it| it.0 == MAPPING && it.1 == Use::Private.name())
    }

    /// Whether any sample could be a pool's.
    pub(crate) fn has_private_mappings(&self) -> bool {
        self.labels.iter().any(|it| self.is_private_mapping(it))
    }

    /// Gives each private mapping that is a pool one frame, which names it, and the labels [`POOL`]
    /// and [`LIBRARY`]. The program's own labels go, as they too are only the first caller's.
    pub(crate) fn name_pools(&mut self) {
        let mut pools = HashMap::new();
        self.move_samples(|profile, site| {
            let mut labels = profile.labels[site.labels as usize].clone();
            if !profile.is_private_mapping(&labels) {
                return site;
            }
            let pool = pools.entry(site.stack).or_insert_with(|| {
                let (name, file) = profile.pool_of(site.stack)?;
                let file = file.name().into_owned();
                let frame = profile.placeholder(&format!("[{name}, in {file}]"));
                Some((name, file, profile.stacks.intern(&[frame])))
            });
            let Some((name, file, stack)) = pool else {
                return site;
            };
            labels.retain(|it| ["node", "pid", "process", MAPPING, EVIDENCE].contains(&&*it.0));
            labels.extend([
                (POOL.into(), (*name).into()),
                (LIBRARY.into(), file.clone()),
            ]);
            Site {
                stack: *stack,
                labels: profile.intern_labels(labels),
                ..site
            }
        });
    }
}
