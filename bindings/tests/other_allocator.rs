//! A program that has set things up wrongly: Rust's allocator is the system's, and its options are
//! exported under the spelling that is ignored.

#![cfg(not(feature = "override_malloc"))]

use jemalloc_prof::{Error, Problem};

#[used]
#[unsafe(export_name = "malloc_conf")]
static IGNORED: &[u8; 11] = b"prof:false\0";

#[test]
fn an_empty_profile_is_explained() {
    let status = jemalloc_prof::status();
    assert!(status.available && !status.is_global_allocator);
    assert_eq!(status.problems[0], Problem::NotGlobalAllocator);
    assert!(status.problems.contains(&Problem::IgnoredSymbol));

    let profile = jemalloc_prof::profile().unwrap();
    assert_eq!(profile.samples().len(), 0);
    assert!(profile.info().notes[0].contains("#[global_allocator]"));

    let tracked = jemalloc_prof::testing::track(|| ());
    assert!(matches!(tracked, Err(Error::NotGlobalAllocator)));
}
