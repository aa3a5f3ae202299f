use worker::{jemalloc, measure};

#[global_allocator]
static ALLOC: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn pprof() -> u64 {
    let control = jemalloc_pprof::PROF_CTL.as_ref().expect("profiling is on");
    let profile = control.blocking_lock().dump_pprof();
    profile.expect("a profile").len() as u64
}

fn main() {
    worker::serve(|command, args| match (command, args) {
        ("pprof", &[count]) => Some(vec![measure::repeat(count, pprof)]),
        ("pause", []) => Some(jemalloc::pause()),
        ("pprof-once", []) => Some(jemalloc::once(pprof)),
        _ => None,
    });
}
