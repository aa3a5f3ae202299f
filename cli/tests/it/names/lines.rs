//! Lines and inlined functions, wherever the DWARF went.

use super::*;

fn line_of(text: &str) -> usize {
    let mut lines = include_str!("../../data/names/app.c").lines();
    lines.position(|line| line.trim() == text).unwrap() + 1
}

#[track_caller]
fn has_lines(desk: &Desk, arguments: &str) {
    let run = desk
        .run(&format!("top app.heap --by line {arguments}"))
        .ok();
    for (row, function, call) in [
        (1, "load_cart ", "record(3);"),
        (2, "add_item ", "record(1);"),
    ] {
        let (row, line) = (&run.rows()[row], format!("app.c:{} ", line_of(call)));
        assert!(
            row.starts_with(function) && row.contains(&line),
            "{}{}",
            run.out,
            run.err
        );
    }
    assert!(!run.err.contains("missing"), "{}", run.err);
}

#[track_caller]
fn has_names_only(desk: &Desk, reason: &str) {
    let run = desk.run("top app.heap --by line").ok();
    assert!(
        !run.out.contains("app.c") && run.out.contains("checkout"),
        "{}{}",
        run.out,
        run.err
    );
    says(&run.err, &["lines are missing", "/app:", reason]);
}

#[test]
fn a_program_with_no_dwarf_says_how_to_get_lines() {
    has_names_only(&built("library; program -g0; dump"), "build it with -g");
}

#[test]
#[ignore = "needs binutils and dwz"]
fn dwarf_that_dwz_shared_out_is_found() {
    for (flags, absolute) in [("", false), ("", true), ("-5", false)] {
        let name = if absolute {
            "/usr/lib/debug/.dwz/jeheap-test.debug"
        } else {
            "common"
        };
        let desk = built(&format!(
            "library; program; cp app twin; dwz {flags} -m common -M {name} app twin; dump"
        ));
        if !absolute {
            has_lines(&desk, "");
        }
        sh(
            &desk,
            "mkdir -p tree/.dwz; cp common tree/.dwz/jeheap-test.debug; mv common tree; cp twin common",
        );
        has_names_only(&desk, name);
        has_lines(&desk, "--debug-dir tree");
    }
}

#[test]
#[ignore = "needs binutils"]
fn split_dwarf_gives_right_lines_or_none() {
    for version in [4, 5] {
        let flags = format!("-gsplit-dwarf -gdwarf-{version}");
        let desk = built(&format!(
            "library; program {flags} -DOTHER; mv *.dwo stale; program {flags}; dump"
        ));
        has_lines(&desk, "");
        sh(
            &desk,
            "mkdir moved; for unit in *.dwo; do mv $unit moved; cp stale $unit; done",
        );
        has_names_only(&desk, ".dwo");
        has_lines(&desk, "--debug-dir moved");
        // GNU dwp cannot pack DWARF 5.
        if version == 4 {
            sh(&desk, "dwp -o app.dwp moved/*.dwo");
            has_lines(&desk, "");
        }
    }
}

#[test]
fn functions_that_the_linker_discarded_lend_no_lines() {
    let desk = built(
        r#"echo 'static inline __attribute__((always_inline)) void gone(void) { __asm__(".fill 40000, 1, 0"); }
                 void unused(void) { gone(); }' >>app.c
           library; program -ffunction-sections -Wl,--gc-sections; dump"#,
    );
    let run = desk.run("convert app.heap --lines --json").ok();
    assert!(
        run.out.contains("load_cart") && !run.out.contains("gone"),
        "{}",
        run.out
    );
    has_lines(&desk, "");
}

#[test]
fn inlined_rust_functions_of_one_short_name_stay_apart() {
    let desk = built("mkdir -p shop/src");
    desk.write(
        "shop/src/main.rs",
        include_str!("../../data/names/short.rs"),
    );
    desk.write(
        "shop/src/user.rs",
        "#[inline(always)] pub fn new() { super::record(1); }",
    );
    let short = [
        "new (shop/src/main.rs:9)",
        "new (shop/src/main.rs:16)",
        "new (shop/src/user.rs)",
    ];
    let full = ["app::cart::new", "app::order::new", "app::user::new"];
    for (flags, names) in [
        ("-Cdebuginfo=line-tables-only", short),
        ("-Cdebuginfo=limited", full),
        ("-Cdebuginfo=limited -Csplit-debuginfo=packed", full),
        ("-Cdebuginfo=limited -Csplit-debuginfo=unpacked", full),
    ] {
        sh(
            &desk,
            &format!(
                r#"rm -f app.dwp; rustc -O {flags} --edition 2024 --crate-name app shop/src/main.rs -L. -lrecord -Clink-arg=-Wl,-rpath,"$PWD"; dump"#
            ),
        );
        top(&desk, "app.heap --lines", &names);
    }
}
