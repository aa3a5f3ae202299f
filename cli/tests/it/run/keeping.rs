//! Whatever ends a run, its file is there, and is true or marked.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use jemalloc_profile::Column::InuseSpace;
use jemalloc_profile::Profile;

use super::host::{AGENT, FRONT, Served, blocks, compile, live, preloaded, saved, with_host};
use crate::support::{Desk, eventually};

fn names(desk: &Desk, start: &str) -> Vec<String> {
    let entries = fs::read_dir(desk.path()).unwrap();
    let mut names: Vec<_> = (entries.map(|it| it.unwrap().file_name().into_string().unwrap()))
        .filter(|name| name.starts_with(start))
        .collect();
    names.sort();
    names
}

#[test]
fn a_restart_keeps_the_last_run_beside_its_own() {
    let desk = with_host();
    desk.run("run -o out ./host catalog kill").exits(137, "");
    fs::set_permissions(desk.path().join("out"), PermissionsExt::from_mode(0o600)).unwrap();
    // These follow each other before the last collector has gone.
    for steps in ["session", "session session"] {
        let output = preloaded(&desk, &[("OUTPUT", "out")], steps)
            .output()
            .unwrap();
        assert!(output.status.success() && output.stderr.is_empty());
        assert!(!saved(&desk, "out").info().is_unfinished());
    }
    assert_eq!(names(&desk, "out"), ["out", "out.1", "out.2"]);
    for (name, truth) in [("out", [0, 2]), ("out.1", [0, 1]), ("out.2", [1, 0])] {
        assert_eq!(live(&saved(&desk, name)), truth, "{name}");
        let mode = desk
            .path()
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode();
        assert_eq!(mode & 0o777, 0o600, "{name}");
    }
}

#[test]
fn a_run_that_never_begins_touches_nothing() {
    let desk = with_host();
    desk.write("out", "the last run");
    desk.shell("printf '#!/absent\\n' >script; chmod +x script")
        .ok();
    assert_ne!(desk.run("run -o out ./script").code, 0);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    desk.run(&format!("run -o out --serve {address} ./host"))
        .exits(2, "--serve");
    let variables = [("OUTPUT", "out"), ("SERVE", &address)];
    assert!(
        preloaded(&desk, &variables, "0")
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(names(&desk, "out"), ["out"]);
    assert_eq!(desk.read("out"), b"the last run");
}

#[test]
fn each_format_is_kept_up_to_date_and_says_whether_it_is_complete() {
    let desk = with_host();
    for (name, sign, mark) in [
        ("out.html", "<!doctype html>", "all that it did later"),
        ("out.svg", "<svg", "unfinished"),
        ("out.json", "{\"info\"", "\"unfinished\":true"),
        ("out.folded", ";load_catalog", "[unfinished]"),
        ("out.heap", "--- symbol", "unfinished"),
    ] {
        let command = format!("run -o {name} --serve 127.0.0.1:0 ./host catalog pause");
        let served = Served::start(desk.jeheap(&command), 1);
        let text = || fs::read_to_string(desk.path().join(name)).ok();
        let early = eventually(|| text().filter(|text| text.contains("load_catalog")));
        assert!(early.contains(sign) && early.contains(mark), "{name}");
        served.finish();
        let last = text().unwrap();
        assert!(
            last.contains(sign) && last.contains("load_catalog"),
            "{name}"
        );
        assert!(!last.contains(mark), "{name}");
        assert_eq!(names(&desk, name), [name]);
    }
}

#[test]
fn a_file_that_cannot_be_finished_fails_the_run_and_passes_no_check() {
    let desk = with_host();
    let script = r#"mkdir disk
        $JEHEAP run -o disk/out sh -c 'until [ -e disk/out ]; do sleep 0.01; done
            mv disk gone; exec ./host catalog'"#;
    let run = desk.shell(script).exits(1, "cannot save the profile");
    assert!(run.err.contains("\nload_catalog"), "{}", run.err);
    assert_eq!(desk.run("check gone/out --max 10MiB").code, 3);
}

/// The processes whose environment has this entry.
fn marked(entry: &str) -> Vec<libc::pid_t> {
    let pids = fs::read_dir("/proc").unwrap().flatten();
    let pids = pids.filter_map(|it| it.file_name().to_str()?.parse().ok());
    let has_it = |pid: &libc::pid_t| {
        let all = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        all.split(|&byte| byte == 0)
            .any(|it| it == entry.as_bytes())
    };
    pids.filter(has_it).collect()
}

/// Kills one of a run's processes, or all, at a random moment. Returns whether the file is complete.
fn kill_a_run(desk: &Desk, seed: u64) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let (folder, before) = (desk.path().join(seed.to_string()), b"the last run");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("out"), before).unwrap();
    let mut command = match random.usize(..4) {
        0 => desk.jeheap("run -o out ../stairs"),
        1 => desk.jeheap("run -o out --allocator jemalloc ../stairs"),
        choice => {
            let mut command = Command::new(desk.path().join("stairs"));
            command
                .env_clear()
                .env("LD_PRELOAD", [FRONT, AGENT][choice - 2]);
            command.env("JEMALLOC_PROF_OUTPUT", "out");
            command
        }
    };
    command.current_dir(&folder).env("RUN", &folder);
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    // Most files are made at the start and at the end.
    let moments = [0..30_000, 0..900_000, 630_000..760_000];
    let moments = random.choice(moments).unwrap();
    std::thread::sleep(Duration::from_micros(random.u64(moments)));
    let mark = format!("RUN={}", folder.display());
    let mut victims = marked(&mark);
    if random.usize(..3) > 0 {
        victims = random.choice(victims).into_iter().collect();
    }
    for pid in victims {
        // SAFETY: the call only signals a process of this run.
        unsafe { libc::kill(pid, libc::SIGKILL) };
    }
    let said = child.wait_with_output().unwrap().stdout;
    eventually(|| marked(&mark).is_empty().then_some(()));

    let [most, least] = [b'<', b'>'].map(|sign| said.iter().filter(|&&it| it == sign).count());
    let files = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
    let (old, new): (Vec<_>, Vec<_>) = files.partition(|it| fs::read(it).unwrap() == before);
    assert_eq!(old.len(), 1, "seed {seed}: the last run's file is lost");
    let mut is_complete = false;
    for path in new {
        let profile = Profile::parse(&fs::read(&path).unwrap());
        let profile = profile.unwrap_or_else(|error| panic!("seed {seed}, {path:?}: {error}"));
        let found = blocks(&profile, "climb", InuseSpace);
        let is_marked = profile.info().is_unfinished();
        assert!(
            found <= most && (is_marked || found >= least),
            "seed {seed}: {found} of {least}"
        );
        is_complete |= !is_marked;
    }
    is_complete
}

/// `KILLS` sets how many runs there are.
#[test]
fn after_any_kill_each_file_opens_and_is_true_or_marked() {
    const THREADS: u64 = 4;
    let desk = Desk::new();
    compile(&desk, include_str!("../../data/stairs.c"), "stairs", &[]);
    let runs: u64 = std::env::var("KILLS").map_or(40, |it| it.parse().unwrap());
    let complete: usize = std::thread::scope(|scope| {
        let desk = &desk;
        let seeds = |first| (first..runs).step_by(THREADS as usize);
        let share =
            |first| scope.spawn(move || seeds(first).filter(|&it| kill_a_run(desk, it)).count());
        let shares: Vec<_> = (0..THREADS).map(share).collect();
        shares.into_iter().map(|it| it.join().unwrap()).sum()
    });
    println!("{complete} of {runs} runs left a complete file");
    assert!(complete > 0 && complete < runs as usize);
}
