//! Frozen: a node whose heap is known. Never edit it.
//!
//! It prints the addresses of a plain server and of one with a token and the control routes, and
//! runs until its standard input ends.

use std::hint::black_box;
use std::time::Duration;
use std::{io, thread};

use jemalloc_prof::http::Routes;
use jemalloc_prof::{Jemalloc, Label};

#[global_allocator]
static ALLOCATOR: Jemalloc = Jemalloc;

// A block of 16 MiB or more is as good as certain to be sampled, and stands only for itself.
#[inline(never)]
fn load_session() -> Vec<u8> {
    black_box(Vec::with_capacity(64 << 20))
}

#[inline(never)]
fn fill_cache() -> Vec<u8> {
    black_box(Vec::with_capacity(32 << 20))
}

#[inline(never)]
fn sort_once() {
    black_box(Vec::<u8>::with_capacity(256 << 20));
}

#[inline(never)]
fn render_page() {
    black_box(Vec::<u8>::with_capacity(16 << 20));
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let _session = Label::new("tenant", "acme").scope(load_session);
    let _cache = fill_cache();
    sort_once();
    thread::spawn(|| {
        loop {
            render_page();
            thread::sleep(Duration::from_millis(20));
        }
    });
    let plain = jemalloc_prof::serve("127.0.0.1:0")?;
    let guarded = Routes::new().token("secret")?.allow_control();
    let guarded = guarded.serve("127.0.0.1:0")?;
    println!("{} {}", plain.local_addr(), guarded.local_addr());
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(())
}
