//! `jeheap run` and the agent, on real processes whose heaps are known.

mod as_glibc;
mod as_it_is;
mod beside;
mod builds;
mod ends;
mod flood;
mod gaps;
mod growth;
pub mod host;
mod keeping;
mod mapped;
mod peak;
mod sources;
mod why;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jemalloc_profile::Column::{AllocSpace, InuseSpace};
use jemalloc_profile::{Key, View};

use self::host::{AGENT, FRONT, Served, blocks, compile, live, preloaded, saved, with_host};
use crate::support::eventually;

#[test]
fn the_peak_is_there_however_the_program_ends() {
    let desk = with_host();
    for (end, code) in [
        ("0", 0),
        ("3", 3),
        ("_exit", 7),
        ("crash", 139),
        ("kill", 137),
    ] {
        let command = format!("run -o out -- ./host catalog catalog session free free {end}");
        let run = desk.run(&command).exits(code, "");
        let (_, table) = run.err.split_once("# inuse_space").unwrap();
        let first = table.lines().skip(1).find(|line| !line.starts_with('#'));
        assert!(
            first.unwrap().starts_with("load_catalog") && run.out.is_empty(),
            "{}",
            run.err
        );
        let profile = saved(&desk, "out");
        assert_eq!((profile.info().view, live(&profile)), (View::Peak, [2, 1]));
    }
    std::fs::remove_file(desk.path().join("host")).unwrap();
    assert!(desk.run("top out").ok().rows()[0].contains("load_catalog"));
}

#[test]
fn other_views_cover_the_whole_run() {
    let desk = with_host();
    for view in ["heap", "allocs", "leaks", "churn"] {
        desk.run(&format!(
            "run -o out --view {view} ./host catalog session free"
        ))
        .ok();
        let profile = saved(&desk, "out");
        assert_eq!(blocks(&profile, "fill_session", InuseSpace), 0, "{view}");
        assert_eq!(
            blocks(&profile, "fill_session", AllocSpace),
            usize::from(view != "leaks")
        );
        let column = if view == "churn" {
            AllocSpace
        } else {
            InuseSpace
        };
        assert_eq!(blocks(&profile, "load_catalog", column), 1, "{view}");
        let text = jemalloc_profile::Profile::parse(profile.to_jeprof().as_bytes()).unwrap();
        let [was, is] = [profile.info(), text.info()].map(|it| (it.view, it.default_column));
        assert_eq!(was, is);
    }
}

#[test]
fn lines_are_read_unless_only_functions_are_asked_for() {
    let desk = with_host();
    for (flags, has_lines) in [("", true), ("--names functions", false)] {
        desk.run(&format!("run -o out {flags} ./host catalog")).ok();
        let profile = saved(&desk, "out");
        assert_eq!(blocks(&profile, "load_catalog", InuseSpace), 1);
        let mut frames = profile.samples().flat_map(|sample| sample.frames());
        assert_eq!(
            frames.any(|frame| frame.line.is_some()),
            has_lines,
            "{flags}"
        );
    }
}

#[test]
fn small_objects_are_estimated_at_the_rate_that_is_asked_for() {
    let desk = with_host();
    desk.run("run -o out --view heap --rate 64KiB ./host requests")
        .ok();
    let profile = saved(&desk, "out");
    assert_eq!(profile.info().sample_rate, 65536);
    for (column, truth) in [(InuseSpace, 102.4e6), (AllocSpace, 204.8e6)] {
        let total = profile.total()[column];
        assert!(
            (total.value - truth).abs() < 6.0 * total.standard_error(),
            "{total:?}"
        );
        assert!(total.standard_error() < 0.03 * truth);
    }
}

#[test]
fn one_address_answers_for_a_daemon_and_its_workers() {
    let desk = with_host();
    let steps = "catalog daemon worker worker worker pause";
    let by_variable = preloaded(
        &desk,
        &[("SERVE", "127.0.0.1:0"), ("LABELS", "zone=a")],
        steps,
    );
    let by_flag = desk.jeheap(&format!("run --serve 127.0.0.1:0 ./host {steps}"));
    for (command, labels) in [(by_variable, "pid process zone"), (by_flag, "pid process")] {
        let mut served = Served::start(command, 4);
        let input = served.child.stdin.take();
        assert!(served.child.wait().unwrap().success());
        served.child.stdin = input;
        let profile = served.profile("heap?focus=load_catalog|fill_session");
        assert_eq!(live(&profile), [1, 3]);
        assert_eq!(profile.label_keys().join(" "), labels);
        let rows = profile.top(InuseSpace, &[Key::Label("pid".to_owned())]);
        assert_eq!(rows.len(), 4);
        for row in rows {
            let process = PathBuf::from("/proc").join(row.keys[0].as_ref().unwrap());
            assert!(process.join("exe").read_link().unwrap().ends_with("host"));
        }
        assert_eq!(served.text("status").matches("process: ").count(), 4);
        assert!(served.text("metrics").contains("jemalloc_rss_bytes"));
        assert_eq!(served.text("cmdline"), "host");
        served.finish();
    }
}

#[test]
fn windows_follow_the_tree() {
    let desk = with_host();
    let steps = format!(
        "catalog pause {}",
        ["session session free pause"; 50].join(" ")
    );
    let mut served = Served::start(preloaded(&desk, &[("SERVE", "127.0.0.1:0")], &steps), 1);
    let routes = ["heap", "leaks", "churn"].map(|view| {
        let url = format!("{}/debug/pprof/{view}?seconds=2", served.address);
        desk.jeheap(&format!("collect {url} -o {view}"))
            .spawn()
            .unwrap()
    });
    let mut routes = Vec::from(routes);
    // The program has 50 rounds, so they are spread out, and some fall in each window.
    let mut last = Instant::now();
    eventually(|| {
        if last.elapsed() > Duration::from_millis(500) {
            served.resume();
            last = Instant::now();
        }
        routes.retain_mut(|route| route.try_wait().unwrap().is_none());
        routes.is_empty().then_some(())
    });
    for view in ["heap", "leaks", "churn"] {
        let [catalogs, sessions] = live(&saved(&desk, view));
        assert!(catalogs == 0 && sessions > 0, "{view}");
    }
    let churn = saved(&desk, "churn");
    assert!(blocks(&churn, "fill_session", AllocSpace) > live(&churn)[1]);
    served.finish();
}

#[test]
fn processes_that_follow_each_other_do_not_add_up() {
    let desk = with_host();
    desk.write(
        "script",
        "for i in 1 2 3 4 5 6 7 8; do ./host catalog; done",
    );
    for (command, peak) in [
        ("/bin/sh script", [1, 0]),
        ("./host short short short short short short", [0, 1]),
        ("./host many", [1, 1]),
        ("./host catalog exec session session", [0, 2]),
    ] {
        desk.run(&format!("run -o out {command}")).ok();
        assert_eq!(live(&saved(&desk, "out")), peak, "{command}");
    }
}

#[test]
fn the_program_cannot_tell() {
    let desk = with_host();
    let steps = "alone catalog reuse session exec session session seccomp catalog 5";
    desk.run(&format!("run -o out ./host {steps}")).exits(5, "");
    assert_eq!(live(&saved(&desk, "out")), [1, 2]);

    // With the variables alone, the file is complete when the program has exited.
    for (library, file) in [(AGENT, "ours"), (FRONT, "own")] {
        let mut command = preloaded(&desk, &[("OUTPUT", file)], steps);
        let output = command.env("LD_PRELOAD", library).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(5), &b""[..]));
        eventually(|| (live(&saved(&desk, file)) == [1, 2]).then_some(()));
        assert!(desk.read("data").is_empty());
    }

    preloaded(&desk, &[("OUTPUT", "killed")], "catalog kill")
        .status()
        .unwrap();
    eventually(|| (live(&saved(&desk, "killed")) == [1, 0]).then_some(()));
}

#[test]
fn a_process_lives_on_after_its_first_thread() {
    let desk = with_host();
    let command = preloaded(&desk, &[("SERVE", "127.0.0.1:0")], "catalog handover");
    let mut served = Served::start(command, 1);
    let status = format!("/proc/{}/status", served.child.id());
    eventually(|| std::fs::read_to_string(&status).unwrap().find("(zombie)"));
    assert_eq!(live(&served.profile("heap")), [1, 0]);
    served.resume();
    assert_eq!(live(&served.profile("heap")), [1, 1]);
    served.finish();
}

#[test]
fn a_library_is_not_blamed_for_another_that_had_its_address() {
    let desk = with_host();
    for name in ["first", "second"] {
        let source =
            format!("#include <stdlib.h>\nvoid *{name}_leak(size_t n) {{ return malloc(n); }}");
        compile(
            &desk,
            &source,
            &format!("{name}.so"),
            &["-shared", "-fPIC", "-Wl,--build-id"],
        );
    }
    desk.run("run -o out ./host first second first").ok();
    let leaks =
        ["first_leak", "second_leak"].map(|name| blocks(&saved(&desk, "out"), name, InuseSpace));
    assert_eq!(leaks, [2, 1]);
}

#[test]
fn signals_and_streams_pass_through() {
    let desk = with_host();
    let run = desk.pipe("run /bin/cat", b"some\0bytes").ok();
    assert_eq!(run.bytes, b"some\0bytes");

    desk.write("token", "\u{feff}sesame\r\n");
    let command = desk.jeheap("run --serve 127.0.0.1:0 --token-file token ./host catalog pause");
    let mut served = Served::start(command, 1);
    assert_eq!(served.ask("heap", "").0, "401");
    assert_eq!(
        served.ask("heap", "Authorization: Bearer sesame\r\n").0,
        "200"
    );
    desk.shell(&format!("kill -TERM {}", served.child.id()))
        .ok();
    let status = eventually(|| served.child.try_wait().unwrap());
    assert_eq!(status.code(), Some(143));
    assert!(served.finish().contains("load_catalog"));
}

#[test]
fn a_signal_to_the_process_group_arrives_once() {
    let desk = with_host();
    let mut command = desk.jeheap("run --serve 127.0.0.1:0 ./host count");
    command.process_group(0);
    let mut served = Served::start(command, 1);
    let pid = served.child.id();
    desk.shell(&format!("kill -40 -{pid} && kill -41 {pid}"))
        .ok();
    assert_eq!(served.child.wait().unwrap().code(), Some(1));
}

#[test]
fn a_program_that_could_not_survive_joining_runs_unseen_and_the_profile_says_so() {
    let desk = with_host();
    desk.write("limited", "ulimit -f 1000; ./host catalog pause; :");
    for command in ["./host no-sockets exec catalog pause", "/bin/sh limited"] {
        let command = desk.jeheap(&format!("run --serve 127.0.0.1:0 {command}"));
        let served = Served::start(command, 1);
        eventually(|| served.text("status").contains("is not seen").then_some(()));
        assert_eq!(live(&served.profile("heap")), [0, 0]);
        assert!(served.finish().contains("is not seen"));
    }
}

#[test]
fn what_cannot_work_is_said_before_anything_runs() {
    let desk = with_host();
    let own = "void *malloc(unsigned long n) { static char heap[4096]; return heap; }\nint main(void) { return 9; }";
    compile(&desk, own, "own", &["-rdynamic", "-fno-builtin"]);
    compile(
        &desk,
        "void _start(void) { for (;;); }",
        "static",
        &["-static", "-nostdlib"],
    );
    desk.write("script", "#!./static\n");
    let executable = std::fs::Permissions::from_mode(0o755);
    std::fs::set_permissions(desk.path().join("script"), executable).unwrap();
    for (arguments, code, cause) in [
        ("./own", 1, "allocator of its own"),
        ("./static", 1, "linked statically"),
        ("./script", 1, "./static: it is linked statically"),
        ("missing", 127, "no such command"),
        ("./source.c", 126, "cannot run"),
        (
            "--rate 1000 ./host",
            2,
            "--rate: a sample rate must be a power of two",
        ),
        ("--serve 6060 ./host", 2, "like 127.0.0.1:6060"),
        ("--serve 0.0.0.0:0 ./host", 2, "give --token-file"),
        ("-o missing/out ./host", 2, "-o: cannot write"),
    ] {
        let run = desk
            .run(&format!("run {arguments} pause"))
            .exits(code, cause);
        assert!(run.out.is_empty());
    }
}

#[test]
fn a_bad_variable_costs_one_line() {
    let desk = with_host();
    for (name, value) in [
        ("RATE", "often"),
        ("SERVE", "here"),
        ("LABELS", "a"),
        ("VIEW", "cpu"),
        ("PUSH", "ftp://x"),
    ] {
        let output = preloaded(&desk, &[(name, value)], "exec alone 4")
            .output()
            .unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), errors.lines().count()),
            (Some(4), 1),
            "{errors}"
        );
        assert!(
            errors.contains(&format!("JEMALLOC_PROF_{name}")),
            "{errors}"
        );
    }
}

#[test]
fn the_c_functions_give_labels_frames_and_profiles() {
    let desk = with_host();
    // With both, the one whose jemalloc is the allocator does the work.
    for libraries in [
        AGENT,
        FRONT,
        &format!("{FRONT}:{AGENT}"),
        &format!("{AGENT}:{FRONT}"),
    ] {
        let mut command = preloaded(&desk, &[("OUTPUT", "tree.pb.gz")], "api pause");
        command.env("LD_PRELOAD", libraries);
        let served = Served::start(command, 1);
        let own = served.profile("heap");
        served.finish();
        for profile in [own, saved(&desk, "own.pb.gz"), saved(&desk, "tree.pb.gz")] {
            let mut samples = profile.samples();
            let sample = samples
                .find(|sample| sample.label("tenant") == Some("acme"))
                .unwrap();
            let frames: Vec<_> = sample.frames().take(3).map(|frame| frame.name()).collect();
            assert_eq!(frames, ["fill_session", "GET /cart", "use_api"]);
            assert_eq!(live(&profile), [0, 1], "{libraries}");
        }
    }
}
