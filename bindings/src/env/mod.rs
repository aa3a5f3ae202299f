//! Set-up from the `JEMALLOC_PROF_` variables, for Rust programs and for the agent.

mod output;
mod settings;

use std::net::SocketAddr;

pub use output::Output;
pub use settings::Settings;

use crate::error::{Error, Result};
use crate::ffi::control::{Unsampled, reset_with_rate};
use crate::runtime::worker::Worker;
use crate::views;
use crate::watch::Watcher;

/// The most that the watcher's directory holds.
const WATCH_BYTES: u64 = 64 << 20;

/// Starts what the `JEMALLOC_PROF_` variables ask for, and nothing if none is set. Call it once,
/// at the start of `main`. Returns the address that it serves on, if any.
///
/// | Variable | Does |
/// |---|---|
/// | `JEMALLOC_PROF_SERVE`, `JEMALLOC_PROF_TOKEN` | Serves the routes (feature `http`) |
/// | `JEMALLOC_PROF_OUTPUT`, `JEMALLOC_PROF_VIEW` | Keeps the peak, or another view, in a file |
/// | `JEMALLOC_PROF_WATCH` | Saves captures in this directory as the cgroup's limit nears |
/// | `JEMALLOC_PROF_PUSH` | Uploads to Pyroscope at this URL (feature `push`) |
/// | `JEMALLOC_PROF_LABELS` | Labels all of the process's samples: `service=shop,zone=a` |
/// | `JEMALLOC_PROF_RATE` | Bytes between samples. It resets the profile |
///
/// # Errors
///
/// A bad value is an error that names its variable.
pub fn from_env() -> Result<Option<SocketAddr>> {
    let _own = Unsampled::outside_hook()?;
    let settings = Settings::from_env()?;
    settings.apply()?;
    settings.output.write(jemalloc_profile::Names::Functions)?;
    let address = settings.deliver()?.address;
    settings.output.keep_fresh()?;
    Ok(address)
}

/// What [`Settings::deliver`] has started.
pub struct Running {
    /// Where the routes are served.
    pub address: Option<SocketAddr>,
    /// The watcher and the pusher.
    pub workers: Vec<Worker>,
}

/// For `map_err`: says which variable an error is about.
fn about(variable: &str) -> impl Fn(Error) -> Error {
    move |error| Error::Invalid(format!("JEMALLOC_PROF_{variable}: {error}"))
}

#[cfg(not(all(feature = "http", feature = "push")))]
fn needs<T>(feature: &str) -> Result<T> {
    Err(Error::Invalid(format!(
        "build with jemalloc-prof's feature `{feature}`"
    )))
}

impl Settings {
    /// Sets this process's rate and labels.
    pub fn apply(&self) -> Result<()> {
        self.set_labels();
        self.rate.map_or(Ok(()), reset_with_rate)
    }

    /// Gives the labels to every later profile that this process names.
    pub fn set_labels(&self) {
        if !self.labels.is_empty() {
            let _ = views::select::PROCESS_LABELS.set(self.labels.clone());
        }
    }

    /// Starts the watcher, the pusher and the server, where they are asked for.
    pub fn deliver(&self) -> Result<Running> {
        let watch = |directory| Watcher::new().to_directory(directory, WATCH_BYTES);
        let watcher = (self.watch.as_ref()).map(|directory| watch(directory).start_or("set one"));
        let watcher = watcher.transpose().map_err(about("WATCH"))?;
        let pusher = self.push.as_deref().map(|url| self.start_push(url));
        let pusher = pusher.transpose().map_err(about("PUSH"))?;
        let address = (!self.serve.is_empty()).then(|| self.start_server());
        Ok(Running {
            address: address.transpose().map_err(about("SERVE"))?,
            workers: watcher.into_iter().chain(pusher).collect(),
        })
    }

    #[cfg(feature = "push")]
    fn start_push(&self, url: &str) -> Result<Worker> {
        let named = self.labels.iter().find(|label| label.0 == "service");
        let service = named.map_or("unknown_service", |label| &label.1);
        crate::push::Pyroscope::new(crate::push::Endpoint::new(url)?, service).start()
    }

    #[cfg(not(feature = "push"))]
    fn start_push(&self, _url: &str) -> Result<Worker> {
        needs("push")
    }

    #[cfg(feature = "http")]
    fn start_server(&self) -> Result<SocketAddr> {
        let mut routes = crate::http::Routes::new();
        if let Some(token) = &self.token {
            routes = routes.token(token).map_err(about("TOKEN"))?;
        }
        // After a restart, the collector of the last run holds the port for a moment.
        let mut retries = 0..20;
        loop {
            match routes.clone().serve(&self.serve[..]) {
                Err(Error::Io { source, .. })
                    if source.kind() == std::io::ErrorKind::AddrInUse
                        && retries.next().is_some() =>
                {
                    std::thread::sleep(std::time::Duration::from_millis(50));
                }
                server => return Ok(server?.local_addr()),
            }
        }
    }

    #[cfg(not(feature = "http"))]
    fn start_server(&self) -> Result<SocketAddr> {
        needs("http")
    }
}
