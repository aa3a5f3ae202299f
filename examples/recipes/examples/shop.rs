//! An axum service with a common leak behind each route. Build it with `debug = "limited"`:
//!
//! ```sh
//! CARGO_PROFILE_RELEASE_DEBUG=limited cargo run --release -p recipes --example shop
//! curl -s "http://SHOP/login/[1-2000]" >/dev/null    # or search, order, watch, category
//! jeheap why PROFILES
//! ```
//!
//! It prints the two addresses. Nothing here is kept from being inlined.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::routing::get;
use tokio::sync::{Notify, mpsc};

#[global_allocator]
static ALLOC: jemalloc_prof::Jemalloc = jemalloc_prof::Jemalloc;

/// What each request leaves behind.
const LEAK: usize = 32 << 10;

struct Shop {
    /// Loaded at the start, and no leak.
    catalog: Vec<String>,
    sessions: Mutex<HashMap<u64, sessions::Session>>,
    searches: Mutex<Vec<u8>>,
    orders: mpsc::UnboundedSender<Vec<u8>>,
    restocked: Notify,
}

type Shared = State<Arc<Shop>>;

mod sessions {
    pub struct Session {
        pub cart: Vec<u8>,
    }

    impl Session {
        pub fn new(user: u64) -> Self {
            let cart = vec![user as u8 | 1; super::LEAK];
            Self { cart }
        }
    }
}

/// A map from which nothing is removed.
async fn login(State(shop): Shared, Path(user): Path<u64>) -> String {
    let mut sessions = shop.sessions.lock().unwrap();
    let session = (sessions.entry(user)).or_insert_with(|| sessions::Session::new(user));
    session.cart.len().to_string()
}

/// One vector that only grows.
async fn search(State(shop): Shared, Path(word): Path<u64>) -> String {
    let mut searches = shop.searches.lock().unwrap();
    searches.extend(std::iter::repeat_n(word as u8, LEAK));
    shop.catalog[word as usize % shop.catalog.len()].clone()
}

/// A channel with no bound, behind a slow consumer.
async fn order(State(shop): Shared, Path(item): Path<u64>) {
    let invoice = |item: u64| vec![item as u8 | 1; LEAK];
    shop.orders.send(invoice(item)).unwrap();
}

async fn ship(mut orders: mpsc::UnboundedReceiver<Vec<u8>>) {
    while orders.recv().await.is_some() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Tasks that never end. The buffer is a part of the task, which `spawn` allocates.
async fn watch(State(shop): Shared, Path(item): Path<u64>) {
    tokio::spawn(shop.wait_for_stock(item));
}

impl Shop {
    async fn wait_for_stock(self: Arc<Self>, item: u64) {
        let message = [item as u8; LEAK];
        self.restocked.notified().await;
        std::hint::black_box(&message);
    }
}

struct Category {
    related: Mutex<Option<Arc<Category>>>,
    page: Vec<u8>,
}

impl Category {
    fn load(id: u64, related: Option<Arc<Self>>) -> Arc<Self> {
        let page = vec![id as u8 | 1; LEAK / 2];
        let related = Mutex::new(related);
        Arc::new(Self { related, page })
    }
}

/// A cycle of `Arc`s.
async fn category(Path(id): Path<u64>) -> String {
    let parent = Category::load(id, None);
    let child = Category::load(id + 1, Some(parent.clone()));
    *parent.related.lock().unwrap() = Some(child);
    parent.page.len().to_string()
}

fn load_catalog() -> Vec<String> {
    (0..20_000).map(|item| format!("{item:01000}")).collect()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let profiles = jemalloc_prof::serve("127.0.0.1:0")?;
    let (orders, to_ship) = mpsc::unbounded_channel();
    tokio::spawn(ship(to_ship));
    let shop = Shop {
        catalog: load_catalog(),
        sessions: Mutex::default(),
        searches: Mutex::default(),
        orders,
        restocked: Notify::new(),
    };
    let app = Router::new()
        .route("/login/{user}", get(login))
        .route("/search/{word}", get(search))
        .route("/order/{item}", get(order))
        .route("/watch/{item}", get(watch))
        .route("/category/{id}", get(category))
        .layer(jemalloc_prof::label_routes())
        .with_state(Arc::new(shop));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let (shop, profiles) = (listener.local_addr()?, profiles.local_addr());
    println!("shop {shop} profiles {profiles}");
    Ok(axum::serve(listener, app).await?)
}
