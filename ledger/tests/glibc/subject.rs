//! Runs `heaps.c`, whose comments explain the commands.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Mutex;

pub const MIB: u64 = 1 << 20;

/// What the program says of itself. Only `tell` fills in the first three, from `mallinfo2`.
#[derive(Clone, Copy, Debug)]
#[allow(dead_code, reason = "two crates' tests share this file")]
pub struct Told {
    pub in_use: u64,
    pub free: u64,
    pub fast: u64,
    /// Where its records of objects are, and how many there are.
    pub records: u64,
    pub count: u64,
}

pub struct Subject {
    pub child: Child,
    answers: BufReader<ChildStdout>,
}

/// Builds the program, once for each set of flags. `HEAPS_FLAGS` has more, to link another glibc.
fn built(flags: &str) -> PathBuf {
    static BUILT: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let program = folder.join(format!("heaps-{}{flags}", env!("CARGO_PKG_NAME")));
    let mut built = BUILT.lock().unwrap();
    if !built.contains(&program) {
        // Under nextest, other processes build it too.
        let own = program.with_extension(std::process::id().to_string());
        let more = std::env::var("HEAPS_FLAGS").unwrap_or_default();
        let mut compiler = Command::new("cc")
            .args("-O1 -fno-builtin -Wall -Wextra -Werror -pthread -xc - -xnone -o".split(' '))
            .arg(&own)
            .args(flags.split_whitespace().chain(more.split_whitespace()))
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let source = include_bytes!("heaps.c");
        compiler.stdin.take().unwrap().write_all(source).unwrap();
        assert!(compiler.wait().unwrap().success());
        std::fs::rename(own, &program).unwrap();
        built.push(program.clone());
    }
    program
}

impl Subject {
    /// The program after these commands, which semicolons separate.
    pub fn after(commands: &str) -> Self {
        Self::start("", &[], commands)
    }

    /// As [`after`](Self::after), with the compiler's flags and an environment.
    pub fn start(flags: &str, environment: &[(&str, &str)], commands: &str) -> Self {
        let mut child = Command::new(built(flags))
            .envs(environment.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut subject = Self { child, answers };
        subject.run(commands);
        subject
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a command that may get no answer.
    pub fn send(&mut self, command: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(format!("{command}\n").as_bytes()).unwrap();
    }

    /// The next line that it prints, or nothing if it has ended.
    pub fn answer(&mut self) -> String {
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        line
    }

    /// Returns the answer to the last command.
    pub fn run(&mut self, commands: &str) -> Told {
        let mut line = String::new();
        for command in commands.split(';') {
            self.send(command.trim());
            line = self.answer();
        }
        let mut numbers = line.split_whitespace().map(|it| it.parse().unwrap());
        let mut next = || numbers.next().expect("the program has died");
        Told {
            in_use: next(),
            free: next(),
            fast: next(),
            records: next(),
            count: next(),
        }
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
