//! The driver's side of the benchmarks. `README.md` lists them.

mod build;
mod peers;
mod report;
mod timer;
mod worker;

pub use build::Program;
pub use peers::{Peer, Rate};
pub use report::{Table, bytes, duration, percent, times};
pub use timer::Timer;
pub use worker::{Worker, instructions};

/// Samples every allocation.
pub const EVERY: &str = "prof:true,lg_prof_sample:0";
pub const OFF: &str = "prof:false";
/// Turns off what jemalloc-prof adds to upstream's defaults, leaving what the C library and the
/// facades give with `prof:true`.
pub const UPSTREAM_DEFAULTS: &str = "prof_peak:false,prof_totals_max:0";
