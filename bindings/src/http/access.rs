//! Who may ask for what.

use std::hint::black_box;
use std::sync::Arc;

use ::http::{HeaderMap, StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::refusal::Refusal;
use crate::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Access {
    token: Option<Arc<str>>,
    pub(super) control: bool,
}

impl Access {
    pub(super) fn set_token(&mut self, token: &str) -> Result<()> {
        let token = token.trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::Invalid(
                "a token must be one word of printable ASCII, and not empty; check the variable \
                 or file that it comes from"
                    .to_owned(),
            ));
        }
        self.token = Some(token.into());
        Ok(())
    }

    pub(super) fn has_token(&self) -> bool {
        self.token.is_some()
    }

    pub(super) fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let Some(token) = &self.token else {
            return Ok(());
        };
        let reason = match offered(headers) {
            Some(offered) if same(token.as_bytes(), &offered) => return Ok(()),
            Some(_) => "the token is wrong",
            None => "this node needs its token",
        };
        Err(Refusal::new(
            StatusCode::UNAUTHORIZED,
            format!("{reason}; send `Authorization: Bearer TOKEN`, or give it as a password"),
        ))
    }

    pub(super) fn check_control(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        // Any web page can make a browser POST to loopback, and the browser then adds this header.
        let reason = if !self.control {
            "the control routes are off; turn them on with `Routes::allow_control()`"
        } else if headers.contains_key(header::ORIGIN) {
            "web pages may not steer the profiler; send the request with no Origin, as curl does"
        } else {
            return Ok(());
        };
        Err(Refusal::new(StatusCode::FORBIDDEN, reason))
    }
}

fn offered(headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = value.trim().split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        Some(credentials.trim().into())
    } else if scheme.eq_ignore_ascii_case("basic") {
        let pair = STANDARD.decode(credentials.trim()).ok()?;
        let password = pair.splitn(2, |&byte| byte == b':').nth(1)?;
        Some(password.to_vec())
    } else {
        None
    }
}

/// Takes as long wherever the two differ.
fn same(token: &[u8], offered: &[u8]) -> bool {
    let pairs = token.iter().cycle().zip(offered);
    let difference = pairs.fold(token.len() ^ offered.len(), |sum, (a, b)| {
        black_box(sum | usize::from(a ^ b))
    });
    difference == 0
}
