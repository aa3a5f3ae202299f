//! Builds the libraries that the program loads and unloads.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/plugin.c");
    println!("cargo::rerun-if-env-changed=CC");
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    // Two take turns at the same addresses, where their frames need different unwind rules.
    // The third is too large for the gaps between other mappings, so the soak can move it about.
    let plugins = [
        ("narrow", 200, 1),
        ("wide", 3000, 1),
        ("large", 200, 64 << 20),
    ];
    for (name, frame_bytes, data_bytes) in plugins {
        let status = Command::new("sh")
            .args(["-c", "exec ${CC:-cc} \"$@\"", "sh"])
            .args(["-shared", "-fPIC", "-O1", "-fomit-frame-pointer"])
            .arg(format!("-DFRAME_BYTES={frame_bytes}"))
            .arg(format!("-DDATA_BYTES={data_bytes}"))
            .args(["src/plugin.c", "-o", &format!("{out}/{name}.so")])
            .status()
            .expect("sh runs");
        assert!(status.success(), "cannot compile src/plugin.c; set CC");
    }
}
