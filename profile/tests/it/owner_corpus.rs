//! The score that docs/owners.md publishes, from the stacks of real programs in tests/data/owners.
//!
//! A program's file has these lines:
//!
//! | Line | Meaning |
//! |---|---|
//! | `binary PATH` | The file that holds the frames that follow. The first is the executable |
//! | `source PATH` | Their source file, which is unknown at the start of a binary |
//! | `N fn NAME`, `N rs NAME` | Frame N is in a function, which has a Rust symbol if `rs` |
//! | `+ fn NAME`, `+ rs NAME` | The function into which the one before was inlined |
//! | `N at OFFSET` | Frame N has no name |
//! | `stack BYTES SHARED N...` | From the root: SHARED frames of the stack before, and then these |

use std::fs::read_to_string;

use jemalloc_profile::internal::report::identifier;
use jemalloc_profile::{Column, Key, Profile, Row};
use prost::encoding::{bytes, string, uint64};

const FOLDER: &str = "tests/data/owners";

/// A protobuf message of these fields, each a number.
fn message(fields: &[(u32, u64)]) -> Vec<u8> {
    let mut out = Vec::new();
    for (tag, value) in fields {
        uint64::encode(*tag, value, &mut out);
    }
    out
}

/// Reads a program's file by way of pprof. The fields' numbers are those of profile.proto.
fn read(program: &str) -> Profile {
    let text = read_to_string(format!("{FOLDER}/{program}.stacks")).unwrap();
    let mut strings = vec![String::new()];
    let mut string = |text: &str| {
        strings.push(text.to_owned());
        strings.len() as u64 - 1
    };
    let (mut pprof, mut locations, mut stack) = (Vec::new(), Vec::<Vec<u8>>::new(), Vec::new());
    let column = [(1, string("alloc_space")), (2, string("bytes"))];
    bytes::encode(1, &message(&column), &mut pprof);
    let (mut binary, mut source, rust_symbol) = (0, 0, string("_R"));
    for (line, id) in text.lines().zip(1..) {
        let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
        match first {
            "binary" => {
                (binary, source) = (id, 0);
                let (start, limit) = (id << 32, (id + 1) << 32);
                let mapping = [(1, id), (2, start), (3, limit), (5, string(rest)), (7, 1)];
                bytes::encode(3, &message(&mapping), &mut pprof);
            }
            "source" => source = string(rest),
            "stack" => {
                let mut numbers = rest.split(' ').map(|it| it.parse::<u64>().unwrap());
                let mut sample = message(&[(2, numbers.next().unwrap())]);
                stack.truncate(numbers.next().unwrap() as usize);
                stack.extend(numbers);
                let from_leaf: Vec<_> = stack.iter().rev().copied().collect();
                uint64::encode_packed(1, &from_leaf, &mut sample);
                bytes::encode(2, &sample, &mut pprof);
            }
            frame => {
                let (kind, name) = rest.split_once(' ').unwrap();
                let offset = match kind {
                    "at" => u64::from_str_radix(name, 16).unwrap(),
                    _ => id,
                };
                if frame != "+" {
                    let address = (binary << 32) + offset;
                    let location = [(1, frame.parse().unwrap()), (2, binary), (3, address)];
                    locations.push(message(&location));
                }
                if kind != "at" {
                    let symbol = if kind == "rs" { rust_symbol } else { 0 };
                    let function = [(1, id), (2, string(name)), (3, symbol), (4, source)];
                    bytes::encode(5, &message(&function), &mut pprof);
                    bytes::encode(4, &message(&[(1, id)]), locations.last_mut().unwrap());
                }
            }
        }
    }
    bytes::encode_repeated(4, &locations, &mut pprof);
    string::encode_repeated(6, &strings, &mut pprof);
    Profile::parse(&pprof).unwrap()
}

/// Whether a row is of the function in a label. Generic arguments and closures make no difference.
fn is_labelled(row: &Row, label: &str) -> bool {
    let (label, file) = label.split_once('@').unwrap_or((label, ""));
    let name = row.keys[0].as_deref().unwrap_or_default();
    let (scope, function) = label.rsplit_once("::").unwrap_or(("", label));
    let is_named = name == label || identifier(name) == function && name.contains(scope);
    is_named && row.file.as_deref().unwrap_or_default().contains(file)
}

/// How many programs a set has, and those whose first row is wrong. It prints each first row.
fn score(set: &str) -> (usize, Vec<String>) {
    let labels = read_to_string(format!("{FOLDER}/labels.txt")).unwrap();
    let (mut programs, mut wrong) = (0, Vec::new());
    for line in labels
        .lines()
        .filter(|it| !it.is_empty() && !it.starts_with('#'))
    {
        let [program, of_set, _, owners] = line.split(" | ").collect::<Vec<_>>()[..] else {
            panic!("not four fields: {line}");
        };
        if of_set != set {
            continue;
        }
        let rows = read(program).top(Column::AllocSpace, &[Key::Owner]);
        let is_right = owners.split(' ').any(|label| is_labelled(&rows[0], label));
        let verdict = if is_right { "right" } else { "WRONG" };
        let name = rows[0].keys[0].as_deref().unwrap_or_default();
        println!("{verdict} {program}: {name}");
        programs += 1;
        wrong.extend((!is_right).then(|| program.to_owned()));
    }
    (programs, wrong)
}

#[track_caller]
fn check(set: &str, programs: usize, wrong: &str) {
    let score = score(set);
    let score = (score.0, &*score.1.join(" "));
    assert_eq!(score, (programs, wrong), "docs/owners.md has this score");
}

#[test]
fn earlier_programs_score_as_published() {
    check(
        "earlier",
        25,
        "gdb gold ld lua openssl php protoc ruby xmllint",
    );
}

#[test]
fn fitted_programs_score_as_published() {
    check("fitted", 22, "ctags perl htmlq");
}

#[test]
fn held_back_programs_score_as_published() {
    check("held-back", 14, "flatc pulldown-cmark");
}
