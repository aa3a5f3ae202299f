//! What the guides' fragments of Rust take for granted. Each is put after the line `// BLOCK`.
#![allow(unused)]

use std::collections::HashMap;
use std::time::Duration;

use jemalloc_prof::{Context, DumpCause, EventKind, Fiber, Frame, http::Routes, watch::Watcher};
use rayon::prelude::*;
use tracing_subscriber::{EnvFilter, filter::filter_fn, fmt, prelude::*};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

struct Interpreter;

impl Interpreter {
    fn run(&self) {}
}

fn handle(_request: ()) {}
fn compress(_file: ()) {}
fn index(_half: ()) {}
fn render(_row: &()) {}
fn upload(_cause: DumpCause, _bytes: &[u8]) {}
async fn handle_async(_request: ()) {}
async fn background_work() {}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (request, file, left, right, rows) = ((), (), (), (), [(); 8]);
    let [user, password, hostname] = ["user", "password", "node1"].map(String::from);
    let (interpreter, depth) = (Interpreter, 0);
    let mut coroutine = corosensei::Coroutine::<(), (), ()>::new(|it, ()| it.suspend(()));
    let mut live = HashMap::<u64, f64>::new();
    for name in ["before.pb.gz", "after.pb.gz"] {
        std::fs::write(name, jemalloc_prof::pprof()?)?;
    }
    {
        // BLOCK
    }
    Ok(())
}
