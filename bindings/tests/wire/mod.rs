//! Both ends of HTTP over plain sockets, so that tests see exactly what is sent.

#![allow(dead_code)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use jemalloc_prof::Profile;

pub const PATIENCE: Duration = Duration::from_secs(120);

/// A request or a response.
pub struct Message {
    pub head: String,
    pub body: Vec<u8>,
}

impl Message {
    pub fn read(stream: impl Read) -> Self {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(stream.read_line(&mut head).unwrap() > 0, "cut: {head:?}");
        }
        let mut message = Self { head, body: vec![] };
        let length = message.header("content-length").map_or(Ok(0), str::parse);
        let mut body = stream.take(length.unwrap());
        body.read_to_end(&mut message.body).unwrap();
        message
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.lines().filter_map(|line| line.split_once(": "));
        Some(headers.find(|found| found.0.eq_ignore_ascii_case(name))?.1)
    }

    /// A response's status, or a request's target.
    pub fn second_word(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn is(self, status: u16, containing: &str) -> Self {
        assert!(
            self.second_word() == status.to_string() && self.text().contains(containing),
            "not {status} with {containing:?}:\n{}{:.2000}",
            self.head,
            self.text()
        );
        self
    }

    #[track_caller]
    pub fn profile(self) -> Profile {
        Profile::parse(&self.is(200, "").body).unwrap()
    }
}

pub fn connect(node: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(node).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Sends a request. `line` is its method and target, and each of `headers` ends in CRLF.
pub fn send(node: SocketAddr, line: &str, headers: &str, body: &str) -> TcpStream {
    let (mut stream, length) = (connect(node), body.len());
    let request = format!(
        "{line} HTTP/1.1\r\nHost: {node}\r\nConnection: close\r\n\
         Content-Length: {length}\r\n{headers}\r\n{body}"
    );
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

pub fn ask(node: SocketAddr, line: &str, headers: &str, body: &str) -> Message {
    Message::read(send(node, line, headers, body))
}

pub fn get(node: SocketAddr, route: &str) -> Message {
    ask(node, &format!("GET /debug/pprof/{route}"), "", "")
}

pub fn post(node: SocketAddr, route: &str) -> Message {
    ask(node, &format!("POST /debug/pprof/{route}"), "", "")
}

/// A server that hands each request to the test, which chooses the status.
pub struct Collector {
    pub url: String,
    requests: mpsc::Receiver<(Message, TcpStream)>,
}

impl Collector {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        thread::spawn(move || {
            let _ = jemalloc_prof::set_thread_sampling(false);
            let mut streams = listener.incoming().map(Result::unwrap);
            streams.try_for_each(|stream| sender.send((Message::read(&stream), stream)))
        });
        Self { url, requests }
    }

    /// Waits for a request. Its sender waits until `meanwhile` has run.
    pub fn answer_after(&self, status: u16, meanwhile: impl FnOnce()) -> Message {
        self.answer_with(&format!("{status} X"), meanwhile)
    }

    /// The same, with the rest of the status line, and any headers.
    pub fn answer_with(&self, head: &str, meanwhile: impl FnOnce()) -> Message {
        let (request, mut stream) = self.requests.recv_timeout(PATIENCE).unwrap();
        meanwhile();
        let response = format!("HTTP/1.1 {head}\r\nContent-Length: 6\r\n\r\nreason");
        stream.write_all(response.as_bytes()).unwrap();
        request
    }

    pub fn answer(&self, status: u16) -> Message {
        self.answer_after(status, || ())
    }
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}
