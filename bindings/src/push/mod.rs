//! Uploads, for nodes that cannot be scraped.
//!
//! ```no_run
//! use jemalloc_prof::push::{Endpoint, Pyroscope};
//!
//! let pusher = Pyroscope::new(Endpoint::new("http://pyroscope:4040")?, "checkout")
//!     .label("node", "node1")
//!     .start()?;
//! # Ok::<(), jemalloc_prof::Error>(())
//! ```

mod endpoint;

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use jemalloc_profile::Profile;
use jemalloc_profile::internal::query::Query;
use jemalloc_profile::internal::views::DELTA;

use crate::error::{Error, Result};
use crate::ffi::control::Unsampled;
use crate::runtime::worker::{Shared, Worker};
use crate::views::{self, Baseline};
pub use endpoint::Endpoint;
use endpoint::random;

/// Pyroscope refuses what is over an hour old.
const LONGEST_REACH: Duration = Duration::from_secs(1800);

/// Uploads a profile to Pyroscope's `/ingest` at intervals, and once more when it is stopped.
///
/// The inuse columns hold what is live, and the alloc columns what was allocated since the last
/// upload that succeeded. Each profile is folded to fit Pyroscope's default limits.
#[derive(Clone, Debug)]
#[must_use = "it does nothing until it is started"]
pub struct Pyroscope {
    endpoint: Endpoint,
    service: String,
    labels: Vec<(String, String)>,
    period: Duration,
    query: Query,
}

impl Pyroscope {
    /// `endpoint` is the server's URL, and `service` the name that it files the profiles under.
    pub fn new(endpoint: Endpoint, service: &str) -> Self {
        Self {
            endpoint,
            service: service.to_owned(),
            labels: Vec::new(),
            period: Duration::from_secs(15),
            query: Query::new(&DELTA),
        }
    }

    /// Adds a label to every upload. Give each node one that tells it from the others.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.retain(|label| label.0 != key);
        self.labels.push((key.to_owned(), value.to_owned()));
        self
    }

    /// The time between uploads: 15 s by default, and at least 10 ms. Each is up to a tenth
    /// shorter or longer.
    pub fn every(mut self, period: Duration) -> Self {
        self.period = period.clamp(Duration::from_millis(10), Duration::from_secs(1 << 32));
        self
    }

    /// Sends the samples' labels as root frames. Otherwise each value makes a series of its own.
    pub fn labels_as_frames(mut self) -> Self {
        self.query.labels_as_frames = Some(true);
        self
    }

    /// Sends addresses alone, for a server that symbolizes by build id. Otherwise a frame that has
    /// no name is given one of its file and offset, since Pyroscope would not show it.
    pub fn addresses_only(mut self) -> Self {
        self.query.names = None;
        self
    }

    /// Folds each profile to fit other limits than 16,000 samples and 500 kB before compression.
    pub fn cap(mut self, samples: usize, bytes: usize) -> Self {
        (self.query.max_samples, self.query.max_bytes) = (Some(samples), Some(bytes));
        self
    }

    /// Checks the names, and starts the thread. The first upload is within one interval.
    pub fn start(self) -> Result<Worker> {
        let _own = Unsampled::enter()?;
        let (url, mut baseline) = (self.url()?, Baseline::default());
        baseline.deliver(true, |_| Ok::<_, Error>(()))?;
        Worker::start(Arc::default(), c"jemalloc-push", move |worker| {
            let (mut go_on, mut spent) = (true, Duration::ZERO);
            // Nodes that start together must not upload together.
            let mut period = self.period.mul_f64(0.5 + random() / 2.0);
            while go_on {
                // After slow uploads it still rests, so that it never runs flat out.
                go_on = worker.sleep(period.saturating_sub(spent).max(self.period / 2));
                period = self.period.mul_f64(0.9 + random() / 5.0);
                let started = Instant::now();
                match baseline.deliver(true, |profile| self.upload(&url, profile, worker)) {
                    Ok(()) => worker.delivered(),
                    Err(error) => worker.failed(error),
                }
                spent = started.elapsed();
            }
        })
    }

    /// All of the URL but the times.
    fn url(&self) -> Result<String> {
        let check = |is_good: bool, text: &str, rule: &str| match is_good && !text.is_empty() {
            true => Ok(()),
            false => Err(Error::Invalid(format!(
                "Pyroscope cannot take {text:?}; {rule}"
            ))),
        };
        let made_of = |text: &str, more: &str| {
            (text.chars()).all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let rule = "make a service's name of letters, digits, `_`, `.`, `/` and `-`";
        check(made_of(&self.service, "_./-"), &self.service, rule)?;
        let mut labels = Vec::new();
        for (key, value) in &self.labels {
            let is_key = made_of(key, "_.") && !key.starts_with(|c: char| c.is_ascii_digit());
            let rule = "make a label's key of letters, digits, `_` and `.`, with no digit first";
            check(is_key, key, rule)?;
            let is_value = value.len() <= 2048 && !value.contains(['{', '}', ',', '=']);
            let rule = "give a label 1 to 2,048 bytes, with no brace, comma or `=`";
            check(is_value, value, rule)?;
            labels.push(format!("{key}={value}"));
        }
        let name = format!("{}{{{}}}", self.service, labels.join(","));
        let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"_.-".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        let name: String = name.bytes().map(escape).collect();
        let base = self.endpoint.base();
        let base = base.strip_suffix("/ingest").unwrap_or(&base);
        let query = self.endpoint.url.query().map(|query| format!("{query}&"));
        let query = query.unwrap_or_default();
        Ok(format!("{base}/ingest?{query}name={name}&format=pprof"))
    }

    fn upload(&self, url: &str, profile: Profile, worker: &Shared) -> Result<()> {
        let info = profile.info();
        let until = info.time.unwrap_or_else(SystemTime::now);
        let until = (until.duration_since(SystemTime::UNIX_EPOCH)).unwrap_or_default();
        let from = until.saturating_sub(info.duration.unwrap_or_default().min(LONGEST_REACH));
        let url = format!("{url}&from={}&until={}", from.as_secs(), until.as_secs());
        let body = views::render(&self.query, profile)?;
        let sent = self
            .endpoint
            .post(Some(&url), "heap.pb.gz", &body, |time| worker.sleep(time));
        sent.map_err(Error::Invalid)
    }
}
