//! Writes every output file of this project's programs, so that a kill or a full disk leaves no
//! half of one, and a restart erases none. Any release may change anything here.

mod draft;
mod run_file;
mod unnamed;
mod weight;

pub use draft::{Draft, remove_abandoned};
pub use run_file::{RunFile, Stamp};
