//! `jeheap check`, on files whose truth is known.

use jemalloc_profile::{Gap, GapKind, Info, View};

use crate::support::{Desk, Site, node, ok, profile, response};

const ACME: &[(&str, &str)] = &[("tenant", "acme")];
const GLOBEX: &[(&str, &str)] = &[("tenant", "globex")];

fn desk(files: &[(&str, &[Site])]) -> Desk {
    let desk = Desk::new();
    for (name, sites) in files {
        desk.write(name, profile(sites).to_pprof());
    }
    desk
}

/// The functions have other addresses in the two files.
fn grown() -> Desk {
    desk(&[
        (
            "old",
            &[
                ("shop::catalog", ACME, 4000.0),
                ("shop::carts", GLOBEX, 500.0),
            ],
        ),
        (
            "new",
            &[
                ("shop::carts", GLOBEX, 1500.0),
                ("shop::catalog", ACME, 4010.0),
            ],
        ),
    ])
}

#[test]
fn a_broken_budget_exits_with_4_and_begins_with_the_owner() {
    let desk = grown();
    let first_line = |flags: &str| {
        let run = desk
            .run(&format!("check new {flags}"))
            .exits(4, "over budget");
        run.out.lines().next().unwrap().to_owned()
    };
    assert_eq!(
        first_line("--baseline old --max-growth 10%"),
        "Over budget: shop::carts grew by 1000 MiB ±32; the total went from 4.39 GiB ±0.05 to \
         5.38 GiB ±0.05 (+22%), and may grow by 10%."
    );
    assert!(first_line("--max 5GiB").starts_with("Over budget: shop::catalog has 3.92 GiB"));
    assert!(first_line("--max 5GiB --baseline old").contains("shop::carts grew"));
    let within = desk
        .run("check new --max 6GiB --baseline old --max-growth 1.5GiB")
        .ok();
    assert_eq!(within.out.matches("Within budget").count(), 2);
    assert_eq!(within.err, "");
}

#[test]
fn an_owner_or_a_label_has_a_budget_of_its_own() {
    let desk = grown();
    let check = |flags: &str| {
        desk.run(&format!(
            "check new --baseline old --max-growth 30% {flags}"
        ))
    };
    for flags in ["", "--owner catalog", "--label tenant=acme"] {
        assert!(check(flags).ok().out.starts_with("Within budget"));
    }
    for (flags, subject) in [
        ("--owner catalog --owner carts", ": carts went"),
        ("--by owner", ": shop::carts went"),
        ("--by tenant", "; tenant=globex went"),
        ("--label tenant=globex", "; the total went"),
    ] {
        let out = check(flags).exits(4, "").out;
        assert!(out.contains(subject) && !out.contains("catalog"), "{out}");
    }
    check("--owner cart").exits(3, "no sample has the owner \"cart\"");
    let rows = &check("--by tenant --json").exits(4, "").json()["rows"];
    assert_eq!(
        [&rows[0]["verdict"], &rows[1]["verdict"]],
        ["broken", "within"]
    );
    assert_eq!(rows[0]["owners"][0]["owner"], "shop::carts");
    assert_eq!(rows[0]["allowed"], 650 << 20);
}

#[test]
fn a_renamed_function_is_not_blamed_first() {
    let desk = desk(&[
        ("old", &[("load", &[], 4000.0), ("index", &[], 100.0)]),
        ("new", &[("load_all", &[], 4000.0), ("index", &[], 1100.0)]),
    ]);
    let run = desk
        .run("check new --baseline old --max-growth 5%")
        .exits(4, "");
    assert!(
        run.out.starts_with("Over budget: index grew"),
        "{}",
        run.out
    );
    assert!(run.out.contains("load_all (renamed?)"), "{}", run.out);
}

#[test]
fn coarse_sampling_passes_and_names_the_rate() {
    let desk = desk(&[
        ("old", &[("load", &[], 20.0)]),
        ("new", &[("load", &[], 24.0)]),
    ]);
    let run = desk
        .run("check new --baseline old --max-growth 10%")
        .exits(0, "too coarse");
    assert!(run.out.starts_with("Too close to call"), "{}", run.out);
    assert!(
        run.out.contains("take both profiles with --rate 2KiB"),
        "{}",
        run.out
    );
}

#[test]
fn names_stay_text_in_markdown() {
    let desk = desk(&[("new", &[("a|b`<img>\n# @team", &[], 900.0)])]);
    let out = desk.run("check new --max 1MiB --markdown").exits(4, "").out;
    assert!(out.starts_with("### Memory: over budget\n"), "{out}");
    assert!(
        out.contains("\n| `` a\\|b`<img>\\n# @team ``  | 900 MiB ±21 |"),
        "{out}"
    );
}

#[test]
fn a_node_that_fails_does_not_pass() {
    let up = node(|_| ok(&[("load", &[], 100.0)])).name;
    let down = node(|_| response("500 Internal Server Error", b"")).name;
    let check = |max| Desk::new().run(&format!("check {up} {down} --max {max}"));
    check("1GiB").exits(3, &down);
    check("1MiB").exits(4, "over budget");
}

#[test]
fn a_name_that_is_in_neither_profile_cannot_be_judged() {
    let desk = grown();
    desk.write("none", profile(&[("load", &[], 100.0)]).to_pprof());
    for (flags, reason) in [
        ("--label tenant=acne", "label tenant=acne"),
        (
            "--label tenant=acme --label tenant=acne",
            "label tenant=acne",
        ),
        ("--by tenent", "label \"tenent\""),
        ("--focus katalog", "--focus"),
        ("--owner catalog --owner cart", "owner \"cart\""),
    ] {
        let run = desk.run(&format!("check new --baseline old --max 9GiB {flags}"));
        assert!(run.exits(3, reason).out.starts_with("Cannot judge"));
    }
    // What only the baseline has is gone, which is within any budget.
    for flags in ["--label tenant=acme", "--owner carts"] {
        (desk.run(&format!("check none --baseline old --max 1GiB {flags}"))).ok();
    }
}

/// A desk whose file `new` has 100 MiB.
fn edited(edit: impl FnOnce(&mut Info)) -> Desk {
    let (desk, mut new) = (Desk::new(), profile(&[("load", &[], 100.0)]));
    edit(new.info_mut());
    desk.write("new", new.to_pprof());
    desk
}

#[test]
fn a_gap_passes_no_budget_and_mends_none() {
    use GapKind::*;
    for (kind, rss_code) in [
        (Unseen, 3),
        (CutShort, 3),
        (Unsampled, 0),
        (Lost, 0),
        (Paused, 0),
    ] {
        let desk = edited(|info| {
            info.add_gap(Gap::new(kind, "something is amiss"));
            info.totals.push(("rss".into(), 150 << 20));
        });
        desk.run("convert new -o new.heap").ok();
        for file in ["new", "new.heap"] {
            let run = desk.run(&format!("check {file} --max 1GiB --json"));
            let answer = run.exits(3, "something is amiss").json();
            assert_eq!(answer["rows"][0]["verdict"], "unsupported");
            assert_eq!(answer["gaps"][0]["kind"], kind.name());
            assert_eq!(answer["whole"], false);
        }
        desk.run("check new --max 10MiB").exits(4, "over budget");
        desk.run("check new --max-rss 1GiB").exits(rss_code, "");
        let folded = desk.run("convert new -o new.folded").ok();
        let text = String::from_utf8(desk.read("new.folded")).unwrap();
        assert!(
            text.contains(&format!("[{}] 0", kind.name())),
            "{text}{}",
            folded.err
        );
        desk.write("whole", profile(&[("load", &[], 50.0)]).to_pprof());
        for command in [
            "top new",
            "tree new",
            "top whole new",
            "diff whole new",
            "diff new whole",
        ] {
            let out = desk.run(command).ok().out;
            assert!(
                out.lines().next().unwrap().ends_with("amiss"),
                "{command}: {out}"
            );
        }
    }
}

#[test]
fn a_slight_gap_only_needs_room_in_the_budget() {
    let desk = edited(|info| {
        info.add_gap(Gap::new(GapKind::Unseen, "a helper").measured(4 << 20, 100 << 20));
        info.totals.push(("peak_rss".into(), 150 << 20));
    });
    desk.run("check new --max 200MiB --max-rss 160MiB").ok();
    desk.run("check new --max 102MiB").exits(3, "a helper");
    desk.run("check new --max-rss 152MiB").exits(3, "a helper");
    assert!(desk.run("top new").out.starts_with("# inuse_space"));
}

#[test]
fn rss_is_judged_where_the_profile_has_it() {
    let with = |view, totals: &[(&str, u64)]| {
        edited(|info| {
            info.view = view;
            info.totals = totals.iter().map(|it| (it.0.into(), it.1 << 20)).collect();
        })
    };
    let run = with(View::Peak, &[("rss", 10), ("peak_rss", 300)]);
    let out = run
        .run("check new --max-rss 200MiB --max 1GiB")
        .exits(4, "")
        .out;
    assert!(
        out.starts_with("Over budget: the peak RSS is 300 MiB"),
        "{out}"
    );
    run.run("check new --max-rss 400MiB").ok();
    run.run("check new --max-rss 400MiB --owner load")
        .exits(2, "--max");
    let node = with(View::Heap, &[("rss", 300)]);
    node.run("check new --max-rss 400MiB").ok();
    node.run("check new --max-rss 200MiB").exits(4, "");
    node.write("none", profile(&[]).to_pprof());
    for files in ["none", "new none"] {
        (node.run(&format!("check {files} --max-rss 400MiB"))).exits(3, "no RSS");
    }
    (with(View::Peak, &[("rss", 10)]).run("check new --max-rss 400MiB")).exits(3, "not the peak's");
}

#[test]
fn mistakes_are_named() {
    let desk = grown();
    let mut peak = profile(&[]);
    peak.info_mut().view = jemalloc_profile::View::Peak;
    desk.write("peak", peak.to_pprof());
    desk.write(
        "other",
        profile(&[("load", &[("tenant", "initech")], 9.0)]).to_pprof(),
    );
    for (flags, code, message) in [
        (
            "--max-growth 5% --baseline other --by tenant",
            2,
            "no tenant in common",
        ),
        ("", 2, "--max"),
        ("--max-growth 5%", 2, "--baseline"),
        ("--max 5%", 2, "goes with --max-growth"),
        ("--max 5MiB -c inuse_objects", 2, "with no unit"),
        ("--max 5MiB --by line", 2, "owners, nodes and labels"),
        ("--max-growth 5% --baseline none", 1, "save a baseline"),
        ("--max-growth 5% --baseline peak", 1, "peak"),
    ] {
        desk.run(&format!("check new {flags}")).exits(code, message);
    }
}

#[test]
fn completions_and_man_pages_know_its_flags() {
    let desk = Desk::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(
            desk.run(&format!("completions {shell}"))
                .ok()
                .out
                .contains("max-growth")
        );
    }
    desk.run("man pages").ok();
    let page = |name| String::from_utf8(desk.read(name)).unwrap();
    assert!(page("pages/jeheap.1").contains("jeheap\\-check(1)"));
    assert!(page("pages/jeheap-check.1").contains("max\\-growth"));
}

#[test]
fn no_samples_prove_no_small_count() {
    let run = desk(&[("new", &[])]).run("check new -c inuse_objects --max 10 --markdown");
    let out = run.exits(0, "too coarse").out;
    assert!(
        out.contains("too close to call") && out.contains("no samples"),
        "{out}"
    );
}

#[test]
fn peaks_of_different_stages_are_remarked_on() {
    let desk = Desk::new();
    for (file, site) in [
        ("old", ("parse", &[][..], 500.0)),
        ("new", ("render", &[], 900.0)),
    ] {
        let mut peak = profile(&[site]);
        peak.info_mut().view = jemalloc_profile::View::Peak;
        desk.write(file, peak.to_pprof());
    }
    let out = desk
        .run("check new --baseline old --max-growth 5%")
        .exits(4, "")
        .out;
    assert!(
        out.contains("# parse had far more at the baseline's peak"),
        "{out}"
    );
}
