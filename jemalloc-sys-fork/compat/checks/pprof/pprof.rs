//! `jemalloc_pprof` 0.9, which is on line 0.7, beside `tikv-jemallocator` 0.8.

#[global_allocator]
static ALLOC: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[test]
fn sees_what_the_other_line_allocates() {
    let held: Vec<_> = (0..16)
        .map(|_| Vec::<u8>::with_capacity(16 << 20))
        .collect();
    let mut control = jemalloc_pprof::PROF_CTL
        .as_ref()
        .expect("profiling is on")
        .blocking_lock();
    let profile = control.dump_profile().unwrap();
    let mebibytes = profile.iter().map(|(stack, _)| stack.weight).sum::<f64>() / f64::from(1 << 20);
    // A block of 32 sampling intervals is all but certain to be sampled.
    assert!((250.0..300.0).contains(&mebibytes), "{mebibytes} MiB");
    assert_eq!(control.dump_pprof().unwrap()[..2], [0x1f, 0x8b]);
    drop(std::hint::black_box(held));
}
