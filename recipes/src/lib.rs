//! The `recipes` package.
