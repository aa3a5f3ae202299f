//! Grouping, filters, trimming and the cap.

use jemalloc_profile::{Builder, Column, Counts, Estimate, Info, Key, Profile, View};

use crate::support::*;

fn tenants() -> Profile {
    named(&[
        (
            &["load", "walk", "walk", "main"],
            &[("tenant", "a"), ("zone", "1")],
            live(4096.0),
        ),
        (&["load", "main"], &[("tenant", "b")], live(2048.0)),
        (&["parse", "main"], &[], live(1024.0)),
    ])
}

#[test]
fn top_groups_by_any_keys_and_counts_recursion_once() {
    let rows = top(&tenants(), &[Key::Label("tenant".into()), Key::Function]);
    assert_eq!(
        rows,
        [
            ("a load".into(), 4096.0),
            ("b load".into(), 2048.0),
            ("- parse".into(), 1024.0)
        ]
    );
    let rows = top(&tenants(), &[Key::Caller]);
    assert_eq!(
        rows[..3],
        [
            ("main".into(), 7168.0),
            ("load".into(), 6144.0),
            ("walk".into(), 4096.0)
        ]
    );
}

#[test]
fn churn_rows_have_their_short_lived_share() {
    let lifetimes =
        ["<1ms", "1ms-10ms", "10ms-100ms", "100ms-1s", "live"].map(|value| [("lifetime", value)]);
    let mut profile = named(
        &lifetimes
            .each_ref()
            .map(|labels| (&["f"][..], &labels[..], allocated(MIB))),
    );
    assert_eq!(
        profile.top(Column::AllocSpace, &[Key::Function])[0].short_lived,
        None
    );
    profile.info_mut().view = View::Churn;
    assert_eq!(
        profile.top(Column::AllocSpace, &[Key::Function])[0].short_lived,
        Some(0.6)
    );
}

#[test]
fn filters_and_label_edits() {
    let edited = |edit: fn(&mut Profile)| {
        let mut profile = tenants();
        edit(&mut profile);
        profile.to_folded(Column::InuseSpace)
    };
    assert_eq!(
        edited(|p| p.focus(|name| name == "walk")),
        "main;walk;walk;load 4096\n"
    );
    assert_eq!(
        edited(|p| p.ignore(|name| name == "load")),
        "main;parse 1024\n"
    );
    assert_eq!(
        edited(|p| p.retain(|sample| sample.label("tenant") == Some("b"))),
        "main;load 2048\n"
    );
    assert_eq!(
        edited(|p| p.labels_as_frames(&["zone", "tenant"])),
        "main;parse 1024\ntenant=b;main;load 2048\nzone=1;tenant=a;main;walk;walk;load 4096\n"
    );
    let mut profile = tenants();
    profile.set_label("tenant", "c");
    profile.set_label("zone", "");
    assert_eq!(profile.label_keys(), ["tenant"]);
    assert_eq!(
        top(&profile, &[Key::Label("tenant".into())]),
        [("c".into(), 7168.0)]
    );

    let mut builder = Builder::new(Info::default());
    for (id, name) in [(1, "worker"), (2, "worker"), (3, "")] {
        let (stack, thread) = (builder.stack([1]), builder.thread(id, name));
        builder.add(stack, Default::default(), Some(thread), live(1024.0));
    }
    let mut profile = builder.finish();
    profile.threads_as_labels();
    let read = Profile::parse(&profile.to_pprof()).unwrap();
    assert_eq!(
        top(&read, &[Key::Label("thread".into())]),
        [("worker".into(), 2048.0), ("3".into(), 1024.0)]
    );
}

/// Applies `edit` to one stack of native frames, given leaf first; `outer--inner` is inlining.
fn reshaped(stack: &str, edit: fn(&mut Profile)) -> String {
    let (mut table, mut addresses) = (String::new(), String::new());
    for (name, address) in stack.split(", ").zip((0x100..).step_by(16)) {
        table += &format!("{address:#x} {name}\n");
        addresses += &format!(" {:#x}", address + 1);
    }
    let text =
        format!("--- symbol\n{table}---\n--- heap\nheap_v2/0\n@{addresses}\n t*: 1: 1 [0: 0]\n");
    let mut profile = Profile::parse(text.as_bytes()).unwrap();
    edit(&mut profile);
    profile
        .samples()
        .next()
        .unwrap()
        .frames()
        .map(|frame| frame.name())
        .collect::<Vec<_>>()
        .join(", ")
}

#[test]
fn the_programs_own_function_becomes_the_leaf() {
    for (stack, expected) in [
        (
            "helper, _rjem_je_prof_backtrace, _rjem_je_malloc_default, alloc::raw_vec::finish_grow, app::f, main",
            "app::f, main",
        ),
        (
            "prof_backtrace_impl, malloc, operator new, std::vector<int>::reserve, db::f",
            "db::f",
        ),
        (
            "je_malloc_default, app::g--app::f--alloc::vec::from_elem--__rust_alloc, main",
            "app::f, app::g, main",
        ),
        (
            "profx_unwind, app::f, jemalloc_prof::Frame::scope, core::iter::fold, app::g",
            "app::f, jemalloc_prof::Frame::scope, core::iter::fold, app::g",
        ),
        (
            "malloc, alloc::alloc::alloc, std::io::stdout, std::rt::lang_start, main",
            "std::io::stdout, std::rt::lang_start, main",
        ),
        ("prof_backtrace, malloc", "prof_backtrace, malloc"),
    ] {
        assert_eq!(reshaped(stack, Profile::trim_allocator), expected);
    }
    let mut profile = named(&[(&["malloc", "std::f", "main"], &[], live(1024.0))]);
    profile.trim_allocator();
    profile.fold_runtime();
    assert_eq!(
        profile.to_folded(Column::InuseSpace),
        "main;std::f;malloc 1024\n"
    );
}

#[test]
fn runtime_frames_fold_away() {
    let stack = "tokio::sync::send, tokio::task::poll--app::task--core::ops::call, app::main, std::rt::lang_start, main, _start";
    assert_eq!(
        reshaped(stack, Profile::fold_runtime),
        "app::task, app::main"
    );
    assert_eq!(
        reshaped("tokio::park, start_thread", Profile::fold_runtime),
        "tokio::park, start_thread"
    );
}

#[test]
fn the_cap_folds_the_smallest_stacks_into_their_caller() {
    let mut profile = named(&[
        (&["big", "a", "main"], &[], live(8192.0)),
        (&["x", "b", "main"], &[], live(1024.0)),
        (&["y", "b", "main"], &[], live(1024.0)),
        (&["z", "b", "main"], &[], live(2048.0)),
    ]);
    profile.cap(4, usize::MAX);
    assert!(profile.info().notes.is_empty());
    profile.cap(3, usize::MAX);
    assert_eq!(
        profile.to_folded(Column::InuseSpace),
        "main;a;big 8192\nmain;b;[smaller stacks] 2048\nmain;b;z 2048\n"
    );
}

#[test]
fn the_cap_spares_many_small_objects_if_objects_are_shown() {
    let tiny = Counts::inuse(Estimate::exact(100.0), Estimate::exact(800.0), 100);
    let mut profile = named(&[
        (&["tiny", "main"], &[], tiny),
        (&["x", "main"], &[], live(1024.0)),
        (&["y", "main"], &[], live(2048.0)),
    ]);
    profile.info_mut().default_column = Column::InuseObjects;
    profile.cap(2, usize::MAX);
    assert_eq!(
        profile.to_folded(Column::InuseObjects),
        "main;[smaller stacks] 3\nmain;tiny 100\n"
    );
}

#[test]
fn the_cap_holds_and_keeps_totals() {
    for seed in 0..24 {
        let mut profile = random(seed, 0x5000_0000, 400);
        let total = profile.total();
        let (samples, bytes) = [
            (1, usize::MAX),
            (37, usize::MAX),
            (300, usize::MAX),
            (usize::MAX, 4000),
        ][seed as usize % 4];
        profile.cap(samples, bytes);
        let plain = gunzip(&profile.to_pprof());
        let kept = Profile::parse(&plain).unwrap().samples().len();
        assert!(kept <= samples && plain.len() <= bytes, "seed {seed}");
        assert!(
            kept > samples / 2 || plain.len() > bytes / 2,
            "seed {seed}: more was folded than needed"
        );
        assert_eq!(profile.total(), total);
    }
}
