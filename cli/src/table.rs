//! The text of `top` and `diff`.

use jemalloc_profile::{Column, Estimate, Key, Profile, Row};

use crate::load::NODE;
use crate::output::printable;

/// One long name should not push every row's numbers off the screen.
const WIDEST_PADDING: usize = 60;

/// The rows of a report, and how many the limit left out.
pub struct Table<'a> {
    pub profile: &'a Profile,
    pub column: Column,
    pub keys: Vec<Key>,
    pub rows: Vec<Row>,
    pub omitted: usize,
}

impl<'a> Table<'a> {
    pub fn new(profile: &'a Profile, column: Column, keys: Vec<Key>, limit: usize) -> Self {
        let mut rows = profile.top(column, &keys);
        if profile.info().is_diff {
            rows.sort_by_key(|row| row.counts[column].is_noise());
        }
        let omitted = if limit == 0 {
            0
        } else {
            rows.len().saturating_sub(limit)
        };
        rows.truncate(rows.len() - omitted);
        Self {
            profile,
            column,
            keys,
            rows,
            omitted,
        }
    }

    pub fn text(&self) -> String {
        let info = self.profile.info();
        let total = self.profile.total()[self.column];
        let (value, error) = self.amount(total);
        let window = info
            .duration
            .map(|duration| format!(" over {:.1} s", duration.as_secs_f64()));
        let mut text = format!(
            "# {}: {value} {error}{}{}\n",
            self.column,
            window.unwrap_or_default(),
            self.verdict(total, " ")
        );
        text.extend(
            info.describe()
                .iter()
                .map(|line| format!("# {}\n", printable(line))),
        );

        let rows: Vec<_> = self.rows.iter().map(|row| self.cells(row, total)).collect();
        let width = |at: usize| {
            rows.iter()
                .map(|cells| cells[at].chars().count())
                .filter(|&width| width <= WIDEST_PADDING)
                .max()
        };
        let widths: Vec<_> = (0..self.keys.len() + 3)
            .map(|at| width(at).unwrap_or(0))
            .collect();
        for cells in &rows {
            let mut line = String::new();
            for (at, (cell, &width)) in cells.iter().zip(&widths).enumerate() {
                line += &if at == self.keys.len() {
                    format!("{cell:>width$} ")
                } else {
                    format!("{cell:width$}  ")
                };
            }
            text += line.trim_end();
            text.push('\n');
        }
        if self.omitted > 0 {
            text += &format!("# {} more rows; -n 0 shows all\n", self.omitted);
        }
        text
    }

    /// The keys, the value, its error and a remark.
    fn cells(&self, row: &Row, total: Estimate) -> Vec<String> {
        let key = |(key, value): (&Key, &Option<String>)| match (key, value) {
            (_, None) => "-".to_owned(),
            (Key::Label(key), Some(value)) if key != NODE => printable(&format!("{key}={value}")),
            (Key::Thread, Some(value)) => printable(&format!("thread={value}")),
            (_, Some(value)) => printable(value),
        };
        let estimate = row.counts[self.column];
        let (value, error) = self.amount(estimate);
        let mut remark = self.verdict(estimate, "");
        if !self.profile.info().is_diff && total.value > 0.0 {
            remark = format!("{:5.1}%", 100.0 * estimate.value / total.value);
        }
        if let Some(share) = row.short_lived {
            remark += &format!("  {:3.0}% short-lived", 100.0 * share);
        }
        self.keys
            .iter()
            .zip(&row.keys)
            .map(key)
            .chain([value, error, remark])
            .collect()
    }

    fn verdict(&self, estimate: Estimate, before: &str) -> String {
        if self.profile.info().is_diff && estimate.is_noise() {
            format!("{before}(noise)")
        } else {
            String::new()
        }
    }

    /// `39 MiB` and `±5`: the error is in the value's unit.
    fn amount(&self, estimate: Estimate) -> (String, String) {
        let size = estimate.value.abs().max(estimate.standard_error());
        let units = [
            (1u64 << 40, " TiB"),
            (1 << 30, " GiB"),
            (1 << 20, " MiB"),
            (1 << 10, " KiB"),
        ];
        let (scale, unit) = match units.into_iter().find(|unit| size >= unit.0 as f64) {
            _ if !self.column.is_bytes() => (1, ""),
            unit => unit.unwrap_or((1, " B")),
        };
        let (value, error) = (
            estimate.value / scale as f64,
            estimate.standard_error() / scale as f64,
        );
        let decimals = match error {
            _ if scale == 1 => 0,
            0.005..0.095 if value.abs() < 10.0 => 2,
            _ if value.abs() < 10.0 => 1,
            0.05..0.95 => 1,
            _ => 0,
        };
        let sign = if self.profile.info().is_diff && value >= 0.0 {
            "+"
        } else {
            ""
        };
        (
            format!("{sign}{value:.decimals$}{unit}"),
            format!("±{error:.decimals$}"),
        )
    }
}
