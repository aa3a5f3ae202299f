//! An allocation-heavy service: tokio tasks parse JSON requests into trees, keep the latest few,
//! and answer with a digest. It has one thread and no sockets, so that its counts repeat.

use std::collections::VecDeque;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

const CLIENTS: u64 = 8;
const KEPT: usize = 32;

/// Orders of 1 to 16 items, 0.4 to 3 KB each.
static DOCUMENTS: LazyLock<Vec<String>> = LazyLock::new(|| (0..16).map(document).collect());

fn document(n: u64) -> String {
    let item = |i: u64| {
        json!({
            "sku": format!("sku-{:06}", n * 131 + i),
            "title": format!("Item number {i} of order {n}"),
            "quantity": i % 5 + 1,
            "price": {"amount": 199 + i * 37, "currency": "EUR"},
            "tags": ["stocked", "returnable", format!("shelf-{}", i % 7)],
        })
    };
    json!({
        "id": n,
        "customer": {"name": format!("Customer {n}"), "email": format!("c{n}@example.com")},
        "address": {"lines": ["1 Example Street", "Flat 2"], "country": "NL"},
        "items": (0..=n).map(item).collect::<Vec<_>>(),
    })
    .to_string()
}

fn body(n: u64) -> &'static str {
    &DOCUMENTS[n as usize % DOCUMENTS.len()]
}

fn parse(body: &str) -> Value {
    serde_json::from_str(body).expect("valid JSON")
}

pub fn parse_many(count: u64) -> Vec<Value> {
    (0..count).map(|n| parse(body(n))).collect()
}

async fn handle(body: String) -> (Value, String) {
    let order = parse(&body);
    tokio::task::yield_now().await;
    let items = order["items"].as_array().expect("a list of items");
    let total: u64 = items.iter().filter_map(|i| i["quantity"].as_u64()).sum();
    let answer = json!({"id": order["id"], "total": total}).to_string();
    (order, answer)
}

/// Serves `requests` requests, and returns the length of the answers.
pub fn serve(requests: u64) -> u64 {
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.expect("a runtime").block_on(async {
        let (sender, mut queue) = mpsc::channel::<(String, oneshot::Sender<String>)>(16);
        tokio::spawn(async move {
            let mut latest = VecDeque::new();
            while let Some((body, reply)) = queue.recv().await {
                let (order, answer) = tokio::spawn(handle(body)).await.expect("no panic");
                latest.truncate(KEPT - 1);
                latest.push_front(order);
                reply.send(answer).expect("the client waits");
            }
        });
        let client = |id| {
            let sender = sender.clone();
            tokio::spawn(async move {
                let mut len = 0;
                for n in (id..requests).step_by(CLIENTS as usize) {
                    let (reply, answer) = oneshot::channel();
                    let request = (body(n).to_owned(), reply);
                    sender.send(request).await.expect("the server runs");
                    len += answer.await.expect("an answer").len() as u64;
                }
                len
            })
        };
        let mut len = 0;
        for client in (0..CLIENTS).map(client).collect::<Vec<_>>() {
            len += client.await.expect("no panic");
        }
        len
    })
}
