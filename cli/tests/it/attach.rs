//! `jeheap attach`, on a C program whose heap is known. CI's soak has the busy ones.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStderr, Command, Stdio};

use crate::run::host::{AGENT, compile, live, saved};
use crate::support::{Desk, Run, eventually};

const SOURCE: &str = include_str!("../data/resident.c");

fn with_resident(flags: &[&str]) -> Desk {
    let desk = Desk::new();
    compile(&desk, SOURCE, "resident", &[flags, &["-pthread"]].concat());
    desk
}

fn signal(process: &Child, name: &str) {
    let kill = format!("kill -{name} {}", process.id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
}

struct Resident<'a> {
    desk: &'a Desk,
    child: Child,
}

impl<'a> Resident<'a> {
    fn start(desk: &'a Desk, arguments: &str) -> Self {
        Self::with(
            desk,
            Command::new("./resident").args(arguments.split_whitespace()),
        )
    }

    fn with(desk: &'a Desk, command: &mut Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let child = piped.current_dir(desk.path()).spawn().unwrap();
        let mut resident = Self { desk, child };
        resident.wait_until_ready();
        resident
    }

    fn wait_until_ready(&mut self) {
        let output = self.child.stdout.as_mut().unwrap();
        output.read_exact(&mut [0; 6]).unwrap();
    }

    fn order(&mut self, letters: &str) {
        for letter in letters.bytes() {
            let input = self.child.stdin.as_mut().unwrap();
            input.write_all(&[letter]).unwrap();
            self.wait_until_ready();
        }
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap()
    }

    fn descriptors(&self) -> usize {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.child.id()));
        entries.unwrap().count()
    }

    /// Returns once sampling has begun.
    fn attach(&self, flags: &str) -> Attached {
        let mut command = self
            .desk
            .jeheap(&format!("attach pid:{} {flags}", self.child.id()));
        let piped = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let (mut errors, mut said) = (BufReader::new(child.stderr.take().unwrap()), String::new());
        while !said.contains("attached to") {
            assert_ne!(errors.read_line(&mut said).unwrap(), 0, "{said}");
        }
        Attached {
            child,
            errors,
            said,
        }
    }

    fn try_to_attach(&self, flags: &str) -> Run {
        (self.desk).run(&format!("attach {} --seconds 1 {flags}", self.child.id()))
    }

    /// Checks that it is refused, and left as it was.
    #[track_caller]
    fn expect_refusal(mut self, message: &str) {
        let descriptors = self.descriptors();
        self.try_to_attach("").exits(1, message);
        assert!(!self.text("maps").contains("memfd:libjeheap"));
        assert_eq!(self.descriptors(), descriptors);
        self.order("s");
        self.finish();
    }

    fn finish(mut self) {
        drop(self.child.stdin.take());
        assert!(self.child.wait().unwrap().success());
    }
}

struct Attached {
    child: Child,
    errors: BufReader<ChildStderr>,
    said: String,
}

impl Attached {
    fn wait(mut self) -> Run {
        let mut run = Run::from(self.child.wait_with_output().unwrap());
        self.errors.read_to_string(&mut self.said).unwrap();
        run.err = self.said;
        run
    }

    fn interrupt(self) -> Run {
        signal(&self.child, "INT");
        self.wait().ok()
    }
}

#[test]
fn samples_are_checked_against_what_the_process_has_gained() {
    let desk = with_resident(&[]);
    let mut resident = Resident::start(&desk, "");
    // The first frees the catalog, which is from before, and allocates half as much.
    for (orders, sentence) in [
        ("fs", "replaced or resized older ones"),
        ("m", "the samples cover only 0 B"),
        ("s", "Attach for longer"),
    ] {
        let attached = resident.attach("");
        resident.order(orders);
        let text = attached.interrupt().out.replace('\n', " ");
        assert!(
            text.contains(sentence) && !text.contains("Nothing grows"),
            "{text}"
        );
    }
    let advice = desk
        .run(&format!("why pid:{}", resident.child.id()))
        .ok()
        .out;
    assert!(advice.contains("jeheap attach"), "{advice}");
    resident.finish();
}

#[test]
fn it_shows_what_was_allocated_since_and_can_be_repeated() {
    let desk = with_resident(&[]);
    let mut resident = Resident::start(&desk, "cancelled");
    let descriptors = resident.descriptors();
    for (letters, blocks) in [("sssf", 2), ("s", 1), ("", 0)] {
        let attached = resident.attach("-o heap.pb.gz");
        assert_eq!(resident.descriptors(), descriptors);
        resident.order(letters);
        let run = attached.interrupt();
        assert_eq!(live(&saved(&desk, "heap.pb.gz")), [0, blocks]);
        assert_eq!(run.out.contains("fill_session"), blocks > 0, "{}", run.out);
        let has_old = run.out.contains("with 64 MiB in live objects");
        assert_eq!(has_old, blocks == 2, "{}", run.out);
    }
    let maps = resident.text("maps");
    let is_start = |line: &&str| line.contains("libjeheap.so") && line.contains(" 00000000 ");
    assert_eq!(maps.lines().filter(is_start).count(), 1, "{maps}");
    resident.finish();
}

#[test]
fn it_ends_with_its_time_or_its_target() {
    let desk = with_resident(&["-no-pie"]);
    let mut resident = Resident::start(&desk, "");
    resident.try_to_attach("-o page.html").ok();
    assert!(desk.read("page.html").starts_with(b"<!"));
    let attached = resident.attach("--view allocs");
    resident.order("sf");
    resident.finish();
    assert!(
        attached
            .wait()
            .exits(0, "has ended")
            .out
            .contains("fill_session")
    );
}

#[test]
fn it_serves_and_has_the_process_to_itself() {
    let desk = with_resident(&[]);
    let mut resident = Resident::start(&desk, "");
    let mut attached = resident.attach("--serve 127.0.0.1:0");
    resident.order("s");
    let address = attached.said.split('/').nth(2).unwrap();
    assert!(
        desk.run(&format!("top {address}"))
            .ok()
            .out
            .contains("fill_session")
    );
    resident
        .try_to_attach("")
        .exits(1, "another `jeheap attach`");
    attached.child.kill().unwrap();
    attached.wait();
    eventually(|| (resident.try_to_attach("").code == 0).then_some(()));
    resident.finish();
}

#[test]
fn new_children_are_followed_and_old_ones_named() {
    let desk = with_resident(&[]);
    let mut resident = Resident::start(&desk, "child");
    let child = resident.text(&format!("task/{}/children", resident.child.id()));
    let attached = resident.attach("--view allocs");
    resident.order("k");
    let run = attached.interrupt().exits(0, child.trim());
    assert!(run.out.contains("fill_session"), "{}", run.out);
    resident.finish();
}

#[test]
fn bad_flags_are_found_before_it_is_touched() {
    let desk = with_resident(&[]);
    let resident = Resident::start(&desk, "");
    for flags in [
        "--rate 3",
        "--serve nowhere",
        "-o missing/heap.pb.gz",
        "-o -",
    ] {
        assert_ne!(resident.try_to_attach(flags).code, 0);
    }
    desk.run("attach pid:x").exits(2, "pid");
    assert!(!resident.text("maps").contains("libjeheap"));
    resident.finish();
}

#[test]
fn programs_that_cannot_take_the_library_are_refused() {
    Resident::start(&with_resident(&["-static"]), "").expect_refusal("linked statically");
    let desk = with_resident(&[]);
    Resident::start(&desk, "no-descriptors").expect_refusal("descriptor");
    let limited = Resident::start(&desk, "small-files");
    let run = limited.try_to_attach("");
    // With CAP_SYS_RESOURCE, the library can lift the limit for a moment.
    assert!(
        run.code == 0 || run.err.contains("file size"),
        "{}",
        run.err
    );
    limited.finish();
    let mut preloaded = Command::new("./resident");
    preloaded
        .stderr(Stdio::null())
        .env("LD_PRELOAD", AGENT)
        .env("JEMALLOC_PROF_SERVE", "127.0.0.1:0");
    Resident::with(&desk, &mut preloaded).expect_refusal("`jeheap why 127.0.0.1:");

    let resident = Resident::start(&desk, "");
    signal(&resident.child, "STOP");
    eventually(|| resident.text("status").contains("stopped").then_some(()));
    resident.try_to_attach("").exits(1, "kill -CONT");
    signal(&resident.child, "CONT");
    resident.finish();
}

#[test]
fn its_libc_may_be_gone_from_the_disk() {
    let desk = with_resident(&[]);
    desk.shell("cp \"$(${CC:-cc} -print-file-name=libc.so.6)\" .")
        .ok();
    let mut command = Command::new("./resident");
    let mut resident = Resident::with(&desk, command.env("LD_LIBRARY_PATH", desk.path()));
    fs::remove_file(desk.path().join("libc.so.6")).unwrap();
    assert!(resident.text("maps").contains("libc.so.6 (deleted)"));
    let attached = resident.attach("");
    resident.order("s");
    assert!(attached.interrupt().out.contains("fill_session"));
    resident.finish();
}

#[test]
fn a_thread_with_no_safe_point_is_left_alone() {
    let desk = &with_resident(&[]);
    std::thread::scope(|scope| {
        for (setup, cause) in [
            ("in-loader", "loader's lock"),
            ("in-handler", "signal handler"),
            ("coroutine", "coroutine"),
        ] {
            scope.spawn(move || Resident::start(desk, setup).expect_refusal(cause));
        }
    });
}

#[test]
fn seccomp_filters_are_read_or_else_refused() {
    let desk = with_resident(&[]);
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let rights = status
        .lines()
        .find_map(|line| line.strip_prefix("CapEff:\t"));
    let is_admin = u64::from_str_radix(rights.unwrap(), 16).unwrap() >> 21 & 1 != 0;
    if !is_admin || !status.contains("Seccomp:\t0") {
        return Resident::start(&desk, "mild-filter").expect_refusal("CAP_SYS_ADMIN");
    }
    Resident::start(&desk, "deadly-filter mild-filter").expect_refusal("forbids memfd_create");
    Resident::start(&desk, "thread-filter").expect_refusal("forbids futex");

    // The calls that filters are judged by must be all that the library makes.
    let judge = include_str!("../../src/commands/attach/inject/seccomp.rs");
    let table = judge.split_once("impl Need").unwrap().0;
    let words = table.split([' ', ',', ')']);
    let calls: Vec<_> = words.filter(|word| word.starts_with("SYS_")).collect();
    let desk = with_resident(&[&format!("-DALLOWED={}", calls.join(","))]);
    let mut resident = Resident::start(&desk, "");
    for _ in 0..2 {
        let attached = resident.attach("");
        resident.order("sfs");
        assert!(attached.interrupt().out.contains("fill_session"));
        resident.order("s");
    }
    resident.finish();
}
