//! A small service: a cache of steady size, pages that are rendered and dropped, and sessions.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{io, thread};

use jemalloc_prof::Label;

const TENANTS: [&str; 3] = ["acme", "globex", "initech"];
const REQUESTS_PER_SECOND: f64 = 900.0;
const CACHE_ENTRIES: usize = 1500;
/// Even the leak has a limit, about 600 MiB, in case a node is left running.
const MOST_SESSIONS: usize = 10_000;

#[derive(Default)]
struct Service {
    faulty: bool,
    cache: VecDeque<Vec<u8>>,
    sessions: Vec<Vec<u8>>,
}

#[inline(never)]
fn fill_cache() -> Vec<u8> {
    black_box(vec![1; 16 << 10])
}

#[inline(never)]
fn load_session() -> Vec<u8> {
    black_box(vec![2; 64 << 10])
}

#[inline(never)]
fn render_page() -> Vec<u8> {
    black_box(vec![3; 32 << 10])
}

impl Service {
    #[inline(never)]
    fn handle_request(&mut self, tenant: &str) {
        let session = load_session();
        self.cache.push_front(fill_cache());
        self.cache.truncate(CACHE_ENTRIES);
        drop(render_page());
        // The bug.
        if self.faulty && tenant == "acme" && self.sessions.len() < MOST_SESSIONS {
            self.sessions.push(session);
        }
    }

    /// Serves requests at a steady rate, after `warm_up` of them at once.
    fn serve(&mut self, warm_up: usize, ready: impl Fn()) {
        let labels = TENANTS.map(|tenant| (tenant, Label::new("tenant", tenant)));
        let mut started = Instant::now();
        for (served, &(tenant, label)) in labels.iter().cycle().enumerate() {
            if served == warm_up {
                ready();
                started = Instant::now();
            }
            let due = served.saturating_sub(warm_up) as f64 / REQUESTS_PER_SECOND;
            thread::sleep(Duration::from_secs_f64(due).saturating_sub(started.elapsed()));
            label.scope(|| self.handle_request(tenant));
        }
    }
}

/// Prints the node's address once its cache is full, and runs until standard input ends.
pub fn run(faulty: bool) -> crate::Result<()> {
    // With the global allocator and the labels, this is all that a service has to add.
    let address = jemalloc_prof::serve("127.0.0.1:0")?.local_addr();

    let mut service = Service {
        faulty,
        ..Service::default()
    };
    thread::spawn(move || service.serve(CACHE_ENTRIES, || println!("{address}")));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
