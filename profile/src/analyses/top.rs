//! Sums by owner, function, label or thread.

use hashbrown::HashMap;

use super::owner::Owners;
use crate::model::{Column, Counts, Profile, Site, Table, View};

/// The values of a churn profile's `lifetime` label that are under 100 ms.
const SHORT_LIFETIMES: [&str; 3] = ["<1ms", "1ms-10ms", "10ms-100ms"];

/// What [`Profile::top`] groups by.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// The function that allocated: the leaf of the stack.
    Function,
    /// That function with its file and line, where known.
    Line,
    /// Every function on the stack. A sample counts once for each, so rows overlap.
    Caller,
    /// The thread's name, or else its number.
    Thread,
    /// The value of the label with this key.
    Label(String),
    /// The innermost function that is the program's own: not an allocator or its wrapper, a
    /// container, a standard library or a dependency. It is guessed from names, source paths and
    /// libraries, and [`Profile::mark_mine`] overrules the guess.
    Owner,
}

/// One group of samples.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// The group's value for each key, or `None` where its samples have no such frame, thread or label.
    pub keys: Vec<Option<String>>,
    /// The group's sums.
    pub counts: Counts,
    /// In a churn profile, the share of the column, from 0 to 1, that was freed within 100 ms.
    pub short_lived: Option<f64>,
    /// With [`Key::Owner`], what the owner called to get the most of this memory, such as
    /// `serde_json::from_str`. `None` if it called `malloc` itself.
    pub via: Option<String>,
    /// With [`Key::Owner`], the source file of that call, where known.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// For an owner with no name, its nearest caller that has one.
    pub under: Option<String>,
    /// What tells its owner from others of that name.
    #[doc(hidden)]
    pub scope: String,
}

impl Row {
    /// The same group among the rows of another profile. Owners of one name differ by their files.
    #[cfg(feature = "internal")]
    pub(crate) fn among<'a>(&self, rows: &'a [Self]) -> Option<&'a Self> {
        let mut named = rows.iter().filter(|it| it.keys == self.keys);
        let same = named.clone().find(|it| it.file == self.file);
        same.or(named.next().filter(|_| named.next().is_none()))
    }
}

/// The samples that have one value for each key.
#[derive(Default)]
struct Group {
    counts: Counts,
    /// The part of the column that was freed within 100 ms.
    short_lived: f64,
    members: Members,
}

/// What is in a group, by position.
#[derive(Default)]
pub(crate) struct Members {
    /// Its samples, if owners were given.
    pub records: Vec<u32>,
    /// Its rows of the timeline.
    pub rows: Vec<u32>,
}

/// Gives each sample's values for a key as numbers, so that grouping compares no text.
struct Values<'a> {
    profile: &'a Profile,
    key: &'a Key,
    owners: Option<&'a Owners<'a>>,
    texts: Table<String>,
    /// By location, owner, thread or set of labels.
    known: HashMap<u32, Vec<u32>>,
}

impl Values<'_> {
    /// An owner's text ends in a NUL and its scope, which are not shown.
    fn text_and_scope(&self, at: u32) -> (&str, &str) {
        let text = &self.texts[at as usize];
        let owner = text.rsplit_once('\0').filter(|_| *self.key == Key::Owner);
        owner.unwrap_or((text, ""))
    }

    fn of(&mut self, site: &Site, out: &mut Vec<Option<u32>>) {
        let stack = self.profile.stacks.get(site.stack);
        let owners = self.owners.filter(|_| *self.key == Key::Owner);
        let owner = owners.and_then(|owners| Some(owners.of(site.stack)?.frame));
        let sources = match self.key {
            Key::Owner => owner.as_slice(),
            Key::Function | Key::Line => &stack[..stack.len().min(1)],
            Key::Caller => stack,
            Key::Thread => site.thread.as_slice(),
            Key::Label(_) => std::slice::from_ref(&site.labels),
        };
        out.clear();
        for &source in sources {
            let texts = || {
                match owners {
                    Some(owners) => {
                        let name = owners.frame(source).name();
                        vec![format!("{name}\0{}", owners.scope(source))]
                    }
                    None => texts(self.profile, self.key, source as usize),
                }
                .into_iter()
                .map(|text| self.texts.intern(text))
                .collect()
            };
            let known = self.known.entry(source).or_insert_with(texts);
            out.extend(known.iter().copied().map(Some));
        }
        out.sort_unstable();
        out.dedup();
        if out.is_empty() {
            out.push(None);
        }
    }
}

fn texts(profile: &Profile, key: &Key, source: usize) -> Vec<String> {
    let frames = || profile.frames_at(&profile.locations[source]);
    let names = || frames().map(|frame| frame.name().into_owned());
    match key {
        Key::Function | Key::Owner => names().take(1).collect(),
        Key::Caller => names().collect(),
        Key::Line => (frames().take(1))
            .map(|frame| match (frame.file, frame.line) {
                (Some(file), Some(line)) => format!("{} {file}:{line}", frame.name()),
                (Some(file), None) => format!("{} {file}", frame.name()),
                (None, _) => frame.name().into_owned(),
            })
            .collect(),
        Key::Thread => vec![profile.threads[source].label()],
        Key::Label(key) => profile.labels[source]
            .iter()
            .filter(|label| label.0 == *key)
            .map(|label| label.1.clone())
            .collect(),
    }
}

impl Profile {
    /// Sums the samples for each combination of `keys`. Rows are ordered by the size of `column`,
    /// whatever its sign, largest first. Those where it rounds to zero are left out.
    pub fn top(&self, column: Column, keys: &[Key]) -> Vec<Row> {
        let owners = keys.contains(&Key::Owner).then(|| Owners::new(self));
        let groups = self.groups(column, keys, owners.as_ref());
        groups.into_iter().map(|group| group.0).collect()
    }

    /// The rows of [`top`](Self::top). Each comes with its members.
    pub(crate) fn groups(
        &self,
        column: Column,
        keys: &[Key],
        owners: Option<&Owners>,
    ) -> Vec<(Row, Members)> {
        let mut groups = self.all_groups(column, keys, owners);
        groups.retain(|group| group.0.counts[column].value.abs() >= 0.5);
        groups
    }

    /// The same, with those that have nothing in `column`, but have rows in the timeline.
    pub(crate) fn all_groups(
        &self,
        column: Column,
        keys: &[Key],
        owners: Option<&Owners>,
    ) -> Vec<(Row, Members)> {
        let is_short = |label: &(String, String)| {
            label.0 == "lifetime" && SHORT_LIFETIMES.contains(&label.1.as_str())
        };
        let short_lived: Vec<_> = self
            .labels
            .iter()
            .map(|labels| labels.iter().any(is_short))
            .collect();
        let mut values: Vec<_> = keys
            .iter()
            .map(|key| Values {
                profile: self,
                key,
                owners,
                texts: Table::default(),
                known: HashMap::new(),
            })
            .collect();
        let mut choices = vec![Vec::new(); keys.len()];
        let mut groups = HashMap::<Vec<Option<u32>>, Group>::new();
        let mut group = Vec::new();
        let records = self.records.iter().map(|it| (&it.site, Some(&it.counts)));
        let rows = self.timeline.sites.iter().map(|site| (site, None));
        for ((site, counts), at) in records.zip(0..).chain(rows.zip(0..)) {
            for (values, choices) in values.iter_mut().zip(&mut choices) {
                values.of(site, choices);
            }
            for mut combination in 0..choices.iter().map(Vec::len).product() {
                group.clear();
                for choices in &choices {
                    group.push(choices[combination % choices.len()]);
                    combination /= choices.len();
                }
                let group = groups.entry_ref(group.as_slice()).or_default();
                let Some(&counts) = counts else {
                    group.members.rows.push(at);
                    continue;
                };
                group.counts += counts;
                group.members.records.extend(owners.map(|_| at));
                if short_lived[site.labels as usize] {
                    group.short_lived += counts[column].value;
                }
            }
        }
        let has_lifetimes = self.info.view == View::Churn && !self.info.is_diff;
        let size = |counts: &Counts| counts[column].value.abs();
        let owners = owners.filter(|_| keys.contains(&Key::Owner));
        let row = |(texts, group): (Vec<Option<u32>>, Group)| {
            let sum = group.counts[column].value;
            let records = group
                .members
                .records
                .iter()
                .map(|&at| &self.records[at as usize]);
            let records = records.map(|record| (record.site, record.counts));
            let call = owners.map(|owners| owners.largest_call(records, column, sum));
            let call = call.unwrap_or_default();
            let near = owners.and_then(|it| self.neighbours(it, &group.members.records, column));
            let near = near.unwrap_or_default();
            let texts = texts.into_iter().zip(&values);
            let texts = texts.map(|(at, values)| Some(values.text_and_scope(at?)));
            let row = Row {
                keys: texts.clone().map(|it| Some(it?.0.to_owned())).collect(),
                scope: texts.flatten().map(|it| it.1).collect(),
                under: near.caller.map(Into::into),
                counts: group.counts,
                short_lived: has_lifetimes.then(|| group.short_lived / sum),
                via: call
                    .via
                    .map(|via| near.callee.map_or(via.into(), Into::into)),
                file: call.file.map(Into::into),
                line: call.line,
            };
            (row, group.members)
        };
        let groups = (groups.into_iter())
            .filter(|(_, group)| size(&group.counts) >= 0.5 || !group.members.rows.is_empty());
        let mut rows: Vec<_> = groups.map(row).collect();
        rows.sort_by(|(a, _), (b, _)| {
            size(&b.counts)
                .total_cmp(&size(&a.counts))
                .then_with(|| a.keys.cmp(&b.keys))
        });
        rows
    }
}
