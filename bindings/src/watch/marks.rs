//! Levels that fire once on the way up.

/// Memory must fall to this share of a mark before it can fire again.
const REARM: f64 = 0.95;

pub(super) struct Marks {
    /// Each with whether it can fire.
    marks: Vec<(f64, bool)>,
    level: f64,
}

impl Marks {
    pub(super) fn new(levels: impl Iterator<Item = f64>) -> Self {
        Self {
            marks: levels.map(|level| (level, true)).collect(),
            level: 0.0,
        }
    }

    /// Takes a reading, and says whether it is past a mark that can fire.
    pub(super) fn is_due(&mut self, level: f64) -> bool {
        self.level = level;
        let mut due = false;
        for (mark, armed) in &mut self.marks {
            *armed |= level < *mark * REARM;
            due |= *armed && level >= *mark;
        }
        due
    }

    pub(super) fn can_fire(&self) -> bool {
        self.marks.iter().any(|mark| mark.1)
    }

    /// One capture serves all the marks below the last reading.
    pub(super) fn fire(&mut self) {
        for (mark, armed) in &mut self.marks {
            *armed &= self.level < *mark;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_fires_once_for_each_real_rise() {
        let mut marks = Marks::new([80.0, 90.0].into_iter());
        let mut fires = |level: &f64| marks.is_due(*level).then(|| marks.fire()).is_some();
        let levels = [79., 80., 79., 81., 91., 99., 85., 92., 70., 96., 97.];
        let fired: Vec<_> = levels.into_iter().filter(&mut fires).collect();
        assert_eq!(fired, [80., 91., 92., 96.]);
    }
}
