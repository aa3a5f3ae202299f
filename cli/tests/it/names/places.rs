//! Where separate debug files are found.

use super::*;

/// `--debug-file` also adds inlined functions.
const WITH_INLINED: [&str; 3] = ["grow_table", "load_cart", "add_item"];

#[test]
#[ignore = "needs binutils"]
fn a_debug_link_is_followed_to_the_right_build_only() {
    for flags in ["", "-Wl,--build-id=none"] {
        let desk = built(&format!(
            "library; program {flags} -DOTHER; split app other
             program {flags}; split app app.dbg; objcopy --add-gnu-debuglink=app.dbg app; dump"
        ));
        assert!(!top(&desk, "app.heap", &NAMED).contains("missing"));
        sh(&desk, "mkdir .debug; mv app.dbg .debug; cp other app.dbg");
        top(&desk, "app.heap", &NAMED);

        sh(
            &desk,
            r#"mkdir -p "tree$(pwd -P)"; mv .debug/app.dbg "tree$(pwd -P)""#,
        );
        let messages = top(&desk, "app.heap", &["grow_table", "?", "?"]);
        says(
            &messages,
            &[
                "/app,",
                "40%",
                "app.dbg is of another build",
                "--debug-file",
            ],
        );
        top(&desk, "app.heap --debug-dir tree", &NAMED);
    }
}

#[test]
#[ignore = "needs binutils and xz"]
fn mini_debug_info_adds_to_the_exported_names() {
    let desk = built(
        "library; program; split libstore.so full
         objcopy --strip-all --keep-symbol=grow_table full mini; xz mini
         cp libstore.so bare; objcopy --add-section .gnu_debugdata=mini.xz libstore.so; dump",
    );
    let folded = desk.run("convert app.heap --to folded").ok().out;
    assert!(folded.contains("main;store_open;grow_table "), "{folded}");

    sh(
        &desk,
        "head -c 200 mini.xz >cut; objcopy --add-section .gnu_debugdata=cut bare libstore.so; dump",
    );
    let messages = top(&desk, "app.heap", &["?", "load_cart", "checkout"]);
    says(
        &messages,
        &["libstore.so", "60%", ".gnu_debugdata cannot be unpacked"],
    );
}

#[test]
#[ignore = "needs binutils"]
fn a_build_id_tree_serves_libraries_and_files_that_are_gone() {
    let desk = built(
        r#"library; program
           for file in app libstore.so; do split $file "$(in_tree $file tree)"; done; dump"#,
    );
    add_build_ids(&desk);
    for input in ["app.heap", "app.pb.gz"] {
        // The library exports the function that ends where `grow_table` starts.
        let messages = top(&desk, input, &["?", "?", "?"]);
        says(
            &messages,
            &["libstore.so is stripped (also app)", "60%", "--debug-file"],
        );
        says(&messages, &["missing"]);
        assert!(!messages.contains("missing in /usr"), "{messages}");
        top(&desk, &format!("{input} --debug-dir tree"), &NAMED);
        let library = sh(&desk, "in_tree libstore.so tree");
        top(
            &desk,
            &format!("{input} --debug-file {library}"),
            &["grow_table", "?", "?"],
        );
    }
    sh(&desk, "rm app libstore.so");
    assert_eq!(top(&desk, "app.pb.gz --debug-dir tree", &NAMED), "");
    desk.run("top app.heap --debug-dir nowhere")
        .exits(1, "nowhere");
    desk.run("top app.heap --sysroot app.c")
        .exits(1, "not a directory");
    desk.run("top app.heap --debug-file tree")
        .exits(1, "--debug-dir");
}

#[test]
#[ignore = "needs binutils"]
fn a_sysroot_holds_the_files_and_their_debug_files() {
    let desk = built(r#"library; program; split app "$(in_tree app root/usr/lib/debug)"; dump"#);
    add_build_ids(&desk);
    // The copies are newer than the dump, and this machine has another program at that path.
    sh(
        &desk,
        r#"inside="root$(pwd -P)"; mkdir -p "$inside"; cp app libstore.so "$inside"
           touch -d tomorrow "$inside"/*; program -DOTHER; touch -d yesterday app; rm libstore.so"#,
    );
    for input in ["app.heap", "app.pb.gz"] {
        let messages = top(&desk, input, &["?", "?", "?"]);
        let of_stacks = desk.run(&format!("tree {input}")).ok().err;
        says(&of_stacks, &["/app,", "another build", "--sysroot"]);
        says(
            &messages,
            &["libstore.so", "not on this machine", "--sysroot"],
        );
        top(&desk, &format!("{input} --sysroot root"), &NAMED);
    }
}

#[test]
fn a_deleted_file_is_reported_and_its_original_is_accepted_under_any_name() {
    let desk = built("library; program; mkdir kept; cp app libstore.so kept; dump app libstore.so");
    let messages = top(&desk, "app.heap", &["?", "?", "?"]);
    let of_stacks = desk.run("tree app.heap").ok().err;
    says(&of_stacks, &["/app,", "100%", "deleted", "--debug-file"]);
    says(
        &messages,
        &["/libstore.so,", "60%", "deleted", "--debug-file"],
    );
    top(&desk, "app.heap --debug-dir kept", &NAMED);
    sh(&desk, "mv kept/app one.so.1; mv kept/libstore.so two");
    top(
        &desk,
        "app.heap --debug-file two",
        &["grow_table", "?", "?"],
    );
    top(
        &desk,
        "app.heap --debug-file two --debug-file one.so.1",
        &WITH_INLINED,
    );
}

#[test]
#[ignore = "needs stock jemalloc and libc6-dbg"]
fn an_installed_debug_package_names_the_c_library() {
    let desk = Desk::new();
    desk.write(
        "app.c",
        "#include <dirent.h>\n#include <stdio.h>\nint main(void) { for (int i = 0; i < 200; i++) { opendir(\".\"); fopen(\"app.c\", \"r\"); } }",
    );
    sh(
        &desk,
        "cc app.c -o app; MALLOC_CONF=prof:true,prof_final:true,lg_prof_sample:0 LD_PRELOAD=libjemalloc.so.2 ./app; mv jeprof.*.heap app.heap",
    );
    top(&desk, "app.heap -n 1", &["__alloc_dir"]);
    let folded = desk.run("convert app.heap --to folded").ok().out;
    assert!(
        folded.contains("__libc_start_call_main;main;") && !folded.contains('@'),
        "{folded}"
    );
}
