//! Cargo gives `DEP_JEMALLOC_*` to direct dependents only, so this passes them on.

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    for key in ["ROOT", "INCLUDE", "PREFIX"] {
        if let Ok(value) = std::env::var(format!("DEP_JEMALLOC_{key}")) {
            println!("cargo:{key}={value}");
        }
    }
}
