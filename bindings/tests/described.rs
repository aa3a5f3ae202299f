//! A text dump gives a reader what a snapshot does, and neither blames the wrong library.

#![cfg(target_os = "linux")]

mod common;
mod frames_common;

use std::ffi::CString;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use common::{MIB, finish, isolated, scratch, under};
use frames_common::{ALL, deep, keep, outlines_of};
use jemalloc_prof::jemalloc_profile::Names;
use jemalloc_prof::{Column, Frame, Label, Profile};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// Names the frames as another process would: from the recorded paths, and nothing else.
fn read_elsewhere(text: &[u8]) -> Profile {
    let mut profile = Profile::parse(text).unwrap();
    profile.symbolize(Names::Functions, |mapping| {
        File::open(std::ffi::OsStr::from_bytes(&mapping.path)).map(Some)
    });
    profile
}

/// What jemalloc's own `prof.dump` writes.
fn dump_to_file(path: &Path) -> Vec<u8> {
    let name = CString::new(path.as_os_str().as_bytes()).unwrap();
    let (mut name, none) = (name.as_ptr(), std::ptr::null_mut());
    // SAFETY: the name takes a pointer to a C string.
    let error = unsafe {
        let (new, len) = ((&raw mut name).cast(), size_of_val(&name));
        jemalloc_sys_fork::mallctl(c"prof.dump".as_ptr(), none, none.cast(), new, len)
    };
    assert_eq!(error, 0);
    fs::read(path).unwrap()
}

fn both_dumps(dir: &Path) -> [Vec<u8>; 2] {
    let in_memory = jemalloc_prof::dump().unwrap();
    [in_memory, dump_to_file(&dir.join("dump.heap"))]
}

fn keep_under_names() {
    Label::new("tenant", "outer").scope(|| {
        Label::new("tenant", "Müller & 100%").scope(|| Frame::new("GET /a\n@ b").scope(keep));
        Frame::with_location("load", "my game.lua", 12).scope(|| deep(200, &keep));
    });
}

#[test]
fn a_dump_has_the_names_build_ids_and_totals_of_a_snapshot() {
    isolated(ALL, || {
        keep_under_names();
        let (before, node) = (SystemTime::now(), jemalloc_prof::profile().unwrap());
        let expected = [
            "tenant=Müller & 100%;GET /a\n@ b",
            "tenant=outer;load;[truncated]",
        ];
        assert_eq!(outlines_of(&node), expected);
        let files = |profile: &Profile| -> Vec<_> {
            let mappings = profile.mappings().iter();
            let with_ids = mappings.filter(|mapping| !mapping.build_id.is_empty());
            let place = |m: &jemalloc_prof::jemalloc_profile::Mapping| {
                (m.start, m.limit, m.file_offset, m.build_id.clone())
            };
            with_ids.map(place).collect()
        };
        let totals = |profile: &Profile| -> Vec<_> {
            let totals = profile.info().totals.iter();
            totals.map(|total| total.0.clone()).collect()
        };
        for text in both_dumps(&scratch()) {
            let read = read_elsewhere(&text);
            assert_eq!(outlines_of(&read), expected);
            assert_eq!(files(&read), files(&node));
            assert_eq!(totals(&read), totals(&node));
            let info = read.info();
            assert!(info.notes.is_empty(), "{:?}", info.notes);
            assert!((before..=SystemTime::now()).contains(&info.time.unwrap()));
            assert!(info.sampling_since.unwrap() < before);
            let mut frames = read.samples().flat_map(|sample| sample.frames());
            assert!(
                frames.any(|frame| (frame.file, frame.line) == (Some("my game.lua"), Some(12)))
            );
        }
    });
}

#[test]
#[ignore = "needs jeprof"]
fn jeprof_passes_over_the_description() {
    isolated(ALL, || {
        keep_under_names();
        let dir = scratch();
        let jeprof = |text: &str| {
            fs::write(dir.join("read.heap"), text).unwrap();
            let mut command = Command::new("perl");
            command.arg(std::env::var_os("JEPROF").expect("JEPROF is the path of jeprof"));
            command.args(["--text", "--show_bytes"]);
            command.args([std::env::current_exe().unwrap(), dir.join("read.heap")]);
            let output = finish(&mut command);
            assert!(output.status.success(), "{output:?}");
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
        };
        let text = String::from_utf8(jemalloc_prof::dump().unwrap()).unwrap();
        let lines = text.split_inclusive('\n');
        let plain: String = lines.filter(|line| !line.starts_with("0-0 ")).collect();
        let report = jeprof(&text);
        assert!(plain.len() < text.len() && report[0].contains("keep_under_names"));
        assert_eq!(report, jeprof(&plain));
    });
}

/// Only glibc unloads libraries.
#[cfg(target_env = "gnu")]
mod unloaded {
    use super::*;

    extern "C" fn leak(mebibytes: usize) {
        std::hint::black_box(Vec::<u8>::with_capacity(mebibytes * MIB).leak());
    }

    /// Builds `libNAME.so`, loads it, and leaks from its function `NAME`. Returns its handle.
    fn leak_from(dir: &Path, name: &str, id: &str, mebibytes: usize) -> *mut libc::c_void {
        let source = format!("void {name}(void f(long), long n) {{ f(n); }}");
        let flags = format!("-O0 -Wl,--build-id={id} -o lib{name}.so");
        common::compile_library(dir, &source, &flags);
        let (handle, function) = common::load(&dir.join(format!("lib{name}.so")), name);
        // SAFETY: the function has this type.
        let function: extern "C" fn(extern "C" fn(usize), usize) =
            unsafe { std::mem::transmute(function) };
        function(leak, mebibytes);
        handle
    }

    /// Leaks from three libraries, each of which takes the addresses of the last.
    fn leak_in_turn(dir: &Path, prefix: &str) {
        for (name, id, size) in [("a", "sha1", 32), ("b", "none", 8), ("c", "sha1", 1)] {
            let handle = leak_from(dir, &format!("{prefix}_{name}"), id, size);
            // SAFETY: nothing uses the library any more.
            assert!(name == "c" || unsafe { libc::dlclose(handle) } == 0);
        }
    }

    #[test]
    fn churn_and_track_keep_unloaded_libraries_apart() {
        isolated(ALL, || {
            let (dir, churn) = (scratch(), jemalloc_prof::Churn::start().unwrap());
            leak_in_turn(&dir, "churned");
            let churned = churn.finish().unwrap();
            let tracked = jemalloc_prof::testing::track(|| leak_in_turn(&dir, "tracked"));
            let tracked = tracked.unwrap().1.profile().unwrap();
            for (profile, prefix) in [(churned, "churned"), (tracked, "tracked")] {
                let held = |name: &str| {
                    let name = name.replace('*', prefix);
                    under(&profile, &name, Column::InuseSpace).value / MIB as f64
                };
                let names = ["*_a", "lib*_b.so (unloaded)", "*_c"];
                assert_eq!(names.map(held), [32.0, 8.0, 1.0], "{prefix}");
            }
        });
    }

    #[test]
    fn a_library_with_no_build_id_is_not_named_from_its_replacement() {
        isolated(ALL, || {
            let dir = scratch();
            leak_from(&dir, "plugin_a", "none", 8);
            let held = |name| {
                let profile = jemalloc_prof::profile().unwrap();
                under(&profile, name, Column::InuseSpace).value / MIB as f64
            };
            assert_eq!(held("plugin_a"), 8.0);
            let source = "void imposter(void f(long), long n) { f(n); }";
            common::compile_library(&dir, source, "-O0 -Wl,--build-id=none -o libplugin_a.so");
            // The frame has its own name if the process may open the original, and else its file's.
            assert_eq!((held("imposter"), held("plugin_a")), (0.0, 8.0));
        });
    }

    #[test]
    fn each_library_keeps_its_own_leak() {
        isolated(ALL, || {
            let dir = scratch();
            for (name, id, size) in [("plugin_a", "sha1", 32), ("plugin_b", "none", 8)] {
                // SAFETY: nothing uses the library any more.
                assert_eq!(unsafe { libc::dlclose(leak_from(&dir, name, id, size)) }, 0);
            }
            leak_from(&dir, "plugin_c", "sha1", 1);

            let [in_memory, in_file] = both_dumps(&dir).map(|text| read_elsewhere(&text));
            let node = jemalloc_prof::profile().unwrap();
            let through_pprof = Profile::parse(&node.to_pprof()).unwrap();
            for profile in [in_memory, in_file, node, through_pprof] {
                let held = |name| under(&profile, name, Column::InuseSpace).value / MIB as f64;
                // With no build id, nothing shows that the file is still the same.
                let names = ["plugin_a", "libplugin_b.so (unloaded)", "plugin_c"];
                assert_eq!(names.map(held), [32.0, 8.0, 1.0]);
                assert_eq!(held("libplugin_a"), 0.0, "its function has no name");
            }
        });
    }
}
