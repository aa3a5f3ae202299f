//! `why pid:PID`, on processes whose heaps are known.

#[path = "../../../ledger/tests/glibc/subject.rs"]
mod subject;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;

use self::subject::{MIB, Subject};
use crate::support::{Desk, Run, eventually, node, ok};

/// Leaves whole free pages below live objects.
const THINNED: &str = "make 20000 500 3000; free 90 2 20";
/// Frees a mapped object, which raises glibc's thresholds.
const RAISED: &str = "make 1 20000000 20000000; free 100 0 1";

fn why(subject: &Subject, flags: &str) -> Run {
    Desk::new().run(&format!("why pid:{} {flags}", subject.pid()))
}

fn answer(subject: &Subject) -> Value {
    why(subject, "--json").ok().json()["nodes"][0].take()
}

fn bytes(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn live_memory_leads_to_attach_and_claims_no_more() {
    let mut subject = Subject::after("make 20000 1000 1000");
    let screen = why(&subject, "").ok().out;
    assert!(screen.starts_with("Live objects take 19 MiB"), "{screen}");
    assert!(screen.contains(&format!("`jeheap attach {}`", subject.pid())));
    for claim in ["Nothing grows", "Owners of", "sampling began", "jemalloc"] {
        assert!(!screen.contains(claim), "{screen}");
    }
    let (answer, told) = (answer(&subject), subject.run("tell"));
    assert_eq!(answer["glibc"]["in_use"], told.in_use);
    assert_eq!(answer["glibc"]["free"], told.free);
    assert!(answer["growing"].is_null());
}

#[test]
fn the_answer_is_saved_and_stands_beside_others() {
    let (desk, thinned) = (Desk::new(), Subject::after(THINNED));
    let (pid, other) = (thinned.pid(), Subject::after("make 1 1 1"));
    let screen = desk.run(&format!("why {pid} -o saved.pb.gz")).ok().out;
    assert!(screen.contains("glibc has not given it back"), "{screen}");
    assert_eq!(desk.run("why saved.pb.gz").ok().out, screen);

    let shop = node(|_| ok(&[("cart", &[], 2.0)]));
    let sources = format!("pid:{} {} pid:{pid}", other.pid(), shop.name);
    let nodes = &desk.run(&format!("why --json {sources}")).ok().json()["nodes"];
    assert_eq!(nodes.as_array().unwrap().len(), 3);
    assert_eq!(nodes[0]["node"], format!("pid:{pid}"));

    desk.write(&pid.to_string(), "a file wins");
    desk.run(&format!("why {pid}")).exits(1, "no profile");
}

/// Each setting is tried on the workload that it was printed for.
#[test]
fn the_advice_cures_what_it_is_given_for() {
    let large = "make 16 900000 990000";
    let in_turns = ["+burst 8000 1000 1000"; 8].join(";");
    for (commands, setting) in [
        (
            format!("{RAISED}; +{large}; {large}; free 100 1 1"),
            "MALLOC_TRIM_THRESHOLD_=131072",
        ),
        (
            format!("{RAISED}; {large}; {large}; make 1 9000 9000; free 90 0 1"),
            "MALLOC_MMAP_THRESHOLD_=131072",
        ),
        (in_turns, "MALLOC_ARENA_MAX=2"),
    ] {
        let before = answer(&Subject::after(&commands));
        let advice = before["next_step"].as_str().unwrap();
        assert!(advice.contains(setting), "{before:#}");
        let environment = [setting.split_once('=').unwrap()];
        let after = answer(&Subject::start("", &environment, &commands));
        let [before, after] = [before, after].map(|it| bytes(&it["parts"]["cached"]));
        assert!(before > 20 * MIB && after < before / 3, "{setting}");
    }
}

#[test]
#[ignore = "needs the system's libjemalloc.so.2"]
fn another_allocator_is_named_and_never_counted_as_empty() {
    let preload = [("LD_PRELOAD", "libjemalloc.so.2")];
    let subject = Subject::start("", &preload, "make 20000 1000 1000");
    let answer = answer(&subject);
    assert!(answer["parts"]["live"].is_null(), "{answer:#}");
    assert!(bytes(&answer["parts"]["other"]) > 19 * MIB);
    let run = why(&subject, "").ok();
    assert!(run.rows().contains(&"live unknown".to_owned()));
    assert!(run.out.contains("it uses jemalloc"), "{}", run.out);
}

#[test]
fn a_process_with_our_crate_is_better_asked() {
    // Using the crate links it into these tests.
    jemalloc_prof::stats().unwrap();
    let run = Desk::new().run(&format!("why pid:{}", std::process::id()));
    assert!(run.ok().out.contains("jeheap why HOST:PORT"));
}

#[test]
fn what_is_no_running_process_is_refused() {
    let (desk, mut subject) = (Desk::new(), Subject::after("+make 1 1 1"));
    let pid = subject.pid();
    for command in ["top", "tree", "view", "convert -o out.json"] {
        let run = desk.run(&format!("{command} pid:{pid}"));
        run.exits(2, &format!("jeheap attach {pid}"));
    }
    desk.run("why pid:redis").exits(2, "such as pid:4242");
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let thread = threads.last().unwrap().unwrap().file_name();
    let run = desk.run(&format!("why pid:{}", thread.display()));
    run.exits(1, &format!("its process is pid:{pid}"));

    subject.child.kill().unwrap();
    eventually(|| why(&subject, "").err.contains("zombie").then_some(()));
    subject.child.wait().unwrap();
    why(&subject, "").exits(1, "no such process");
}

#[test]
fn a_process_outlives_its_main_thread() {
    let mut subject = Subject::after("make 20000 1000 1000");
    subject.send("leave");
    let stat = format!("/proc/{}/stat", subject.pid());
    let has_left = || std::fs::read_to_string(&stat).unwrap().contains(") Z ");
    eventually(|| has_left().then_some(()));
    assert!(bytes(&answer(&subject)["parts"]["live"]) > 19 * MIB);
}

#[test]
fn without_permission_the_cause_is_named_and_rss_is_still_given() {
    let (desk, subject) = (Desk::new(), Subject::after("make 20000 1000 1000; hide"));
    // Root may read anything, so another user runs a copy that it can reach.
    let copy = "cp \"$JEHEAP\" jeheap; id -u";
    let is_root = desk.shell(copy).ok().out == "0\n";
    std::fs::set_permissions(desk.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let mut command = Command::new(desk.path().join("jeheap"));
    if is_root {
        command.uid(65534).gid(65534);
    }
    let command = command.args(["why", "--json", &subject.pid().to_string()]);
    let run = Run::from(command.current_dir(desk.path()).output().unwrap());
    let answer = &run.ok().json()["nodes"][0];
    assert!(bytes(&answer["rss"]) > 19 * MIB);
    assert!(answer["parts"]["live"].is_null() && answer["parts"]["stacks"].is_null());
    assert!(answer["notes"].to_string().contains("sudo"), "{answer:#}");
}
