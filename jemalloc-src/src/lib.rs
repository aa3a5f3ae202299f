//! Builds jemalloc 5.4.0 with the jemalloc-prof patches, from a build script.
//!
//! ```no_run
//! let built = jemalloc_src::Build::from_cargo_env()?
//!     .configure_arg("--enable-prof")
//!     .compile()?;
//! println!("cargo:rustc-link-search=native={}", built.lib_dir().display());
//! println!("cargo:rustc-link-lib=static=jemalloc");
//! # Ok::<(), jemalloc_src::Error>(())
//! ```
//!
//! The source is the first of:
//!
//! 1. the directory that `JEMALLOC_SRC_DIR` names;
//! 2. the tree vendored in this crate, which a packaged crate has;
//! 3. the pinned `tikv-jemalloc-sys` crate, which Cargo is asked to obtain.
//!
//! A build needs `sh` and a C compiler. It needs no `make`, `git` or `patch`.

mod build;
mod compile;
mod configure;
mod error;
mod jobs;
mod namespace;
mod patch;
mod source;
mod target;
mod tree;

pub use build::{Artifacts, Build};
pub use error::Error;

/// The version that the built library reports.
pub const VERSION: &str = "5.4.0-1-g27ab18cd0c6e61b78bd38b900d106509f257fd72";

/// The single steps of a build, for this repository's `cargo xtask`. Not a stable interface.
#[doc(hidden)]
pub mod steps {
    pub use crate::configure::configure_inputs;
    pub use crate::namespace::{added_symbols, namespace_header, upstream_symbols};
    pub use crate::patch::{Patch, Series};
    pub use crate::source::Source;
    pub use crate::target::platform_args;
    pub use crate::tree::{Tree, write_if_changed};
}
