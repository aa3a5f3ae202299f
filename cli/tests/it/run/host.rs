//! Starts a C program under the agent, and asks it for profiles.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};

use jemalloc_profile::Column::InuseSpace;
use jemalloc_profile::{Column, Profile};

use crate::support::{Desk, eventually};

const BLOCK: f64 = (32 << 20) as f64;
pub const AGENT: &str = concat!(env!("OUT_DIR"), "/libjemalloc_prof.so");
pub const FRONT: &str = concat!(env!("OUT_DIR"), "/libjeheap.so");

pub fn compile(desk: &Desk, source: &str, output: &str, flags: &[&str]) {
    desk.write("source.c", source);
    let mut cc = Command::new(std::env::var("CC").unwrap_or("cc".to_owned()));
    cc.args(["-g", "source.c", "-o", output]).args(flags);
    assert!(cc.current_dir(desk.path()).status().unwrap().success());
}

pub fn with_host() -> Desk {
    let desk = Desk::new();
    compile(
        &desk,
        include_str!("../../data/host.c"),
        "host",
        &["-ldl", "-pthread"],
    );
    desk
}

pub fn saved(desk: &Desk, name: &str) -> Profile {
    Profile::parse(&desk.read(name)).unwrap()
}

/// How many blocks a function has in a column.
pub fn blocks(profile: &Profile, function: &str, column: Column) -> usize {
    let mut profile = profile.clone();
    profile.focus(|name| name == function);
    (profile.total()[column].value / BLOCK).round() as usize
}

pub fn live(profile: &Profile) -> [usize; 2] {
    ["load_catalog", "fill_session"].map(|function| blocks(profile, function, InuseSpace))
}

/// A program that is running, and serves.
pub struct Served {
    pub child: Child,
    pub output: BufReader<ChildStdout>,
    pub address: String,
}

pub fn preloaded(desk: &Desk, variables: &[(&str, &str)], steps: &str) -> Command {
    let mut command = Command::new("./host");
    command
        .args(steps.split(' '))
        .current_dir(desk.path())
        .env_clear()
        .env("LD_PRELOAD", AGENT);
    command.envs(
        variables
            .iter()
            .map(|(name, value)| (format!("JEMALLOC_PROF_{name}"), value)),
    );
    command
}

impl Served {
    /// Returns once `pauses` of its processes have paused.
    pub fn start(mut command: Command, pauses: usize) -> Self {
        let piped = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let address = line.split('/').nth(2).expect(&line).to_owned();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut served = Self {
            child,
            output,
            address,
        };
        (0..pauses).for_each(|_| served.wait_for_pause());
        served
    }

    pub fn wait_for_pause(&mut self) {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line, "ready\n");
    }

    pub fn resume(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.wait_for_pause();
    }

    pub fn ask(&self, route: &str, header: &str) -> (String, Vec<u8>) {
        self.request("GET", route, header)
    }

    /// Marks the heap as the viewer does, and returns the mark's id.
    pub fn mark(&self) -> String {
        let id = self
            .request("POST", "mark", "X-Viewer: 1\r\nContent-Length: 0\r\n")
            .1;
        String::from_utf8(id).unwrap().trim().to_owned()
    }

    fn request(&self, method: &str, route: &str, header: &str) -> (String, Vec<u8>) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), Vec::new());
        write!(
            stream,
            "{method} /debug/pprof/{route} HTTP/1.0\r\n{header}\r\n"
        )
        .unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let body = answer
            .windows(4)
            .position(|end| end == b"\r\n\r\n")
            .unwrap()
            + 4;
        (
            String::from_utf8_lossy(&answer[9..12]).into(),
            answer.split_off(body),
        )
    }

    pub fn text(&self, route: &str) -> String {
        String::from_utf8(self.ask(route, "").1).unwrap()
    }

    pub fn profile(&self, route: &str) -> Profile {
        Profile::parse(&self.ask(route, "").1).unwrap()
    }

    /// Lets every process go on to its end, and waits until the collector has gone too.
    pub fn finish(mut self) -> String {
        drop(self.child.stdin.take());
        let errors = self.child.wait_with_output().unwrap().stderr;
        eventually(|| TcpStream::connect(&self.address).err());
        String::from_utf8(errors).unwrap()
    }
}
