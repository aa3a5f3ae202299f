//! Gets the sources' bytes, several at a time.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use clap::{Args, value_parser};
use jemalloc_profile::internal::query::positive_time;
use rustls::CertificateError::UnknownIssuer;
use ureq::RequestBuilder;
use ureq::http::{HeaderValue, StatusCode, Uri, header};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;

use super::pool::{Pool, Share};
use super::source::Source;
use crate::failure::{Failure, Result, about};
use crate::terminal::warn;

/// A source's bytes, or why there are none.
pub type Fetched = std::result::Result<Vec<u8>, String>;

/// Why a node gave no profile.
struct Refusal {
    /// `None` if it did not answer.
    status: Option<StatusCode>,
    reason: String,
}

#[derive(Args)]
#[command(next_help_heading = "Nodes")]
pub struct Network {
    /// A file that lists nodes, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub nodes: Vec<PathBuf>,
    /// The bearer token. Other users can see a command line, so prefer the variable or a file
    #[arg(long, env = "JEHEAP_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// A file that holds the bearer token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Trust the certificates in this PEM file instead of the public roots
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// How long a node may take, on top of any window
    #[arg(long, value_name = "TIME", value_parser = positive_time, default_value = "30")]
    pub timeout: Duration,
    /// How many nodes to ask at once [default: 16, or 256 for a window]
    #[arg(short, long, value_name = "N", value_parser = value_parser!(u16).range(1..=1024))]
    pub jobs: Option<u16>,
}

pub struct Fetcher {
    agent: ureq::Agent,
    authorization: Option<HeaderValue>,
    timeout: Duration,
    jobs: usize,
}

impl Fetcher {
    pub fn new(network: &Network, window: Option<Duration>) -> Result<Self> {
        let timeout = network.timeout + window.unwrap_or_default();
        // A redirect could lead to another node, whose profile would get this one's name.
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(0)
            .timeout_global(Some(timeout))
            .user_agent(concat!("jeheap/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls(network.ca_file.as_deref())?);
        let jobs = network
            .jobs
            .unwrap_or(if window.is_some() { 256 } else { 16 })
            .into();
        Ok(Self {
            agent: config.build().new_agent(),
            authorization: authorization(network)?,
            timeout,
            jobs,
        })
    }

    /// Calls `receive` on this thread with each source's position and bytes, as they arrive. The
    /// bodies that are on their way share one [`Pool`] of memory.
    pub fn each(&self, sources: &[Source], mut receive: impl FnMut(usize, Fetched)) {
        let (next, pool) = (AtomicUsize::new(0), &Pool::default());
        let (sender, arrivals) = mpsc::sync_channel(0);
        std::thread::scope(|scope| {
            for _ in 0..self.jobs.min(sources.len()) {
                let (sender, next) = (sender.clone(), &next);
                scope.spawn(move || {
                    let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
                    claimed
                        .map_while(|at| {
                            let mut share = pool.share();
                            Some((at, self.fetch(sources.get(at)?, &mut share), share))
                        })
                        .try_for_each(|arrival| sender.send(arrival))
                });
            }
            drop(sender);
            let on_terminal = io::stderr().is_terminal() && sources.iter().any(Source::is_node);
            let show = |text: &str| on_terminal.then(|| write!(io::stderr(), "\r\x1b[K{text}"));
            for done in 0..sources.len() {
                show(&format!("{done} of {} profiles fetched", sources.len()));
                let Ok((at, fetched, _share)) = arrivals.recv() else {
                    break;
                };
                show("");
                receive(at, fetched);
            }
            // If `receive` panics, this lets the workers end.
            drop(arrivals);
        });
    }

    fn fetch(&self, source: &Source, share: &mut Share) -> Fetched {
        match source {
            Source::Stdin => share
                .read(io::stdin(), 0)
                .map_err(|error| error.to_string()),
            Source::File(path) => File::open(path)
                .and_then(|file| share.read(&file, file.metadata()?.len()))
                .map_err(|error| error.to_string()),
            #[cfg(target_os = "linux")]
            Source::Process(pid) => super::process::read(*pid),
            #[cfg(not(target_os = "linux"))]
            Source::Process(_) => Err("only Linux lets a process be read".into()),
            Source::Node { name, url, named } => {
                let fetched = match self.get(named.as_ref().unwrap_or(url), share) {
                    // A node that was built without DWARF refuses lines. This machine may have its files.
                    Err(Refusal {
                        status: Some(StatusCode::BAD_REQUEST),
                        reason,
                    }) if named.is_some() => {
                        let tell = |_: &_| {
                            warn(format_args!(
                                "{name}: asking for its usual names, after {reason}"
                            ))
                        };
                        self.get(url, share).inspect(tell)
                    }
                    fetched => fetched,
                };
                fetched.map_err(|refusal| refusal.reason)
            }
        }
    }

    /// A server that has no `why` route gives its heap profile, whose explanation says what is missing.
    fn get(&self, url: &Uri, share: &mut Share) -> std::result::Result<Vec<u8>, Refusal> {
        let fetched = self.get_exactly(url, share);
        let whole = url.to_string();
        let (route, query) = whole.split_at(whole.find('?').unwrap_or(whole.len()));
        let heap =
            (route.strip_suffix("/why")).and_then(|up| format!("{up}/heap{query}").parse().ok());
        match (&fetched, heap) {
            (Err(refusal), Some(heap)) if refusal.status == Some(StatusCode::NOT_FOUND) => {
                self.get_exactly(&heap, share)
            }
            _ => fetched,
        }
    }

    fn get_exactly(&self, url: &Uri, share: &mut Share) -> std::result::Result<Vec<u8>, Refusal> {
        let mut request = request(&self.agent, url);
        if let Some(authorization) = &self.authorization {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        let (head, body) = request
            .call()
            .map_err(|error| self.explain(error))?
            .into_parts();
        if head.status == 200 {
            let size = body.content_length().unwrap_or(0);
            return share
                .read(body.into_reader(), size)
                .map_err(|error| self.explain(error.into()));
        }
        let mut text = Vec::new();
        if body.mime_type() == Some("text/plain") {
            // The status is worth reporting even if the explanation breaks off.
            let _ = body.into_reader().take(500).read_to_end(&mut text);
        }
        let advice = match (head.status.as_u16(), head.headers.get(header::LOCATION)) {
            (300..=399, Some(target)) => format!(
                "; give the URL that it redirects to, {}",
                String::from_utf8_lossy(target.as_bytes())
            ),
            (401 | 403, _) => "; give the node's token in JEHEAP_TOKEN or --token-file".to_owned(),
            (404, _) => format!("; nothing is served at {}", url.path()),
            _ => String::new(),
        };
        let text = String::from_utf8_lossy(text.trim_ascii());
        let colon = if text.is_empty() { "" } else { ": " };
        Err(Refusal {
            status: Some(head.status),
            reason: format!("HTTP {}{colon}{text}{advice}", head.status),
        })
    }

    fn explain(&self, error: ureq::Error) -> Refusal {
        let of_tls = match &error {
            ureq::Error::Rustls(error) => Some(error),
            ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
            _ => None,
        };
        let is_untrusted = of_tls == Some(&rustls::Error::InvalidCertificate(UnknownIssuer));
        let reason = match error {
            ureq::Error::Timeout(_) => format!(
                "no complete answer in {} s; raise --timeout",
                self.timeout.as_secs()
            ),
            _ if is_untrusted => {
                "its certificate is not trusted; give its authority with --ca-file".to_owned()
            }
            ureq::Error::Io(error) => error.to_string(),
            error => error.to_string(),
        };
        Refusal {
            status: None,
            reason,
        }
    }
}

/// Trusts the certificates in `ca_file`, or else Mozilla's roots.
pub fn tls(ca_file: Option<&Path>) -> Result<TlsConfig> {
    #[expect(
        deprecated,
        reason = "ring lacks only post-quantum key exchange, and builds far faster"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    if let Some(path) = ca_file {
        let mut roots = Vec::new();
        for item in ureq::tls::parse_pem(&std::fs::read(path).map_err(about(path))?) {
            if let PemItem::Certificate(certificate) = item.map_err(about(path))? {
                roots.push(certificate);
            }
        }
        if roots.is_empty() {
            return Err(about(path)("no certificate in PEM form"));
        }
        tls = tls.root_certs(RootCerts::new_with_certs(&roots));
    }
    Ok(tls.build())
}

/// Starts a GET. One for this machine passes by any proxy, whose loopback interface is not ours.
pub fn request(agent: &ureq::Agent, url: &Uri) -> RequestBuilder<WithoutBody> {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    match is_loopback || host.eq_ignore_ascii_case("localhost") {
        true => agent.get(url).config().proxy(None).build(),
        false => agent.get(url),
    }
}

fn tidy(token: &str) -> String {
    token.trim_start_matches('\u{feff}').trim().to_owned()
}

pub fn read_token(path: &Path) -> Result<String> {
    let token = tidy(&std::fs::read_to_string(path).map_err(about(path))?);
    (Some(token).filter(|token| !token.is_empty()))
        .ok_or_else(|| about(path)("the token file is empty"))
}

fn authorization(network: &Network) -> Result<Option<HeaderValue>> {
    let token = match &network.token_file {
        Some(path) => read_token(path)?,
        None => tidy(network.token.as_deref().unwrap_or_default()),
    };
    if token.is_empty() {
        return Ok(None);
    }
    let value = HeaderValue::from_str(&format!("Bearer {token}"));
    let mut value = value
        .map_err(|_| Failure::Usage("the token must be one line of printable text".to_owned()))?;
    value.set_sensitive(true);
    Ok(Some(value))
}
