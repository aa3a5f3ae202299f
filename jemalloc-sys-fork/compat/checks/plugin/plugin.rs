//! A library that is loaded late, as a Python extension is, and profiles its own heap.

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// The number of stacks in a dump, with a large block live on a new thread.
#[unsafe(no_mangle)]
pub extern "C" fn count_stacks() -> usize {
    let held = std::thread::spawn(|| Vec::<u8>::with_capacity(64 << 20))
        .join()
        .unwrap();
    let dump = String::from_utf8(jemalloc_prof::dump().unwrap()).unwrap();
    drop(std::hint::black_box(held));
    dump.lines().filter(|line| line.starts_with("@ 0x")).count()
}
