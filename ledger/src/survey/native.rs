//! Surveys a process that runs on its own allocator, and not on our jemalloc.

use std::io;

use jemalloc_profile::internal::why::{Accounts, Cause, Native};
use jemalloc_profile::{Column, Estimate};

use super::areas::is_agent;
use super::glibc::{GlibcCensus, Malloc, Totals};
use super::{Samples, Survey};
use crate::error::{Error, Result};
use crate::event::Kind;
use crate::memory::Budget;
use crate::process::{Line, Memory, Process};
use crate::sums::Sums;

const MUSL: &str = "musl's malloc";

/// Allocators, by how the names of their files begin.
const ALLOCATORS: [(&str, &str); 8] = [
    ("libjemalloc", "jemalloc"),
    ("libtcmalloc", "tcmalloc"),
    ("libmimalloc", "mimalloc"),
    ("libsnmalloc", "snmalloc"),
    ("libtbbmalloc_proxy", "tbbmalloc"),
    ("libhardened_malloc", "hardened_malloc"),
    ("ld-musl", MUSL),
    ("libc.musl", MUSL),
];

/// Runtimes that map a heap of their own, by the names of their files, without any version.
const RUNTIMES: [(&str, &str); 12] = [
    ("libjvm", "Java"),
    ("libpython", "Python"),
    ("python", "Python"),
    ("libnode", "V8"),
    ("node", "V8"),
    ("libruby", "Ruby"),
    ("ruby", "Ruby"),
    ("libphp", "PHP"),
    ("php", "PHP"),
    ("php-fpm", "PHP"),
    ("libcoreclr", ".NET"),
    ("beam", "Erlang"),
];

/// A walk may miss this share of glibc's memory, or this many bytes, before that gets a note.
const TOLERATED_SHARE: u64 = 100;
const TOLERATED_BYTES: u64 = 1 << 20;

/// What a process's mappings tell of its heaps.
fn named_in(maps: &[Line]) -> Native {
    let files = || maps.iter().map(Line::file_name);
    let allocator = |file: &str| ALLOCATORS.iter().find(|it| file.starts_with(it.0));
    let runtime = |file: &str| {
        let stem = file.split(|c: char| c == '.' || c == ' ' || c.is_ascii_digit());
        let stem = stem.map(|it| it.trim_end_matches('-')).next()?;
        RUNTIMES.iter().find(|it| it.0 == stem)
    };
    let name = |found: Option<&(_, &str)>| found.map_or("", |it| it.1).to_owned();
    // Debian's musl has the plain name `libc.so`.
    let is_musl = |line: &Line| line.name.contains("musl/") && line.file_name() == "libc.so";
    let musl = maps.iter().any(is_musl).then_some(&("", MUSL));
    Native {
        allocator: name(files().find_map(allocator).or(musl)),
        runtime: name(files().find_map(runtime)),
        // The copy that `jeheap attach` leaves, as `memfd:NAME`, serves nothing and does not count.
        has_profiler: files().any(is_agent),
        ..Native::default()
    }
}

/// Why a process's heap is unknown, though its memory can be read.
fn not_glibc(native: &Native) -> String {
    match native.allocator.as_str() {
        "" => "no heap of a 64-bit glibc is in use, and only that can be read from outside".into(),
        name => format!("it uses {name}, and only glibc's heap can be read from outside"),
    }
}

impl Survey {
    /// Takes in a process that is not on our jemalloc, with any samples, and returns its RSS.
    /// `forbidden` words the reason and the fix, if its `memory` could not be opened.
    pub fn add_native(
        &mut self,
        process: &Process,
        memory: io::Result<Memory>,
        forbidden: impl FnOnce(&io::Error) -> String,
        samples: Samples,
    ) -> Result<u64> {
        let maps = process.maps(&mut Budget::default());
        let mut native = named_in(&maps.unwrap_or_default());
        let mut census = match memory.map(|memory| Malloc::find(process, memory)) {
            Ok(Ok(Some(malloc))) => Ok(GlibcCensus::new(malloc, self.effort)),
            Ok(Ok(None)) => Err(not_glibc(&native)),
            Ok(Err(Error::OutOfMemory)) => return Err(Error::OutOfMemory),
            Ok(Err(error)) => Err(error.to_string()),
            Err(error) => {
                native.is_forbidden = error.kind() == io::ErrorKind::PermissionDenied;
                Err(forbidden(&error))
            }
        };
        let on_heap = samples.kept.iter().filter(|it| it.kind == Kind::Heap);
        let mut sampled = Estimate::default();
        for sample in on_heap {
            sampled += Sums::one(sample.size, sample.weight).inuse()[Column::InuseSpace];
        }
        if let Err(reason) = &census {
            self.note(match sampled.value as u64 {
                0 => format!("the heap is unknown, and counts as `other`: {reason}"),
                _ => {
                    format!("`live` is from samples, and the rest of the heap is `other`: {reason}")
                }
            });
        }
        let allocator = census.as_mut().map(|it| it as _).map_err(|_| None);
        let mut accounts = self.measure(process, allocator, samples)?;
        if let Ok(census) = &census {
            native.glibc = census.summary();
            self.note_gaps(census.counted().unwrap_or_default());
            // What is left of `[heap]` is the program's own use of `sbrk`, or another allocator's.
            accounts.transfer(Cause::OtherMalloc, Cause::Anonymous, u64::MAX);
            self.add_other_allocator(&mut accounts, &native, sampled);
        }
        accounts.native = Some(native);
        self.accounts.merge(&accounts);
        Ok(accounts.rss.unwrap_or(0))
    }

    fn note_gaps(&mut self, totals: Totals) {
        let missed = totals.unread + totals.unfound;
        if missed > ((totals.in_use + totals.free) / TOLERATED_SHARE).max(TOLERATED_BYTES) {
            self.note(format!(
                "{} MiB of glibc's heap could not be read, and counts as `other` if it is \
                 resident: it is in swap, changed too fast, or is damaged",
                missed >> 20
            ));
        }
    }

    /// Where another allocator is at work beside glibc's, only samples tell of its objects.
    fn add_other_allocator(&mut self, accounts: &mut Accounts, native: &Native, sampled: Estimate) {
        let in_glibc = native.glibc.as_ref().map_or(0, |glibc| glibc.in_use) as f64;
        let at_least = sampled.value - 4.0 * sampled.standard_error();
        let name = match native.allocator.as_str() {
            // One that has no name shows in far more samples than glibc has objects.
            "" if at_least > 2.0 * in_glibc + TOLERATED_BYTES as f64 => "another allocator",
            "" => return,
            name => name,
        };
        if at_least <= in_glibc {
            return self.note(format!(
                "the heap of {name} is unknown, and counts as `other`; glibc's is counted"
            ));
        }
        let beyond = (sampled.value - in_glibc) as u64;
        accounts.transfer(Cause::Anonymous, Cause::Objects, beyond);
        self.note(format!(
            "the objects of {name} are from samples, and the rest of its heap is `other`"
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn heaps_are_named_by_their_files() {
        let named = |file: &str| {
            let line = Line::parse(&format!("1000-2000 r--p 00000000 08:01 7     {file}"));
            let found = named_in(&[line.unwrap()]);
            (found.allocator + &found.runtime, found.has_profiler)
        };
        for (file, name, is_ours) in [
            ("/lib/libtcmalloc_minimal.so.4", "tcmalloc", false),
            ("/opt/libjemalloc_prof.so (deleted)", "jemalloc", true),
            ("/opt/libjeheap.so", "", true),
            ("/memfd:libjeheap.so (deleted)", "", false),
            ("/usr/lib/x86_64-linux-musl/libc.so", MUSL, false),
            ("/usr/bin/python3.11", "Python", false),
            ("/usr/lib/libruby-3.1.so.3.1", "Ruby", false),
            ("/usr/bin/node (deleted)", "V8", false),
            ("/usr/bin/node_exporter", "", false),
            ("/opt/python/shop", "", false),
        ] {
            assert_eq!(named(file), (name.to_owned(), is_ours), "{file}");
        }
    }
}
