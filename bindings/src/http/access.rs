//! Who may ask for what.

use std::net::IpAddr;
use std::sync::Arc;

use ::http::uri::Authority;
use ::http::{HeaderMap, StatusCode, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;

use super::error::HttpError;
use crate::error::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Access {
    token: Option<Arc<str>>,
    pub(super) control: bool,
    /// Names that a browser may use for this server, besides the usual ones.
    pub(super) hosts: Vec<String>,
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

    pub(super) fn check_token(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let Some(token) = &self.token else {
            return Ok(());
        };
        let reason = match offered(headers) {
            Some(offered) if token.as_bytes().ct_eq(&offered).into() => return Ok(()),
            Some(_) => "the token is wrong",
            None => "this node needs its token",
        };
        Err(HttpError::new(
            StatusCode::UNAUTHORIZED,
            format!("{reason}; send `Authorization: Bearer TOKEN`, or give it as a password"),
        ))
    }

    /// Stops DNS rebinding: a web page can point its own name at this server, and then read from
    /// it. The browser still sends that name as `Host`. A token stops the page too.
    pub(super) fn check_host(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        let host = headers.get(header::HOST);
        let Some(host) = host.filter(|_| !self.has_token() && is_from_browser(headers)) else {
            return Ok(());
        };
        let host = host_name(&String::from_utf8_lossy(host.as_bytes()));
        if host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || host == "localhost"
            || self.hosts.contains(&host)
            || machine_name().is_some_and(|own| own == host)
        {
            return Ok(());
        }
        let text = format!(
            "a browser may not use the name {host:?} here, since a web page could; use the IP \
             address, or give the server a token, or `Routes::allow_host({host:?})`"
        );
        Err(HttpError::new(StatusCode::FORBIDDEN, text))
    }

    pub(super) fn check_control(&self, headers: &HeaderMap) -> Result<(), HttpError> {
        // Any web page can make a browser POST to loopback, and the browser then adds this header.
        let reason = if !self.control {
            "the control routes are off; turn them on with `Routes::allow_control()`"
        } else if headers.contains_key(header::ORIGIN) {
            "web pages may not steer the profiler; send the request with no Origin, as curl does"
        } else {
            return Ok(());
        };
        Err(HttpError::new(StatusCode::FORBIDDEN, reason))
    }
}

/// The name in `name:port`, spelt in one way.
pub(super) fn host_name(text: &str) -> String {
    let authority = text.trim().parse::<Authority>();
    let name = authority.as_ref().map_or(text, Authority::host);
    name.trim_end_matches('.').to_ascii_lowercase()
}

fn machine_name() -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most that many bytes, which leaves a zero at the end.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    let name = std::ffi::CStr::from_bytes_until_nul(&name).ok()?;
    name.to_str().ok().map(host_name)
}

fn is_from_browser(headers: &HeaderMap) -> bool {
    headers.iter().any(|(name, value)| {
        [header::ACCEPT_LANGUAGE, header::ORIGIN].contains(name)
            || name.as_str().starts_with("sec-fetch-")
            || name == header::USER_AGENT && value.as_bytes().starts_with(b"Mozilla")
    })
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
