//! Time and peak memory to collect 1, 20 and 200 nodes on loopback, beside `go tool pprof`.
//!
//! `cargo bench -p jeheap --bench fleet`; needs GNU time and Go.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use jemalloc_profile::{Builder, Column, Counts, Estimate, Info, Mapping, Profile};

/// About what 1 GiB of live memory gives at the default rate, if every sample has its own stack.
const STACKS: usize = 2000;
const FRAMES: usize = 36;
const BYTES_PER_STACK: f64 = 524288.0;

/// Every node runs the same program, at an address of its own.
fn profile(node: u64) -> Vec<u8> {
    let base = 0x5500_0000_0000 + (node << 28);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut builder = Builder::new(Info::default());
    builder.mapping(Mapping::new(
        base,
        base + (1 << 24),
        0,
        b"[service]",
        &[1, 2, 3, 4],
    ));
    for _ in 0..STACKS {
        let stack = builder.stack((0..FRAMES).map(|_| base + 16 * rng.u64(1..5000)));
        let bytes = Estimate::new(BYTES_PER_STACK, BYTES_PER_STACK * BYTES_PER_STACK);
        builder.add(
            stack,
            Default::default(),
            None,
            Counts::inuse(Estimate::new(128.0, 16384.0), bytes, 1),
        );
    }
    builder.finish().to_pprof()
}

fn serve(body: Vec<u8>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/debug/pprof/heap", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .find(String::is_empty);
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

/// Seconds and MiB of a command that merges `urls` into the file `merged`.
fn measure(command: &[&str], urls: &[String]) -> (f64, f64) {
    let directory = tempfile::tempdir().unwrap();
    let mut time = Command::new("time");
    time.args(["-o", "cost", "-f", "%e %M"])
        .args(command)
        .args(urls);
    let output = time
        .current_dir(&directory)
        .env("PPROF_TMPDIR", directory.path())
        .output()
        .expect("GNU time runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let read = |name| std::fs::read(directory.path().join(name)).unwrap();
    let total = Profile::parse(&read("merged")).unwrap().total()[Column::InuseSpace].value;
    assert_eq!(total, (urls.len() * STACKS) as f64 * BYTES_PER_STACK);
    let cost: Vec<f64> = String::from_utf8_lossy(&read("cost"))
        .split_whitespace()
        .map(|word| word.parse().unwrap())
        .collect();
    (cost[0], cost[1] / 1024.0)
}

fn main() {
    let urls: Vec<_> = (0..200).map(|node| serve(profile(node))).collect();
    println!("{STACKS} stacks of {FRAMES} frames on each node; only jeheap keeps the nodes apart");
    for nodes in [1, 20, 200] {
        let ours = measure(
            &[env!("CARGO_BIN_EXE_jeheap"), "collect", "-o", "merged"],
            &urls[..nodes],
        );
        let go = measure(
            &[
                "go",
                "tool",
                "pprof",
                "-symbolize=none",
                "-proto",
                "-output=merged",
            ],
            &urls[..nodes],
        );
        println!(
            "{nodes:3} nodes: jeheap {:5.2} s {:4.0} MiB; go tool pprof {:5.2} s {:4.0} MiB; {:.1} times the memory",
            ours.0,
            ours.1,
            go.0,
            go.1,
            go.1 / ours.1
        );
    }
}
