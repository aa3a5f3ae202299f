//! Fetches debug files from the servers in `DEBUGINFOD_URLS`, into the cache that gdb and elfutils use.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ureq::http::{HeaderName, HeaderValue, Uri};

use crate::failure::{Failure, Result, about};
use crate::input::fetch::{request, tls};
use crate::terminal::warn;

/// elfutils' defaults for `DEBUGINFOD_TIMEOUT`, `DEBUGINFOD_RETRY_LIMIT` and the file `cache_miss_s`.
const TIMEOUT_SECONDS: u64 = 90;
const RETRIES: u64 = 2;
const MISS_SECONDS: u64 = 600;
/// What a server must send within each `DEBUGINFOD_TIMEOUT`.
const LEAST_PROGRESS: u64 = 100 << 10;
const TOO_SLOW: &str = "no answer in time; raise DEBUGINFOD_TIMEOUT";
/// The bounds on one download, unless `DEBUGINFOD_MAXTIME` and `DEBUGINFOD_MAXSIZE` give others.
const MAX_SECONDS: u64 = 1800;
const MAX_BYTES: u64 = 16 << 30;

struct Server {
    url: String,
    /// Once it has failed to answer, it is not waited for again.
    is_down: Cell<bool>,
}

/// Why a server has given no file.
enum Refusal {
    /// It says that it has none.
    Absent,
    /// Another try may do better.
    Passing(Box<dyn Error>),
    /// It is out of reach or too slow, and so is not asked for other files either.
    Down(Box<dyn Error>),
    Lasting(Box<dyn Error>),
}

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    agent: ureq::Agent,
    headers: Vec<(HeaderName, HeaderValue)>,
    timeout: Option<Duration>,
    retries: u64,
    max_bytes: u64,
    /// The build ids that no server has given to this command.
    misses: RefCell<HashSet<String>>,
}

fn path_in(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable).filter(|value| !value.is_empty());
    value.map(PathBuf::from)
}

/// `None` stands for 0 or less.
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

/// The headers in `DEBUGINFOD_HEADERS_FILE`, one on each line.
fn headers() -> Result<Vec<(HeaderName, HeaderValue)>> {
    let Some(path) = path_in("DEBUGINFOD_HEADERS_FILE") else {
        return Ok(Vec::new());
    };
    let refuse = |reason: String| about(&path)(format!("{reason}; it is DEBUGINFOD_HEADERS_FILE"));
    let text = fs::read_to_string(&path).map_err(|error| refuse(error.to_string()))?;
    let header = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let mut value = HeaderValue::from_str(value.trim()).ok()?;
        value.set_sensitive(true);
        Some((name.trim().parse().ok()?, value))
    };
    let lines = (text.lines().zip(1..)).filter(|(line, _)| !line.trim().is_empty());
    // A line may hold a secret, so it is not quoted.
    lines
        .map(|(line, at)| header(line).ok_or_else(|| refuse(format!("line {at} is no header"))))
        .collect()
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
            .timeout_per_read(timeout)
            .timeout_global(limit("DEBUGINFOD_MAXTIME", MAX_SECONDS)?.map(duration))
            .user_agent(concat!("jeheap/", env!("CARGO_PKG_VERSION")))
            .tls_config(tls(path_in("SSL_CERT_FILE").as_deref())?);
        Ok(Some(Self {
            servers,
            cache,
            agent: config.build().new_agent(),
            headers: headers()?,
            timeout,
            retries: limit("DEBUGINFOD_RETRY_LIMIT", RETRIES)?.unwrap_or(0),
            max_bytes: limit("DEBUGINFOD_MAXSIZE", MAX_BYTES)?.unwrap_or(u64::MAX),
            misses: RefCell::default(),
        }))
    }

    /// The cached debug file for a build id in hex, which is fetched first if need be.
    pub fn debug_file(&self, id: &str) -> Option<PathBuf> {
        let path = self.cache.join(id).join("debuginfo");
        if has_id(&path, id) {
            return Some(path);
        }
        if self.misses.borrow().contains(id) || self.is_recent_miss(&path) {
            return None;
        }
        let mut denials = 0;
        for server in self.servers.iter().filter(|server| !server.is_down.get()) {
            let mut tries = (0..=self.retries).map(|_| self.download(server, id, &path));
            let mut last = tries.next()?;
            while matches!(last, Err(Refusal::Passing(_)))
                && let Some(next) = tries.next()
            {
                last = next;
            }
            server.is_down.set(matches!(last, Err(Refusal::Down(_))));
            match last {
                Ok(()) => return Some(path),
                Err(Refusal::Absent) => denials += 1,
                Err(Refusal::Passing(error) | Refusal::Down(error) | Refusal::Lasting(error)) => {
                    // A URL may hold a password.
                    let name = server.url.rsplit('@').next().unwrap_or_default();
                    warn(format_args!(
                        "no debug file for {id} from {name}, in DEBUGINFOD_URLS: {error}"
                    ));
                }
            }
        }
        if denials == self.servers.len() {
            // Without the mark, the servers are only asked again.
            let _ = mark_miss(&path);
        }
        self.misses.borrow_mut().insert(id.to_owned());
        None
    }

    /// Whether the cache says that no server had this file a short while ago. An older mark goes.
    fn is_recent_miss(&self, path: &Path) -> bool {
        let Some(mark) = path.metadata().ok().filter(|it| it.len() == 0) else {
            return false;
        };
        let setting = fs::read_to_string(self.cache.join("cache_miss_s")).ok();
        let seconds = setting.and_then(|text| text.trim().parse().ok());
        let age = mark.modified().ok().and_then(|time| time.elapsed().ok());
        let is_recent = age.unwrap_or_default().as_secs() < seconds.unwrap_or(MISS_SECONDS);
        if !is_recent {
            let _ = fs::remove_file(path);
        }
        is_recent
    }

    fn download(&self, server: &Server, id: &str, path: &Path) -> Outcome<()> {
        let (head, body) = self.ask(server, id)?.into_parts();
        let status = || format!("HTTP {}", head.status).into();
        match head.status.as_u16() {
            200 => {}
            404 => return Err(Refusal::Absent),
            500.. => return Err(Refusal::Passing(status())),
            _ => return Err(Refusal::Lasting(status())),
        }
        self.check_size(body.content_length().unwrap_or(0))?;
        if io::stderr().is_terminal() || std::env::var_os("DEBUGINFOD_PROGRESS").is_some() {
            let size = body
                .content_length()
                .map(|size| format!(" ({} MiB)", size.div_ceil(1 << 20)));
            warn(format_args!(
                "downloading the debug file for {id}{}",
                size.unwrap_or_default()
            ));
        }
        let dir = self.cache.join(id);
        fs::create_dir_all(&dir).map_err(|error| self.unwritable(error))?;
        // Others share the cache, so a file gets its name only when it is whole and right.
        let file = tempfile::NamedTempFile::new_in(&dir);
        let mut file = file.map_err(|error| self.unwritable(error))?;
        self.copy(body.into_reader(), &mut file)?;
        if !has_id(file.path(), id) {
            let reason = "what it sent is not an ELF file with that build id";
            return Err(Refusal::Lasting(reason.into()));
        }
        let kept = file.persist(path).map(drop);
        kept.map_err(|error| self.unwritable(error.error))
    }

    /// Gives up on a body that stalls, or only trickles.
    fn copy(&self, mut body: impl Read, file: &mut impl Write) -> Outcome<()> {
        let (mut buffer, mut size) = (vec![0; 64 << 10], 0);
        let (mut since, mut size_then) = (Instant::now(), 0);
        loop {
            let len = match body.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(len) => len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(refusal(error.into(), Refusal::Passing)),
            };
            size += len as u64;
            self.check_size(size)?;
            (file.write_all(&buffer[..len])).map_err(|error| self.unwritable(error))?;
            if size - size_then >= LEAST_PROGRESS {
                (since, size_then) = (Instant::now(), size);
            } else if self.timeout.is_some_and(|it| since.elapsed() > it) {
                return Err(Refusal::Down(TOO_SLOW.into()));
            }
        }
    }

    fn check_size(&self, size: u64) -> Outcome<()> {
        let most = self.max_bytes;
        let reason = || format!("it is over {most} bytes; raise DEBUGINFOD_MAXSIZE");
        (size <= most)
            .then_some(())
            .ok_or_else(|| Refusal::Lasting(reason().into()))
    }

    fn unwritable(&self, error: io::Error) -> Refusal {
        let (cache, kind) = (self.cache.display(), error.kind());
        let reason = format!("cannot write to {cache} ({kind}); set DEBUGINFOD_CACHE_PATH");
        Refusal::Lasting(reason.into())
    }

    fn ask(&self, server: &Server, id: &str) -> Outcome<ureq::http::Response<ureq::Body>> {
        let url = format!("{}/buildid/{id}/debuginfo", server.url)
            .parse::<Uri>()
            .ok();
        let Some(url) = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https"))) else {
            let reason = "it is not an http or https URL; give a directory with --debug-dir";
            return Err(Refusal::Down(reason.into()));
        };
        let mut request = request(&self.agent, &url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        request.call().map_err(|error| match error {
            ureq::Error::Io(error) if is_broken_off(&error) => Refusal::Passing(error.into()),
            error => refusal(error, Refusal::Down),
        })
    }
}

type Outcome<T> = std::result::Result<T, Refusal>;

fn is_broken_off(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    matches!(error.kind(), ConnectionReset | UnexpectedEof)
}

/// Any error but a time-out is of the `usual` kind.
fn refusal(error: ureq::Error, usual: fn(Box<dyn Error>) -> Refusal) -> Refusal {
    match error {
        ureq::Error::Timeout(ureq::Timeout::Global) => {
            Refusal::Lasting("it took too long; raise DEBUGINFOD_MAXTIME".into())
        }
        ureq::Error::Timeout(_) => Refusal::Down(TOO_SLOW.into()),
        ureq::Error::Io(error) => usual(error.into()),
        error => usual(error.into()),
    }
}

/// elfutils remembers a miss by an empty file in the place of the debug file.
fn mark_miss(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    File::create_new(path).map(drop)
}
