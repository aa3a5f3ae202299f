//! What 200 clients cost a node in memory and latency, and what a watcher's capture costs.
//!
//! `cargo run --release -p demo --example crowd` takes about 25 s, all on loopback. The node is a
//! child process, so that the clients' memory is not counted. `-- STACKS` sets the profile's size.

use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use jemalloc_prof::Frame;
use jemalloc_prof::watch::Watcher;

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const CLIENTS: usize = 200;
const PHASE: Duration = Duration::from_secs(5);
const ROUTES: [&str; 9] = [
    "pprof/heap",
    "pprof/allocs",
    "pprof/peak",
    "pprof/leaks",
    "pprof/heap?seconds=1",
    "pprof/metrics",
    "pprof/why?format=viewer",
    "pprof/fragmentation?format=viewer",
    "jemalloc/pprof/heap",
];

fn rss_mib() -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("this needs Linux");
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    let kib = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<f64>().ok());
    kib.expect("the status has VmRSS") / 1024.0
}

/// Runs `work`, and gives the highest resident set meanwhile, looking every millisecond.
fn highest_rss<T: Send>(work: impl FnOnce() -> T + Send) -> (T, f64) {
    thread::scope(|scope| {
        let (work, mut highest) = (scope.spawn(work), 0f64);
        while !work.is_finished() {
            highest = highest.max(rss_mib());
            thread::sleep(Duration::from_millis(1));
        }
        (work.join().unwrap(), highest.max(rss_mib()))
    })
}

/// The application: a request each millisecond, which allocates 1 MiB and so is sampled twice.
/// Its time counts from when it should have woken, so waiting for a core is included.
fn requests() -> Vec<Duration> {
    let (started, pause, mut times) = (Instant::now(), Duration::from_millis(1), Vec::new());
    while started.elapsed() < PHASE {
        let due = Instant::now() + pause;
        thread::sleep(pause);
        for _ in 0..1024 {
            drop(black_box(vec![1u8; 1024]));
        }
        times.push(due.elapsed());
    }
    times.sort();
    times
}

/// Allocates under a stack of `depth` named frames that spell `number`. The block is large, so
/// that it is nearly always sampled, and is never touched, so that it takes no memory.
fn allocate(frames: &[Frame], number: usize, depth: usize) -> Vec<u8> {
    match depth {
        0 => black_box(Vec::with_capacity(1 << 20)),
        _ => frames[number % 8].scope(|| allocate(frames, number / 8, depth - 1)),
    }
}

fn node(stacks: usize) -> Result<()> {
    let frames: Vec<_> = (0..8).map(|n| Frame::new(&format!("step {n}"))).collect();
    let heap: Vec<_> = (0..stacks).map(|n| allocate(&frames, n, 8)).collect();
    let before = rss_mib();
    let (sender, captured) = std::sync::mpsc::channel();
    let watcher = Watcher::new().at_bytes(1);
    let watcher = watcher.to_callback(move |capture| sender.send(capture.pprof().len()).unwrap());
    let started = Instant::now();
    let (size, highest) = highest_rss(move || (watcher.start().unwrap(), captured.recv()).1);
    eprintln!(
        "{} stacks. A watcher's capture: {} KiB, in {:.0?}, with {:.1} MiB more resident\n",
        jemalloc_prof::status().stacks,
        size? >> 10,
        started.elapsed(),
        highest - before
    );
    let address = jemalloc_prof::serve("127.0.0.1:0")?.local_addr();
    eprintln!("phase            median       p99     worst   most resident");
    let before = rss_mib();
    let phase = |name| {
        let (times, highest) = highest_rss(requests);
        let [median, p99, worst] = [50, 99, 100].map(|at| times[(times.len() - 1) * at / 100]);
        let grown = highest - before;
        eprintln!("{name:<13} {median:>9.0?} {p99:>9.0?} {worst:>9.0?}   {grown:>+9.1} MiB");
    };
    phase("no clients");
    println!("{address}");
    ["0-5 s", "5-10 s", "10-15 s"].into_iter().for_each(phase);
    black_box(heap);
    Ok(())
}

/// Asks once. Half of the clients read the answer, a quarter never do, and a quarter hang up in it.
fn visit(node: SocketAddr, client: usize, round: usize) -> io::Result<Option<bool>> {
    let mut stream = TcpStream::connect(node)?;
    stream.set_read_timeout(Some(PHASE * 4))?;
    let route = ROUTES[(client + round) % ROUTES.len()];
    let request = format!("GET /debug/{route} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    if client.is_multiple_of(4) {
        thread::sleep(PHASE * 4);
        return Ok(None);
    }
    let mut status = [0; 12];
    stream.read_exact(&mut status)?;
    if client % 4 == 1 {
        return Ok(None);
    }
    io::copy(&mut stream, &mut io::sink())?;
    Ok(Some(status.ends_with(b"200")))
}

fn main() -> Result<()> {
    let stacks = env::args().nth(1).map_or(Ok(10_000), |text| text.parse())?;
    if env::args().nth(2).is_some() {
        return node(stacks);
    }
    let mut child = Command::new(env::current_exe()?)
        .args([&stacks.to_string(), "node"])
        .stdout(Stdio::piped())
        .spawn()?;
    let mut address = String::new();
    BufReader::new(child.stdout.take().ok_or("no pipe")?).read_line(&mut address)?;
    let address: SocketAddr = address.trim().parse()?;

    static REFUSED_AND_SERVED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
    for client in 0..CLIENTS {
        thread::spawn(move || {
            // They end with the node, whose port may then become another's.
            for round in 0.. {
                match visit(address, client, round) {
                    Ok(Some(ok)) => REFUSED_AND_SERVED[usize::from(ok)].fetch_add(1, Relaxed),
                    Ok(None) => 0,
                    Err(_) => return,
                };
                thread::sleep(Duration::from_millis(100));
            }
        });
    }
    if !child.wait()?.success() {
        return Err("the node failed".into());
    }
    let [refused, served] = REFUSED_AND_SERVED.each_ref().map(|n| n.load(Relaxed));
    println!("\n{CLIENTS} clients: {served} answers read in full, and {refused} refusals");
    Ok(())
}
