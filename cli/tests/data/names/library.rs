// Stands in for a library whose generic code runs the program's, each piece on a thread of its own.
use std::task::{Context, Waker};

#[inline(never)]
fn enter(work: impl FnOnce()) {
    work();
    std::hint::black_box(());
}

pub fn call(work: impl FnOnce() + Send + 'static) {
    std::thread::spawn(|| enter(work)).join().unwrap();
}

pub fn run(future: impl Future + Send + 'static) {
    call(|| drop(std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop()))));
}
