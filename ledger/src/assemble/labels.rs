//! The rules for labels: the program's first, then the process's, and then the view's.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::HashMap;
use jemalloc_profile::LabelsId;
use jemalloc_profile::internal::why::{EVIDENCE, Evidence};

use super::{Assembler, Site};
use crate::error::Result;
use crate::event::Identity;
use crate::memory::Grow;

#[derive(Clone)]
struct Label {
    key: Cow<'static, str>,
    value: Cow<'static, str>,
}

/// Labels of the profiler's, in a form that is quick to look up.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Addition {
    /// The address of one of [`Labels::processes`].
    Process(usize),
    Label(&'static str, &'static str),
    Evidence(Evidence),
}

/// The sets of labels that the builder has, so that each is spelled out only once.
#[derive(Default)]
pub(super) struct Labels {
    texts: HashMap<LabelsId, Vec<Label>>,
    by_addresses: HashMap<Vec<u64>, LabelsId>,
    extended: HashMap<(LabelsId, Addition), LabelsId>,
    /// Those that have been labelled, by address. Holding them keeps an address to one meaning.
    processes: HashMap<usize, Arc<Identity>>,
}

impl Assembler {
    /// The set of the labels that were in a stack. Of two with one key, the inner one wins.
    pub(super) fn programs_labels(&mut self, innermost_first: Vec<u64>) -> Result<LabelsId> {
        if let Some(&known) = self.labels.by_addresses.get(&innermost_first) {
            return Ok(known);
        }
        let names = (innermost_first.iter().rev()).filter_map(|&at| (self.legend.look_up)(at));
        let labels = names.map(|name| Label {
            key: name.text,
            value: name.detail,
        });
        let id = self.label_set(labels.collect())?;
        self.labels.by_addresses.insert(innermost_first, id);
        Ok(id)
    }

    fn label_set(&mut self, labels: Vec<Label>) -> Result<LabelsId> {
        let sizes = labels.iter().map(|it| 64 + it.key.len() + it.value.len());
        self.budget.entry(sizes.sum())?;
        let id = (self.builder).labels(labels.iter().map(|it| (&*it.key, &*it.value)));
        self.labels.texts.insert(id, labels);
        Ok(id)
    }

    /// `site` with more labels, which `spell` is asked for the first time.
    fn extend<const N: usize>(
        &mut self,
        site: Site,
        addition: Addition,
        spell: impl FnOnce() -> [(&'static str, Cow<'static, str>); N],
    ) -> Result<Site> {
        if let Some(&labels) = self.labels.extended.get(&(site.labels, addition)) {
            return Ok(Site { labels, ..site });
        }
        let known = self.labels.texts.get(&site.labels);
        let mut set = known.cloned().unwrap_or_default();
        for (key, value) in spell() {
            self.give_way(&mut set, key);
            let key = key.into();
            set.push(Label { key, value });
        }
        let labels = self.label_set(set)?;
        self.labels.extended.insert((site.labels, addition), labels);
        Ok(Site { labels, ..site })
    }

    /// Keeps a label of the program's that has a key of ours, by putting `user_` before that.
    fn give_way(&mut self, set: &mut [Label], key: &str) {
        if !set.iter().any(|label| label.key == key) {
            return;
        }
        let mut renamed = format!("user_{key}");
        while set.iter().any(|label| label.key == renamed) {
            renamed.insert_str(0, "user_");
        }
        for label in set.iter_mut().filter(|label| label.key == key) {
            label.key = renamed.clone().into();
        }
        self.note(format!(
            "`{key}` is the profiler's label, so the program's is `{renamed}`"
        ));
    }

    pub(super) fn label_process(&mut self, site: Site, process: &Arc<Identity>) -> Result<Site> {
        let address = Arc::as_ptr(process).addr();
        let processes = self.labels.processes.with_room()?;
        processes.entry(address).or_insert_with(|| process.clone());
        self.extend(site, Addition::Process(address), || {
            let pid = process.pid().map(|pid| pid.to_string()).unwrap_or_default();
            let name = process.name.clone();
            [("pid", pid.into()), ("process", name.into())]
        })
    }

    /// `site` with a label of the view's.
    pub fn label(&mut self, site: Site, key: &'static str, value: &'static str) -> Result<Site> {
        self.extend(site, Addition::Label(key, value), || [(key, value.into())])
    }

    /// `site` with the label that says what a row of a detailed profile is.
    pub(crate) fn label_evidence(&mut self, site: Site, evidence: Evidence) -> Result<Site> {
        let spell = || [(EVIDENCE, evidence.to_string().into())];
        self.extend(site, Addition::Evidence(evidence), spell)
    }
}
