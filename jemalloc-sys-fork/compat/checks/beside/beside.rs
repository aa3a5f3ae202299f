//! `jemalloc-prof` with no set-up, when the global allocator is `tikv-jemallocator`.

#[global_allocator]
static ALLOC: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    let held = Vec::<u8>::with_capacity(64 << 20);
    let dump = String::from_utf8(jemalloc_prof::dump().unwrap()).unwrap();
    // The first counts are the totals: "  t*: objects: bytes [0: 0]".
    let totals = dump.lines().find(|line| line.contains("t*:")).unwrap();
    let bytes: usize = totals.split_whitespace().nth(2).unwrap().parse().unwrap();
    assert!(bytes >= 60 << 20, "{totals}");
    drop(std::hint::black_box(held));
}
