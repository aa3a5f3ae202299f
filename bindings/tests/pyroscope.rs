//! What Pyroscope would store of our profiles, by a stand-in that follows its source.

#![cfg(all(feature = "http", feature = "push", target_os = "linux"))]

mod common;
mod wire;

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Duration;

use common::{MIB, isolated};
use jemalloc_prof::hooks::{BACKTRACE, Backtrace, BacktraceHook};
use jemalloc_prof::push::{Endpoint, Pyroscope};
use jemalloc_prof::{Column, Frame, Profile};
use wire::{Collector, PATIENCE, get};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// Large enough to be sampled for certain.
const BLOCK: usize = 32 * MIB;

/// Values by the names of a stack's functions.
type Stacks = HashMap<Vec<String>, f64>;

/// One series of `alloc_space` in Pyroscope's first storage: `pkg/phlaredb/delta.go`.
#[derive(Default)]
struct Series {
    highest: Option<Stacks>,
    stored: Stacks,
}

impl Series {
    /// `differences` is whether the label `__delta__` is anything but `false`.
    fn ingest(&mut self, profile: &Profile, differences: bool) {
        let mut stacks = Stacks::new();
        for sample in profile.samples() {
            // A frame with no function is left out: `pkg/phlaredb/symdb/resolver_tree.go`.
            let names = sample
                .frames()
                .filter_map(|it| it.function.map(str::to_owned));
            *stacks.entry(names.collect()).or_default() +=
                sample.counts()[Column::AllocSpace].value;
        }
        if differences {
            stacks = self.difference(stacks);
        }
        for (stack, value) in stacks {
            *self.stored.entry(stack).or_default() += value;
        }
    }

    /// The first profile is only a baseline, and so is one in which any value has fallen.
    fn difference(&mut self, stacks: Stacks) -> Stacks {
        let has_risen = |highest: &&mut Stacks| {
            (stacks.iter()).all(|(stack, value)| highest.get(stack) <= Some(value))
        };
        let Some(highest) = self.highest.as_mut().filter(has_risen) else {
            self.highest = Some(stacks);
            return Stacks::new();
        };
        let less_highest = |(stack, value): (Vec<_>, f64)| {
            let before = highest.insert(stack.clone(), value);
            (stack, value - before.unwrap_or(0.0))
        };
        stacks.into_iter().map(less_highest).collect()
    }

    /// The blocks under a function whose name holds `text`.
    fn blocks(&self, text: &str) -> usize {
        let stacks = self.stored.iter();
        let under = stacks.filter(|(stack, _)| stack.iter().any(|name| name.contains(text)));
        (under.map(|(_, value)| value).sum::<f64>() / BLOCK as f64).round() as usize
    }
}

fn allocate(blocks: usize) {
    Frame::new("@work").scope(|| {
        (0..blocks).for_each(|_| drop(black_box(Vec::<u8>::with_capacity(BLOCK))));
    });
}

#[test]
fn the_documented_alloy_config_keeps_every_allocation() {
    isolated("", || {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/http.md"));
        let manual = manual.unwrap();
        let targets: Vec<_> = (manual.lines().filter(|it| it.contains("__address__"))).collect();
        assert!(!targets.is_empty() && manual.contains("godeltaprof_memory { enabled = true }"));
        let differences = (targets.iter()).any(|it| !it.contains(r#""__delta__" = "false""#));

        let node = jemalloc_prof::serve("127.0.0.1:0").unwrap().local_addr();
        let [mut documented, mut without_the_label, mut cumulative]: [Series; 3] =
            Default::default();
        for blocks in [0, 5, 6, 5, 5, 4, 5] {
            allocate(blocks);
            let mut delta = get(node, "delta_heap").profile();
            documented.ingest(&delta, differences);
            // A chance sample of the test's own could fall, and make this profile a baseline.
            delta.focus(|name| name == "@work");
            without_the_label.ingest(&delta, true);
            cumulative.ingest(&get(node, "allocs").profile(), true);
        }
        let kept = [documented, without_the_label, cumulative].map(|it| it.blocks("@work"));
        assert_eq!(kept, [30, 7, 30]);
    });
}

/// Gives each sample one frame, at an address that no symbol covers.
struct Stripped(usize);

// SAFETY: it touches nothing but the backtrace.
unsafe impl BacktraceHook for Stripped {
    fn backtrace(&self, backtrace: &mut Backtrace<'_>) {
        backtrace.push_address(self.0);
    }
}

#[test]
fn a_frame_with_no_symbol_is_shown_by_file_and_offset() {
    isolated("", || {
        allocate(1);
        let program = jemalloc_prof::snapshot().unwrap().mappings()[0].clone();
        let (hook, name) = (
            Stripped(program.limit as usize),
            program.file_name() + "+0x",
        );
        BACKTRACE.push(Box::leak(Box::new(hook))).unwrap();

        let collector = Collector::start();
        let pushed = |options: fn(Pyroscope) -> Pyroscope| {
            let pusher = Pyroscope::new(Endpoint::new(&collector.url).unwrap(), "team/shop");
            let worker = options(pusher.every(PATIENCE * 4)).start().unwrap();
            allocate(3);
            let stopping = std::thread::spawn(|| worker.stop());
            let request = collector.answer(200);
            stopping.join().unwrap();
            assert!(request.second_word().contains("name=team%2Fshop"));
            Profile::parse(&request.body).unwrap()
        };
        let shown = |profile: Profile| {
            let mut series = Series::default();
            // `/ingest` sets `__delta__` itself.
            series.ingest(&profile, false);
            series.blocks(&name)
        };
        assert_eq!(shown(pushed(|pusher| pusher)), 3);
        assert_eq!(shown(pushed(Pyroscope::addresses_only)), 0);

        let node = jemalloc_prof::serve("127.0.0.1:0").unwrap().local_addr();
        get(node, "delta_heap").profile();
        allocate(2);
        assert_eq!(shown(get(node, "delta_heap").profile()), 2);
        // Parca symbolizes only the frames that have no name.
        assert_eq!(shown(get(node, "allocs").profile()), 0);
    });
}

#[test]
fn a_retry_waits_as_long_as_the_server_asks() {
    let collector = Collector::start();
    let pusher = Pyroscope::new(Endpoint::new(&collector.url).unwrap(), "shop");
    let worker = pusher.every(Duration::ZERO).start().unwrap();
    let mut refused = None;
    let note_the_time = || refused = Some(std::time::Instant::now());
    let first = collector.answer_with("429 Slow down\r\nRetry-After: 2", note_the_time);
    assert_eq!(collector.answer(200).body, first.body);
    assert!(refused.unwrap().elapsed() >= Duration::from_secs(2));
    drop(collector);
    worker.stop();
}
