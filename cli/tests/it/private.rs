//! Someone else's profile gets at nothing of ours, and no command overwrites its input.

use jemalloc_profile::{Builder, Counts, Estimate, Info, NAMED_FRAMES};

use crate::support::{Desk, profile};

/// A profile whose one function is said to be at the first line of `file`.
fn naming(function: &str, file: &str) -> Vec<u8> {
    let mut builder = Builder::new(Info::default());
    let frame = NAMED_FRAMES.start + 8;
    builder.named_frame(frame, function, Some(file), 1);
    let (stack, labels) = (builder.stack([frame]), builder.labels([]));
    let counts = Counts::inuse(Estimate::exact(1.0), Estimate::exact(4096.0), 1);
    builder.add(stack, labels, None, counts);
    builder.finish().to_pprof()
}

#[cfg(unix)]
#[test]
fn only_files_in_chosen_directories_are_quoted() {
    let (desk, elsewhere) = (Desk::new(), Desk::new());
    elsewhere.write("keys.py", "load = 'sesame'\n");
    std::fs::create_dir(desk.path().join(".hidden")).unwrap();
    desk.write(".hidden/keys.py", "load = 'sesame'\n");
    let secret = elsewhere.path().join("keys.py");
    std::os::unix::fs::symlink(&secret, desk.path().join("link.py")).unwrap();
    let up = format!(
        "../{}/keys.py",
        elsewhere.path().file_name().unwrap().display()
    );
    let quotes = |flags: &str| {
        desk.run(&format!("view in -o page.html {flags}")).ok();
        let listing = desk.run(&format!("source load in {flags}")).ok().bytes;
        [desk.read("page.html"), listing].map(|it| String::from_utf8_lossy(&it).contains("sesame"))
    };
    for file in [&up, "link.py", ".hidden/keys.py", secret.to_str().unwrap()] {
        desk.write("in", naming("load", file));
        assert_eq!(quotes(""), [false; 2], "{file}");
    }
    assert_eq!(
        quotes(&format!("--source-dir {}", elsewhere.path().display())),
        [true; 2]
    );
}

#[test]
fn control_and_direction_characters_in_a_name_stay_text() {
    let desk = Desk::new();
    desk.write("in", naming("load\u{9b}2J\u{202e}", "app.c"));
    for command in [
        "top in",
        "top in --json",
        "convert in --to json",
        "convert in --to folded",
        "flamegraph in",
    ] {
        let shown = desk.run(command).ok().out;
        assert!(
            shown.contains("load") && !shown.contains(['\u{9b}', '\u{202e}']),
            "{command}"
        );
    }
    desk.run("view in -o page.html").ok();
    assert!(
        !String::from_utf8(desk.read("page.html"))
            .unwrap()
            .contains(['\u{9b}', '\u{202e}'])
    );
}

#[test]
fn an_input_is_never_overwritten() {
    let desk = Desk::new();
    let input = profile(&[("load", &[], 8.0)]).to_pprof();
    desk.write("in", &input);
    for command in [
        "view in",
        "convert in",
        "flamegraph in",
        "diff in in",
        "collect in",
    ] {
        desk.run(&format!("{command} -o ./in"))
            .exits(2, "is a source");
        assert_eq!(desk.read("in"), input, "{command}");
    }
    desk.run("view in -o other.pb.gz")
        .exits(2, "names a format");
}
