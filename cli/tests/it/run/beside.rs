//! What surrounds a service: probes, filters, pipes, a supervisor's variables and children.

use std::io::Read;
use std::process::Stdio;

use super::host::{AGENT, FRONT, Served, compile, live, preloaded, saved, with_host};
use crate::support::{Desk, eventually};

#[test]
fn a_program_with_the_same_variables_joins_in_silence() {
    let desk = with_host();
    let mut variables = [("OUTPUT", "out"), ("SERVE", "127.0.0.1:0")];
    let served = Served::start(preloaded(&desk, &variables, "catalog pause"), 1);
    for (library, address) in [(AGENT, "127.0.0.1:0"), (FRONT, &served.address)] {
        variables[1].1 = address;
        let mut probe = preloaded(&desk, &variables, "session 3");
        let output = probe.env("LD_PRELOAD", library).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(3), &[][..]));
    }
    assert_eq!(live(&served.profile("heap")), [1, 0]);
    served.finish();
    assert_eq!(live(&saved(&desk, "out")), [1, 1]);
    assert!(!desk.path().join("out.1").exists());
}

#[test]
fn a_hook_after_the_service_s_end_begins_no_run() {
    let desk = with_host();
    desk.write("out", "the service's");
    let hook = "SERVICE_RESULT=oom-kill SYSTEMD_EXEC_PID=$$ JEMALLOC_PROF_OUTPUT=out";
    let run = desk.shell(&format!("{hook} LD_PRELOAD={FRONT} exec ./host session"));
    assert_eq!(run.ok().err, "");
    assert_eq!(desk.read("out"), b"the service's");
}

#[test]
fn a_restart_gets_the_port_and_a_profile_of_its_own() {
    let desk = with_host();
    let first = preloaded(&desk, &[("SERVE", "127.0.0.1:0")], "catalog pause");
    let mut first = Served::start(first, 1);
    first
        .child
        .kill()
        .and_then(|()| first.child.wait())
        .unwrap();
    let mut second = preloaded(&desk, &[("SERVE", &first.address)], "session pause");
    first.child = second
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    first.output = std::io::BufReader::new(first.child.stdout.take().unwrap());
    first.wait_for_pause();
    assert_eq!(live(&first.profile("peak")), [0, 1]);
    assert_eq!(first.finish(), "");
}

#[test]
fn a_daemon_keeps_its_file_and_the_profile_tells_who_else_is_in_it() {
    let desk = with_host();
    let mut first = preloaded(&desk, &[("OUTPUT", "out")], "catalog worker");
    let mut first = first
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let input = first.stdin.take();
    assert!(first.wait().unwrap().success());
    preloaded(&desk, &[("OUTPUT", "out")], "session")
        .status()
        .unwrap();
    drop(input);
    let profile = eventually(|| Some(saved(&desk, "out")).filter(|it| !it.info().is_unfinished()));
    assert!(live(&profile)[0] == 1 && !desk.path().join("out.1").exists());
    assert!(profile.info().notes.concat().contains("started apart"));
}

#[test]
fn jeheap_leaves_the_variables_to_its_command() {
    let desk = with_host();
    desk.shell(&format!(
        "LD_PRELOAD={FRONT} JEMALLOC_PROF_OUTPUT=out $JEHEAP run ./host catalog"
    ))
    .ok();
    assert_eq!(live(&saved(&desk, "out")), [1, 0]);
}

#[test]
fn a_filter_that_would_kill_costs_one_line() {
    let desk = with_host();
    compile(&desk, include_str!("../../data/deny.c"), "deny", &[]);
    let preload = |library| format!("env LD_PRELOAD={library} JEMALLOC_PROF_OUTPUT=out");
    for launcher in [
        preload(AGENT),
        preload(FRONT),
        "$JEHEAP run -o out".to_owned(),
    ] {
        for (name, call) in [
            ("memfd_create", libc::SYS_memfd_create),
            ("socket", libc::SYS_socket),
        ] {
            let run = desk.shell(&format!("./deny {call} {launcher} ./host catalog 5"));
            let run = run.exits(5, &format!("kills for the system call {name},"));
            assert_eq!(run.err.lines().count(), 1, "{}", run.err);
            assert!(!desk.path().join("out").exists());
        }
    }
    let harmless = libc::SYS_reboot;
    desk.shell(&format!(
        "./deny {harmless} {} ./host alone catalog",
        preload(FRONT)
    ))
    .ok();
    assert_eq!(live(&saved(&desk, "out")), [1, 0]);
}

#[test]
fn a_reader_sees_the_command_close_its_output() {
    let desk = Desk::new();
    desk.write("script", "exec >&- 3>&-; read line; exit 4");
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        "exec \"$0\" run sh script 3>&1",
        env!("CARGO_BIN_EXE_jeheap"),
    ]);
    command
        .current_dir(desk.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let mut output = child.stdout.take().unwrap();
    let reader = std::thread::spawn(move || output.read_to_end(&mut Vec::new()));
    eventually(|| reader.is_finished().then_some(()));
    assert_eq!(child.wait().unwrap().code(), Some(4));
}

#[test]
fn a_stopped_collector_is_given_up() {
    let desk = Desk::new();
    desk.write("script", "pid=$((0x$(echo $JEMALLOC_PROF_TREE | cut -d - -f 4))); echo $pid; kill -STOP $pid; exit 4");
    let run = desk.shell("$JEHEAP run sh script");
    desk.shell(&format!("kill -CONT {}", run.out)).ok();
    run.exits(4, "is stopped");
}

#[test]
fn variables_that_name_jeheap_s_pid_name_the_command_s() {
    let desk = Desk::new();
    desk.write("script", "echo $$ $LISTEN_PID $WATCHDOG_PID");
    let run = desk
        .shell("LISTEN_PID=$$ WATCHDOG_PID=1 exec $JEHEAP run sh script")
        .ok();
    let pids: Vec<_> = run.out.split_whitespace().collect();
    assert_eq!(pids[1..], [pids[0], "1"]);
}

#[test]
fn children_get_no_secret() {
    let variables =
        "JEMALLOC_PROF_RATE=64KiB JEMALLOC_PROF_SERVE=127.0.0.1:0 JEMALLOC_PROF_TOKEN=sesame";
    for library in [AGENT, FRONT] {
        for more in ["", "JEMALLOC_PROF_VIEW=wrong"] {
            let script = format!("{variables} {more} LD_PRELOAD={library} sh -c 'env; true'");
            let seen = Desk::new().shell(&script).ok().out;
            assert!(
                seen.contains("JEMALLOC_PROF_TREE=") && !seen.contains("sesame"),
                "{seen}"
            );
        }
    }
}

#[test]
fn a_hook_that_was_there_first_is_still_called() {
    let desk = with_host();
    let source = r#"#define _GNU_SOURCE
        #include <dlfcn.h>
        #include <unistd.h>
        static void on_event(void *opaque, const void *event) { write(1, "!", 1); }
        static struct { void *event, *opaque; } hook = {on_event}, *given = &hook;
        __attribute__((constructor)) static void install(void) {
            int (*mallctl)(const char *, void *, void *, void *, size_t) = dlsym(RTLD_DEFAULT, "mallctl");
            if (mallctl("prof.event_hook", 0, 0, &given, sizeof(given))) _exit(99);
        }"#;
    compile(
        &desk,
        source,
        "hook.so",
        &["-w", "-shared", "-fPIC", "-ldl"],
    );
    let mut command = preloaded(&desk, &[("OUTPUT", "out")], "catalog session free free");
    let output = command
        .env("LD_PRELOAD", format!("{AGENT}:./hook.so"))
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stdout.starts_with(b"!!!!"),
        "{output:?}"
    );
    assert_eq!(live(&saved(&desk, "out")), [1, 1]);
}
