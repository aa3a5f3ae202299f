//! A worker reads one command a line, as a word and some numbers, and answers each with `=` and
//! some numbers. Times are nanoseconds and sizes are bytes.

pub mod jemalloc;
pub mod json;
pub mod measure;
pub mod stacks;

use std::hint::black_box;
use std::io::BufRead;

use measure::{cpu_time, time};

/// Answers commands until the input ends. Those that all workers share are handled here, and
/// `other` gets the rest.
pub fn serve(mut other: impl FnMut(&str, &[u64]) -> Option<Vec<u64>>) {
    for line in std::io::stdin().lock().lines() {
        let line = line.expect("the driver writes text");
        let mut words = line.split_whitespace();
        let command = words.next().expect("a command");
        let args: Vec<u64> = words.map(|word| word.parse().expect("a number")).collect();
        let answer = shared(command, &args)
            .or_else(|| other(command, &args))
            .unwrap_or_else(|| panic!("this worker has no command `{line}`"));
        let answer: Vec<String> = answer.iter().map(u64::to_string).collect();
        println!("= {}", answer.join(" "));
    }
}

fn shared(command: &str, args: &[u64]) -> Option<Vec<u64>> {
    Some(match (command, args) {
        ("fill", &[count]) => vec![time(|| stacks::fill(count))],
        ("sample", &[threads, 0, count]) => vec![stacks::cycle_warm(threads, count)],
        ("sample", &[threads, 1, count]) => vec![stacks::cycle_cold(threads, count)],
        ("steady", &[intervals]) => vec![stacks::steady(intervals)],
        ("keep", &[count]) => vec![time(|| stacks::keep(count))],
        ("boxes", &[count]) => vec![time(|| boxes(count))],
        ("rss", []) => vec![measure::rss()],
        ("malloc", &[count]) => vec![time(|| measured(&mut || malloc_and_free(count)))],
        ("json-warm-up", &[requests]) => vec![json::serve(requests)],
        ("json", &[requests]) => vec![time(|| {
            measured(&mut || {
                black_box(json::serve(requests));
            })
        })],
        ("json-64", &[batches]) => vec![time(|| json::serve(64 * batches))],
        ("json-cpu", &[requests]) => vec![cpu_time(|| json::serve(requests))],
        ("json-keep", &[documents]) => {
            std::mem::forget(json::parse_many(documents));
            vec![measure::rss()]
        }
        ("peak-rss", []) => vec![measure::peak_rss()],
        _ => return None,
    })
}

/// Callgrind counts instructions only inside this function.
#[inline(never)]
pub fn measured(work: &mut dyn FnMut()) {
    black_box(work)();
    black_box(());
}

/// Small blocks in batches of 64, so that the thread cache is refilled and flushed as well as hit.
pub fn malloc_and_free(count: u64) {
    let mut batch: [Vec<u8>; 64] = std::array::from_fn(|_| Vec::new());
    for i in 0..count as usize {
        batch[i % 64] = black_box(Vec::with_capacity(8 + i * 7 % 1024));
    }
}

/// Has so many small objects live at once.
pub fn boxes(count: u64) {
    black_box((0..count).map(|n| Box::new([n; 4])).collect::<Vec<_>>());
}
