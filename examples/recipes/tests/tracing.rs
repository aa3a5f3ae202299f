//! The `tracing` layer. Each test has its own thread and subscriber.

use jemalloc_prof::tracing::SpanLayer;
use jemalloc_prof::{Context, Frame, MAX_DEPTH, script};
use tracing::{Span, debug_span, field, info_span};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::layer::{Identity, Layer, SubscriberExt};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

fn with(layer: SpanLayer, test: impl FnOnce()) {
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), test);
    assert_eq!(in_force(), "");
    // Gaps would use up the room.
    script::enter(|| {
        (0..MAX_DEPTH).for_each(|_| script::push(Frame::new("f")).unwrap());
        assert!(!in_force().contains("more"));
    });
}

fn all() -> SpanLayer {
    SpanLayer::new().frames_from("").label("tenant")
}

/// The thread's frames and labels, as in `request tenant=a`.
fn in_force() -> String {
    let shown = format!("{:?}", Context::current()).replace("\", \"", "=");
    let names: Vec<_> = shown.split('"').skip(1).step_by(2).collect();
    names.join(" ")
}

#[test]
fn only_chosen_spans_and_fields_count() {
    let layer = SpanLayer::new().frame("request").frames_from("shop::db");
    with(layer.label("tenant").label("shard"), || {
        let _spans = [
            info_span!("request", id = 1).entered(),
            info_span!("other", tenant = "a").entered(),
            info_span!(target: "shop::db::pool", "connect", shard = 7).entered(),
            info_span!(target: "shop::dbx", "no", tenant = %"b").entered(),
        ];
        assert_eq!(in_force(), "request tenant=a connect shard=7 tenant=b");
    });
}

#[test]
fn a_profile_shows_them_and_skips_a_gap() {
    with(all(), || {
        let gone = info_span!("gone", tenant = "gone").entered();
        let _outer = info_span!(parent: None, "outer", tenant = "a").entered();
        let _held = Frame::new("scope").scope(|| {
            drop(gone);
            let span = info_span!("inner", tenant = "b");
            std::hint::black_box(span.in_scope(|| Vec::<u8>::with_capacity(recipes::LARGE)))
        });
        let mut profile = jemalloc_prof::profile().unwrap();
        profile.labels_as_frames(&["tenant"]);
        let stack = &recipes::large_stacks(&profile)[0];
        assert_eq!(stack[..2], ["tenant=b", "outer"]);
        let scope = stack.iter().position(|name| name == "scope").unwrap();
        assert_eq!(stack[scope + 1], "inner");
        assert!(!stack.iter().any(|name| name == "gone" || name == "0x0"));
    });
}

#[test]
fn ancestors_are_in_force_once() {
    with(all(), || {
        let request = info_span!("request", tenant = "a");
        let [first, second] = [
            info_span!(parent: &request, "first"),
            info_span!(parent: &request, "second"),
        ];
        request.in_scope(|| first.in_scope(|| assert_eq!(in_force(), "request tenant=a first")));
        let entered = first.enter();
        let _second = second.enter();
        assert_eq!(in_force(), "request tenant=a first second");
        drop(entered);
        assert_eq!(in_force(), "request tenant=a second");
        Context::default().scope(|| {
            first.in_scope(|| assert_eq!(in_force(), "request tenant=a first"));
            assert_eq!(in_force(), "");
        });
    });
}

#[test]
fn a_span_can_be_entered_again() {
    with(all(), || {
        let span = info_span!("span");
        span.in_scope(|| {
            span.in_scope(|| assert_eq!(in_force(), "span"));
            assert_eq!(in_force(), "span");
        });
    });
}

#[test]
fn a_field_can_be_recorded_later() {
    with(all(), || {
        let span = info_span!("request", tenant = field::Empty);
        span.in_scope(|| {
            for tenant in 0..2 * MAX_DEPTH {
                span.record("tenant", tenant);
                assert_eq!(in_force(), format!("request tenant={tenant}"));
            }
        });
        span.record("tenant", "b");
        assert_eq!(in_force(), "");
        span.in_scope(|| assert_eq!(in_force(), "request tenant=b"));
    });
}

#[test]
fn spans_and_scopes_may_overlap() {
    with(all(), || {
        let early = info_span!(parent: None, "early").entered();
        let late = Frame::new("scope").scope(|| {
            drop(early);
            assert_eq!(in_force(), "scope");
            info_span!("late").entered()
        });
        Frame::new("next").scope(|| {
            drop(late);
            assert_eq!(in_force(), "next");
        });

        let early = info_span!("early").entered();
        script::enter(|| {
            drop(early);
            script::push(Frame::new("script")).unwrap();
            assert_eq!((in_force().as_str(), script::depth()), ("script", 1));
        });
        assert_eq!(in_force(), "");
        info_span!("last").in_scope(|| assert_eq!(in_force(), "last"));
    });
}

#[test]
fn spans_may_be_exited_in_any_order() {
    let mut random = fastrand::Rng::with_seed(5);
    with(SpanLayer::new().label("n"), || {
        let mut entered = Vec::new();
        for n in 0..2000 {
            if entered.len() < 2 || (entered.len() < 20 && random.bool()) {
                entered.push((n, info_span!(parent: None, "span", n).entered()));
            } else {
                drop(entered.remove(random.usize(..entered.len())));
            }
            let expected: Vec<_> = entered.iter().map(|(n, _)| format!("n={n}")).collect();
            assert_eq!(in_force(), expected.join(" "));
        }
    });
}

#[test]
fn deep_spans_lose_only_their_middle() {
    with(all(), || {
        let mut spans = vec![info_span!("first", tenant = "outer").entered()];
        spans.extend((0..300).map(|_| info_span!("s").entered()));
        spans.push(info_span!("last", tenant = "inner").entered());
        let check = || {
            let shown = in_force();
            assert!(shown.starts_with("tenant=inner first s ") && shown.ends_with(" s last"));
            assert!(shown.contains("s [more named frames] s"));
        };
        check();
        drop(spans.remove(200));
        check();
        let innermost = Span::current();
        while spans.pop().is_some() {}
        assert_eq!(in_force(), "");
        innermost.in_scope(check);
    });
}

#[test]
fn a_filter_on_the_logging_layer_keeps_the_labels() {
    let work = || debug_span!("request", tenant = "a").in_scope(in_force);
    let spans = || filter_fn(|callsite| callsite.is_span());
    let logging = Identity::new().with_filter(LevelFilter::WARN);
    let documented = tracing_subscriber::registry()
        .with(logging)
        .with(all().with_filter(spans()));
    let shown = tracing::subscriber::with_default(documented, work);
    assert_eq!(shown, "request tenant=a");
    let global = tracing_subscriber::registry().with(LevelFilter::WARN);
    assert_eq!(
        tracing::subscriber::with_default(global.with(all().with_filter(spans())), work),
        ""
    );
}

#[test]
fn two_layers_share_a_span() {
    let subscriber = tracing_subscriber::registry()
        .with(SpanLayer::new().label("tenant"))
        .with(all());
    tracing::subscriber::with_default(subscriber, || {
        let span = info_span!("request", tenant = "a");
        span.in_scope(|| assert_eq!(in_force(), "request tenant=a"));
        assert_eq!(in_force(), "");
    });
}
