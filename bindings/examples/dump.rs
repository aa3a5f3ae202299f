//! Does real work on several threads, dumps its heap into a buffer that it owns, and prints a
//! summary with the top allocation sites.
//!
//! ```sh
//! cargo run --release --example dump -- [--pprof heap.pb.gz] [--flamegraph heap.svg]
//! ```

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs, thread};

use jemalloc_prof::{Column, Key, Profile};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

const MIB: f64 = (1 << 20) as f64;

/// A stream of made-up words, a few of them common and most of them rare.
fn words(count: usize) -> impl Iterator<Item = String> {
    let mut state = 1u64;
    (0..count).map(move |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        format!("w{:x}", (state >> 44) >> (state >> 40 & 15))
    })
}

#[inline(never)]
fn build_search_index() -> HashMap<String, Vec<usize>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for (position, word) in words(2_000_000).enumerate() {
        index.entry(word).or_default().push(position);
    }
    index
}

#[inline(never)]
fn load_sessions() -> BTreeMap<usize, String> {
    let mut sessions = BTreeMap::new();
    for (id, word) in words(100_000).enumerate() {
        sessions.insert(id, word.repeat(40));
    }
    sessions
}

#[inline(never)]
fn render_tiles() -> Vec<Vec<u8>> {
    let mut tiles = Vec::new();
    for tile in 0..256 {
        let mut pixels = Vec::with_capacity(256 * 256);
        pixels.extend((0..256 * 256usize).map(|at| (at ^ (at >> 8) ^ tile) as u8));
        tiles.push(pixels);
    }
    tiles
}

fn on_thread<T: Send + 'static>(
    name: &'static str,
    work: fn() -> T,
) -> thread::JoinHandle<jemalloc_prof::Result<T>> {
    thread::spawn(move || jemalloc_prof::set_thread_name(name).map(|()| work()))
}

fn print_top(profile: &Profile, title: &str, key: Key) {
    println!("\n{title}");
    for row in profile.top(Column::InuseSpace, &[key]).iter().take(5) {
        let bytes = row.counts[Column::InuseSpace];
        println!(
            "{:8.1} MiB ±{:<4.1} {:9.0} objects  {}",
            bytes.value / MIB,
            bytes.standard_error() / MIB,
            row.counts[Column::InuseObjects].value,
            row.keys[0].as_deref().unwrap_or("?")
        );
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let mut outputs = Vec::new();
    let mut arguments = env::args().skip(1);
    while let Some(flag) = arguments.next() {
        match (flag.as_str(), arguments.next()) {
            ("--pprof" | "--flamegraph", Some(path)) => outputs.push((flag, path)),
            _ => return Err("usage: dump [--pprof FILE] [--flamegraph FILE]".into()),
        }
    }

    let mut buffer = vec![0; 1 << 20];
    let threads = (
        on_thread("indexer", build_search_index),
        on_thread("sessions", load_sessions),
        on_thread("renderer", render_tiles),
    );
    let index = threads.0.join().expect("the indexer panicked")?;
    let sessions = threads.1.join().expect("the loader panicked")?;
    let tiles = threads.2.join().expect("the renderer panicked")?;
    println!(
        "holding {} words, {} sessions and {} tiles",
        index.len(),
        sessions.len(),
        tiles.len()
    );

    let started = Instant::now();
    let len = loop {
        match jemalloc_prof::dump_into(&mut buffer) {
            Err(jemalloc_prof::Error::BufferTooSmall { needed }) => buffer.resize(2 * needed, 0),
            other => break other?,
        }
    };
    let took = started.elapsed();
    let dumped = Profile::parse(&buffer[..len])?;
    let stacks = buffer[..len].split(|&byte| byte == b'\n');
    println!(
        "dumped {len} bytes into our own buffer in {took:.1?}: {} stacks, about {:.1} MiB live \
         (jemalloc counts {:.1} MiB)",
        stacks.filter(|line| line.starts_with(b"@")).count(),
        dumped.total()[Column::InuseSpace].value / MIB,
        jemalloc_prof::stats()?.allocated as f64 / MIB,
    );

    let profile = jemalloc_prof::profile()?;
    let mut own_code = profile.clone();
    own_code.fold_runtime();
    print_top(&own_code, "top allocation sites", Key::Function);
    print_top(&own_code, "by thread", Key::Thread);

    for (flag, path) in outputs {
        let bytes = match flag.as_str() {
            "--pprof" => profile.to_pprof(),
            _ => own_code
                .to_flamegraph(Column::InuseSpace, "Live heap")?
                .into(),
        };
        fs::write(&path, bytes).map_err(|error| format!("cannot write {path}: {error}"))?;
        println!("wrote {path}");
    }
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("dump: {error}");
            ExitCode::FAILURE
        }
    }
}
