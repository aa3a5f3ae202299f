//! Owners of stacks whose frames are given by name, file and library.

use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::report::largest_owners;
use jemalloc_profile::{Builder, Column, Counts, Estimate, Info, Key, NAMED_FRAMES, Profile, Row};

use crate::support::*;

/// Each stack has its frames leaf first, and the first is the largest. A frame is `name`, or
/// `library!name` if it is not in the program. The name `?7` is an address with no symbol, and
/// `outer--inner` is inlining.
fn native(program: &str, stacks: &[&str]) -> Profile {
    let (mut files, mut frames) = (vec![program], Vec::new());
    let (mut symbols, mut heap) = (String::new(), String::new());
    for (stack, rank) in stacks.iter().zip(0..) {
        heap.push('@');
        for frame in stack.split(", ") {
            let (file, name) = frame.split_once('!').unwrap_or((program, frame));
            let base = (1 + position(&mut files, file)) << 24;
            let address = match name.strip_prefix('?') {
                Some(offset) => base + offset.parse::<usize>().unwrap() * 16,
                None => base + 0x10000 + 16 * position(&mut frames, frame),
            };
            if !name.starts_with('?') {
                symbols += &format!("{address:#x} {name}\n");
            }
            heap += &format!(" {:#x}", address + 1);
        }
        heap += &format!("\n t*: 1: {} [0: 0]\n", 1000 - rank);
    }
    heap += "MAPPED_LIBRARIES:\n";
    for (file, at) in files.iter().zip(1..) {
        let (start, end) = (at << 24, (at + 1) << 24);
        heap += &format!("{start:x}-{end:x} r-xp 00000000 08:01 {at} {file}\n");
    }
    let text = format!("--- symbol\n{symbols}---\n--- heap\nheap_v2/0\n{heap}");
    Profile::parse(text.as_bytes()).unwrap()
}

fn position<'a>(known: &mut Vec<&'a str>, entry: &'a str) -> usize {
    if !known.contains(&entry) {
        known.push(entry);
    }
    known.iter().position(|&known| known == entry).unwrap()
}

fn owners(profile: &Profile) -> Vec<String> {
    let text = |row: Row| {
        let via = row.via.map(|via| format!(" via {via}"));
        row.keys[0].clone().unwrap_or_default() + &via.unwrap_or_default()
    };
    let rows = profile.top(Column::InuseSpace, &[Key::Owner]);
    rows.into_iter().map(text).collect()
}

/// Trimming must change no owner and no via.
#[track_caller]
fn check(program: &str, cases: &[(&str, &str)]) {
    let (stacks, expected): (Vec<_>, Vec<_>) = cases.iter().copied().unzip();
    let mut profile = native(program, &stacks);
    assert_eq!(owners(&profile), expected);
    profile.trim_allocator();
    assert_eq!(owners(&profile), expected, "after trimming");
}

#[test]
fn c_and_cxx_owners_lie_above_wrappers_containers_and_libraries() {
    check(
        "/usr/bin/store",
        &[
            ("arena_bin, malloc, direct, main", "direct"),
            (
                "malloc, xmalloc, my_strndup, intern_key, main",
                "intern_key via my_strndup",
            ),
            (
                "malloc, refill, Pool::allocate, parse, main",
                "parse via Pool::allocate",
            ),
            (
                "realloc, strbuf_grow, strbuf_add, render, main",
                "render via strbuf_add",
            ),
            ("malloc, alloc_session, login, main", "alloc_session"),
            (
                "fallbackNewImpl<false>, Index::add--std::vector<int>::reserve, main",
                "Index::add via std::vector<int>::reserve",
            ),
            (
                "malloc, absl::Cord::Append, send, main",
                "send via absl::Cord::Append",
            ),
            (
                "malloc, /usr/lib/libz.so.1!deflateInit_, pack, main",
                "pack via deflateInit_",
            ),
            ("malloc, /usr/lib/libstore.so.2!open_log, main", "open_log"),
            (
                "malloc, on_row, /usr/lib/libdb.so.1!db_each, scan, main",
                "on_row",
            ),
            (
                "malloc, /usr/lib/libdb.so.1!db_alloc, /usr/lib/libdb.so.1!db_flush, start_thread",
                "db_flush via db_alloc",
            ),
        ],
    );
}

#[test]
fn a_stripped_program_gives_its_offset_or_an_exported_name() {
    check(
        "/usr/bin/store",
        &[
            (
                "malloc, /usr/lib/libz.so.1!inflate, ?1, ?2, main",
                "store+0x10 via inflate",
            ),
            ("malloc, ?3, db_malloc, load, main", "load via db_malloc"),
            ("malloc, ?4, lookup, main", "lookup via store+0x40"),
            (
                "malloc, /lib/libc.so.6!tzset, /lib/libc.so.6!__libc_start_main, ?5",
                "tzset",
            ),
        ],
    );
    let stacks: Vec<_> = (2..9)
        .map(|caller| format!("malloc, ?1, ?{caller}"))
        .collect();
    let stacks: Vec<_> = stacks.iter().map(String::as_str).collect();
    assert_eq!(owners(&native("/bin/a", &stacks))[0], "a+0x20 via a+0x10");
    assert_eq!(owners(&native("/bin/a", &stacks[..2])), ["a+0x10"]);
}

#[test]
fn a_thin_stripped_main_leaves_its_projects_libraries_the_owners() {
    let (wand, core) = ("/usr/lib/libPaintWand.so.6", "/usr/lib/libPaintCore.so.6");
    let start = "/lib/libc.so.6!__libc_start_main, ?9";
    let resize = format!("{core}!AcquirePixelMemory, {core}!Resize, {wand}!Command");
    let save = format!("/usr/lib/libz.so.1!deflateInit_, {core}!Save, {wand}!Command");
    let (thin, through_one) = (
        format!("{resize}, ?1, {start}"),
        format!("{save}, ?2, ?3, {start}"),
    );
    check(
        "/usr/bin/recolour",
        &[
            (&thin, "Resize via AcquirePixelMemory"),
            (&through_one, "Save via deflateInit_"),
        ],
    );
    // A program with functions of its own only uses the library, and so does one with symbols.
    let own = format!("?4, ?5, {start}");
    let expected = [
        (&*thin, "recolour+0x10 via Command"),
        (&own, "recolour+0x40"),
    ];
    check("/usr/bin/recolour", &expected);
    let named = format!("{resize}, main, {start}");
    check("/usr/bin/recolour", &[(&named, "main via Command")]);
}

#[test]
fn rust_crates_are_told_apart_without_paths() {
    check(
        "/srv/shop",
        &[
            (
                "alloc::vec::Vec<T>::push, shop::_::<impl serde::Deserialize for shop::Item>::deserialize, \
                 serde_json::de::from_str, shop::load, shop::main, std::rt::lang_start, main",
                "shop::load via serde_json::de::from_str",
            ),
            (
                "<shop::Item as core::clone::Clone>::clone, shop::copy_items, shop::main",
                "shop::copy_items via <shop::Item as core::clone::Clone>::clone",
            ),
            (
                "obscure::parse, shop::import, shop::main",
                "shop::import via obscure::parse",
            ),
            (
                "shop_core::index, shop::import, shop::main",
                "shop_core::index",
            ),
            ("engine::run, shop::main", "engine::run"),
            (
                "toml::parse, settings::read, shop::start, shop::main",
                "settings::read via toml::parse",
            ),
            (
                "ZSTD_createCCtx, shop::pack, shop::main",
                "shop::pack via ZSTD_createCCtx",
            ),
            (
                "hyper::read, tokio::runtime::task::harness::Harness<T>::poll, tokio::block_on, shop::main",
                "hyper::read",
            ),
        ],
    );
}

#[test]
fn a_script_owns_the_native_code_beneath_it() {
    let mut builder = Builder::new(Info::default());
    let frames = [
        ("decode", Some("/usr/lib/python3.12/json/decoder.py")),
        (
            "get",
            Some("/venv/lib/python3.12/site-packages/requests/api.py"),
        ),
        ("allocate", Some("/srv/app.py")),
        ("<module>", Some("/srv/app.py")),
    ];
    let addresses = (NAMED_FRAMES.start + 8..).step_by(16).take(frames.len());
    for ((name, file), address) in frames.into_iter().zip(addresses.clone()) {
        builder.named_frame(address, name, file, 7);
    }
    builder.mapping(jemalloc_profile::Mapping::new(
        0x1000,
        0x2000,
        0,
        b"/bin/python",
        &[],
    ));
    let stack = builder.stack([0x1100].into_iter().chain(addresses));
    let counts = Counts::inuse(Estimate::exact(1.0), Estimate::exact(64.0), 1);
    builder.add(stack, Default::default(), None, counts);
    let profile = builder.finish();
    assert_eq!(owners(&profile), ["allocate via requests.get"]);
    let row = &profile.top(Column::InuseSpace, &[Key::Owner])[0];
    assert_eq!(
        (row.file.as_deref(), row.line),
        (Some("/srv/app.py"), Some(7))
    );
}

/// Like [`check`], for frames that are `function@file`. A `~` is a virtual environment's `site-packages`.
#[track_caller]
fn check_scripts(cases: &[(&str, &str)]) {
    let (mut builder, mut known) = (Builder::new(Info::default()), Vec::new());
    for ((stack, _), rank) in cases.iter().zip(0..) {
        let mut addresses = Vec::new();
        for frame in stack.split(", ") {
            let (name, file) = frame.split_once('@').unwrap();
            let file = file.replace('~', "/venv/lib/python3.12/site-packages");
            let address = NAMED_FRAMES.start + 8 + 16 * position(&mut known, frame) as u64;
            builder.named_frame(address, name, Some(&file), 1);
            addresses.push(address);
        }
        let stack = builder.stack(addresses);
        let bytes = Estimate::exact(f64::from(1000 - rank));
        builder.add(
            stack,
            Default::default(),
            None,
            Counts::inuse(Estimate::exact(1.0), bytes, 1),
        );
    }
    let expected: Vec<_> = cases.iter().map(|case| case.1).collect();
    assert_eq!(owners(&builder.finish()), expected);
}

#[test]
fn a_launched_package_is_the_program() {
    for launcher in [
        "<module>@/venv/bin/check",
        "invoke@~/click/core.py, <module>@/venv/bin/check",
        "_run_code@<frozen runpy>",
    ] {
        let main = format!("main@~/lint/cli.py, {launcher}");
        check_scripts(&[
            (
                &format!("scan@~/yaml/a.py, load@~/lint/io.py, {main}"),
                "load via yaml.scan",
            ),
            (
                &format!("copy@~/lint/_vendor/b.py, {main}"),
                "main via lint.copy",
            ),
            (
                "get@~/requests/api.py, fetch@~/lint/net.py, run@/usr/lib/python3.12/threading.py",
                "fetch via requests.get",
            ),
            (
                &format!("add@~/lint/api.py, setup@/srv/plugin.py, {main}"),
                "setup via lint.add",
            ),
        ]);
    }
    check_scripts(&[(
        "parse@/a/node_modules/acorn/a.js, run@/a/node_modules/lint/b.js, \
         <anonymous>@node:internal/main/run_main_module",
        "run via acorn.parse",
    )]);
}

#[test]
fn a_package_that_a_script_or_a_server_calls_stays_a_library() {
    let worker = "scan@~/yaml/a.py, work@~/lint/io.py, run@/usr/lib/python3.12/threading.py";
    for root in ["", ", _run_code@<frozen runpy>"] {
        let script = format!("scan@~/yaml/a.py, main@~/lint/cli.py, <module>@/srv/app.py{root}");
        check_scripts(&[(&script, "<module> via lint.main"), (worker, "scan")]);
    }
    check_scripts(&[(
        "view@~/shop/views.py, handle@~/gunicorn/sync.py, <module>@/venv/bin/gunicorn",
        "view",
    )]);
}

#[test]
fn the_user_overrules_the_guess() {
    let mut profile = native("/bin/a", &["malloc, xmalloc, intern, load, main"]);
    profile.mark_skipped(|frame| frame.name() == "intern");
    assert_eq!(owners(&profile), ["load via intern"]);
    profile.mark_mine(|frame| frame.name() == "main");
    assert_eq!(owners(&profile), ["main via load"]);
    profile.mark_mine(|frame| frame.name() == "xmalloc");
    assert_eq!(owners(&profile), ["xmalloc"]);
}

#[test]
fn a_nodes_text_and_the_leak_report_are_by_owner() {
    let profile = native("/bin/a", &["malloc, xmalloc, intern, load, main"]);
    let report = largest_owners(&profile, Column::InuseSpace);
    let owner = report.lines().nth(1);
    assert!(
        owner.is_some_and(|row| row.starts_with("  intern ") && row.ends_with(" via xmalloc")),
        "{report}"
    );
    for (parameters, expected) in [
        (&[("debug", "1")][..], "  intern  via xmalloc\n"),
        (&[("debug", "1"), ("skip", "^int")], "  load  via intern\n"),
    ] {
        let owned = |&(key, value): &(&str, &str)| (key.to_owned(), value.to_owned());
        let mut query = Query::from(jemalloc_profile::View::Heap);
        query
            .set_all(&parameters.iter().map(owned).collect::<Vec<_>>())
            .unwrap();
        let mut profile = profile.clone();
        query.select(&mut profile, |_| true).unwrap();
        let text = String::from_utf8(query.render(profile, |_| true).unwrap()).unwrap();
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn a_row_has_its_largest_via_and_folding_leaves_only_own_frames() {
    let mut profile = native(
        "/bin/a",
        &[
            "xmalloc, load, main",
            "xcalloc, load, main--std::sort--compare",
            "xcalloc, load, main, __libc_start_main, _start",
        ],
    );
    assert_eq!(owners(&profile), ["load via xcalloc"]);
    profile.fold_plumbing();
    assert_eq!(
        profile.to_folded(Column::InuseSpace),
        "main;compare;load 999\nmain;load 1998\n"
    );
}

#[test]
fn every_byte_has_one_owner_before_and_after_folding() {
    for seed in 0..16 {
        let mut profile = random(seed, 0x5000_0000, 200);
        let sums = |profile: &Profile, key| -> Vec<_> {
            let rows = profile.top(Column::InuseSpace, &[key]).into_iter();
            rows.map(|row| (row.keys, row.counts[Column::InuseSpace].value))
                .collect()
        };
        let before = sums(&profile, Key::Owner);
        let total: f64 = before.iter().map(|row| row.1).sum();
        assert_eq!(total, profile.total()[Column::InuseSpace].value);
        profile.fold_plumbing();
        assert_eq!(sums(&profile, Key::Function), before, "seed {seed}");
    }
}
