//! Under a cap on its memory, jeheap refuses input that expands or lies, and reads the rest.

use std::io::Write;
use std::net::TcpListener;

use flate2::{Compression, write::GzEncoder};

use crate::support::*;

fn capped(desk: &Desk, arguments: &str) -> Run {
    desk.shell(&format!(r#"ulimit -v 2000000; exec "$JEHEAP" {arguments}"#))
}

/// Gzip of `head`, and then of `pair` over and over for 24 MiB.
fn bomb(head: &[u8], pair: [u8; 2]) -> Vec<u8> {
    let gzip = |bytes: &[u8]| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    [gzip(head), gzip(&pair.repeat(1 << 19)).repeat(24)].concat()
}

#[test]
fn small_files_that_expand_are_refused_by_a_named_limit() {
    let desk = Desk::new();
    desk.write("strings", bomb(b"", [0x32, 0]));
    // The key of a sample, and a length of 24 MiB.
    desk.write("sample", bomb(&[0x12, 0x80, 0x80, 0x80, 12], [8, 1]));
    capped(&desk, "top strings").exits(1, "limit of 536870912 bytes of tables");
    capped(&desk, "top sample").exits(1, "limit of 1048576 bytes in one pprof entry");
}

#[test]
fn a_long_name_in_many_stacks_is_not_spelled_out() {
    let desk = Desk::new();
    let (name, stack) = ("f".repeat(500_000), " 0x10".repeat(10_000));
    desk.write(
        "long",
        format!("--- symbol\n0x10 {name}\n---\nheap_v2/1\n@{stack}\n t*: 1: 64 [0: 0]\n"),
    );
    for command in ["convert --to folded", "convert --json", "flamegraph --json"] {
        capped(&desk, &format!("{command} long")).exits(1, "limit of 4 GiB");
    }
    capped(&desk, "top long").ok();
    capped(&desk, "flamegraph long -o long.svg").ok();
}

/// Claims 256 MiB, and hangs up after sending this many.
fn liar(mib: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        std::io::Read::read(&mut stream, &mut [0; 4096])?;
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
            256 << 20
        )?;
        let zeros = vec![0; 1 << 20];
        (0..mib).try_for_each(|_| stream.write_all(&zeros))
    });
    name
}

#[test]
fn many_huge_nodes_at_once_do_not_cost_the_good_one() {
    for mib in [0, 150] {
        let liars: Vec<_> = (0..16).map(|_| liar(mib)).collect();
        let good = node(|_| ok(&[("load", &[], 32.0)])).name;
        let arguments = format!("top --json --timeout 10m {} {good}", liars.join(" "));
        let report = capped(&Desk::new(), &arguments)
            .exits(3, "leaves out")
            .json();
        assert_eq!(report["total"]["value"], 32 << 20);
        assert_eq!(report["failed"].as_array().unwrap().len(), 16);
    }
}
