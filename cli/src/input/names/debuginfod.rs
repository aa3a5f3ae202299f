//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and elfutils use.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ureq::http::Uri;

use crate::failure::{Failure, Result};
use crate::input::fetch::{request, tls};
use crate::terminal::warn;

/// elfutils' default for `DEBUGINFOD_TIMEOUT`.
const TIMEOUT_SECONDS: u64 = 90;
/// The bounds on one download, unless `DEBUGINFOD_MAXTIME` and `DEBUGINFOD_MAXSIZE` give others.
const MAX_SECONDS: u64 = 1800;
const MAX_BYTES: u64 = 16 << 30;

struct Server {
    url: String,
    /// Once it has failed to answer, it is not waited for again.
    is_down: Cell<bool>,
}

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    agent: ureq::Agent,
    max_bytes: u64,
    /// The build ids that no server had.
    misses: RefCell<HashSet<String>>,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// `None` stands for no limit, which is written as 0 or less.
fn limit(variable: &str, default: u64) -> Result<Option<u64>> {
    let text = std::env::var(variable).unwrap_or_default();
    match text.trim().parse::<i64>() {
        _ if text.trim().is_empty() => Ok(Some(default)),
        Ok(number) => Ok(u64::try_from(number).ok().filter(|&number| number > 0)),
        Err(_) => Err(Failure::Usage(format!(
            "{variable} must be a whole number, not {text:?}"
        ))),
    }
}

fn cache() -> Option<PathBuf> {
    let home = path_in("HOME");
    let old = home
        .as_ref()
        .map(|home| home.join(".debuginfod_client_cache"));
    let caches = path_in("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
    path_in("DEBUGINFOD_CACHE_PATH")
        .or(old.filter(|old| old.is_dir()))
        .or(caches.map(|caches| caches.join("debuginfod_client")))
}

fn has_id(path: &Path, id: &str) -> bool {
    File::open(path)
        .is_ok_and(|file| jemalloc_profile::build_id(file).is_ok_and(|found| found == id))
}

impl Debuginfod {
    /// `None` if the environment names no server.
    pub fn from_env() -> Result<Option<Self>> {
        let urls = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` are elfutils' policies on signatures, not servers.
        let urls = urls
            .split_whitespace()
            .filter(|url| !url.starts_with("ima:"));
        let server = |url: &str| Server {
            url: format!(
                "{}{}",
                if url.contains("://") { "" } else { "http://" },
                url.trim_end_matches('/')
            ),
            is_down: Cell::new(false),
        };
        let servers: Vec<_> = urls.map(server).collect();
        if servers.is_empty() {
            return Ok(None);
        }
        let Some(cache) = cache() else {
            warn(
                "DEBUGINFOD_URLS is not used, as there is no cache; set HOME or DEBUGINFOD_CACHE_PATH",
            );
            return Ok(None);
        };
        // The clock cannot hold much longer times.
        let duration = |seconds: u64| Duration::from_secs(seconds.min(u32::MAX.into()));
        let timeout = limit("DEBUGINFOD_TIMEOUT", TIMEOUT_SECONDS)?.map(duration);
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_idle_connections(0)
            .timeout_resolve(timeout)
            .timeout_connect(timeout)
            .timeout_recv_response(timeout)
            .timeout_global(limit("DEBUGINFOD_MAXTIME", MAX_SECONDS)?.map(duration))
            .user_agent(concat!("jeheap/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls(path_in("SSL_CERT_FILE").as_deref())?);
        Ok(Some(Self {
            servers,
            cache,
            agent: config.build().new_agent(),
            max_bytes: limit("DEBUGINFOD_MAXSIZE", MAX_BYTES)?.unwrap_or(u64::MAX - 1),
            misses: RefCell::default(),
        }))
    }

    /// The cached debug file for a build id in hex, which is fetched first if need be.
    pub fn debug_file(&self, id: &str) -> Option<PathBuf> {
        let path = self.cache.join(id).join("debuginfo");
        if has_id(&path, id) {
            return Some(path);
        }
        if self.misses.borrow().contains(id) {
            return None;
        }
        for server in self.servers.iter().filter(|server| !server.is_down.get()) {
            match self.download(server, id, &path) {
                Ok(true) => return Some(path),
                Ok(false) => {}
                Err(error) => {
                    // A URL may hold a password.
                    let name = server.url.rsplit('@').next().unwrap_or_default();
                    warn(format_args!(
                        "no debug file for {id} from {name}, in DEBUGINFOD_URLS: {error}"
                    ));
                }
            }
        }
        self.misses.borrow_mut().insert(id.to_owned());
        None
    }

    /// Returns whether the server had the file.
    fn download(
        &self,
        server: &Server,
        id: &str,
        path: &Path,
    ) -> std::result::Result<bool, Box<dyn Error>> {
        let answer = self
            .ask(server, id)
            .inspect_err(|_| server.is_down.set(true))?;
        let (head, body) = answer.into_parts();
        match head.status.as_u16() {
            200 => {}
            404 => return Ok(false),
            _ => return Err(format!("HTTP {}", head.status).into()),
        }
        let too_large = || {
            format!(
                "it is over {} bytes; raise DEBUGINFOD_MAXSIZE",
                self.max_bytes
            )
            .into()
        };
        if body
            .content_length()
            .is_some_and(|size| size > self.max_bytes)
        {
            return Err(too_large());
        }
        if io::stderr().is_terminal() {
            let size = body
                .content_length()
                .map(|size| format!(" ({} MiB)", size.div_ceil(1 << 20)));
            warn(format_args!(
                "downloading the debug file for {id}{}",
                size.unwrap_or_default()
            ));
        }
        let unwritable = |error: io::Error| {
            format!(
                "cannot write to {} ({}); set DEBUGINFOD_CACHE_PATH",
                self.cache.display(),
                error.kind()
            )
        };
        let dir = self.cache.join(id);
        fs::create_dir_all(&dir).map_err(unwritable)?;
        // Others share the cache, so a file gets its name only when it is whole and right.
        let mut file = tempfile::NamedTempFile::new_in(&dir).map_err(unwritable)?;
        if io::copy(&mut body.into_reader().take(self.max_bytes + 1), &mut file)? > self.max_bytes {
            return Err(too_large());
        }
        if !has_id(file.path(), id) {
            return Err("what it sent is not an ELF file with that build id".into());
        }
        file.persist(path)
            .map_err(|error| unwritable(error.error))?;
        Ok(true)
    }

    fn ask(
        &self,
        server: &Server,
        id: &str,
    ) -> std::result::Result<ureq::http::Response<ureq::Body>, Box<dyn Error>> {
        let url = format!("{}/buildid/{id}/debuginfo", server.url)
            .parse::<Uri>()
            .ok();
        let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
        let url = url.ok_or("it is not an http or https URL; give a directory with --debug-dir")?;
        request(&self.agent, &url)
            .call()
            .map_err(|error| match error {
                ureq::Error::Timeout(_) => "no answer in time; raise DEBUGINFOD_TIMEOUT".into(),
                ureq::Error::Io(error) => error.into(),
                error => error.into(),
            })
    }
}
