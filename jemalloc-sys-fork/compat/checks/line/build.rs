//! Compiles C against `DEP_JEMALLOC_ROOT`, as `librocksdb-sys` does.

fn main() {
    let root = std::env::var("DEP_JEMALLOC_ROOT").expect("the facade passes the root on");
    for library in ["libjemalloc.a", "libjemalloc_pic.a"] {
        assert!(
            std::path::Path::new(&root)
                .join("lib")
                .join(library)
                .is_file()
        );
    }
    cc::Build::new()
        .file("from_c.c")
        .include(format!("{root}/include"))
        .compile("from_c");
}
