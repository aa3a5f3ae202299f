//! Names the addresses on standard input, in hex, in the file that the argument gives. Prints the
//! CPU time and the peak growth of RSS for symbols alone, for the program's lines, and for those again.

use std::fs::{self, File};

use jemalloc_prof::jemalloc_profile::internal::symbols::{DebugSearch, LineCache};
use jemalloc_prof::jemalloc_profile::{Builder, Counts, Estimate, Info, Mapping, Names};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// The first number after `key` in a file of `/proc`.
fn number(file: &str, key: &str) -> f64 {
    let text = fs::read_to_string(file).unwrap();
    let mut words = text.split_once(key).unwrap().1.split_whitespace();
    words.next().unwrap().parse().unwrap()
}

fn cpu_ms() -> f64 {
    // The kernel brings the count up to date when the thread yields.
    std::thread::yield_now();
    number("/proc/thread-self/schedstat", "") / 1e6
}

fn main() {
    let path = std::env::args().nth(1).expect("the path of an ELF file");
    let mut builder = Builder::new(Info::default());
    // A mapping that starts at 0 has the file's own addresses.
    builder.mapping(Mapping::new(0, 1 << 40, 0, path.as_bytes(), &[]));
    let one = Estimate::new(1.0, 0.0);
    for line in std::io::stdin().lines() {
        let stack = builder.stack([u64::from_str_radix(&line.unwrap(), 16).unwrap()]);
        builder.add(stack, Default::default(), None, Counts::inuse(one, one, 1));
    }
    let (unnamed, cache) = (builder.finish(), LineCache::new());
    let mut search = DebugSearch::default();
    search.cache = Some(&cache);
    let resident = number("/proc/self/status", "VmRSS:");
    for (what, names) in [
        ("symbols", Names::Functions),
        ("lines", Names::Program),
        ("again", Names::Program),
    ] {
        let (mut profile, start) = (unnamed.clone(), cpu_ms());
        let open = |_: &Mapping| Ok(Some((File::open(&path)?, path.clone().into())));
        let failures = search.symbolize(&mut profile, names, open);
        let took = cpu_ms() - start;
        assert!(failures.is_empty(), "{failures:?}");
        let grown = (number("/proc/self/status", "VmHWM:") - resident) / 1024.0;
        let frames = profile.samples().flat_map(|sample| sample.frames());
        let lines = frames.filter(|frame| frame.line.is_some()).count();
        println!("  {what:8} {took:4.0} ms {grown:5.1} MiB, {lines} frames with lines");
    }
}
