//! Uploads, against a collector that checks Pyroscope's published rules.

#![cfg(feature = "push")]

mod common;
mod wire;

use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use common::{MIB, isolated, under};
use jemalloc_prof::Column::{AllocSpace, InuseSpace};
use jemalloc_prof::push::{Endpoint, Pyroscope};
use jemalloc_prof::{Column, Frame, Profile};
use wire::{Collector, Message, PATIENCE, eventually};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

const BLOCK: usize = 32 * MIB;

#[inline(never)]
fn take_block() -> Vec<u8> {
    black_box(Vec::with_capacity(BLOCK))
}

fn pusher(endpoint: Endpoint) -> Pyroscope {
    Pyroscope::new(endpoint.timeout(PATIENCE), "shop").every(Duration::from_millis(10))
}

/// The profile, if Pyroscope would keep all of it.
fn accepted(request: &Message) -> Profile {
    let mut query = request.second_word().split(['?', '&']);
    assert!(request.head.starts_with("POST ") && query.next().unwrap().ends_with("/ingest"));
    let query: Vec<_> = query.filter_map(|pair| pair.split_once('=')).collect();
    assert!(query.contains(&("format", "pprof")));
    let time = |key| query.iter().find(|pair| pair.0 == key).unwrap().1.parse();
    let (from, until): (u64, u64) = (time("from").unwrap(), time("until").unwrap());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(now - 3600 < from && from <= until && until <= now + 600);

    // Four nodes at once fit in the burst that a tenant has.
    let profile = Profile::read_limited(&request.body[..], 2 * MIB / 4).unwrap();
    assert!(profile.samples().len() <= 16_000);
    for sample in profile.samples() {
        assert!(Column::ALL.iter().all(|&c| sample.counts()[c].value >= 0.0));
    }
    profile
}

/// The blocks that were allocated in the interval, and those that are live.
fn blocks(request: Message) -> [f64; 2] {
    let profile = accepted(&request);
    [AllocSpace, InuseSpace]
        .map(|c| (under(&profile, "take_block", c).value / BLOCK as f64).round())
}

#[test]
fn each_upload_has_its_own_interval_and_a_failure_loses_nothing() {
    isolated("", || {
        let collector = Collector::start();
        let mut held = vec![take_block()];
        let endpoint = Endpoint::new(&format!("{}/base/", collector.url)).unwrap();
        let endpoint = endpoint.basic_auth("me", "sesame").unwrap();
        let pusher = pusher(endpoint.header("X-Scope-OrgID", "7").unwrap());
        let worker = pusher.label("node", "a b&c").start().unwrap();

        let first = collector.answer_after(200, || held.extend([take_block(), take_block()]));
        let target = "/base/ingest?name=shop%7Bnode%3Da%20b%26c%7D&";
        assert!(first.second_word().starts_with(target), "{}", first.head);
        assert_eq!(first.header("authorization"), Some("Basic bWU6c2VzYW1l"));
        assert_eq!(first.header("x-scope-orgid"), Some("7"));
        assert_eq!(blocks(first), [0.0, 1.0]);
        assert_eq!(blocks(collector.answer(200)), [2.0, 3.0]);
        let quiet = collector.answer_after(200, || held = vec![take_block()]);
        assert_eq!(blocks(quiet), [0.0, 3.0]);

        // Three attempts at one upload, and one at the next, which is refused for good.
        let attempts = [500, 429, 503].map(|status| collector.answer(status).body);
        assert!(attempts[0] == attempts[1] && attempts[1] == attempts[2]);
        let refused = collector.answer_after(401, || assert_eq!(worker.failures(), 1));
        assert_ne!(refused.body, attempts[0]);
        let recovered = collector.answer_after(200, || {
            assert_eq!((worker.delivered(), worker.failures()), (3, 2));
            let error = worker.last_error().unwrap();
            assert!(error.contains("401 Unauthorized: reason; check"), "{error}");
        });
        assert_eq!(blocks(recovered), [1.0, 1.0]);
    });
}

#[test]
fn stopping_uploads_the_rest_within_the_limits_and_without_the_pusher() {
    isolated("lg_prof_sample:0", || {
        let collector = Collector::start();
        let pusher = pusher(Endpoint::new(&collector.url).unwrap());
        let worker = pusher.every(PATIENCE * 2).start().unwrap();
        for n in 0..17_000 {
            let frame = |part: &str, n| Frame::new(&format!("{part} {n}"));
            let work = || drop(black_box(Box::new(1u8)));
            frame("outer", n / 100).scope(|| frame("inner", n % 100).scope(work));
        }
        let stopping = std::thread::spawn(|| worker.stop());
        let profile = accepted(&collector.answer(200));
        stopping.join().unwrap();
        assert!(profile.info().notes.concat().contains("were folded"));
        assert!(profile.total()[Column::AllocObjects].value >= 17_000.0);
        let own = jemalloc_prof::profile().unwrap();
        assert_eq!(under(&own, "ureq", AllocSpace).value, 0.0);
        assert_eq!(under(&own, "Pyroscope::upload", AllocSpace).value, 0.0);
    });
}

#[test]
fn a_silent_server_counts_as_a_failure() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/?key=secret", listener.local_addr().unwrap());
    let endpoint = Endpoint::new(&url).unwrap().timeout(Duration::ZERO);
    let pusher = Pyroscope::new(endpoint, "shop").every(Duration::ZERO);
    let worker = pusher.start().unwrap();
    eventually(|| worker.failures() > 0);
    let error = worker.last_error().unwrap();
    assert!(error.contains("timeout") && !error.contains("secret"));
    assert_eq!(worker.delivered(), 0);
    worker.stop();
}

#[test]
fn mistakes_show_before_anything_is_sent() {
    for url in ["", "a:4040", "ftp://a", "http://", "http://a:99999"] {
        let error = Endpoint::new(url).unwrap_err().to_string();
        assert!(error.contains("http://host:4040"), "{error}");
    }
    let error = Endpoint::new("http://me:sesame@a").unwrap_err().to_string();
    assert!(error.contains("basic_auth") && !error.contains("sesame"));
    let collector = Collector::start();
    let endpoint = || Endpoint::new(&collector.url).unwrap();
    assert!(endpoint().token("a\nb").is_err() && endpoint().trust_pem(b"ca.pem").is_err());
    assert!(!format!("{:?}", endpoint().token("sesame")).contains("sesame"));
    assert!(Pyroscope::new(endpoint(), "my shop").start().is_err());
    for (key, value) in [("1a", "b"), ("a", ""), ("a", "b,c=d")] {
        assert!(pusher(endpoint()).label(key, value).start().is_err());
    }
}

#[test]
#[ignore = "needs openssl"]
fn https_needs_a_trusted_certificate() {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let openssl = |arguments: &str| {
        let mut command = Command::new("timeout");
        command.args(["60", "openssl"]).args(arguments.split(' '));
        command.current_dir(directory).stderr(Stdio::null());
        command
    };
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout push.key \
                   -out push.pem -subj /CN=test -addext subjectAltName=IP:127.0.0.1 \
                   -addext basicConstraints=CA:FALSE";
    assert!(openssl(request).status().unwrap().success());
    let mut server =
        openssl("s_server -accept 127.0.0.1:0 -naccept 2 -key push.key -cert push.pem");
    let server = server.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = server.spawn().unwrap();
    let lines = BufReader::new(server.stdout.take().unwrap()).split(b'\n');
    let mut lines = lines.map(|line| String::from_utf8_lossy(&line.unwrap()).into_owned());
    let url = lines.find_map(|line| Some(format!("https://{}", line.strip_prefix("ACCEPT ")?)));
    let endpoint = Endpoint::new(&url.unwrap()).unwrap();

    // A watcher sends exactly one capture, by the same code as a pusher.
    let send = |endpoint| {
        let watcher = jemalloc_prof::watch::Watcher::new().at_bytes(1);
        watcher.to_endpoint(endpoint).start().unwrap()
    };
    let untrusted = send(endpoint.clone());
    eventually(|| untrusted.failures() == 1);
    assert!(untrusted.last_error().unwrap().contains("trust_pem"));

    let pem = std::fs::read(directory.join("push.pem")).unwrap();
    let trusted = send(endpoint.trust_pem(&pem).unwrap().token("sesame").unwrap());
    assert!(lines.any(|line| line.contains("Bearer sesame")));
    let input = server.stdin.as_mut().unwrap();
    let response = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
    input.write_all(response).unwrap();
    eventually(|| trusted.delivered() == 1);
    lines.for_each(drop);
    server.wait().unwrap();
}
