//! Labels follow work into pools, threads and coroutines. Each test has tenants of its own.

use std::hint::black_box;
use std::sync::{Barrier, mpsc};
use std::thread;

use corosensei::{Coroutine, Yielder};
use jemalloc_prof::{Column, Context, Fiber, Frame, Label, script};
use rayon::prelude::*;
use recipes::LARGE;

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

fn tenant(name: &str) -> Label {
    Label::new("tenant", name)
}

fn leak_block() {
    black_box(Vec::<u8>::with_capacity(LARGE).leak());
}

fn blocks_of(name: &str) -> usize {
    let mut profile = jemalloc_prof::snapshot().unwrap();
    profile.retain(|sample| sample.label("tenant") == Some(name));
    profile.total()[Column::InuseSpace].value as usize / LARGE
}

fn in_force() -> String {
    format!("{:?}", Context::current())
}

/// The pool's only thread waits under `waiting`, and meanwhile runs a job that has no label.
fn steal_under(waiting: &str, wait: fn(&(dyn Fn() + Sync))) {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build();
    let pool = pool.unwrap();
    pool.install(|| {
        pool.spawn(leak_block);
        tenant(waiting).scope(|| wait(&|| _ = rayon::yield_now()));
    });
}

#[test]
fn a_stolen_job_is_not_billed_to_the_thief() {
    steal_under("careless", |wait| wait());
    steal_under("detached", |wait| Context::detach(|_| wait()));
    assert_eq!((blocks_of("careless"), blocks_of("detached")), (1, 0));
}

#[test]
fn tenants_share_a_rayon_pool() {
    let request = |name, blocks| {
        tenant(name).scope(|| {
            Context::detach(|context| {
                let job = |_| context.scope(leak_block);
                (0..blocks).into_par_iter().for_each(job);
            });
        });
    };
    (0..8).into_par_iter().for_each(|_| {
        rayon::join(|| request("rayon a", 3), || request("rayon b", 5));
    });
    assert_eq!((blocks_of("rayon a"), blocks_of("rayon b")), (24, 40));
}

#[test]
fn a_blocking_task_has_its_callers_labels_and_leaves_none() {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.max_blocking_threads(1).build().unwrap();
    runtime.block_on(tenant("blocking").instrument(async {
        let context = Context::current();
        let task = tokio::task::spawn_blocking(move || context.scope(leak_block));
        task.await.unwrap();
        tokio::task::spawn_blocking(leak_block).await.unwrap();
    }));
    assert_eq!(blocks_of("blocking"), 1);
}

#[test]
fn scoped_threads_borrow_one_context() {
    let all_inside = Barrier::new(3);
    tenant("scoped").scope(|| {
        let context = Context::current();
        thread::scope(|threads| {
            for _ in 0..3 {
                threads.spawn(|| context.scope(|| (all_inside.wait(), leak_block())));
            }
        });
    });
    assert_eq!(blocks_of("scoped"), 3);
}

/// Leaks a block on each of two turns, and yields in between from `depth` frames down.
fn coroutine(name: &'static str, depth: usize) -> (Fiber, Coroutine<(), (), ()>) {
    let body = move |yielder: &Yielder<(), ()>, ()| {
        let turns = || {
            (0..depth).for_each(|_| script::push(Frame::new("f")).unwrap());
            leak_block();
            yielder.suspend(());
            assert_eq!(script::depth(), depth);
            leak_block();
        };
        tenant(name).scope(|| script::enter(turns));
    };
    (Fiber::new(&Context::current()), Coroutine::new(body))
}

#[test]
fn coroutines_yield_inside_their_scopes() {
    let mut all = [coroutine("fiber a", 0), coroutine("fiber b", 300)];
    let mut turn = || {
        for (fiber, coroutine) in &mut all {
            let before = in_force();
            fiber.enter(|| coroutine.resume(()));
            assert_eq!(in_force(), before);
            leak_block();
        }
    };
    turn();
    tenant("scheduler").scope(|| Frame::new("deeper").scope(turn));
    assert_eq!(["fiber a", "fiber b", "scheduler"].map(blocks_of), [2; 3]);
}

#[test]
fn a_coroutine_starts_with_its_context_and_can_be_dropped_unfinished() {
    let (sender, seen) = mpsc::channel();
    let mut fiber = tenant("parent").scope(|| Fiber::new(&Context::current()));
    let mut coroutine = Coroutine::new(move |yielder: &Yielder<(), ()>, ()| {
        sender.send(in_force()).unwrap();
        Frame::new("unfinished").scope(|| yielder.suspend(()));
    });
    fiber.enter(|| coroutine.resume(()));
    assert_eq!(seen.recv().unwrap(), r#"[Label("tenant", "parent")]"#);
    fiber.enter(|| drop(coroutine));
    assert_eq!(in_force(), "[]");
}
