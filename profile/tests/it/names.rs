//! Names from real executables.

use std::fs::File;
use std::io::{self, Cursor};
use std::path::{Path, PathBuf};
use std::process::Command;

use jemalloc_profile::{Builder, Column, Error, Mapping, Names, Profile, build_id, function_names};

use crate::mutation::{mutate, rounds};

/// Runs a command that must succeed, and returns what it printed.
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn scratch(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("profile");
    std::fs::create_dir_all(&directory).unwrap();
    directory.join(name)
}

/// Builds and runs `program.c`. Returns the executable, and its profile with a build id.
pub fn program(name: &str, flags: &[&str]) -> (PathBuf, Profile) {
    let path = scratch(name);
    run(Command::new("cc")
        .args(["-O2", "-g", "-Wl,--build-id", "tests/data/program.c", "-o"])
        .arg(&path)
        .args(flags));
    let dump = Profile::parse(run(&mut Command::new(&path)).as_bytes()).unwrap();
    let mut builder = Builder::new(dump.info().clone());
    let mut main = dump.mappings()[0].clone();
    main.build_id = build_id(File::open(&path).unwrap()).unwrap();
    assert!(!main.build_id.is_empty());
    builder.mapping(main);
    for sample in dump.samples() {
        let stack = builder.stack(sample.frames().map(|frame| frame.address + 1));
        let labels = builder.labels([("tenant", "acme")]);
        builder.add(stack, labels, None, *sample.counts());
    }
    (path, builder.finish())
}

pub fn open(path: &Path) -> impl FnMut(&Mapping) -> io::Result<Option<File>> {
    move |_| File::open(path).map(Some)
}

#[test]
fn functions_are_named_however_the_program_was_linked() {
    for (name, flags) in [
        ("pie", ["-fPIE", "-pie"]),
        ("fixed", ["-fno-PIE", "-no-pie"]),
        ("packed", ["-O2", "-Wl,-z,noseparate-code"]),
    ] {
        let (path, mut profile) = program(name, &flags);
        let addresses: Vec<_> = profile
            .samples()
            .flat_map(|sample| sample.frames())
            .map(|frame| frame.address)
            .collect();
        let names = function_names(
            profile.mappings(),
            &[addresses[2], 1, addresses[1]],
            open(&path),
        );
        assert_eq!(names, [Some("main".into()), None, Some("handle".into())]);
        assert!(profile.symbolize(Names::Functions, open(&path)).is_empty());
        assert!(profile.mappings()[0].has_names());
        assert_eq!(
            profile.to_folded(Column::InuseSpace),
            "main;handle;_rjem_malloc 3145728\n"
        );
        profile.trim_allocator();
        assert_eq!(
            profile.to_folded(Column::InuseSpace),
            "main;handle 3145728\n"
        );
    }
}

#[test]
fn rust_functions_are_demangled() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let profile =
        Profile::parse(format!("heap_v2/0\nMAPPED_LIBRARIES:\n{maps}").as_bytes()).unwrap();
    let address = scratch as fn(&str) -> PathBuf as usize as u64;
    let names = function_names(
        profile.mappings(),
        &[address],
        open(Path::new("/proc/self/exe")),
    );
    assert_eq!(names, [Some("it::names::scratch".into())]);
}

#[test]
fn another_build_is_refused_and_a_stripped_one_stays_open() {
    let (stripped, mut profile) = program("stripped", &["-s"]);
    let (other, _) = program("other", &["-O1"]);
    assert!(matches!(
        profile.symbolize(Names::Functions, open(&other))[..],
        [(_, Error::WrongBuild { .. })]
    ));
    assert!(matches!(
        profile.symbolize(Names::Functions, open(Path::new("Cargo.toml")))[..],
        [(_, Error::Binary(_))]
    ));
    assert!(
        profile
            .symbolize(Names::Functions, open(&stripped))
            .is_empty()
    );
    assert!(!profile.mappings()[0].has_names());
    assert!(
        profile
            .samples()
            .flat_map(|sample| sample.frames())
            .all(|frame| frame.function.is_none())
    );
}

#[cfg(feature = "dwarf")]
#[test]
fn dwarf_adds_inlined_functions_and_lines() {
    let (path, mut profile) = program("lines", &["-gz"]);
    assert!(profile.symbolize(Names::Functions, open(&path)).is_empty());
    assert!(profile.symbolize(Names::Lines, open(&path)).is_empty());
    profile.trim_allocator();
    let read = Profile::parse(&profile.to_pprof()).unwrap();
    assert_eq!(
        read.to_folded(Column::InuseSpace),
        "main;handle;load_session 3145728\n"
    );
    let leaf = read.samples().next().unwrap().frames().next().unwrap();
    let line = include_str!("../data/program.c")
        .lines()
        .position(|line| line == "\t_rjem_malloc();")
        .unwrap()
        + 1;
    assert!(leaf.inlined && leaf.file.unwrap().ends_with("program.c"));
    assert_eq!(leaf.line, Some(line as u32));
}

#[test]
fn mutated_executables_never_panic() {
    let (path, profile) = program("mutated", &[]);
    let without_id = Profile::parse(run(&mut Command::new(&path)).as_bytes()).unwrap();
    let original = std::fs::read(path).unwrap();
    let check =
        |bytes: &[u8]| without_id.check_build(&without_id.mappings()[0], Cursor::new(bytes));
    check(&original).unwrap();
    #[cfg(feature = "dwarf")]
    let names = Names::Lines;
    #[cfg(not(feature = "dwarf"))]
    let names = Names::Functions;
    let (mut refused, mut unfit) = (0, 0);
    for seed in 0..rounds(500) {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), original.clone());
        // Headers are at the start, and tables at the end. Keeping the length keeps offsets valid.
        let from = if rng.bool() {
            0
        } else {
            bytes.len() - rng.usize(1000..5000)
        };
        let mut part = bytes[from..from + 1000].to_vec();
        mutate(&mut rng, &mut part);
        part.resize(1000, 0);
        bytes[from..from + 1000].copy_from_slice(&part);
        refused += profile
            .clone()
            .symbolize(names, |_| Ok(Some(Cursor::new(&bytes))))
            .len();
        unfit += usize::from(check(&bytes).is_err());
    }
    assert!(refused > 0 && unfit > 0);
}
