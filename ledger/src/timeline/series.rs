//! A quantity's past, in 120 bytes, at a resolution that falls with age.
//!
//! Time is counted in *ticks* of 17 ms. A *point* is the start of a tick, and which points are kept
//! depends on the present tick alone. So all series have the same ones, and add up exactly.
//!
//! Up to 30 *coarse* points are spread evenly over the whole life, 2^era ticks apart. When they run
//! out, the next *era* begins, and every other one goes. Up to ten *rings* fill in the recent past: the
//! first has the last three points that lie halfway between coarse ones, the second those halfway
//! between these, and so on.
//!
//! ```text
//! coarse   x       x       x       x       x       x       x
//! ring 0                               x       x       x      now
//! ring 1                                         x   x   x
//! ```
//!
//! The finest points are 4 s apart after a day, and 5 minutes after 100 days. `patches/files/src/profx_timeline.c` writes
//! the same layout inside `malloc`.

const LG_TICK: u32 = 24;
const COARSE: usize = 30;
const RINGS: u32 = 10;
const RING: u64 = 3;
const POINTS: usize = COARSE + (RINGS as usize) * (RING as usize);

/// The coarse points, and then the rings. Each is a small float.
pub type Points = [u16; POINTS];

/// The points of a quantity that has always been 0.
pub const ZEROS: Points = [0; POINTS];

/// The tick that holds a time in nanoseconds.
pub fn tick_of(time: u64) -> u64 {
    time >> LG_TICK
}

/// A point has an exponent of 5 bits and a fraction of 11, so it is right to 0.025%, up to 4 TiB.
pub(crate) fn encode(bytes: u64) -> u16 {
    let shift = (bytes | 2048).ilog2() - 11;
    let code = (u64::from(shift) << 11) + (bytes.saturating_add(1 << shift >> 1) >> shift);
    code.try_into().unwrap_or(u16::MAX)
}

pub(crate) fn decode(code: u16) -> u64 {
    match (u64::from(code) / 2048, u64::from(code) % 2048) {
        (0, fraction) => fraction,
        (exponent, fraction) => (2048 + fraction) << (exponent - 1),
    }
}

fn era_of(tick: u64) -> u32 {
    let era = (tick | 16).ilog2() - 4;
    era + u32::from(tick >> era > COARSE as u64)
}

/// How many rings are in use. Each point costs each busy stack a write, so beyond the second ring
/// none are nearer than 4 s.
fn rings(era: u32) -> u32 {
    era.saturating_sub(8).clamp(2, RINGS).min(era)
}

/// The points of an era that are after the tick `from` and kept at `to`: each one's tick and place.
fn between(era: u32, from: u64, to: u64) -> impl Iterator<Item = (u64, usize)> {
    let coarse = (from >> era..to >> era).map(move |at| ((at + 1) << era, at as usize));
    coarse.chain((0..rings(era)).flat_map(move |ring| {
        let shift = era - 1 - ring;
        let [first, end] = [from, to].map(|tick| (tick >> shift).div_ceil(2));
        (first.max(end.saturating_sub(RING))..end).map(move |at| {
            let place = u64::from(ring) * RING + at % RING;
            ((2 * at + 1) << shift, COARSE + place as usize)
        })
    }))
}

/// The points that are kept at a time: each one's time and place, the earliest first.
pub(crate) fn points_at(time: u64) -> Vec<(u64, usize)> {
    let points = between(era_of(tick_of(time)), 0, tick_of(time));
    let mut points: Vec<_> = points.map(|(tick, at)| (tick << LG_TICK, at)).collect();
    points.sort_unstable();
    points
}

/// Whether any point is after the tick `from`, and not after `to`.
pub(crate) fn has_point(from: u64, to: u64) -> bool {
    let finest = era_of(to) - rings(era_of(to));
    from >> finest < to >> finest
}

/// Brings a series from one tick to a later one, given that it has been `bytes` all along.
pub(crate) fn advance(points: &mut Points, mut from: u64, to: u64, bytes: u64) {
    let (code, last_era) = (encode(bytes), era_of(to));
    for era in era_of(from)..=last_era {
        let end = to.min(((COARSE as u64 + 1) << era) - 1);
        between(era, from, end).for_each(|(_, at)| points[at] = code);
        if era < last_era {
            let (old, ring) = (*points, RING as usize);
            points[COARSE + ring..].copy_from_slice(&old[COARSE..old.len() - ring]);
            (0..ring).for_each(|at| points[COARSE + at] = old[COARSE - 2 * (ring - at)]);
            (0..COARSE / 2).for_each(|at| points[at] = old[2 * at + 1]);
        }
        from = end;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_point_has_what_was_held_then() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut points, mut changes) = (ZEROS, vec![(0, 0)]);
            let longest = random.u32(..34);
            for _ in 0..300 {
                let (tick, bytes) = changes[changes.len() - 1];
                let pause = 1 << random.u32(..=longest);
                let next = tick + random.u64(..pause);
                advance(&mut points, tick, next, bytes);
                changes.push((next, random.u64(..1 << 40) >> random.u32(..40)));
                for (time, at) in points_at(next << LG_TICK) {
                    let before = changes.partition_point(|it| it.0 < tick_of(time));
                    let truth = changes[before - 1].1;
                    assert!(decode(points[at]).abs_diff(truth) <= truth / 4096, "{seed}");
                }
            }
        }
    }

    #[test]
    fn points_cover_a_long_life_and_its_last_minutes() {
        let (minute, life) = (60_000_000_000, 100 * 86_400_000_000_000);
        let mut times: Vec<_> = points_at(life).into_iter().map(|it| it.0).collect();
        assert!(times.iter().filter(|&&it| it > life - 30 * minute).count() >= 5);
        times.insert(0, 0);
        assert!(times.windows(2).all(|it| it[1] - it[0] <= life / 15));
    }
}
