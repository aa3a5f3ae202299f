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

/// The option that rounds large blocks up to size classes, as jemalloc 5.3.0 does. Without them, a
/// buffer that grows by small steps moves at each page, and leaves several times its size resident.
pub const LARGE_SIZE_CLASSES: &str = "disable_large_size_classes:false";

/// The compiler's flag for a library that stands in for glibc's `malloc`, with `malloc_trim`,
/// `mallinfo2` and the like. It does nothing on other systems, or if symbols have a prefix.
pub const AS_GLIBC: &str = "-DPROFX_AS_GLIBC";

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
