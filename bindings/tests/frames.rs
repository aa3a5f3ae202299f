//! Frames, labels, contexts and the interpreter's stack.

mod common;
mod frames_common;

use std::cell::RefCell;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{self, Poll, Waker};
use std::{future, panic, thread};

use common::isolated;
use frames_common::{ALL, deep, keep, outlines};
use jemalloc_prof::{Context, Error, Events, Frame, Label, MAX_DEPTH, MAX_NAMES, script};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut task::Context::from_waker(Waker::noop()))
}

async fn suspend() {
    let mut polled = false;
    future::poll_fn(|_| match std::mem::replace(&mut polled, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
    .await;
}

/// Functions that show in outlines. The constant keeps them from being merged or tail-called.
macro_rules! native {
    ($($name:ident),*) => {$(
        #[inline(never)]
        fn $name(work: impl FnOnce()) {
            work();
            black_box(stringify!($name));
        }
    )*};
}
native!(at_a, at_b, at_c);

struct KeepsOnDrop(fn());

impl Drop for KeepsOnDrop {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn scopes_nest_in_call_order() {
    isolated(ALL, || {
        let (one, two) = (Frame::new("one"), Frame::new("two"));
        at_a(|| {
            one.scope(|| {
                at_b(|| two.scope(|| one.scope(|| at_c(keep))));
                keep();
            });
            keep();
        });
        let expected = ["at_a", "at_a;one", "at_a;one;at_b;two;one;at_c"];
        assert_eq!(outlines(), expected);
    });
}

#[test]
fn the_inner_label_of_a_key_counts() {
    isolated(ALL, || {
        Label::new("tenant", "a").scope(|| {
            Label::new("zone", "z").scope(|| Label::new("tenant", "b").scope(keep));
            Label::new("empty", "").scope(keep);
        });
        keep();
        assert_eq!(outlines(), ["", "tenant=a", "tenant=b;zone=z"]);
    });
}

/// The compiler takes it that allocating reads no memory, so it could drop or move a bare store.
#[test]
fn an_inlined_allocation_stays_between_its_push_and_pop() {
    isolated(ALL, || {
        let [a, b] = ["a", "b"].map(Frame::new);
        let mut events = Events::subscribe(1 << 20).unwrap();
        let vector = Vec::<u8>::with_capacity;
        let before = vector(7001);
        let scoped = (a.scope(|| vector(7002)), b.scope(|| vector(7003)));
        let polled = poll(pin!(a.instrument(async { vector(7004) })));
        let scripted = script::enter(|| {
            script::push(a).unwrap();
            let first = vector(7005);
            script::pop().unwrap();
            let between = vector(7006);
            script::push(b).unwrap();
            (first, between, vector(7007))
        });
        black_box((&before, &scoped, &polled, &scripted, vector(7008)));

        jemalloc_prof::pause().unwrap();
        let mut seen = Vec::new();
        while let Some(event) = events.try_recv() {
            if event.kind() == jemalloc_prof::EventKind::Alloc {
                let names = jemalloc_prof::resolve(event.stack()).unwrap();
                let ours = names.into_iter().flatten().filter(|name| name.len() == 1);
                seen.push(format!("{}{}", event.size(), ours.collect::<String>()));
            }
        }
        seen.sort();
        assert_eq!(
            seen.join(" "),
            "7001 7002a 7003b 7004a 7005a 7006 7007b 7008"
        );
    });
}

#[test]
fn scopes_and_polls_allocate_nothing() {
    isolated(ALL, || {
        let (frame, label) = (Frame::new("frame"), Label::new("key", "value"));
        let context = frame.scope(Context::current);
        let mut events = Events::subscribe(1 << 20).unwrap();
        let mut future = pin!(label.instrument(context.clone().instrument(suspend())));
        label.scope(|| context.scope(|| while poll(future.as_mut()).is_pending() {}));
        script::enter(|| script::push(frame)).unwrap();
        assert!(events.try_recv().is_none());
    });
}

#[test]
fn a_panic_leaves_no_frame_behind() {
    isolated(ALL, || {
        let (frame, fail) = (Frame::new("failed"), || panic::resume_unwind(Box::new(())));
        Frame::new("outer").scope(|| {
            let attempts: [&(dyn Fn() + panic::RefUnwindSafe); 4] = [
                &|| frame.scope(fail),
                &|| Context::default().scope(fail),
                &|| _ = poll(pin!(frame.instrument(async { fail() }))),
                &|| script::enter(|| _ = script::push(frame).map(|()| fail())),
            ];
            for attempt in attempts {
                assert!(panic::catch_unwind(attempt).is_err());
                keep();
            }
        });
        assert_eq!(outlines(), ["outer"]);
    });
}

#[test]
fn a_future_takes_its_frames_to_another_thread() {
    isolated(ALL, || {
        let work = async {
            at_a(keep);
            suspend().await;
            at_b(keep);
        };
        let work = Label::new("tenant", "a").instrument(Frame::new("task").instrument(work));
        let mut task = Box::pin(work);
        assert!(poll(task.as_mut()).is_pending());
        keep();
        let resume = move || {
            assert!(poll(task.as_mut()).is_ready());
            at_c(keep);
        };
        thread::spawn(resume).join().unwrap();
        let expected = ["", "at_c", "tenant=a;task;at_a", "tenant=a;task;at_b"];
        assert_eq!(outlines(), expected);
    });
}

#[test]
fn a_cancelled_future_is_dropped_inside_its_frame() {
    isolated(ALL, || {
        let mut task = Box::pin(Frame::new("task").instrument(async {
            let _cleanup = KeepsOnDrop(|| at_a(keep));
            suspend().await;
        }));
        assert!(poll(task.as_mut()).is_pending());
        drop(task);
        keep();
        assert_eq!(outlines(), ["", "task;at_a"]);
    });
}

#[test]
fn tasks_that_share_threads_never_share_labels() {
    isolated(ALL, || {
        async fn steps(step: fn()) {
            for _ in 0..20 {
                step();
                tokio::task::yield_now().await;
            }
        }
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(3).build().unwrap();
        let [a, b] = ["a", "b"].map(|tenant| Label::new("tenant", tenant));
        let mut tasks = Vec::new();
        for _ in 0..10 {
            tasks.push(runtime.spawn(a.instrument(steps(|| at_a(keep)))));
            tasks.push(runtime.spawn(b.instrument(async {
                let plain = tokio::spawn(steps(|| at_c(keep)));
                let carried = tokio::spawn(Context::current().instrument(steps(|| at_b(keep))));
                plain.await.and(carried.await).unwrap();
            })));
            let endless = runtime.spawn(a.instrument(future::pending::<()>()));
            endless.abort();
        }
        for task in tasks {
            runtime.block_on(task).unwrap();
        }
        assert_eq!(outlines(), ["at_c", "tenant=a;at_a", "tenant=b;at_b"]);
    });
}

#[test]
fn a_context_replaces_the_threads_own() {
    isolated(ALL, || {
        let carried = Label::new("k", "v").scope(|| Frame::new("there").scope(Context::current));
        assert_eq!(
            format!("{carried:?}"),
            r#"[Label("k", "v"), Frame("there")]"#
        );
        let elsewhere = move || {
            Frame::new("here").scope(|| {
                at_a(|| carried.scope(|| at_b(keep)));
                Context::default().scope(|| at_c(keep));
                keep();
            });
        };
        thread::spawn(elsewhere).join().unwrap();
        assert_eq!(outlines(), ["at_c", "here", "k=v;at_a;there;at_b"]);
    });
}

#[test]
fn a_scripts_frames_are_in_call_order() {
    isolated(ALL, || {
        let push = |name| script::push(Frame::new(name)).unwrap();
        let callback = || {
            script::enter(|| {
                script::pop().unwrap();
                push("inner");
                assert_eq!(script::depth(), 1);
                keep();
            });
        };
        at_a(|| {
            script::enter(|| {
                at_b(|| {
                    ["main", "caught", "thrown"].into_iter().for_each(push);
                    script::truncate(1).unwrap();
                    push("outer");
                    at_c(callback);
                    script::pop().unwrap();
                    keep();
                });
            });
        });
        keep();
        let expected = ["", "at_a;main;at_b", "at_a;main;outer;at_b;at_c;inner"];
        assert_eq!(outlines(), expected);

        let outside = script::push(Frame::new("stray")).unwrap_err();
        assert!(matches!(&outside, Error::Invalid(fix) if fix.contains("script::enter")));
    });
}

#[test]
fn a_deep_stack_is_marked_and_keeps_its_frames() {
    isolated(ALL, || {
        let inner = || Frame::new("inner").scope(|| at_b(keep));
        Label::new("k", "v").scope(|| at_a(|| Frame::new("outer").scope(|| deep(500, &inner))));
        assert_eq!(outlines(), ["k=v;outer;[truncated];inner;at_b"]);
    });
}

fn limits() -> Vec<(&'static str, String)> {
    let limits = jemalloc_prof::status().limits.into_iter();
    limits.map(|limit| (limit.name, limit.cause)).collect()
}

fn notes() -> String {
    jemalloc_prof::snapshot().unwrap().info().notes.concat()
}

/// The one outline, with each run of equal frames as one.
fn short_outline() -> String {
    let [outline] = &outlines()[..] else {
        panic!("{:?}", outlines());
    };
    let mut parts: Vec<_> = outline.split(';').collect();
    assert!(parts.len() <= MAX_DEPTH);
    parts.dedup();
    jemalloc_prof::reset().unwrap();
    parts.join(";")
}

#[test]
fn a_deep_context_loses_only_its_middle() {
    isolated(ALL, || {
        let push = |name, times| (0..times).for_each(|_| script::push(Frame::new(name)).unwrap());
        let inner = |work: &dyn Fn()| {
            Label::new("tenant", "inner").scope(|| Frame::new("last").scope(work));
        };
        let expected = "tenant=inner;zone=z;first;f;[more named frames];f;last";
        let script = || {
            push("first", 1);
            push("f", 150);
            Label::new("zone", "z").scope(|| {
                for more in [50, 5000] {
                    push("f", more);
                    inner(&keep);
                    assert!(notes().contains("nest fewer"));
                    assert_eq!(short_outline(), expected);
                }
                inner(&|| {
                    let context = Context::current();
                    thread::spawn(move || context.scope(keep)).join().unwrap();
                });
                assert_eq!(short_outline(), expected);
                push("f", 20_000);
                keep();
                assert!(short_outline().ends_with("f;[more named frames]"));
            });
            script::truncate(1).unwrap();
            keep();
        };
        Label::new("tenant", "outer").scope(|| script::enter(script));
        assert_eq!(short_outline(), "tenant=outer;first");
        assert_eq!(limits(), [("context_depth", String::new())]);
        assert!(!notes().contains("nest fewer"));
    });
}

#[test]
fn a_context_that_is_handed_on_for_ever_stays_small_and_right() {
    isolated("", || {
        let mut context = Label::new("zone", "z").scope(Context::current);
        for n in 0..20_000 {
            let step = || Label::new("step", &(n % 7).to_string()).scope(Context::current);
            context = context.scope(step);
        }
        let shown = format!("{context:?}");
        assert!(shown.starts_with(r#"[Label("zone", "z")"#) && shown.ends_with(r#""0")]"#));
        assert!(shown.matches("Label").count() <= MAX_DEPTH);
    });
}

#[test]
fn a_flood_of_names_hurts_only_its_own_kind_and_heals() {
    isolated(ALL, || {
        jemalloc_prof::pause().unwrap();
        for n in 0..3 * MAX_NAMES {
            Frame::new(&format!("GET /user/{n}"));
            Label::new("request_id", &n.to_string());
        }
        jemalloc_prof::resume().unwrap();
        let under =
            |key, value, frame| Label::new(key, value).scope(|| Frame::new(frame).scope(keep));
        under("request_id", "7", "GET /user/7");
        under("request_id", "new", "GET /user/0a");
        under("tenant", "x", "GET /cart");
        let flooded = "request_id=[too many distinct values];GET /user/[too many distinct frames]";
        let expected = ["request_id=7;GET /user/7", flooded, "tenant=x;GET /cart"];
        assert_eq!(outlines(), expected);
        let causes = [
            ("frame_names", "GET /user/"),
            ("label_values", "request_id"),
        ];
        assert_eq!(
            limits(),
            causes.map(|(name, cause)| (name, cause.to_owned()))
        );
        for text in [jemalloc_prof::status().to_string(), notes()] {
            assert!(text.contains("`request_id`") && text.contains("`GET /user/`"));
        }

        frames_common::wait_until(|| {
            format!("{:?}", Label::new("request_id", "new")).contains("new")
        });
        jemalloc_prof::reset().unwrap();
        under("request_id", "new", "GET /cart");
        assert_eq!(outlines(), ["request_id=new;GET /cart"]);
        assert!(!notes().contains("too many"));
    });
}

#[test]
fn any_text_makes_a_frame() {
    isolated(ALL, || {
        for name in ["", "a\0b", &"€".repeat(400)] {
            Frame::new(name).scope(keep);
        }
        assert_eq!(outlines(), ["[unnamed]", "a\0b", &"€".repeat(341)]);
        let at = |line| Frame::with_location("f", "a.lua", line);
        assert!(at(1) == at(1) && at(1) != at(2));
    });
}

#[test]
fn threads_that_race_get_the_same_frames() {
    isolated("", || {
        let make = || Vec::from_iter((0..2000).map(|n| Frame::new(&n.to_string())));
        let threads = [(); 4].map(|()| thread::spawn(make));
        let made = threads.map(|thread| thread.join().unwrap());
        assert!(made.iter().all(|frames| *frames == make()));
    });
}

// On musl, Rust's destructors run after jemalloc's, and what they allocate is not sampled.
#[cfg(not(target_env = "musl"))]
#[test]
fn scopes_work_in_thread_local_destructors() {
    isolated(ALL, || {
        thread_local!(static LAST: RefCell<Option<KeepsOnDrop>> = const { RefCell::new(None) });
        let last = KeepsOnDrop(|| Frame::new("exit").scope(keep));
        thread::spawn(|| LAST.set(Some(last))).join().unwrap();
        assert_eq!(outlines(), ["exit"]);
    });
}

#[test]
fn with_profiling_off_the_work_still_runs() {
    isolated("prof:false", || {
        let frame = Frame::new("frame");
        assert_eq!(frame.scope(|| Label::new("k", "v").scope(|| 1)), 1);
        let future = Context::current().instrument(async { 2 });
        assert_eq!(poll(pin!(future)), Poll::Ready(2));
        script::enter(|| script::push(frame).and(script::pop())).unwrap();
        assert!(matches!(Events::subscribe(1), Err(Error::OffAtStartup)));
    });
}
