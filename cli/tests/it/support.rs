use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jemalloc_profile::{Builder, Counts, Estimate, Info, NAMED_FRAMES, Profile};
use serde_json::Value;

pub const MIB: f64 = 1048576.0;

/// Sites as their function, labels and MiB, all live and all called by `serve`.
pub type Site<'a> = (&'a str, &'a [(&'a str, &'a str)], f64);

pub fn profile(sites: &[Site]) -> Profile {
    let mut info = Info::default();
    info.sample_rate = 524288;
    let mut builder = Builder::new(info);
    let root = NAMED_FRAMES.start + 8;
    builder.named_frame(root, "serve", None, 0);
    for ((function, labels, mib), leaf) in sites.iter().zip((root + 16..).step_by(16)) {
        builder.named_frame(leaf, function, None, 0);
        let (stack, labels) = (
            builder.stack([leaf, root]),
            builder.labels(labels.iter().copied()),
        );
        let (objects, bytes) = (
            Estimate::exact(*mib),
            Estimate::new(mib * MIB, mib * MIB * 524288.0),
        );
        let samples = 2 * *mib as u64;
        builder.add(
            stack,
            labels,
            None,
            Counts::inuse(objects, bytes, samples) + Counts::alloc(objects, bytes, samples),
        );
    }
    builder.finish()
}

pub fn response(head: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len()).as_bytes(),
        body,
    ]
    .concat()
}

pub fn ok(sites: &[Site]) -> Vec<u8> {
    response("200 OK", &profile(sites).to_pprof())
}

pub struct Node {
    pub name: String,
    /// The head of each request so far.
    pub requests: Arc<Mutex<Vec<String>>>,
}

/// Answers its nth request with `answer(n)`, and then waits for the client to hang up.
pub fn node(mut answer: impl FnMut(usize) -> Vec<u8> + Send + 'static) -> Node {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let node = Node {
        name: listener.local_addr().unwrap().to_string(),
        requests: Arc::default(),
    };
    let requests = node.requests.clone();
    std::thread::spawn(move || {
        for (count, stream) in listener.incoming().enumerate() {
            let mut stream = stream.unwrap();
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            requests.lock().unwrap().push(head.join("\n"));
            if stream.write_all(&answer(count)).is_ok() {
                let _ = stream.read(&mut [0]);
            }
        }
    });
    node
}

pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(started.elapsed().as_secs() < 120, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub struct Run {
    pub code: i32,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(-1),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8_lossy(&output.stderr).into_owned(),
            bytes: output.stdout,
        }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32, message: &str) -> Self {
        assert!(
            self.code == code && self.err.contains(message),
            "exit {}: {}{}",
            self.code,
            self.err,
            self.out
        );
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, "")
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    /// The table without its comments and its padding.
    pub fn rows(&self) -> Vec<String> {
        let rows = self.out.lines().filter(|line| !line.starts_with('#'));
        rows.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect()
    }
}

/// A directory to run the command in.
pub struct Desk(tempfile::TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path().join(name)).unwrap()
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.pipe(arguments, &[])
    }

    pub fn pipe(&self, arguments: &str, input: &[u8]) -> Run {
        let mut child = self
            .jeheap(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap().into()
    }

    pub fn jeheap(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_jeheap"));
        command
            .args(arguments.split_whitespace())
            .current_dir(self.path())
            .env_clear();
        command
    }

    /// Runs a script, in which `$JEHEAP` is the command, up to its first failure.
    pub fn shell(&self, script: &str) -> Run {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(self.path())
            .env("JEHEAP", env!("CARGO_BIN_EXE_jeheap"))
            .env_remove("DEBUGINFOD_URLS")
            .output();
        output.unwrap().into()
    }

    /// Leaves the program `app`, and in `app.heap` the dump that stock jemalloc wrote at its exit.
    pub fn with_stock_dump(compiler: &str, source: &str, text: &str, arguments: &str) -> Self {
        let desk = Self::new();
        desk.write(source, text);
        let script = format!(
            "{compiler} {source} -o app
             MALLOC_CONF=prof:true,prof_final:true,lg_prof_sample:10 LD_PRELOAD=libjemalloc.so.2 ./app {arguments}
             mv jeprof.*.heap app.heap"
        );
        desk.shell(&script).ok();
        desk
    }
}
