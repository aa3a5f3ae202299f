//! Runs the real command on files, and on servers that the tests start on loopback.

mod files;
mod nodes;
mod support;
#[cfg(target_os = "linux")]
mod tools;
