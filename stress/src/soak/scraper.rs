//! Asks the process's own server for what Alloy and Prometheus would.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use jemalloc_prof::{Column, Profile};

pub struct Scraper {
    address: SocketAddr,
    pub scrapes: u64,
    /// The sum of the deltas so far.
    pub allocated: f64,
}

impl Scraper {
    pub fn start() -> Self {
        let mut scraper = Self {
            address: jemalloc_prof::serve("127.0.0.1:0").unwrap().local_addr(),
            scrapes: 0,
            allocated: 0.0,
        };
        scraper.scrape();
        scraper
    }

    pub fn get(&self, route: &str) -> Vec<u8> {
        let (mut stream, mut answer) = (TcpStream::connect(self.address).unwrap(), Vec::new());
        write!(stream, "GET /debug/pprof/{route} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_end(&mut answer).unwrap();
        let is_good = answer.get(8..13) == Some(b" 200 ");
        assert!(is_good, "{route}: {}", String::from_utf8_lossy(&answer));
        let head = answer.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
        answer.split_off(head + 4)
    }

    pub fn profile(&self, route: &str) -> Profile {
        Profile::parse(&self.get(route)).unwrap()
    }

    pub fn scrape(&mut self) {
        self.allocated += self.profile("delta_heap").total()[Column::AllocSpace].value;
        self.get("metrics");
        self.scrapes += 1;
    }
}
