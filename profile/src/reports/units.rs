//! Sizes, times and rates as people say them.

use crate::model::Estimate;

const MIB: f64 = 1_048_576.0;

/// The size of the unit that suits `bytes`, and its name after a space.
pub(super) fn suiting(bytes: f64) -> (f64, &'static str) {
    let units = [(40, " TiB"), (30, " GiB"), (20, " MiB"), (10, " KiB")];
    let units = units.map(|(power, name)| ((1u64 << power) as f64, name));
    let found = units.into_iter().find(|&(scale, _)| bytes.abs() >= scale);
    found.unwrap_or((1.0, " B"))
}

/// How many decimals to give `bytes` in a unit of this size.
fn decimals(bytes: f64, scale: f64) -> usize {
    usize::from(scale > 1.0 && bytes.abs() < 9.95 * scale)
}

/// `812 MiB`, `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    let (scale, name) = suiting(bytes as f64);
    let decimals = decimals(bytes as f64, scale);
    format!("{:.decimals$}{name}", bytes as f64 / scale)
}

/// `75%`.
pub(super) fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole.max(1.0))
}

/// `40 s`, `12 min`, `9.5 h`, `3.0 days`.
pub(super) fn time(seconds: f64) -> String {
    match seconds {
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

/// `1.2 MiB/s` and `±0.1`. A slow rate is by the minute, the hour or the day.
pub(super) fn rate(bytes_per_second: Estimate) -> (String, String) {
    let periods = [(1.0, "s"), (60.0, "min"), (3600.0, "h")].into_iter();
    let mut periods = periods.filter(|period| bytes_per_second.value * period.0 >= MIB);
    let (seconds, period) = periods.next().unwrap_or((86_400.0, "day"));
    let (scale, name) = suiting(bytes_per_second.value * seconds);
    let decimals = decimals(bytes_per_second.value * seconds, scale);
    let [value, error] = [bytes_per_second.value, bytes_per_second.standard_error()]
        .map(|bytes| bytes * seconds / scale);
    let error_decimals = decimals.max(usize::from(error < 0.95));
    (
        format!("{value:.decimals$}{name}/{period}"),
        format!("±{error:.error_decimals$}"),
    )
}
