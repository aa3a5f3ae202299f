//! One workload, run in a Rust node and under the agent, must give the same answers in every view.
//!
//! Each test starts this program twice more, to run that test alone as the workload. The node
//! allocates from its own jemalloc, and the other from `malloc`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::collections::BTreeMap;
use std::ffi::{OsStr, c_char};
use std::fs::File;
use std::hint::black_box;
use std::io::{BufRead, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::{env, fs, io, thread};

use jemalloc_prof::{Jemalloc, Label};
use jemalloc_profile::internal::views::{Span, VIEWS};
use jemalloc_profile::internal::why::EVIDENCE;
use jemalloc_profile::{Column, Names, Profile, View};

use super::host::{AGENT, Served};
use crate::support::{Desk, eventually};

/// Set in the workload.
const IS_WORKLOAD: &str = "JEHEAP_TEST_WORKLOAD";

fn is_node() -> bool {
    env::var_os("LD_PRELOAD").is_none()
}

/// A block that is freed when it is dropped.
struct Block(&'static dyn GlobalAlloc, *mut u8, Layout);

impl Block {
    fn new(heap: &'static dyn GlobalAlloc, size: usize) -> Self {
        let layout = Layout::from_size_align(size, 1).unwrap();
        // SAFETY: the size is not zero, and the block has that many bytes.
        unsafe {
            let block = black_box(heap.alloc(layout));
            block.write_bytes(1, size);
            Self(heap, block, layout)
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the block came from this heap with this layout.
        unsafe { self.0.dealloc(self.1, self.2) }
    }
}

#[derive(Clone, Copy)]
struct Workload(&'static (dyn GlobalAlloc + Sync));

impl Workload {
    fn keep(self, count: usize, size: usize) {
        (0..count).for_each(|_| std::mem::forget(Block::new(self.0, size)));
    }

    /// The label has a key that the leaks view wants too.
    fn labelled(self) {
        if is_node() {
            return Label::new("age", "adult").scope(|| self.keep(3, 1000));
        }
        // SAFETY: the agent exports these, with the types that its header gives.
        unsafe {
            type Push = extern "C" fn(*const c_char, *const c_char) -> i32;
            let find = |name: &std::ffi::CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            let push: Push = std::mem::transmute(find(c"je_prof_push_label"));
            let pop: extern "C" fn() -> i32 = std::mem::transmute(find(c"je_prof_pop_entry"));
            assert_eq!(push(c"age".as_ptr(), c"adult".as_ptr()), 0);
            self.keep(3, 1000);
            assert_eq!(pop(), 0);
        }
    }

    fn by_thread(self) {
        for count in [2, 5] {
            (thread::spawn(move || self.keep(count, 5000)).join()).unwrap();
        }
    }

    fn spike(self) {
        drop(Block::new(self.0, 40 << 20));
    }

    /// Each size is in one bucket as it is asked for, and in the next as it is given.
    fn fleeting(self) {
        drop([60, 250, 4000].map(|size| Block::new(self.0, size)));
    }

    fn pin(self) {
        let blocks: Vec<_> = (0..40_000).map(|_| Block::new(self.0, 1792)).collect();
        blocks.into_iter().step_by(4).for_each(std::mem::forget);
    }

    /// Keeps a block on each of 2^`depth` stacks.
    fn crowd(self, depth: u32) {
        if depth == 0 {
            return self.keep(1, 20_480);
        }
        self.crowd(depth - 1);
        self.crowd(depth - 1);
    }

    /// Takes steps by the lines of standard input.
    fn run() {
        let workload = Self(if is_node() { &Jemalloc } else { &System });
        if is_node() {
            let address = jemalloc_prof::from_env().unwrap().unwrap();
            eprintln!("serving on http://{address}/");
        }
        for step in io::stdin().lines() {
            match &*step.unwrap() {
                "fill" => {
                    workload.labelled();
                    workload.by_thread();
                    workload.spike();
                    workload.fleeting();
                    workload.keep(1, 3 << 20);
                }
                "fleeting" => workload.fleeting(),
                "pin" => workload.pin(),
                "crowd" => workload.crowd(11),
                _ => (env::split_paths(&env::var("CGROUPS").unwrap()))
                    .for_each(|cgroup| fs::write(cgroup.join("memory.current"), "990").unwrap()),
            }
            println!("\ndone");
        }
    }
}

/// Runs `ask` on the node and on the agent, and returns both answers. `setup` is for a shell, and
/// `wrapper` is the command that runs that. In the workload itself, it does the work instead.
fn both<T>(
    rate: &str,
    wrapper: &[&str],
    setup: &str,
    ask: impl Fn(&mut Served, &Desk) -> T,
) -> Option<[T; 2]> {
    if env::var_os(IS_WORKLOAD).is_some() {
        Workload::run();
        return None;
    }
    Some([None, Some(AGENT)].map(|agent| {
        let (desk, mut command) = (Desk::new(), Command::new("env"));
        command.args(wrapper).args(["sh", "-ec"]);
        command.args([&format!("{setup}\nexec env \"$@\""), "sh"]);
        command.args(agent.map(|agent| format!("LD_PRELOAD={agent}")));
        command.args([
            format!("{IS_WORKLOAD}=1"),
            format!("JEMALLOC_PROF_RATE={rate}"),
        ]);
        command.arg("JEMALLOC_PROF_SERVE=127.0.0.1:0");
        command.arg(env::current_exe().unwrap());
        command.args([thread::current().name().unwrap(), "--exact"]);
        command.args(["--nocapture", "--include-ignored"]);
        command.current_dir(desk.path());
        let mut served = Served::start(command, 0);
        let answer = ask(&mut served, &desk);
        served.finish();
        answer
    }))
}

fn step(served: &mut Served, step: &str) {
    writeln!(served.child.stdin.as_mut().unwrap(), "{step}").unwrap();
    let mut lines = (&mut served.output).lines();
    assert!(lines.any(|line| line.unwrap() == "done"), "it has ended");
}

/// The four columns of the workload's blocks, by the workload's steps and their labels.
type Rows = BTreeMap<String, [u64; 4]>;

fn rows(profile: &Profile) -> Rows {
    let mut rows = Rows::new();
    for sample in profile.samples() {
        let names: Vec<_> = sample.frames().map(|frame| frame.name()).collect();
        if !names.iter().any(|name| name.ends_with("Block::new")) {
            continue;
        }
        let steps = names
            .iter()
            .filter_map(|name| name.split_once("Workload::"));
        let mut steps: Vec<_> = steps
            .map(|it| it.1.trim_end_matches("::{closure}"))
            .collect();
        // A step's closures have its name.
        steps.dedup();
        let labels = sample.labels().filter_map(|(key, value)| match key {
            "pid" | "process" | EVIDENCE => None,
            // Their values depend on the machine's speed.
            "age" | "lifetime" if value != "adult" => Some(key.to_owned()),
            _ => Some(format!("{key}={value}")),
        });
        let key: Vec<_> = steps.into_iter().map(str::to_owned).chain(labels).collect();
        let row = rows.entry(key.join(" ")).or_default();
        for (sum, column) in row.iter_mut().zip(Column::ALL) {
            *sum += sample.counts()[column].value.round() as u64;
        }
    }
    rows
}

/// How many of `by_thread`'s blocks each thread has.
fn threads(mut profile: Profile) -> Vec<u64> {
    profile.focus(|name| name.ends_with("Block::new"));
    profile.focus(|name| name.contains("Workload::by_thread"));
    let mut blocks = BTreeMap::<_, u64>::new();
    for sample in profile.samples() {
        let objects = sample.counts()[Column::InuseObjects].value as u64;
        if objects > 0 {
            *blocks.entry(sample.thread().map(|it| it.id)).or_default() += objects;
        }
    }
    blocks.into_values().collect()
}

#[test]
fn views_of_one_moment_agree_to_the_byte() {
    let answers = both("1", &[], "", |served, _| {
        step(served, "fill");
        let exact = VIEWS.iter().filter(|spec| {
            // Only the agent has mappings.
            !matches!(spec.span, Span::Window(_))
                && !matches!(spec.view, View::Fragmentation | View::Mapped)
        });
        let views = exact.map(|spec| {
            let profile = served.profile(spec.name);
            let (info, mut rows) = (profile.info(), rows(&profile));
            // How many lives `why` lists depends on the machine's speed.
            rows.retain(|_, row| !spec.explains || row[Column::InuseSpace as usize] > 0);
            let renames = info.notes.iter().filter(|note| note.contains("user_"));
            let facts = (info.view, info.peak_time.is_some(), renames.count());
            (spec.name, facts, rows)
        });
        let mut views: Vec<_> = views.collect();
        // jeprof refuses text with names from a URL. It asks `symbol` for them.
        let text = served.text("../jemalloc/pprof/heap");
        let mut dump = Profile::parse(text.as_bytes()).unwrap();
        dump.symbolize(Names::Functions, |it| {
            File::open(OsStr::from_bytes(&it.path)).map(Some)
        });
        let label = text.lines().find_map(|line| line.split_once(":label "));
        let address = label.unwrap().1.split(' ').next().unwrap();
        assert!(text.starts_with("heap_v2/") && dump.info().sample_rate == 1);
        assert!((served.text(&format!("symbol?0x{address}"))).contains(" age=adult"));
        // A node's text has the alloc columns only under `prof_accum`.
        let mut live = rows(&dump);
        live.retain(|_, row| row[Column::InuseSpace as usize] > 0);
        live.values_mut().for_each(|row| row[..2].fill(0));
        views.push(("text", (View::Heap, false, 0), live));
        let by_thread = [dump, served.profile("leaks?format=jeprof")];
        (views, by_thread.map(threads))
    });
    let Some([node, agent]) = answers else { return };
    for (node, agent) in node.0.iter().zip(&agent.0) {
        assert_eq!(node, agent);
        let kept = node.2.get("keep labelled run age=adult");
        let kept = kept.or(node.2.get("keep labelled run age user_age=adult"));
        assert_eq!(kept.unwrap()[Column::InuseSpace as usize], 3072, "{node:?}");
    }
    assert_eq!([node.1, agent.1], [[[2, 5]; 2]; 2]);
}

#[test]
fn views_of_a_window_have_the_same_labels() {
    let answers = both("1", &[], "", |served, _| {
        let windows = VIEWS.iter().filter(|it| matches!(it.span, Span::Window(_)));
        let address = served.address.clone();
        let views = windows.map(|spec| {
            eventually(|| {
                let (desk, address) = (Desk::new(), address.clone());
                let asking = thread::spawn(move || {
                    let command = format!("collect {address} --view {} --seconds 1", spec.name);
                    desk.run(&format!("{command} -o out")).ok();
                    Profile::parse(&desk.read("out")).unwrap()
                });
                eventually(|| {
                    asking.is_finished().then_some(()).or_else(|| {
                        step(served, "fleeting");
                        None
                    })
                });
                let found = rows(&asking.join().unwrap()).into_keys();
                let found: Vec<_> = found.map(|key| key.replace(&served.address, "")).collect();
                // On a stalled machine, a window can miss some of the steps.
                (found.len() >= 3).then_some(found)
            })
        });
        views.collect::<Vec<_>>()
    });
    let Some([node, agent]) = answers else { return };
    assert_eq!(node, agent);
    assert!(
        node[0].iter().any(|key| key.ends_with("size=16B-64B")),
        "{node:?}"
    );
}

#[test]
fn holes_are_blamed_alike() {
    let answers = both("65536", &[], "", |served, _| {
        step(served, "pin");
        let holes = rows(&served.profile("fragmentation"));
        holes["pin run"][Column::InuseSpace as usize] as f64
    });
    for holes in answers.into_iter().flatten() {
        assert!((holes / (30_000.0 * 1792.0) - 1.0).abs() < 0.15, "{holes}");
    }
}

#[test]
#[ignore = "needs root, for made-up cgroup files in a mount namespace"]
fn a_watchers_capture_has_the_same_remainder() {
    let setup = r#"
        for point in $(awk '/ - cgroup2? / { print $5 }' /proc/self/mountinfo); do
            mount -t tmpfs none "$point"
            echo 1000 >"$point/memory.max"
            echo 0 >"$point/memory.current"
            export CGROUPS="$point${CGROUPS:+:$CGROUPS}"
        done
        export JEMALLOC_PROF_WATCH=captures"#;
    let answers = both("1", &["unshare", "--mount"], setup, |served, desk| {
        step(served, "crowd");
        step(served, "near the limit");
        let capture = eventually(|| {
            let files = desk.path().join("captures").read_dir().unwrap().flatten();
            (files.map(|file| file.path())).find(|path| path.extension() == Some("gz".as_ref()))
        });
        let profile = Profile::parse(&fs::read(capture).unwrap()).unwrap();
        let rest = profile.samples().filter(|it| it.frames().count() == 0);
        let rest: Vec<_> = rest
            .map(|it| it.counts()[Column::InuseSpace].value)
            .collect();
        let note = profile.info().notes.concat();
        let is_told = note.contains("the sample with no stack sums");
        (
            profile.samples().len(),
            rest.len(),
            rest.iter().sum::<f64>() >= 48.0 * 20_480.0,
            is_told,
        )
    });
    for answer in answers.into_iter().flatten() {
        assert_eq!(answer, (2001, 1, true, true));
    }
}
