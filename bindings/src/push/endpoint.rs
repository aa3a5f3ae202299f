//! A URL that takes profiles, with what it needs to be told.

use std::fmt;
use std::io::Read;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ureq::config::Config;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{DefaultConnector, NextTimeout, time};

use crate::error::{Error, Result};
use crate::ffi::control::Unsampled;

/// Before the second attempt and the third, which is the last. Each is made up to twice as long.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];
/// The most that a server's `Retry-After` is obeyed.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

fn is_untrusted(error: &ureq::Error) -> bool {
    let of_tls = match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    of_tls == Some(&rustls::CertificateError::UnknownIssuer.into())
}

/// A number from 0 to 1, which differs between processes, forked ones too.
pub(super) fn random() -> f64 {
    let mut bytes = [0; 4];
    // It only spreads uploads out, so 0 will do where the system has no random numbers.
    let _ = getrandom::getrandom(&mut bytes);
    f64::from(u32::from_ne_bytes(bytes)) / f64::from(u32::MAX)
}

/// An `http` or `https` URL to POST profiles to.
///
/// A POST is tried three times if it fails on the way, or with status 408, 429 or 5xx, after
/// random pauses and any `Retry-After` of up to a minute. Redirects are not followed.
/// `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` apply, except to loopback.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    pub(super) url: Uri,
    headers: HeaderMap,
    roots: RootCerts,
    timeout: Duration,
}

fn invalid<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(reason.into()))
}

impl Endpoint {
    /// Checks the URL. Nothing is sent yet.
    pub fn new(url: &str) -> Result<Self> {
        let _own = Unsampled::enter();
        let parsed = url.trim().parse::<Uri>().ok();
        let authority = parsed.as_ref().and_then(Uri::authority);
        if authority.is_some_and(|authority| authority.as_str().contains('@')) {
            return invalid("a password in a URL would show in errors; use `Endpoint::basic_auth`");
        }
        let has_host = authority.is_some_and(|authority| {
            let host = authority.host();
            !host.is_empty() && (authority.port_u16().is_some() || authority.as_str() == host)
        });
        let is_http = |url: &Uri| has_host && matches!(url.scheme_str(), Some("http" | "https"));
        let Some(url) = parsed.filter(is_http) else {
            return invalid(format!(
                "{url:?} is not an http or https URL; write it like http://host:4040"
            ));
        };
        Ok(Self {
            url,
            headers: HeaderMap::new(),
            roots: RootCerts::WebPki,
            timeout: Duration::from_secs(10),
        })
    }

    /// Sends a header, such as Pyroscope's `X-Scope-OrgID`.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        let _own = Unsampled::enter();
        let parsed = HeaderName::try_from(name).ok();
        let Some((name, mut value)) = parsed.zip(HeaderValue::try_from(value.trim()).ok()) else {
            return invalid(format!(
                "the header {name:?} needs a name of one word, and a value of one printable line"
            ));
        };
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    /// Sends a bearer token.
    pub fn token(self, token: &str) -> Result<Self> {
        match token.trim() {
            "" => invalid("the token is empty; check the variable or file that it comes from"),
            token => self.header("authorization", &format!("Bearer {token}")),
        }
    }

    /// Sends a user and a password.
    pub fn basic_auth(self, user: &str, password: &str) -> Result<Self> {
        if user.contains(':') {
            return invalid("a user's name cannot hold a colon; pass the password on its own");
        }
        let pair = STANDARD.encode(format!("{user}:{password}"));
        self.header("authorization", &format!("Basic {pair}"))
    }

    /// Trusts the certificates in this PEM text, instead of Mozilla's roots.
    pub fn trust_pem(mut self, pem: &[u8]) -> Result<Self> {
        let _own = Unsampled::enter();
        let mut roots = Vec::new();
        for item in ureq::tls::parse_pem(pem) {
            match item {
                Ok(PemItem::Certificate(certificate)) => roots.push(certificate),
                Ok(_) => {}
                Err(error) => return invalid(format!("the PEM text is damaged: {error}")),
            }
        }
        if roots.is_empty() {
            return invalid("there is no BEGIN CERTIFICATE here; pass the text of a PEM file");
        }
        self.roots = RootCerts::new_with_certs(&roots);
        Ok(self)
    }

    /// The limit for each attempt: 10 s by default, and kept between 10 ms and an hour.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout.clamp(Duration::from_millis(10), Duration::from_secs(3600));
        self
    }

    /// The scheme, host and path. A query may hold a secret.
    pub(super) fn base(&self) -> String {
        let scheme = self.url.scheme_str().unwrap_or_default();
        let authority = self.url.authority().map_or("", |found| found.as_str());
        let path = self.url.path().trim_end_matches('/');
        format!("{scheme}://{authority}{path}")
    }

    fn agent(&self) -> ureq::Agent {
        #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(provider)
            .root_certs(self.roots.clone());
        let mut config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .timeout_global(Some(self.timeout))
            .user_agent(concat!("jemalloc-prof/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls.build());
        let host = self.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        if is_loopback || host.eq_ignore_ascii_case("localhost") {
            config = config.proxy(None);
        }
        ureq::Agent::with_parts(config.build(), DefaultConnector::new(), OnThisThread)
    }

    /// POSTs to `url`, or else to its own, with retries. Before each, `pause` waits for about the
    /// time that it is given, and returns whether to go on.
    pub(crate) fn post(
        &self,
        url: Option<&str>,
        file_name: &str,
        body: &[u8],
        pause: impl Fn(Duration) -> bool,
    ) -> Result<(), String> {
        let url = url.map_or_else(|| self.url.to_string(), str::to_owned);
        let (agent, mut pauses) = (self.agent(), PAUSES.into_iter());
        loop {
            let Err((reason, wait)) = self.attempt(&agent, &url, file_name, body) else {
                return Ok(());
            };
            let time = wait.zip(pauses.next());
            let time = time.map(|(wait, own)| wait + own.mul_f64(1.0 + random()));
            if !time.is_some_and(&pause) {
                return Err(format!("cannot POST to {}: {reason}", self.base()));
            }
        }
    }

    /// An error comes with the least time to wait, if another attempt could do better.
    fn attempt(
        &self,
        agent: &ureq::Agent,
        url: &str,
        file_name: &str,
        body: &[u8],
    ) -> Result<(), (String, Option<Duration>)> {
        let mut request = agent.post(url);
        if let Some(headers) = request.headers_mut() {
            let binary = HeaderValue::from_static("application/octet-stream");
            headers.insert(header::CONTENT_TYPE, binary);
            if let Ok(value) = format!("attachment; filename=\"{file_name}\"").try_into() {
                headers.insert(header::CONTENT_DISPOSITION, value);
            }
            headers.extend(self.headers.clone());
        }
        let response = request.send(body).map_err(|error| {
            if !is_untrusted(&error) {
                return (error.to_string(), Some(Duration::ZERO));
            }
            let text = "its certificate is not trusted; use `Endpoint::trust_pem`";
            (text.to_owned(), None)
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        // The header may also be a date, which rate limiters do not send.
        let wait = response.headers().get(header::RETRY_AFTER);
        let wait = wait.and_then(|seconds| seconds.to_str().ok()?.trim().parse().ok());
        let wait = Duration::from_secs(wait.unwrap_or(0)).min(LONGEST_WAIT);
        let mut text = Vec::new();
        // The status is worth reporting even if the explanation breaks off.
        let _ = (response.into_body().into_reader().take(300)).read_to_end(&mut text);
        let advice = match status.as_u16() {
            300..=399 => "; use the URL that it redirects to",
            401 | 403 => "; check the endpoint's token, password and headers",
            _ => "",
        };
        let text = String::from_utf8_lossy(text.trim_ascii());
        let colon = if text.is_empty() { "" } else { ": " };
        let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
        Err((
            format!("HTTP {status}{colon}{text}{advice}"),
            may_pass.then_some(wait),
        ))
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.base()).finish()
    }
}

/// To enforce a time limit, ureq looks names up on a new thread, which would be sampled and might
/// not start when memory is short. This leaves the limit to the system's resolver.
#[derive(Debug)]
struct OnThisThread;

impl Resolver for OnThisThread {
    fn resolve(
        &self,
        url: &Uri,
        config: &Config,
        mut timeout: NextTimeout,
    ) -> Result<ResolvedSocketAddrs, ureq::Error> {
        timeout.after = time::Duration::NotHappening;
        DefaultResolver::default().resolve(url, config, timeout)
    }
}
