//! A layer labels what each request allocates.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::routing::get;
use jemalloc_prof::{Column, Label, LabelLayer};
use recipes::LARGE;
use tower::{Layer, ServiceExt, service_fn};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

fn leak_block() {
    std::hint::black_box(Vec::<u8>::with_capacity(LARGE).leak());
}

async fn leak_later() {
    tokio::task::yield_now().await;
    leak_block();
}

/// Each value of the label that has any blocks, with their number.
fn blocks_by(key: &str) -> Vec<(String, usize)> {
    let profile = jemalloc_prof::snapshot().unwrap();
    let rows = profile.top(Column::InuseSpace, &[jemalloc_prof::Key::Label(key.into())]);
    let blocks = |row: jemalloc_prof::jemalloc_profile::Row| {
        let blocks = row.counts[Column::InuseSpace].value as usize / LARGE;
        row.keys[0].clone().zip((blocks > 0).then_some(blocks))
    };
    rows.into_iter().filter_map(blocks).collect()
}

#[tokio::test]
async fn axum_gives_the_matched_route_and_never_the_path() {
    let app = Router::new()
        .route("/cart/{id}", get(leak_later))
        .nest("/v2", Router::new().route("/user/{id}", get(leak_later)))
        .fallback(leak_later)
        .layer(jemalloc_prof::label_routes());
    for path in ["/cart/1", "/cart/2", "/v2/user/3", "/unknown"] {
        let request = Request::get(path).body(Body::empty()).unwrap();
        app.clone().oneshot(request).await.unwrap();
    }
    let expected = [("/cart/{id}".into(), 2), ("/v2/user/{id}".into(), 1)];
    assert_eq!(blocks_by("route"), expected);
}

#[tokio::test]
async fn any_service_is_labelled_in_its_call_and_in_its_future() {
    let service = service_fn(|_: &str| {
        leak_block();
        async {
            leak_later().await;
            Ok::<_, Infallible>(())
        }
    });
    let layer = LabelLayer::new(|method: &&str| Label::new("method", method));
    layer.layer(service).oneshot("Put").await.unwrap();
    leak_block();
    assert_eq!(blocks_by("method"), [("Put".into(), 2)]);
}
