//! What each stack has held over the life of its process, and RSS beside it.

pub(crate) mod pool;
mod resident;
mod series;

use hashbrown::HashMap;
use jemalloc_profile::internal::timeline::Axis;

pub use resident::Resident;
pub use series::{Points, tick_of};

use crate::error::Result;
use crate::memory::{Budget, Grow};
pub(crate) use series::points_at;
use series::{advance, decode};

/// One stack's past, as a source keeps it.
#[derive(Clone, Copy)]
pub struct Past {
    /// As of `tick`, or `None` if there was no room to keep them.
    pub points: Option<Points>,
    /// The tick in which the stack's live bytes last changed.
    pub tick: u64,
    /// The bytes that it has held since then.
    pub live: u64,
    /// Those that it held at the peak.
    pub peak: u64,
}

/// The times of a timeline, in nanoseconds since its source started.
#[derive(Clone, Copy)]
pub struct Span {
    /// When sampling began.
    pub start: u64,
    /// No earlier than any stack's last change.
    pub end: u64,
    /// When the heap was largest, if that is known.
    pub peak: Option<u64>,
    /// Whether the stacks' live bytes say what was held at the end. If not, no process is left.
    pub is_running: bool,
}

/// Where a row's value for a point comes from.
#[derive(Clone, Copy)]
enum Point {
    Kept(usize),
    Peak,
    Now,
}

/// A source's timeline, in the form that a profile has.
pub struct Timeline {
    /// All but the rows.
    pub axis: Axis,
    span: Span,
    points: Vec<Point>,
    /// By the source's number for the stack.
    rows: HashMap<u64, Box<[f32]>>,
    most_rows: usize,
    /// The bytes of the stacks whose past is unknown.
    pub(crate) unknown: u64,
    budget: Budget,
}

impl Timeline {
    /// One with no rows yet. Of more than `most_rows`, those that hold the least now are left out.
    pub fn new(span: Span, most_rows: usize) -> Self {
        let kept = points_at(span.end).into_iter();
        let mut points: Vec<_> = kept.map(|(time, at)| (time, Point::Kept(at))).collect();
        points.extend(span.is_running.then_some((span.end, Point::Now)));
        points.extend(
            span.peak
                .filter(|&it| it < span.end)
                .map(|it| (it, Point::Peak)),
        );
        points.retain(|point| point.0 > span.start);
        points.sort_by_key(|point| point.0);
        points.dedup_by_key(|point| point.0);
        // The last point is the timeline's end, whatever else it is.
        let peak = (points.iter().rev().skip(1).rev()).position(|it| matches!(it.1, Point::Peak));
        let zeros = vec![0; points.len()];
        Self {
            axis: Axis {
                times: points.iter().map(|point| point.0 - span.start).collect(),
                peak: peak.map(|at| at as u32),
                heap: zeros.clone(),
                anonymous: zeros.clone(),
                files: zeros,
                ..Axis::default()
            },
            span,
            points: points.into_iter().map(|point| point.1).collect(),
            rows: HashMap::new(),
            most_rows,
            unknown: 0,
            budget: Budget::default(),
        }
    }

    fn values(&self, past: &Past) -> impl Iterator<Item = u64> {
        let mut points = past.points;
        if let Some(points) = &mut points {
            let now = tick_of(self.span.end).max(past.tick);
            advance(points, past.tick, now, past.live);
        }
        self.points.iter().map(move |&point| match point {
            Point::Kept(at) => points.map_or(past.live, |points| decode(points[at])),
            Point::Peak => past.peak,
            Point::Now => past.live,
        })
    }

    /// Adds a stack, by the source's number for it.
    pub fn add(&mut self, stack: u64, past: &Past) -> Result<()> {
        self.budget.block(8 * size_of::<Points>())?;
        let values: Vec<_> = self.values(past).collect();
        (self.axis.heap.iter_mut().zip(&values)).for_each(|(sum, bytes)| *sum += bytes);
        self.unknown += past.points.map_or(past.live, |_| 0);
        if self.rows.len() / 2 >= self.most_rows {
            let now = |row: &[f32]| row.last().map_or(0, |&bytes| bytes as u64);
            let mut sizes: Vec<_> = self.rows.iter().map(|(&id, it)| (now(it), id)).collect();
            let least = *sizes.select_nth_unstable(self.most_rows).1;
            self.rows.retain(|&id, row| (now(row), id) >= least);
        }
        if values.iter().any(|&bytes| bytes > 0) {
            let row = values.into_iter().map(|bytes| bytes as f32).collect();
            self.rows.with_room()?.insert(stack, row);
        }
        Ok(())
    }

    /// Adds RSS. Its latest reading stands for the end.
    pub fn set_resident(&mut self, resident: &Resident) {
        // A reading from after the end may have begun another era.
        let noted = points_at(resident.time().max(self.span.end));
        let mut resident = resident.clone();
        let latest = resident.latest;
        resident.note(self.span.end, None);
        let series = [&mut self.axis.anonymous, &mut self.axis.files];
        for ((series, points), latest) in series.into_iter().zip(resident.points).zip(latest) {
            for ((bytes, point), time) in series.iter_mut().zip(&self.points).zip(&self.axis.times)
            {
                let found = noted.binary_search_by_key(&(time + self.span.start), |it| it.0);
                *bytes = match point {
                    Point::Now => latest,
                    _ => found.map_or(0, |at| decode(points[noted[at].1])),
                };
            }
        }
    }

    pub(crate) fn row(&self, stack: u64) -> Option<&[f32]> {
        self.rows.get(&stack).map(|row| &**row)
    }
}
