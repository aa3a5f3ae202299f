//! Tests of the public interface. Those in `*tools` need Go, jeprof and the like, and are ignored.

mod combine;
mod formats;
mod heap_maps;
mod heap_text;
mod legacy;
#[cfg(target_os = "linux")]
mod legacy_tools;
mod limits;
mod mutation;
#[cfg(target_os = "linux")]
mod names;
mod owner_corpus;
mod owners;
mod recorded;
mod shape;
mod support;
#[cfg(target_os = "linux")]
mod timeline;
mod tools;
