//! Finds growth of RSS that no owner explains, and the parts that it can be in.

use super::growing::{Growing, POINTS};
use super::suspect::Context;
use super::trend::{self, Doubt, Rise, Sampling, Series, Trend};
use crate::model::Estimate;
use crate::model::accounts::Part;

/// RSS has not grown by less than this, or this share of itself.
const LEAST_BYTES: f64 = 4.0 * 1_048_576.0;
const LEAST_SHARE: f64 = 0.005;
/// Steps are not yet growth while RSS had this share of its size before them.
const WARMED: f64 = 0.75;

/// Growth of RSS beyond that of the owners.
#[derive(Clone, Debug)]
pub struct Outside {
    /// The parts that are large enough to have most of it, the largest first. It is empty if the
    /// parts were not counted.
    pub parts: Vec<Part>,
    /// Whether the sampled heap grows as much, with no one owner to name.
    pub is_in_heap: bool,
    /// Who has mapped most of it, if that is certain. It is then in one part.
    pub mapper: Option<String>,
    /// The rate, less what the owners explain.
    pub bytes_per_second: Estimate,
    /// How long it has gone on.
    pub seconds: f64,
    /// That part of RSS at even times, from the start of sampling to the present.
    pub curve: Vec<f64>,
}

impl Outside {
    /// The bytes that it has added.
    pub fn grown(&self) -> f64 {
        self.bytes_per_second.value * self.seconds
    }
}

/// Whether a part of RSS grows.
pub(super) fn trend(series: &Series) -> Trend {
    let sampling = Sampling {
        unit: 0.0,
        least: LEAST_BYTES.max(LEAST_SHARE * series.at(series.now())),
        newer: None,
    };
    match trend::of(series, &sampling) {
        // A runtime takes a few steps as it warms up, which are small beside the whole.
        Trend::Growing(Rise {
            start,
            next_step: Some(wait),
            ..
        }) if series.at(start) > WARMED * series.at(series.now()) => Trend::Undecided(Doubt {
            bytes: series.change(start, series.now()),
            seconds: series.now() - start,
            wait: wait.max(trend::shortest(series.now())),
            is_offset: false,
        }),
        trend => trend,
    }
}

fn outside(series: &Series, rise: Rise, rate: f64, parts: Vec<Part>) -> Outside {
    let at = |at: usize| series.at(series.now() * at as f64 / POINTS as f64);
    Outside {
        parts,
        is_in_heap: false,
        mapper: None,
        bytes_per_second: Estimate::new(rate, rise.bytes_per_second.variance),
        seconds: series.now() - rise.start,
        curve: (1..=POINTS).map(at).collect(),
    }
}

fn anonymous(context: &Context, rise: Rise, owners: &[Growing]) -> Option<Outside> {
    let (rate, seconds) = (rise.bytes_per_second.value, context.uptime - rise.start);
    // RSS takes a step at each new high of a heap that swings.
    let levels = context
        .heap
        .points()
        .filter(|it| it.0 >= rise.start)
        .map(|it| it.1);
    let (low, high) = levels.fold((f64::MAX, 0.0f64), |(low, high), it| {
        (low.min(it), high.max(it))
    });
    let swings = high - low >= 0.7 * rate * seconds
        && context.heap.floor_change(rise.start) < 0.4 * rate * seconds;
    if rise.next_step.is_some() && swings {
        return None;
    }
    let named: f64 = owners.iter().map(|it| it.bytes_per_second.value).sum();
    let heap = context.heap.change(rise.start, context.uptime) / seconds;
    let sampled = (heap.max(0.0) * seconds * context.rate()).sqrt() / seconds;
    if heap + 2.0 * sampled >= rate / 2.0 && heap > 2.0 * sampled || named >= rate / 2.0 {
        let in_heap = outside(&context.anonymous, rise, rate, vec![Part::Live]);
        return owners.is_empty().then_some(Outside {
            is_in_heap: true,
            ..in_heap
        });
    }
    // Only RSS as a whole has a past. But a part has not gained more than it has now.
    let rate = rate - named.max(heap).max(0.0);
    let mut parts = Vec::new();
    if let Some(accounts) = &context.profile.info.accounts {
        let rest = [
            Part::Fragmentation,
            Part::Cached,
            Part::Metadata,
            Part::Stacks,
            Part::Other,
        ];
        let bytes = |part: &Part| accounts.part(*part) as f64;
        parts.extend(
            rest.iter()
                .filter(|part| bytes(part) >= rate * seconds / 3.0),
        );
        parts.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)));
        // Objects that were allocated earlier, and are only now being written to.
        if rest.iter().map(bytes).sum::<f64>() + (accounts.swap as f64) < rate * seconds * 0.6 {
            parts = vec![Part::Live];
        }
    }
    Some(outside(&context.anonymous, rise, rate, parts))
}

/// `rss` is the trend of its anonymous part. Of that and the files, the faster is given.
pub(super) fn find(context: &Context, rss: Trend, owners: &[Growing]) -> Option<Outside> {
    let files = context.noted(&context.profile.timeline.axis.files);
    let of_files =
        |rise: Rise| outside(&files, rise, rise.bytes_per_second.value, vec![Part::Files]);
    let found = rss.rise().and_then(|rise| anonymous(context, rise, owners));
    let found = found.into_iter().chain(trend(&files).rise().map(of_files));
    found.max_by(|a, b| (a.bytes_per_second.value).total_cmp(&b.bytes_per_second.value))
}
