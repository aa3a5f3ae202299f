//! Runs the real command on files, and on servers that the tests start on loopback.

#[cfg(all(
    feature = "agent",
    target_os = "linux",
    target_env = "gnu",
    target_arch = "x86_64"
))]
mod attach;
mod check;
mod files;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod names;
mod nodes;
mod owners;
mod private;
#[cfg(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64"))]
mod processes;
mod questions;
#[cfg(all(feature = "agent", target_os = "linux", target_env = "gnu"))]
mod run;
mod saved;
mod support;
#[cfg(target_os = "linux")]
mod tools;
