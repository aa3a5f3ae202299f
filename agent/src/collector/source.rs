//! The tree as a source of rows. Each is copied with the tree locked, and given out after that.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use jemalloc_prof::jemalloc_profile::{Gap, GapKind};
use jemalloc_prof_ledger::Result;
use jemalloc_prof_ledger::assemble::Assembler;
use jemalloc_prof_ledger::book::{Unfreed, WindowId};
use jemalloc_prof_ledger::mapped::Mapped;
use jemalloc_prof_ledger::process::Program;
use jemalloc_prof_ledger::source::{
    Classify, Cohort, Each, EachStack, Group, Measure, Source, Window,
};
use jemalloc_prof_ledger::survey::{Effort, Survey};
use jemalloc_prof_ledger::timeline::Timeline;

use super::census::{survey, targets};
use super::history::{History, footprint};
use super::summit::Summit;
use super::tree::{Tree, lock};
use super::{mapped, missed, unseen};

#[derive(Clone, Copy)]
pub struct TreeSource {
    pub tree: &'static Mutex<Tree>,
    pub history: &'static History,
    pub summit: &'static Summit,
    /// Tells this collector's samples from any other's.
    pub id: u64,
    pub unfreed: Unfreed,
    /// If the source is of the whole run, a window that has been open since its start.
    pub whole_run: Option<WindowId>,
}

impl TreeSource {
    pub fn tree(&self) -> MutexGuard<'static, Tree> {
        lock(self.tree)
    }

    /// The tree as of now, so that no answer is older than its request.
    pub fn fresh(&self) -> MutexGuard<'static, Tree> {
        self.tree().poll();
        self.read_programs();
        missed::sweep(self.tree, false);
        self.tree()
    }

    /// Notes what new executables keep from us. The tree is not locked while one is read.
    fn read_programs(&self) {
        let unread = std::mem::take(&mut self.tree().unread_programs);
        for (name, start) in unread {
            let file = self.tree().symbols.open_at(start);
            if let Some(rest) = file
                .and_then(Program::read)
                .as_ref()
                .and_then(unseen::missed_in)
            {
                let gap = Gap::new(GapKind::Unsampled, format!("{name} {rest}"));
                self.tree().gaps.add(gap);
            }
        }
    }

    /// What the processes take together, if any can be read. Telling what several share takes too
    /// long for each profile, so that figure is the timeline's latest.
    pub fn rss(&self) -> Option<u64> {
        let are_several = self.tree().members().nth(1).is_some();
        let noted = self.history.latest().filter(|_| are_several);
        noted.or_else(|| footprint(self.tree)).map(|it| it.rss)
    }

    /// Runs `copy` on the fresh tree. Returns its result, and an empty profile of that moment.
    fn look<T>(&self, copy: impl FnOnce(&mut Tree) -> Result<T>) -> Result<(T, Assembler)> {
        let rss = self.rss();
        let mut tree = self.fresh();
        let (now, wall) = (tree.now(), SystemTime::now());
        let copied = copy(&mut tree)?;
        let (legend, mappings) = (tree.names.legend(), tree.symbols.mappings());
        let (remarks, rate) = (tree.remarks(), tree.rate);
        drop(tree);

        let mut out = Assembler::new(legend)?;
        mappings.into_iter().try_for_each(|it| out.mapping(it))?;
        out.sampler = (self.unfreed == Unfreed::Gone).then_some((self.id, now));
        let info = &mut out.info;
        info.totals.extend(rss.map(|bytes| ("rss".into(), bytes)));
        (info.time, info.sample_rate) = (Some(wall), rate);
        info.sampling_since = wall.checked_sub(Duration::from_nanos(now));
        info.notes.splice(..0, remarks.notes);
        info.gaps = remarks.gaps;
        Ok((copied, out))
    }
}

impl Source for TreeSource {
    fn now(&self) -> Result<u64> {
        Ok(self.tree().now())
    }

    fn stacks(&self, measure: Measure, view: EachStack<'_>) -> Result<Assembler> {
        let ((stacks, peak, doubts), mut out) = self.look(|tree| {
            let stacks = tree.book.copy_stacks(measure, self.unfreed)?;
            Ok((
                stacks,
                Duration::from_nanos(tree.book.peak().time),
                tree.peak_gaps(),
            ))
        })?;
        let started = out.info.sampling_since.filter(|_| measure == Measure::Peak);
        out.info.peak_time = started.map(|started| started + peak);
        if measure == Measure::Peak {
            // The totals are of the present.
            out.info.totals.clear();
            doubts.into_iter().for_each(|it| out.info.add_gap(it));
        }
        stacks.give_stacks(&mut out, view)?;
        Ok(out)
    }

    fn objects(&self, classify: Classify<'_>, view: Each<'_, Group>) -> Result<Assembler> {
        let (objects, mut out) =
            self.look(|tree| tree.book.copy_objects(classify, tree.now(), self.unfreed))?;
        objects.give_rows(&mut out, view)?;
        Ok(out)
    }

    fn follow(&'static self) -> Result<Box<dyn Window>> {
        let (source, mut tree) = (*self, self.tree());
        // Sums from before must not take in the window's first objects.
        tree.poll();
        let start = self.whole_run.map_or(tree.now(), |_| 0);
        let id = (self.whole_run).unwrap_or_else(|| tree.book.open_window(start));
        Ok(Box::new(Open { source, id, start }))
    }

    /// An interpreter's pooled objects are known only from their samples, so even accounts need those.
    fn survey(&self, effort: Effort) -> Result<Survey> {
        let tree = self.fresh();
        let samples = tree.book.copy_samples(effort, tree.now())?;
        let (lives, targets) = (tree.book.copy_lives()?, targets(&tree));
        let (is_attached, before) = (tree.is_attached, tree.before);
        drop(tree);
        let mut survey = survey(&targets, samples, effort)?;
        if !matches!(effort, Effort::Accounts) {
            // Only now, so that no page that was counted is in a mapping which is not yet known.
            let spaces = mapped::spaces(&self.fresh(), &targets);
            survey.mapped = mapped::measure(&targets, &spaces)?;
        }
        (survey.accounts.attached, survey.accounts.before) = (is_attached, before);
        lives.into_iter().try_for_each(|it| survey.add_life(it))?;
        Ok(survey)
    }

    fn mappings(&self, view: Each<'_, Mapped>) -> Result<Assembler> {
        let ((spaces, targets), mut out) = self.look(|tree| {
            let targets = targets(tree);
            Ok((mapped::spaces(tree, &targets), targets))
        })?;
        let measured = match self.unfreed {
            Unfreed::Gone => mapped::measure(&targets, &spaces)?,
            Unfreed::Live => self.summit.mapped(),
        };
        measured.give_rows(&mut out, view)?;
        measured.notes.into_iter().for_each(|note| out.note(note));
        Ok(out)
    }

    fn timeline(&self, most_rows: usize) -> Result<Timeline> {
        drop(self.fresh());
        let is_whole_run = self.unfreed == Unfreed::Live;
        self.history.timeline(self.tree, most_rows, is_whole_run)
    }
}

/// A window in the tree's book. The collector's own thread keeps that up to date.
struct Open {
    source: TreeSource,
    id: WindowId,
    start: u64,
}

impl Window for Open {
    fn close(self: Box<Self>, view: Each<'_, Cohort>) -> Result<Assembler> {
        let copy = |tree: &mut Tree| Ok((tree.book.copy_window(self.id)?, tree.now()));
        let ((cohorts, now), mut out) = self.source.look(copy)?;
        out.info.duration = Some(Duration::from_nanos(now - self.start));
        cohorts.give_rows(&mut out, view)?;
        Ok(out)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if self.source.whole_run.is_none() {
            self.source.tree().book.close_window(self.id);
        }
    }
}
