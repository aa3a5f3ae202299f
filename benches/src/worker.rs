//! Talking to a worker process.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::build::{Program, scratch};

pub struct Worker {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Worker {
    /// `conf` is jemalloc's configuration.
    pub fn start(program: &Program, conf: &str) -> Self {
        Self::spawn(Command::new(&program.0), conf)
    }

    /// Runs `program` with these variables, in place of a jemalloc's configuration.
    pub fn with_env(program: &Program, variables: &[(&str, &str)]) -> Self {
        let mut command = Command::new(&program.0);
        command.envs(variables.iter().copied());
        Self::spawn(command, "")
    }

    pub fn under_heaptrack(program: &Program) -> Self {
        let mut command = Command::new("heaptrack");
        // With a display, some versions end by opening their viewer.
        command.env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
        command.arg("--output");
        command.arg(scratch().join("heaptrack")).arg(&program.0);
        Self::spawn(command, "")
    }

    fn spawn(mut command: Command, conf: &str) -> Self {
        command.env(
            "_RJEM_MALLOC_CONF",
            format!("abort_conf:true,{conf}").trim_end_matches(','),
        );
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!(
                "cannot run {:?}: {error}; is it installed?",
                command.get_program()
            )
        });
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        let mut worker = Self { child, output };
        // Its start-up must not count as a first iteration, from which criterion plans the rest.
        worker.ask("peak-rss");
        worker
    }

    /// Sends a command, and returns the numbers in the answer.
    pub fn ask(&mut self, command: &str) -> Vec<f64> {
        let input = self.child.stdin.as_mut().expect("it is piped");
        writeln!(input, "{command}").expect("the worker runs");
        // Tools that wrap a worker print lines of their own.
        for line in (&mut self.output).lines() {
            if let Some(answer) = line.expect("text").strip_prefix("= ") {
                let number = |word: &str| word.parse().expect("a number");
                return answer.split(' ').map(number).collect();
            }
        }
        panic!("the worker ended at `{command}`");
    }

    pub(crate) fn has_loaded(&self, library: &str) -> bool {
        let maps = std::fs::read_to_string(format!("/proc/{}/maps", self.child.id()));
        maps.is_ok_and(|maps| maps.contains(library))
    }

    /// Adds `count` live stacks, of one object each.
    pub fn fill(&mut self, count: u64) {
        self.ask(&format!("fill {count}"));
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        std::io::copy(&mut self.output, &mut std::io::sink()).ok();
        self.child.wait().ok();
    }
}

/// The instructions that callgrind counts in the measured parts of some commands.
pub fn instructions(program: &Program, conf: &str, commands: &[&str]) -> f64 {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let file = scratch().join(format!("callgrind.{}", RUNS.fetch_add(1, Relaxed)));

    let mut command = Command::new("valgrind");
    command.args([
        "--tool=callgrind",
        "--quiet",
        "--toggle-collect=worker::measured*",
    ]);
    command.arg(format!("--callgrind-out-file={}", file.display()));
    command.arg(&program.0);
    let mut worker = Worker::spawn(command, conf);
    for command in commands {
        worker.ask(command);
    }
    drop(worker);

    let counts = std::fs::read_to_string(&file).expect("callgrind's output");
    let total = counts
        .lines()
        .find_map(|line| line.strip_prefix("totals: "));
    let total = total.and_then(|total| total.parse().ok()).expect("a total");
    assert!(total > 0.0, "callgrind never entered worker::measured");
    total
}
