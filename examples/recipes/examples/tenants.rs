//! Finds the tenant that leaks in a handler that all of them share:
//! `cargo run -p recipes --example tenants [FILE]`, then `go tool pprof -tags FILE`.

use std::sync::Mutex;

use jemalloc_prof::{Column, Context, Frame, Key, Label, Profile};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

static SESSIONS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

#[inline(never)]
fn open_session(tenant: &str) {
    let session = Vec::with_capacity(recipes::LARGE);
    let mut sessions = SESSIONS.lock().unwrap();
    sessions.push(session);
    if tenant != "globex" {
        sessions.pop();
    }
}

async fn cart(tenant: &'static str) {
    tokio::task::yield_now().await;
    // A new task starts with no frames or labels, unless it is given ours.
    let task = Context::current().instrument(async move { open_session(tenant) });
    tokio::spawn(task).await.unwrap();
}

fn serve_requests() -> jemalloc_prof::Result<Profile> {
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let route = Frame::new("GET /cart");
    let tenants = ["acme", "globex", "initech"].repeat(4);
    let requests = tenants.into_iter().map(|tenant| {
        let request = route.instrument(cart(tenant));
        runtime.spawn(Label::new("tenant", tenant).instrument(request))
    });
    for request in requests.collect::<Vec<_>>() {
        runtime.block_on(request).unwrap();
    }
    jemalloc_prof::profile()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let profile = serve_requests()?;
    for row in profile.top(Column::InuseSpace, &[Key::Label("tenant".into())]) {
        let tenant = row.keys[0].as_deref().unwrap_or("(no tenant)");
        println!("{:>10.0}  {tenant}", row.counts[Column::InuseSpace].value);
    }
    if let Some(file) = std::env::args_os().nth(1) {
        std::fs::write(file, profile.to_pprof())?;
    }
    Ok(())
}

#[test]
fn the_leaking_tenant_comes_first() {
    let mut profile = serve_requests().unwrap();
    profile.focus(|name| name == "GET /cart");
    let keys = [Key::Label("tenant".into()), Key::Function];
    let first = &profile.top(Column::InuseSpace, &keys)[0];
    assert_eq!(first.keys[0].as_deref(), Some("globex"));
    assert_eq!(first.keys[1].as_deref(), Some("tenants::open_session"));
    let sessions = first.counts[Column::InuseSpace].value / recipes::LARGE as f64;
    assert_eq!(sessions.round(), 4.0);
}
