//! Words in the names of targets that need special handling. The build script reads this too.

/// jemalloc does not run on these.
pub static UNSUPPORTED_TARGETS: &[&str] = &[
    "bitrig",
    "emscripten",
    "fuchsia",
    "redox",
    "rumprun",
    "wasm32",
];

/// The build warns that these are the least tried.
pub static UNTESTED_TARGETS: &[&str] = &["msvc", "openbsd"];

/// jemalloc has no background threads on these.
pub static NO_BG_THREAD_TARGETS: &[&str] = &["apple", "windows"];

/// Symbols keep their prefix on these: the system's libraries go on using their own `malloc`, and
/// its blocks would reach jemalloc's `free`.
pub static NO_UNPREFIXED_MALLOC_TARGETS: &[&str] =
    &["aix", "android", "apple", "dragonfly", "windows"];
