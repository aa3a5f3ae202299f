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
