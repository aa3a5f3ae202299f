//! Leaks at a steady rate until it is killed. `stress/oom/run` puts it in a cgroup.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, thread};

use jemalloc_prof::watch::Watcher;

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

const USAGE: &str = "\
usage: leak MIB_AT_START MIB_PER_SECOND [DIRECTORY]

With a directory, it runs a watcher that saves captures there. Without, it leaks from C's malloc,
for the agent to see.";

const BLOCK: usize = 64 << 10;
const BLOCKS_PER_MIB: f64 = ((1 << 20) / BLOCK) as f64;
const PAGE: usize = 4096;

#[inline(never)]
fn lose_a_block(from_malloc: bool) {
    let block: *mut u8 = match from_malloc {
        // SAFETY: any size may be asked for.
        true => unsafe { libc::malloc(BLOCK).cast() },
        false => Box::leak(Box::<[u8]>::new_uninit_slice(BLOCK))
            .as_mut_ptr()
            .cast(),
    };
    assert!(!black_box(block).is_null());
    for at in (0..BLOCK).step_by(PAGE) {
        // SAFETY: the byte is in the block. A cgroup counts only pages that have been touched.
        unsafe { block.add(at).write_volatile(1) }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let blocks = |at| Some(env::args().nth(at)?.parse::<f64>().ok()? * BLOCKS_PER_MIB);
    let Some((at_start, per_second)) = blocks(1).zip(blocks(2).filter(|&rate| rate > 0.0)) else {
        eprintln!("{USAGE}");
        std::process::exit(2);
    };
    let directory = env::args().nth(3);
    if let Some(directory) = &directory {
        Watcher::new().to_directory(directory, 64 << 20).start()?;
    }
    (0..at_start as u64).for_each(|_| lose_a_block(directory.is_none()));
    // The leak then starts without warning.
    thread::sleep(Duration::from_millis(500));
    let started = Instant::now();
    for n in 1u64.. {
        lose_a_block(directory.is_none());
        let due = Duration::from_secs_f64(n as f64 / per_second);
        let lead = due.saturating_sub(started.elapsed());
        if lead > Duration::from_millis(1) {
            thread::sleep(lead);
        }
        // The machine may not reach the rate, so say what it does reach.
        if n % (16 * BLOCKS_PER_MIB as u64) == 0 {
            let rate = n as f64 / BLOCKS_PER_MIB / started.elapsed().as_secs_f64();
            println!("{rate:.0} MiB/s");
        }
    }
    Ok(())
}
