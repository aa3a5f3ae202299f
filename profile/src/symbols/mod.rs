//! Names for addresses: from ELF files, their debug files, and the maps that JITs write.

mod check;
#[cfg(feature = "dwarf")]
pub mod dwarf;
mod elf;
pub mod look_up;
mod missing;
#[cfg(feature = "internal")]
pub mod perf_map;
mod placement;
#[cfg(all(feature = "dwarf", feature = "internal"))]
pub mod program_lines;
pub mod search;
mod symbol_table;
pub mod symbolize;
