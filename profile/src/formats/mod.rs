//! The formats that a profile is read from and written in.

mod budget;
#[cfg(any(feature = "flamegraph", feature = "internal"))]
pub mod buffer;
pub mod folded;
pub mod heap_text;
pub mod input;
pub mod jeprof;
mod legacy;
mod pprof;
pub mod printable;
mod symbol_section;

use crate::model::{Info, Mapping};

/// The default of both jemalloc and Go.
const USUAL_RATE: u64 = 512 << 10;

/// Text formats list mappings by address. The first that is no library is taken for the program.
fn put_main_first(mappings: &mut [Mapping]) {
    let is_program = |mapping: &Mapping| {
        let name = mapping.file_name();
        mapping.path.starts_with(b"/") && !name.contains(".so") && !name.ends_with(".dylib")
    };
    if let Some(main) = mappings.iter().position(is_program) {
        mappings[..=main].rotate_right(1);
    }
}

/// The rate to infer errors from. Notes the assumption if the input states none.
fn assumed_rate(info: &mut Info) -> u64 {
    if info.sample_rate > 0 {
        return info.sample_rate;
    }
    info.notes
        .push("the input states no sample rate; errors assume one sample per 512 KiB".to_owned());
    USUAL_RATE
}
