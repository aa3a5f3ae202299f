//! Tells a column that was never recorded from one that is zero.

use crate::{Column, Error, Info, Profile, Result, View};

impl Info {
    /// Says that these columns were never recorded. `reason` should name the option that records
    /// them. The mark survives pprof, and passes to any sum or difference with this profile.
    pub fn mark_unrecorded(&mut self, columns: &[Column], reason: &str) {
        for &column in columns {
            self.unrecorded[column as usize].get_or_insert_with(|| reason.to_owned());
        }
    }

    /// A sum or difference is wrong in any column that one of its terms lacks.
    pub(crate) fn inherit_unrecorded(&mut self, other: &Self) {
        for (column, reason) in Column::ALL.into_iter().zip(&other.unrecorded) {
            if let Some(reason) = reason {
                self.mark_unrecorded(&[column], reason);
            }
        }
    }
}

impl Profile {
    /// Fails with [`Error::NotRecorded`] if `column` was never recorded, here or in a profile that
    /// this one was made from. Call it before showing a column, since its zeros would be wrong.
    pub fn check_column(&self, column: Column) -> Result<()> {
        let view = self.info.view;
        let is_live_only = matches!(view, View::Peak | View::Leaks | View::Fragmentation)
            && matches!(column, Column::AllocObjects | Column::AllocSpace)
            && self.records.iter().all(|it| it.counts[column].value == 0.0);
        let reason = match &self.info.unrecorded[column as usize] {
            _ if is_live_only => {
                format!("the {view} view has live memory only; take the allocs view")
            }
            Some(reason) => reason.clone(),
            None => return Ok(()),
        };
        Err(Error::NotRecorded { column, reason })
    }
}
