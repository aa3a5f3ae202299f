//! The first line of a legacy profile, which says how its numbers become estimates.

use super::words::{JAVA, amounts, contains, decimal, split_once};
use crate::model::{Amount, Amounts, Info};

/// The format has no rate, and this is the one that pprof takes it to have.
const JAVA_RATE: u64 = 512 << 10;
/// The rate of tcmalloc before it began to state one.
const OLDEST_RATE: u64 = 128 << 10;

#[derive(Clone, Copy)]
enum Sampling {
    /// Every allocation is counted.
    None,
    /// The gaps between samples are exponential, with this mean.
    Poisson(u64),
    /// The gaps are uniform, with this mean.
    Uniform(u64),
}

pub(super) struct Header {
    sampling: Sampling,
    /// What the stacks mean, if it is not live memory.
    remark: Option<&'static str>,
    /// The sum that the samples should have, before scaling.
    pub live_bytes: Option<i64>,
    pub has_cumulative: bool,
    /// Go has a line for each size of object, and so their errors are known better.
    pub is_go: bool,
    pub is_java: bool,
}

impl Header {
    /// Reads `heap profile: 1: 2 [3: 4] @ KIND/RATE`, whose last parts may be missing.
    pub fn parse(line: &[u8]) -> Option<Self> {
        if line == JAVA {
            return Some(Self {
                sampling: Sampling::Poisson(JAVA_RATE),
                remark: None,
                live_bytes: None,
                has_cumulative: false,
                is_go: false,
                is_java: true,
            });
        }
        let (counts, kind) = split_once(line, b'@').unwrap_or((line, b""));
        let Amounts { alloc, inuse } = amounts(counts)?;
        let (kind, rate) = match split_once(kind.trim_ascii(), b'/') {
            Some((kind, rate)) => (kind, Some(decimal::<u64>(rate)?)),
            None => (kind.trim_ascii(), None),
        };
        let sampling = match kind {
            // Go states twice its rate.
            b"heap" => Sampling::Poisson(rate.unwrap_or(0) / 2),
            b"heap_v2" | b"heapz_v2" => Sampling::Poisson(rate.unwrap_or(0)),
            b"heapprofile" => Sampling::None,
            // A server's sample has no cumulative counts, and repeats the live ones.
            b"" if inuse == alloc => Sampling::Uniform(OLDEST_RATE),
            _ if !contains(kind, "heap") => Sampling::None,
            _ if contains(kind, "_v2") => Sampling::Poisson(rate.unwrap_or(OLDEST_RATE)),
            _ => Sampling::Uniform(rate.map_or(OLDEST_RATE, |rate| rate / 2)),
        };
        let remark = match kind {
            b"growth" | b"growthz" => Some("a growth profile: the stacks that made the heap grow"),
            b"fragmentation" | b"fragmentationz" => {
                Some("a fragmentation profile: free memory, by the objects that hold on to it")
            }
            _ => None,
        };
        // Go and gperftools count what is freed, so equal amounts mean that nothing has been.
        let counts_frees = matches!(kind, b"heap" | b"heapprofile");
        Some(Self {
            sampling,
            remark,
            live_bytes: Some(inuse.bytes as i64),
            has_cumulative: remark.is_none()
                && (alloc != Amount::default() || inuse == alloc)
                && (alloc != inuse || counts_frees),
            is_go: kind == b"heap",
            is_java: false,
        })
    }

    pub fn describe(&self, info: &mut Info) {
        info.notes.extend(self.remark.map(str::to_owned));
        info.sample_rate = match self.sampling {
            Sampling::None => 1,
            Sampling::Poisson(rate) | Sampling::Uniform(rate) => rate,
        };
        if info.sample_rate == 0 {
            info.notes
                .push("with no rate, the values are those of the samples alone".to_owned());
        }
    }

    /// Turns a line's amounts into estimates.
    pub fn estimates(&self, mut printed: Amounts) -> Amounts {
        if !self.has_cumulative {
            printed.alloc = Amount::default();
        }
        printed.map(|amount @ Amount { objects, bytes }| {
            let ratio = |rate: u64| bytes / objects / rate as f64;
            match self.sampling {
                _ if objects == 0.0 => amount,
                Sampling::Poisson(_) if bytes == 0.0 => Amount::default(),
                Sampling::Poisson(rate) if rate > 1 && ratio(rate) > 1e-15 => {
                    let scale = 1.0 / (1.0 - (-ratio(rate)).exp());
                    amount.map(|value| (value * scale).trunc())
                }
                Sampling::Uniform(rate) if rate > 1 && ratio(rate) > 0.0 => {
                    amount.map(|value| value / ratio(rate).min(1.0))
                }
                _ => amount,
            }
        })
    }
}
