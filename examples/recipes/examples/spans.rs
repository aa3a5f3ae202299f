//! Takes frames and labels from a program's `tracing` spans: `cargo run -p recipes --example spans`.

use jemalloc_prof::Profile;
use jemalloc_prof::tracing::SpanLayer;
use tracing::{Instrument, info_span};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Layer, SubscriberExt};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

async fn checkout() -> Vec<u8> {
    let query = async { Vec::with_capacity(recipes::LARGE) };
    let task = tokio::spawn(query.instrument(info_span!("query")));
    task.await.unwrap()
}

fn serve_request() -> Result<Profile, Box<dyn std::error::Error>> {
    let layer = SpanLayer::new().frames_from("spans").label("tenant");
    // Each layer has its own filter. One on the whole subscriber would hide spans from this one.
    let layer = layer.with_filter(filter_fn(|callsite| callsite.is_span()));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;

    let runtime = tokio::runtime::Builder::new_multi_thread().build()?;
    let _rows = runtime.block_on(checkout().instrument(info_span!("request", tenant = "acme")));

    let mut profile = jemalloc_prof::profile()?;
    profile.labels_as_frames(&["tenant"]);
    Ok(profile)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for stack in recipes::large_stacks(&serve_request()?) {
        println!("{}\n", stack.join("\n"));
    }
    Ok(())
}

#[test]
fn a_spawned_task_stays_with_its_request() {
    let stacks = recipes::large_stacks(&serve_request().unwrap());
    assert_eq!(stacks.len(), 1);
    assert_eq!(stacks[0][..3], ["tenant=acme", "request", "query"]);
}
