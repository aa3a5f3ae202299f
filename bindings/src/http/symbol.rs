//! The symbol route, which names addresses for jeprof and pprof.

use std::fmt::{Display, Write};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ::http::request::Parts;
use ::http::{Method, StatusCode};
use bytes::{Buf, BufMut};

use super::body::Body;
use super::engine::Engine;
use super::error::HttpError;
use crate::views::subject::subject;

/// Room for 220,000 of jeprof's addresses.
const LARGEST_LIST: usize = 4 << 20;
const LARGEST_ANSWER: usize = 32 << 20;
/// Clients only check that it is not zero.
const HEADER: &str = "num_symbols: 1\n";

fn too_large() -> HttpError {
    HttpError::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "the limits are 4 MiB of addresses and 32 MiB of names; ask in several requests",
    )
}

pub(super) async fn answer<B: http_body::Body<Error: Display>>(
    engine: &Arc<Engine>,
    head: &Parts,
    body: B,
    idle: Duration,
) -> Result<Body, HttpError> {
    let is_post = head.method == Method::POST;
    if !is_post && head.uri.query().is_none() {
        return Ok(Body::small(HEADER));
    }
    if body.size_hint().lower() > LARGEST_LIST as u64 {
        return Err(too_large());
    }
    let _upload = engine.upload().await?;
    // jeprof calls its list a form, but decoding it as one would lose the `+` between addresses.
    let list = if is_post {
        let late = "the addresses did not arrive in time; send them at once";
        let late = |_| HttpError::new(StatusCode::REQUEST_TIMEOUT, late);
        let list = tokio::time::timeout(idle, read(body)).await;
        list.map_err(late)??
    } else {
        head.uri.query().unwrap_or_default().into()
    };
    let (permit, engine) = (engine.permit().await?, engine.clone());
    permit
        .run(move || Ok(Body::new(engine.outbox.add(names(&list)?.into()))))
        .await
}

async fn read<B: http_body::Body<Error: Display>>(body: B) -> Result<Vec<u8>, HttpError> {
    let (mut body, mut list) = (pin!(body), Vec::new());
    while let Some(frame) = poll_fn(|context| body.as_mut().poll_frame(context)).await {
        let broken = |error| HttpError::bad(format!("the request broke off ({error}); resend it"));
        if let Ok(data) = frame.map_err(broken)?.into_data() {
            if list.len() + data.remaining() > LARGEST_LIST {
                return Err(too_large());
            }
            list.put(data);
        }
    }
    Ok(list)
}

fn names(list: &[u8]) -> Result<String, HttpError> {
    let words = list.split(|&byte| byte == b'+' || byte.is_ascii_whitespace());
    let parse = |word: &[u8]| {
        let digits = word.strip_prefix(b"0x").map(str::from_utf8);
        let address = digits.and_then(|digits| u64::from_str_radix(digits.ok()?, 16).ok());
        address.ok_or_else(|| {
            let word = String::from_utf8_lossy(&word[..word.len().min(40)]);
            HttpError::bad(format!("{word:?} is not an address; write 0x1a2b+0x3c4d"))
        })
    };
    let words = words.filter(|word| !word.is_empty());
    let mut addresses = words.map(parse).collect::<Result<Vec<_>, _>>()?;
    addresses.sort_unstable();
    addresses.dedup();

    let mut text = HEADER.to_owned();
    // In batches, so that the names of a list that is over the limit are never all in memory.
    for batch in addresses.chunks(32 << 10) {
        for (address, name) in batch.iter().zip(subject().names_at(batch)?) {
            if let Some(name) = name {
                // Both clients would cut `<A as B>::f` down to `::f`.
                let name = jemalloc_profile::jeprof_name(&name);
                let _ = writeln!(text, "{address:#x} {name}");
            }
            if text.len() > LARGEST_ANSWER {
                return Err(too_large());
            }
        }
    }
    Ok(text)
}
