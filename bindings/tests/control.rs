//! Steering the profiler, its statistics and its status.

mod common;

use std::hint::black_box;
use std::{ptr, thread};

use common::{MIB, assert_estimates, is_child, isolated, passes, rerun, under};
use jemalloc_prof::{Column, Error, Frame, Problem, SampleRate, profile, status};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// So large that it is always sampled, and weighs only itself.
fn block(name: &str) -> Vec<u8> {
    Frame::new(name).scope(|| black_box(Vec::with_capacity(64 * MIB)))
}

fn mib_under(name: &str) -> usize {
    under(&profile().unwrap(), name, Column::InuseSpace).value as usize / MIB
}

#[test]
fn pausing_keeps_the_profile_and_resetting_keeps_the_pause() {
    isolated("", || {
        let (kept, freed) = (block("@kept"), block("@freed"));
        jemalloc_prof::pause().unwrap();
        drop(freed);
        let missed = block("@missed");
        assert_eq!(["@kept", "@freed", "@missed"].map(mib_under), [64, 0, 0]);
        assert!(!status().sampling && status().problems.contains(&Problem::Paused));

        jemalloc_prof::resume().unwrap();
        let later = block("@later");
        assert_eq!(["@kept", "@later"].map(mib_under), [64, 64]);
        assert!(status().problems.contains(&Problem::WasPaused));
        assert!(profile().unwrap().info().notes[0].contains("was paused"));

        jemalloc_prof::reset().unwrap();
        assert_eq!(["@kept", "@later"].map(mib_under), [0, 0]);
        assert!(status().sampling && !status().problems.contains(&Problem::WasPaused));
        jemalloc_prof::pause().unwrap();
        jemalloc_prof::reset().unwrap();
        assert!(!status().sampling);
        drop((kept, missed, later));
    });
}

#[test]
fn a_new_rate_takes_effect() {
    isolated("lg_prof_sample:40", || {
        let rate = SampleRate::from_bytes(4096).unwrap();
        jemalloc_prof::reset_with_rate(rate).unwrap();
        assert_eq!(status().rate, rate);
        let mut heap = Vec::with_capacity(10_000);
        Frame::new("@small").scope(|| heap.resize_with(10_000, || Box::new([0u8; 1024])));
        let profile = profile().unwrap();
        assert_eq!(profile.info().sample_rate, 4096);
        assert_estimates(under(&profile, "@small", Column::InuseObjects), 10_000);
    });
    for bad in [0, 1000] {
        let message = SampleRate::from_bytes(bad).unwrap_err().to_string();
        assert!(message.contains("power of two"), "{message}");
    }
}

#[test]
fn a_thread_can_opt_out_and_be_named() {
    isolated("", || {
        assert!(jemalloc_prof::set_thread_sampling(false).unwrap());
        let unseen = block("@unseen");
        let seen = thread::spawn(|| {
            jemalloc_prof::set_thread_name("loader 1").unwrap();
            block("@seen")
        });
        let seen = seen.join().unwrap();
        assert_eq!(["@unseen", "@seen"].map(mib_under), [0, 64]);
        assert!(status().problems.contains(&Problem::ThreadOff));
        assert!(!jemalloc_prof::thread_sampling().unwrap());

        let by_thread = profile()
            .unwrap()
            .top(Column::InuseSpace, &[jemalloc_prof::Key::Thread]);
        assert_eq!(by_thread[0].keys[0].as_deref(), Some("loader 1"));
        drop((unseen, seen));
    });
    for bad in ["sixteen letters!", "line\n", "nul\0", "é"] {
        let error = jemalloc_prof::set_thread_name(bad).unwrap_err();
        assert!(error.to_string().contains("15 printable"), "{error}");
    }
}

#[test]
fn statistics_follow_the_heap() {
    isolated("", || {
        let before = jemalloc_prof::stats().unwrap();
        let heap = black_box(vec![1u8; 64 * MIB]);
        let after = jemalloc_prof::stats().unwrap();
        let grown = (after.allocated - before.allocated) as usize;
        assert!(grown.abs_diff(64 * MIB) < MIB, "{grown}");
        assert!(after.allocated <= after.active && after.active <= after.resident);
        assert!(after.rss.unwrap() > 64 * MIB as u64);

        let json = jemalloc_prof::stats_json().unwrap();
        let json: serde_json::Value = serde_json::from_str(&json).unwrap();
        let allocated = json["jemalloc"]["stats"]["allocated"].as_u64().unwrap();
        assert!(allocated.abs_diff(after.allocated) < MIB as u64);
        drop(heap);
    });
}

#[test]
fn with_profiling_off_each_call_names_the_fix() {
    isolated("prof:false", || {
        let errors = [
            jemalloc_prof::dump().unwrap_err(),
            jemalloc_prof::dump_into(&mut [0; 9]).unwrap_err(),
            jemalloc_prof::dump_to(std::io::sink()).unwrap_err(),
            jemalloc_prof::pprof().unwrap_err(),
            jemalloc_prof::peak().unwrap_err(),
            jemalloc_prof::resume().unwrap_err(),
            jemalloc_prof::reset().unwrap_err(),
        ];
        let status = status();
        for error in errors {
            let message = error.to_string();
            assert!(matches!(error, Error::OffAtStartup), "{message}");
            assert!(message.contains(&format!("`prof:true` in {}", status.conf_variable)));
        }
        assert!(!status.available && status.is_global_allocator);
        assert_eq!(status.problems[0], Problem::OffAtStartup);
        assert_eq!(Frame::new("harmless").scope(|| 7), 7);
        assert!(jemalloc_prof::stats().unwrap().allocated > 0);
    });
}

#[test]
fn status_flags_the_spelling_that_is_ignored() {
    let (read, ignored) = if cfg!(feature = "override_malloc") {
        ("MALLOC_CONF", "_RJEM_MALLOC_CONF")
    } else {
        ("_RJEM_MALLOC_CONF", "MALLOC_CONF")
    };
    if !is_child() {
        passes(rerun("lg_prof_sample:20").env(ignored, "lg_prof_sample:10"));
        return;
    }
    let status = status();
    assert_eq!((status.conf_variable, status.rate.bytes()), (read, 1 << 20));
    assert!(status.problems.contains(&Problem::IgnoredVariable));
    assert!(
        status
            .to_string()
            .contains(&format!("note: {ignored} is set"))
    );
}

#[test]
fn the_unwinder_and_the_number_of_totals_can_be_chosen() {
    isolated("prof_unwinder:libgcc,prof_totals_max:1000", || {
        let _held = block("@held");
        assert_eq!((status().unwinder, mib_under("@held")), ("libgcc", 64));
        let (mut most, mut len) = (0usize, size_of::<usize>());
        let (name, old) = (c"opt.prof_totals_max".as_ptr(), (&raw mut most).cast());
        // SAFETY: the name gives a size_t, and takes nothing.
        let code = unsafe { jemalloc_sys_fork::mallctl(name, old, &mut len, ptr::null_mut(), 0) };
        assert_eq!((code, most), (0, 1000));
    });
}

#[test]
fn status_says_whose_allocator_this_is_and_what_it_costs() {
    isolated("lg_prof_sample:0", || {
        let before = status();
        let is_malloc = cfg!(feature = "override_malloc");
        assert!(before.available && before.sampling && before.is_global_allocator);
        assert_eq!(before.is_malloc, is_malloc);
        assert_eq!(
            before.problems,
            [Problem::NotMalloc][usize::from(is_malloc)..]
        );

        let heap: Vec<_> = (0..1000u64).map(Box::new).collect();
        let after = status();
        assert!((1001..1010).contains(&(after.samples - before.samples)));
        // The smallest slot has 16 bytes, and the vector has one too.
        let padding = after.padding_bytes - before.padding_bytes;
        assert!((24_000..26_000).contains(&padding), "{padding}");
        assert!(after.record_bytes > before.record_bytes);
        drop(heap);
    });
}
