//! Tests of the public interface. Those in `tools` need Go, jeprof and binutils, and are ignored.

mod combine;
mod formats;
mod heap_maps;
mod heap_text;
mod mutation;
#[cfg(target_os = "linux")]
mod names;
mod shape;
mod support;
#[cfg(target_os = "linux")]
mod tools;
