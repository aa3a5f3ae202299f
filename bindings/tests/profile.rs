//! Profiles of heaps whose make-up is known.

mod common;

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, fs, thread};

use common::{
    MIB, assert_estimates, compile_library, is_child, isolated, load, passes, rerun, scratch, under,
};
use jemalloc_prof::{Column, Frame, Key, Names, Problem, Profile, profile, snapshot};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

type Heap = Vec<Vec<u8>>;

macro_rules! site {
    ($name:ident, $($count:expr => $size:expr),+) => {
        #[inline(never)]
        fn $name(heap: &mut Heap) {
            $(for _ in 0..$count {
                heap.push(black_box(Vec::with_capacity($size)));
            })+
        }
    };
}

site!(tiny_site, 500_000 => 16);
site!(huge_site, 10 => 20 * MIB + 4096);
site!(mixed_site, 100 => MIB, 6400 => 4096, 100_000 => 64);
site!(one_block_site, 1 => 64 * MIB);

fn leaf(profile: &Profile) -> String {
    let mut rows = profile.top(Column::InuseSpace, &[Key::Function]);
    rows.swap_remove(0).keys.swap_remove(0).unwrap()
}

/// Has a library's `int function(int (*back)(void))` call back to leak, and returns its result.
fn leak_through(library: &Path, function: &str) -> i32 {
    extern "C" fn leak() -> i32 {
        one_block_site(Box::leak(Box::default()));
        1
    }
    // SAFETY: the function has this type.
    let entry: extern "C" fn(extern "C" fn() -> i32) -> i32 =
        unsafe { std::mem::transmute(load(library, function).1) };
    entry(leak)
}

#[test]
fn each_site_is_within_sampling_error_also_through_pprof() {
    isolated("lg_prof_sample:13", || {
        let mut heap = Heap::with_capacity(700_000);
        tiny_site(&mut heap);
        huge_site(&mut heap);
        mixed_site(&mut heap);
        let read_back = Profile::parse(&jemalloc_prof::pprof().unwrap()).unwrap();
        for profile in [profile().unwrap(), read_back] {
            for (site, objects, bytes) in [
                ("tiny_site", 500_000, 8_000_000),
                // Each block takes its size class.
                ("huge_site", 10, 10 * 24 * MIB),
                ("mixed_site", 106_500, 125 * MIB + 6_400_000),
            ] {
                for (column, truth) in Column::ALL.into_iter().zip([objects, bytes].repeat(2)) {
                    assert_estimates(under(&profile, site, column), truth);
                }
            }
            assert_eq!(leaf(&profile), "profile::huge_site");
        }
    });
}

#[test]
fn a_snapshot_has_addresses_and_the_processs_facts() {
    isolated("", || {
        let mut heap = Heap::new();
        one_block_site(&mut heap);
        let mut snapshot = snapshot().unwrap();
        let mut frames = snapshot.samples().flat_map(|sample| sample.frames());
        assert!(frames.all(|frame| frame.function.is_none()));
        drop(frames);

        let main = &snapshot.mappings()[0];
        let exe = env::current_exe().unwrap();
        assert_eq!(main.path, exe.to_str().unwrap().as_bytes());
        assert!((main.start..main.limit).contains(&(one_block_site as *const () as u64)));
        let on_disk = jemalloc_prof::jemalloc_profile::build_id(fs::File::open(exe).unwrap());
        assert_eq!(main.build_id, on_disk.unwrap());

        let info = snapshot.info();
        assert_eq!((info.sample_rate, info.duration), (512 << 10, None));
        assert!(info.sampling_since.unwrap() < info.time.unwrap());
        let age = SystemTime::now().duration_since(info.time.unwrap());
        assert!(age.unwrap() < Duration::from_secs(200));
        for total in ["allocated", "active", "resident"] {
            assert!(info.total(total).unwrap() >= 64 * MIB as u64, "{total}");
        }
        assert!(info.total("rss").unwrap() > 0);

        jemalloc_prof::symbolize(&mut snapshot, Names::Functions).unwrap();
        assert_eq!(leaf(&snapshot), "profile::one_block_site");
    });
}

#[test]
fn totals_outlive_objects_and_threads_and_never_fall() {
    isolated("lg_prof_sample:0", || {
        let short = Frame::new("@short");
        let mut records = Vec::new();
        for round in 1..=3 {
            for _ in 0..300 {
                let work = move || short.scope(|| drop(black_box(Box::new([0u8; 1024]))));
                thread::spawn(work).join().unwrap();
            }
            let profile = profile().unwrap();
            let found = Column::ALL.map(|column| under(&profile, "@short", column).value as usize);
            assert_eq!(found, [300 * round, 300 * round * 1024, 0, 0]);
            records.push(jemalloc_prof::status().record_bytes);
        }
        assert!(records[2] < records[1] + 30_000, "{records:?}");
    });
}

#[test]
fn totals_past_the_cap_go_to_a_visible_entry() {
    isolated("lg_prof_sample:0,prof_totals_max:50", || {
        let frames: Vec<_> = (0..500).map(|at| Frame::new(&format!("@{at}"))).collect();
        jemalloc_prof::reset().unwrap();
        for frame in &frames {
            frame.scope(|| drop(black_box(Box::new([0u8; 1024]))));
        }
        let profile = profile().unwrap();
        assert_eq!(under(&profile, "@", Column::AllocObjects).value, 50.0);
        let others = under(&profile, "[other stacks]", Column::AllocObjects);
        assert_eq!(others.value, 450.0);
        assert!(
            jemalloc_prof::status()
                .problems
                .contains(&Problem::TotalsFull)
        );
    });
}

#[test]
fn a_heavy_site_is_named_after_a_hundred_thousand_others() {
    isolated("lg_prof_sample:0", || {
        (0..100_000).for_each(|path| drop(common::block_at(path)));
        let before = profile().unwrap();
        let late = Frame::new("@late");
        for _ in 0..40_000 {
            late.scope(|| drop(black_box(Vec::<u8>::with_capacity(128 << 10))));
        }
        let since = profile().unwrap().since(&before).unwrap();
        let truth = (40_000u64 * (128 << 10)) as f64;
        assert!(under(&since, "@late", Column::AllocSpace).value > 0.999 * truth);
        let all = since.total()[Column::AllocSpace].value;
        assert!((truth..truth + 1e5).contains(&all), "{all}");
    });
}

#[test]
fn the_profilers_own_work_is_in_no_profile() {
    isolated("lg_prof_sample:0", || {
        jemalloc_prof::reset().unwrap();
        let leaks = jemalloc_prof::Leaks::new().suppress("nothing");
        let kept = (
            jemalloc_prof::pprof(),
            jemalloc_prof::dump(),
            snapshot(),
            jemalloc_prof::peak(),
            leaks.profile(),
            jemalloc_prof::Churn::measure(Duration::ZERO),
            jemalloc_prof::stats_json(),
            jemalloc_prof::status(),
        );
        let total = snapshot().unwrap().total();
        assert_eq!(total[Column::AllocObjects].value, 0.0);
        drop(kept);
    });
}

#[test]
fn names_come_from_the_running_image_after_its_file_is_replaced() {
    if !is_child() {
        let dir = scratch();
        let copy = dir.join("program");
        // A link, because a file that was just written may still be open in a forked sibling.
        fs::hard_link(env::current_exe().unwrap(), &copy).unwrap();
        let usual = rerun("");
        let mut command = Command::new(copy);
        command.args(usual.get_args());
        command.envs(
            usual
                .get_envs()
                .filter_map(|(key, value)| Some((key, value?))),
        );
        passes(&mut command);
        return fs::remove_dir_all(dir).unwrap();
    }
    let exe = env::current_exe().unwrap();
    fs::remove_file(&exe).unwrap();
    fs::copy("/bin/sh", &exe).unwrap();
    let mut heap = Heap::new();
    one_block_site(&mut heap);
    assert_eq!(leaf(&profile().unwrap()), "profile::one_block_site");
}

#[test]
fn a_library_loaded_later_is_mapped_and_named() {
    isolated("", || {
        let before = snapshot().unwrap().mappings().len();
        let dir = scratch();
        let source = "int plugin_entry(int (*back)(void)) { return back() + 1; }";
        compile_library(&dir, source, "-Wl,--build-id -o plugin.so");
        assert_eq!(leak_through(&dir.join("plugin.so"), "plugin_entry"), 2);
        let profile = profile().unwrap();
        assert!(under(&profile, "plugin_entry", Column::InuseSpace).value >= (64 * MIB) as f64);
        assert_eq!(profile.mappings().len(), before + 1);
        let mut mappings = profile.mappings().iter();
        let plugin = mappings.find(|mapping| mapping.file_name() == "plugin.so");
        assert!(!plugin.unwrap().build_id.is_empty());
        fs::remove_dir_all(dir).unwrap();
    });
}

#[test]
fn a_stripped_library_is_named_from_its_debug_link() {
    isolated("", || {
        let dir = scratch();
        // So as to need no objcopy, the link is written here, and gets its real name after the
        // linker, which would drop it. Its last word is a checksum.
        let source = r#"
            __asm__(".pushsection .our_debuglink; .asciz \"symbols\"; .long 0; .popsection");
            static int hidden(int (*back)(void)) { return back() + 1; }
            int entry(int (*back)(void)) { return hidden(back) + 1; }"#;
        for output in ["-o later", "-s -o linked.so"] {
            let flags = format!("-Wl,--build-id=0x0123456789abcdef {output}");
            compile_library(&dir, source, &flags);
        }
        let mut bytes = fs::read(dir.join("linked.so")).unwrap();
        let at = bytes.windows(14).position(|name| name == b".our_debuglink");
        bytes[at.unwrap()..][..4].copy_from_slice(b".gnu");
        fs::write(dir.join("linked.so"), bytes).unwrap();

        assert_eq!(leak_through(&dir.join("linked.so"), "entry"), 3);
        let hidden = || under(&profile().unwrap(), "hidden", Column::InuseSpace).value;
        assert_eq!(hidden(), 0.0);
        fs::rename(dir.join("later"), dir.join("symbols")).unwrap();
        assert!(hidden() >= (64 * MIB) as f64);
        fs::remove_dir_all(dir).unwrap();
    });
}

#[inline(always)]
fn inlined_leak() -> (Vec<u8>, u32) {
    (black_box(Vec::with_capacity(64 * MIB)), line!())
}

#[test]
fn dwarf_shows_an_inlined_function_with_its_line() {
    isolated("", || {
        let (block, line) = inlined_leak();
        assert!(!leaf(&profile().unwrap()).contains("inlined_leak"));

        let mut profile = snapshot().unwrap();
        jemalloc_prof::symbolize(&mut profile, Names::Lines).unwrap();
        let mut frames = profile.samples().flat_map(|sample| sample.frames());
        let frame = frames.find(|frame| frame.name().contains("inlined_leak"));
        let frame = frame.unwrap();
        assert!(frame.inlined && frame.file.unwrap().ends_with("tests/profile.rs"));
        assert_eq!(frame.line, Some(line));
        drop(block);
    });
}
