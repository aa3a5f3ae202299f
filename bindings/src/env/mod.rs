//! Set-up from the `JEMALLOC_PROF_` variables, for Rust programs and for the agent.

#[cfg(target_os = "linux")]
pub(crate) mod claim;
mod output;
mod settings;
#[cfg(target_os = "linux")]
mod standby;

use std::net::SocketAddr;

pub use output::{Output, OutputFile};
pub use settings::Settings;

use crate::error::{Error, Result};
use crate::ffi::control::{Unsampled, reset_with_rate};
use crate::runtime::worker::Worker;
use crate::views;
use crate::watch::Watcher;
#[cfg(target_os = "linux")]
use standby::when_free;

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
/// On Linux, a second process with the same port or file in one container or unit, such as a
/// probe, leaves them to the first for as long as that runs, and gets `None`. Variables that hold a
/// secret are emptied, so that no child inherits it.
///
/// # Errors
///
/// A bad value is an error that names its variable.
pub fn from_env() -> Result<Option<SocketAddr>> {
    let _own = Unsampled::outside_hook()?;
    let settings = Settings::from_env()?;
    settings.apply()?;
    for name in settings.secret_variables() {
        // SAFETY: the variable is set, so the C library only replaces one pointer. It frees no
        // array or text that the program was started with, which another thread may be reading.
        unsafe { std::env::set_var(name, "") };
    }
    settings.start_workers()?;
    let (output, is_any_port) = (settings.output.clone(), settings.serves_on_any_port());
    let running = match settings.serve.is_empty() || is_any_port {
        true => settings.serve()?,
        false => when_free(settings.serve.clone(), move || settings.serve())?.flatten(),
    };
    if let Some(path) = output.path.clone() {
        when_free(path, move || {
            output.prepare()?.map_or(Ok(()), OutputFile::keep_fresh)
        })?;
    }
    Ok(running.map(|running| running.address))
}

/// Only Linux has claims.
#[cfg(not(target_os = "linux"))]
fn when_free<T>(_: impl Sized, start: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    start().map(Some)
}

/// A server that [`Settings::serve`] has started. Dropping this leaves it running.
pub struct Running {
    /// Where the routes are served.
    pub address: SocketAddr,
    /// Returns once the port is free.
    #[cfg_attr(not(feature = "internal"), expect(dead_code))]
    pub stop: Box<dyn FnOnce() + Send>,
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

    /// Starts the watcher and the pusher, where they are asked for.
    pub fn start_workers(&self) -> Result<Vec<Worker>> {
        let watch = |directory| Watcher::new().to_directory(directory, WATCH_BYTES);
        let watcher = (self.watch.as_ref()).map(|directory| watch(directory).start_or("set one"));
        let watcher = watcher.transpose().map_err(about("WATCH"))?;
        let pusher = self.push.as_deref().map(|url| self.start_push(url));
        let pusher = pusher.transpose().map_err(about("PUSH"))?;
        Ok(watcher.into_iter().chain(pusher).collect())
    }

    /// Starts the server, if it is asked for.
    pub fn serve(&self) -> Result<Option<Running>> {
        let running = (!self.serve.is_empty()).then(|| self.start_server());
        running.transpose().map_err(about("SERVE"))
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
    fn start_server(&self) -> Result<Running> {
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
                Err(error) => return Err(error),
                Ok(server) => {
                    let address = server.local_addr();
                    let stop = Box::new(|| server.shutdown());
                    return Ok(Running { address, stop });
                }
            }
        }
    }

    #[cfg(not(feature = "http"))]
    fn start_server(&self) -> Result<Running> {
        needs("http")
    }
}
