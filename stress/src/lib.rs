//! The `stress` package.
