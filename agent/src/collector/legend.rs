//! Makes a profile of rows that were copied out of the ledger.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;

use jemalloc_prof::Profile;
use jemalloc_prof::internal::add_label;
use jemalloc_prof::internal::limits::note_mark;
use jemalloc_prof::jemalloc_profile::internal::why::EVIDENCE;
use jemalloc_prof::jemalloc_profile::{Builder, Column, Info, Mapping};

use super::ledger::Row;
use super::names::{Places, name_at};

/// What the rows' addresses meant when they were copied.
pub struct Legend {
    pub mappings: Vec<Mapping>,
    pub names: Places,
}

impl Legend {
    pub fn profile(self, mut info: Info, rows: &[Row]) -> Profile {
        let mut builder = Builder::new(Info::default());
        with_main_first(self.mappings, rows).for_each(|mapping| builder.mapping(mapping));
        let mut declared = HashSet::new();
        for row in rows {
            let mut labels = Vec::new();
            let mut is_frame = |&address: &u64| match name_at(&self.names, address) {
                Some(label) if label.is_label => {
                    note_mark(&mut info.notes, &label.text, label.value());
                    // They come innermost first, and of two with one key the later wins.
                    labels.insert(0, (Cow::from(&label.text), Cow::from(&label.detail)));
                    false
                }
                Some(frame) if declared.insert(address) => {
                    note_mark(&mut info.notes, &frame.text, None);
                    builder.named_frame(address, &frame.text, Some(&frame.detail), frame.line);
                    true
                }
                _ => true,
            };
            let frames: Vec<_> = row.frames.iter().copied().filter(&mut is_frame).collect();
            let pid = Some(row.process.pid.load(Ordering::Relaxed)).filter(|&pid| pid != 0);
            let pid = pid.map(|pid| pid.to_string()).unwrap_or_default();
            let own = [("pid", pid.as_str()), ("process", &row.process.name)];
            for (key, value) in own.into_iter().chain(row.labels.into_iter().flatten()) {
                add_label(&mut labels, key, value, &mut info.notes);
            }
            labels.extend(
                row.mark
                    .map(|mark| (EVIDENCE.into(), mark.to_string().into())),
            );
            let labels = builder.labels(labels.iter().map(|(key, value)| (&**key, &**value)));
            let stack = builder.stack(frames);
            builder.add(stack, labels, None, row.counts);
        }
        let mut profile = builder.finish();
        *profile.info_mut() = info;
        profile
    }
}

/// A profile has one main executable. It is that of the program with the most memory.
fn with_main_first(mut mappings: Vec<Mapping>, rows: &[Row]) -> impl Iterator<Item = Mapping> {
    let mut sizes = HashMap::<u64, (u64, u64)>::new();
    for row in rows {
        let size = sizes.entry(row.process.executable).or_default();
        size.0 = size
            .0
            .saturating_add(row.counts[Column::InuseSpace].value as u64);
        size.1 = size
            .1
            .saturating_add(row.counts[Column::AllocSpace].value as u64);
    }
    let main = sizes.into_iter().max_by_key(|&(start, size)| (size, start));
    mappings.sort_by_key(|mapping| Some(mapping.start) != main.map(|main| main.0));
    mappings.into_iter()
}
