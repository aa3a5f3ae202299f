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

use std::time::{Duration, Instant, SystemTime};

use jemalloc_profile::Profile;

use crate::control::Unsampled;
use crate::limits::{PYROSCOPE_BYTES, PYROSCOPE_SAMPLES};
use crate::names::named;
use crate::views::snapshot_without_threads;
use crate::worker::Shared;
use crate::{Error, Result, Worker, room};
pub use endpoint::Endpoint;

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
    labels_as_frames: bool,
    max_samples: usize,
    max_bytes: usize,
}

impl Pyroscope {
    /// `endpoint` is the server's URL, and `service` the name that it files the profiles under.
    pub fn new(endpoint: Endpoint, service: &str) -> Self {
        Self {
            endpoint,
            service: service.to_owned(),
            labels: Vec::new(),
            period: Duration::from_secs(15),
            labels_as_frames: false,
            max_samples: PYROSCOPE_SAMPLES,
            max_bytes: PYROSCOPE_BYTES,
        }
    }

    /// Adds a label to every upload. Give each node one that tells it from the others.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.retain(|label| label.0 != key);
        self.labels.push((key.to_owned(), value.to_owned()));
        self
    }

    /// The time between uploads: 15 s by default, and at least 10 ms.
    pub fn every(mut self, period: Duration) -> Self {
        self.period = period.max(Duration::from_millis(10));
        self
    }

    /// Sends the samples' labels as root frames. Otherwise each value makes a series of its own.
    pub fn labels_as_frames(mut self) -> Self {
        self.labels_as_frames = true;
        self
    }

    /// Folds each profile to fit other limits than 16,000 samples and 2 MB before compression.
    pub fn cap(mut self, samples: usize, bytes: usize) -> Self {
        (self.max_samples, self.max_bytes) = (samples, bytes);
        self
    }

    /// Checks the names, and starts the thread. The first upload is one interval later.
    pub fn start(self) -> Result<Worker> {
        let _own = Unsampled::enter()?;
        let (url, mut earlier) = (self.url()?, snapshot_without_threads()?);
        Worker::start(c"jemalloc-push", move |worker| {
            let (mut go_on, mut spent) = (true, Duration::ZERO);
            while go_on {
                // After slow uploads it still rests, so that it never runs flat out.
                go_on = worker.sleep(self.period.saturating_sub(spent).max(self.period / 2));
                let started = Instant::now();
                match self.upload(&url, &earlier, worker) {
                    Ok(now) => {
                        earlier = now;
                        worker.delivered();
                    }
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
        let rule = "make a service's name of letters, digits, `_`, `.` and `-`";
        check(made_of(&self.service, "_.-"), &self.service, rule)?;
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

    fn interval(&self, now: &Profile, earlier: &Profile) -> Result<Profile> {
        room::for_difference(now, earlier)?;
        let interval = now.interval(earlier);
        let mut profile = named(interval.map_err(|error| Error::Invalid(error.to_string()))?)?;
        if self.labels_as_frames {
            room::for_work_on(&profile)?;
            profile.labels_as_frames(&profile.label_keys());
        }
        room::for_work_on(&profile)?;
        profile.cap(self.max_samples, self.max_bytes);
        Ok(profile)
    }

    /// Returns the snapshot that the next upload counts from.
    fn upload(&self, url: &str, earlier: &Profile, worker: &Shared) -> Result<Profile, String> {
        let now = snapshot_without_threads().map_err(|error| error.to_string())?;
        let profile = (self.interval(&now, earlier)).map_err(|error| error.to_string())?;
        let info = profile.info();
        let until = info.time.unwrap_or_else(SystemTime::now);
        let until = (until.duration_since(SystemTime::UNIX_EPOCH)).unwrap_or_default();
        let from = until.saturating_sub(info.duration.unwrap_or_default().min(LONGEST_REACH));
        let url = format!("{url}&from={}&until={}", from.as_secs(), until.as_secs());
        let body = room::to_pprof(&profile).map_err(|error| error.to_string())?;
        drop(profile);
        let sent = self.endpoint.post(Some(&url), "heap.pb.gz", &body, worker);
        sent.map(|()| now)
    }
}
