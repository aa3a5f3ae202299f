//! Rust's async functions and closures, which are inlined into other people's code.

use super::*;

const PROGRAM: &str = include_str!("../../data/names/futures.rs");
const ADVICE: &str = "debug = \"limited\"";

fn built_with(flags: &str) -> Desk {
    let desk = built("mkdir -p vendor");
    desk.write("main.rs", PROGRAM);
    desk.write("vendor/lib.rs", include_str!("../../data/names/library.rs"));
    let rustc = format!("rustc --edition 2024 {flags}");
    sh(
        &desk,
        &format!(
            r#"{rustc} --crate-name hyper --crate-type rlib vendor/lib.rs
            {rustc} --crate-name app main.rs --extern hyper -L. -lrecord -Clink-arg=-Wl,--build-id,-rpath,"$PWD"
            dump"#
        ),
    );
    desk
}

/// Checks that the rows start with these owners, and returns all that was printed.
#[track_caller]
fn owners(desk: &Desk, source: &str, expected: &[&str]) -> String {
    let run = desk.run(&format!("top {source} --by owner --json")).ok();
    let json = run.json();
    let rows = json["rows"].as_array().unwrap().iter();
    let found: Vec<_> = rows.map(|row| row["owner"].as_str().unwrap()).collect();
    assert_eq!(found, expected);
    desk.run(&format!("top {source}")).ok().out
}

#[track_caller]
fn has_own_functions(desk: &Desk, source: &str, method: &str) {
    let text = owners(desk, source, &[method, "app::load::{closure}", "app::main"]);
    for call in ["record(4)", "record(2)", "record(1)"] {
        let line = PROGRAM.lines().position(|it| it.contains(call)).unwrap() + 1;
        says(&text, &[&format!("main.rs:{line}")]);
    }
    assert!(!text.contains(ADVICE), "{text}");
}

#[test]
fn async_functions_and_closures_have_their_names_and_lines() {
    for (flags, method) in [
        ("-O", "app::Cart::checkout"),
        ("-O -Clto", "app::Cart::checkout"),
        ("-Copt-level=0", "app::Cart::checkout"),
        ("-O -Csymbol-mangling-version=v0", "<app::Cart>::checkout"),
    ] {
        let desk = built_with(&format!("-Cdebuginfo=limited {flags}"));
        has_own_functions(&desk, "app.heap", method);
    }
}

#[test]
fn a_symbol_alone_gives_the_function_that_the_code_is_written_in() {
    let names = ["app::Cart::checkout", "app::load", "app::main"];
    let text = owners(&built_with("-Copt-level=0"), "app.heap", &names);
    assert!(!text.contains(ADVICE), "{text}");
}

#[test]
fn a_build_with_too_little_debug_information_is_told_so() {
    let short = ["async fn (", "{closure} (", "async block ("];
    for (flags, first) in [
        ("", &["hyper::enter"][..]),
        ("-Cdebuginfo=line-tables-only", &short),
    ] {
        let run = built_with(&format!("-O {flags}")).run("top app.heap").ok();
        says(&run.out, &[ADVICE]);
        first.iter().for_each(|name| says(&run.out, &[name]));
    }
}

#[test]
fn a_profile_that_came_with_symbols_gets_lines_from_the_file_of_its_build() {
    let desk = built_with("-O -Cdebuginfo=limited");
    add_build_ids(&desk);
    desk.run("convert app.pb.gz -o named.pb.gz").ok();
    owners(&desk, "named.pb.gz --names functions", &["hyper::enter"]);
    has_own_functions(&desk, "named.pb.gz", "app::Cart::checkout");

    sh(&desk, "cp librecord.so app");
    says(&owners(&desk, "named.pb.gz", &["hyper::enter"]), &[ADVICE]);
}
