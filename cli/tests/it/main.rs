//! Runs the real command on files, and on servers that the tests start on loopback.

mod files;
#[cfg(target_os = "linux")]
mod limits;
#[cfg(target_os = "linux")]
mod names;
mod nodes;
mod questions;
mod owners;
mod support;
#[cfg(target_os = "linux")]
mod tools;
