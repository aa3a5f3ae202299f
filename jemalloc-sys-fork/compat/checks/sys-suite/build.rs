//! The tests of `tikv-jemalloc-sys` expect this setting from its build script.

fn main() {
    println!("cargo:rustc-check-cfg=cfg(prefixed)");
    if !std::env::var("DEP_JEMALLOC_PREFIX").unwrap().is_empty() {
        println!("cargo:rustc-cfg=prefixed");
    }
}
