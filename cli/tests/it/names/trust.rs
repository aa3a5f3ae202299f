//! No name is better than a wrong one.

use super::*;

#[test]
fn an_older_file_of_another_build_gives_no_names() {
    let desk = built("library; program; dump; program -DOTHER; touch -t 200001010000 app");
    let unnamed = ["grow_table", "?", "?"];
    says(
        &top(&desk, "app.heap", &unnamed),
        &["/app,", "40%", "another build"],
    );
    says(
        &top(&desk, "app.heap --debug-file app", &unnamed),
        &["app is not used", "another build"],
    );
}

#[test]
#[ignore = "needs binutils"]
fn a_debug_file_of_another_build_is_not_applied() {
    let desk = built(
        "library; program -DOTHER; split app other/app.debug
         echo 'void pad(void) { __asm__(\".fill 70000, 1, 0\"); }' >pad.c
         program pad.c; split app larger.debug
         program; split app right.debug; split libstore.so store.debug; dump",
    );
    let messages = top(
        &desk,
        "app.heap --debug-file other/app.debug",
        &["?", "?", "?"],
    );
    says(&messages, &["other/app.debug is not used", "build id"]);

    // With the files gone, only the debug files are left to go by.
    sh(&desk, "rm app libstore.so");
    says(
        &top(
            &desk,
            "app.heap --debug-file other/app.debug",
            &["?", "?", "?"],
        ),
        &["not used", "no calls"],
    );
    says(
        &top(
            &desk,
            "app.heap --debug-file larger.debug",
            &["?", "?", "?"],
        ),
        &["not used", "another build"],
    );
    let messages = top(
        &desk,
        "app.heap --debug-file store.debug",
        &["grow_table", "?", "?"],
    );
    says(&messages, &["store.debug", "no build ids"]);
    top(
        &desk,
        "app.heap --debug-file right.debug",
        &["?", "load_cart", "add_item"],
    );
}

#[test]
#[ignore = "needs binutils and lld"]
fn linked_addresses_are_named_as_addr2line_names_them() {
    for linker in ["bfd", "gold", "lld"] {
        for flags in ["-pie", "-no-pie"] {
            let desk = built(&format!("library; program -fuse-ld={linker} {flags}; dump"));
            // Only the program's frames stay, as its mapping is to cover every address.
            let text = String::from_utf8(desk.read("app.heap")).unwrap();
            let first = text.lines().find(|line| line.ends_with("/app")).unwrap();
            let base = u64::from_str_radix(first.split('-').next().unwrap(), 16).unwrap();
            let base = if flags == "-pie" { base } else { 0 };
            let dump = Profile::parse(text.as_bytes()).unwrap();
            let main = &dump.mappings()[0];
            let frames = dump.samples().flat_map(|sample| sample.frames());
            let frames = frames.filter(|frame| frame.mapping == Some(main));
            let addresses: Vec<_> = frames.map(|frame| frame.address - base).collect();
            let list: String = addresses
                .iter()
                .map(|address| format!(" {address:#x}"))
                .collect();
            let theirs = sh(&desk, &format!("addr2line -f -e app {list}"));
            let theirs = theirs
                .lines()
                .step_by(2)
                .map(|name| name.replace("add_item", "checkout"));
            let theirs: Vec<_> = theirs.collect();
            assert!(theirs.contains(&"load_cart".to_owned()));

            for (limit, mut mapping) in [(u64::MAX, with_id(main)), (1 << 30, main.clone())] {
                (mapping.start, mapping.limit, mapping.file_offset) = (0, limit, 0);
                let mut builder = Builder::new(dump.info().clone());
                builder.mapping(mapping);
                let stack = builder.stack(addresses.iter().map(|address| address + 1));
                builder.add(stack, Default::default(), None, dump.total());
                desk.write("linked.pb.gz", builder.finish().to_pprof());
                let folded = desk.run("convert linked.pb.gz --to folded").ok().out;
                let ours: Vec<_> = folded.split(' ').next().unwrap().rsplit(';').collect();
                assert_eq!(ours, theirs, "{linker} {flags}");
            }
            top(&desk, "app.heap", &NAMED);
            sh(&desk, "split app app.debug; rm app");
            top(
                &desk,
                "app.heap --debug-file app.debug",
                &["grow_table", "load_cart", "add_item"],
            );
        }
    }
}

#[test]
#[ignore = "needs binutils"]
fn copies_and_versions_of_a_function_are_one_row() {
    let desk = built(
        "library; program
         objcopy --redefine-sym load_cart=fill.constprop.0 --redefine-sym checkout=fill.123 app
         objcopy --redefine-sym grow_table=fill@@STORE_1.0 libstore.so; dump",
    );
    top(&desk, "app.heap", &["fill"]);
}

#[test]
#[ignore = "needs binutils"]
fn the_debug_file_of_a_rebuilt_program_is_not_applied() {
    let desk = built(
        "library; program -O0; dump; program -O0 -DOTHER; split app app.debug; touch -d tomorrow app",
    );
    let messages = top(
        &desk,
        "app.heap --debug-file app.debug",
        &["grow_table", "?", "?"],
    );
    says(&messages, &["app.debug is not used", "another build"]);
}

#[test]
fn frames_that_no_call_made_do_not_discredit_a_file() {
    let desk = built("library");
    desk.write(
        "app.c",
        "#include <signal.h>
         #include <stdlib.h>
         void record(int mib);
         static void on_trap(int number) { record(1); exit(0); }
         static __attribute__((noinline)) void interrupted(void) { __builtin_trap(); }
         int main(void) { signal(SIGILL, on_trap); signal(SIGTRAP, on_trap); interrupted(); }",
    );
    sh(&desk, "program -O0; dump");
    let run = desk.run("convert app.heap --to folded").ok();
    assert!(
        run.out.contains("main;interrupted;") && run.out.contains(";on_trap "),
        "{}{}",
        run.out,
        run.err
    );
    assert!(!run.err.contains("another build"), "{}", run.err);
}

#[test]
fn a_table_without_static_functions_is_reported() {
    let desk = built("library -Wl,--discard-all; program; dump");
    let messages = top(&desk, "app.heap", &["?", "load_cart", "checkout"]);
    says(
        &messages,
        &["libstore.so", "60%", "leaves them out", "--debug-file"],
    );
}
