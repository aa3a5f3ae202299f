//! Why a process is as big as it is, and what in it is growing.

mod ages;
pub mod attached;
mod detailed;
pub mod details;
pub mod growing;
pub mod mapped;
pub mod outside;
pub mod peak;
#[cfg(test)]
mod simulation;
mod suspect;
pub mod trend;

use self::attached::Course;
use self::details::{Evidence, holes, resident};
use self::growing::{Growing, Growth};
use self::mapped::Mappers;
use self::outside::Outside;
use super::top::{Key, Row};
use crate::model::accounts::{Accounts, Cause, Part};
use crate::model::{Column, Info, Profile, View};

/// More bytes than any program needs to start.
pub(crate) const MUCH: u64 = 16 << 20;

/// The answer for one node.
pub struct Explanation {
    /// The node's name, or empty.
    pub node: String,
    /// The parts of RSS.
    pub accounts: Accounts,
    /// What is live.
    pub live: Profile,
    /// The resident part of that, if much was never touched.
    pub resident: Option<Profile>,
    /// The holes that live objects pin, if they were looked for.
    pub holes: Option<Profile>,
    /// The owners of the parts that are mostly in mappings which the agent has recorded.
    pub mappers: Vec<Mappers>,
    /// The bytes of `other` that have no owner, pool or name.
    pub unexplained: u64,
    /// What grows, if the profile has a timeline or ages.
    pub growth: Option<Growth>,
    /// For a process that was attached to, what its own size says of that.
    pub(crate) course: Option<Course>,
    /// What limits the answer.
    pub notes: Vec<String>,
}

impl Explanation {
    /// From a named profile. One that is not detailed gives what its totals tell.
    pub fn new(node: &str, profile: &Profile) -> Self {
        if let Some(run) = Self::of_run(node, profile) {
            return run;
        }
        let Some(accounts) = profile.info.accounts.clone() else {
            let live = profile.total()[Column::InuseSpace].value as u64;
            let (mut info, mut notes) = (profile.info.clone(), profile.info.notes.clone());
            if info.view != View::Heap {
                // The totals are of the moment when the profile was saved, not of its samples.
                info.totals.clear();
            }
            notes.push(not_detailed(&info));
            let accounts = Accounts::from_totals(&info, live);
            let growth = (!profile.timeline.is_empty()).then(|| growing::find(profile));
            return Self {
                growth: growth.flatten(),
                ..Self::plain(node, profile.clone(), accounts, notes)
            };
        };
        let mut this = Self::counted(node, profile, accounts);
        let is_sampled = this.accounts.unsampled_pid().is_none();
        this.growth = growing::find(profile).filter(|_| is_sampled);
        this.name_mapped_growth(profile);
        if this.accounts.attached {
            this.course = attached::check(&this.accounts, &this.live, &mut this.growth);
        }
        this
    }

    /// An answer with no owners but those of what is `live`, and nothing on growth.
    fn plain(node: &str, live: Profile, accounts: Accounts, notes: Vec<String>) -> Self {
        Self {
            node: node.to_owned(),
            unexplained: accounts.part(Part::Other),
            accounts,
            live,
            resident: None,
            holes: None,
            mappers: Vec::new(),
            growth: None,
            course: None,
            notes,
        }
    }

    /// All that a detailed profile says of its own moment.
    fn counted(node: &str, detailed: &Profile, accounts: Accounts) -> Self {
        // Only jemalloc's holes have owners.
        let in_glibc = accounts.of(Cause::FreeChunks);
        let has_owners =
            !accounts.is_all_native() && in_glibc <= accounts.part(Part::Fragmentation) / 2;
        let live = detailed.with_evidence(|evidence| matches!(evidence, Some(Evidence::Age(_))));
        Self {
            resident: resident(detailed, &live),
            mappers: mapped::find(detailed, &accounts),
            unexplained: mapped::unexplained(detailed, &accounts),
            holes: has_owners.then(|| holes(detailed)),
            ..Self::plain(node, live, accounts, detailed.info.notes.clone())
        }
    }

    /// `detailed` must be from the end of the timeline.
    fn name_mapped_growth(&mut self, detailed: &Profile) {
        if let Some(outside) = self.growth.as_mut().and_then(|it| it.outside.as_mut()) {
            mapped::name_growth(outside, detailed, &self.accounts);
        }
    }

    /// The owners that grow, the fastest first.
    pub fn growing(&self) -> &[Growing] {
        self.growth.as_ref().map_or(&[], |growth| &growth.owners)
    }

    /// Growth of RSS that no owner explains.
    pub fn outside(&self) -> Option<&Outside> {
        self.growth.as_ref()?.outside.as_ref()
    }

    /// The largest part.
    pub fn verdict(&self) -> Part {
        let parts = Part::ALL.into_iter().rev();
        (parts.max_by_key(|&part| self.accounts.part(part))).unwrap_or(Part::Live)
    }

    /// Whether the largest part is not the live heap, and is much.
    pub fn is_mostly_outside(&self) -> bool {
        self.verdict() != Part::Live && self.accounts.part(self.verdict()) >= MUCH
    }

    /// The profile that says who is to blame for a part, if one does.
    pub fn blame(&self, part: Part) -> Option<&Profile> {
        match part {
            Part::Live if self.accounts.unsampled_pid().is_none() => {
                self.resident.as_ref().or(Some(&self.live))
            }
            Part::Fragmentation => self.holes.as_ref(),
            _ => (self.mappers.iter().find(|it| it.part == part)).map(|it| &it.profile),
        }
    }

    /// A part's owners, the largest first.
    pub fn owners(&self, part: Part) -> Vec<Row> {
        let top = |profile: &Profile| profile.top(Column::InuseSpace, &[Key::Owner]);
        self.blame(part).map(top).unwrap_or_default()
    }

    /// How long until the cgroup's limit is reached, if all that grows goes on as it has.
    pub fn seconds_left(&self) -> Option<f64> {
        // The kernel takes back the pages of files, so they bring the limit no nearer.
        let outside = self.outside().filter(|it| it.parts != [Part::Files]);
        let rates = self.growing().iter().map(|owner| owner.bytes_per_second);
        let rates = rates.chain(outside.map(|it| it.bytes_per_second));
        let rate: f64 = rates.map(|rate| rate.value).sum();
        let room = self.accounts.limit?.saturating_sub(self.accounts.used?);
        (rate > 0.0).then(|| room as f64 / rate)
    }

    /// What nodes are compared by: each part, and the bytes that have grown.
    fn measures(&self) -> Vec<f64> {
        let parts = Part::ALL.map(|part| self.accounts.part(part) as f64);
        let grown = self.growing().iter().map(Growing::grown);
        let grown = grown.chain(self.outside().map(Outside::grown)).sum();
        parts.into_iter().chain([grown]).collect()
    }
}

/// The note for a profile that has no accounts.
fn not_detailed(info: &Info) -> String {
    let basis = match info.view {
        View::Heap if info.total("allocated").is_some() => {
            "the parts follow from its totals, with stacks and files under `other`"
        }
        _ => "only its samples are known",
    };
    format!(
        "this profile has no page counts or ages, so {basis}; \
         `jeheap why NODE -o FILE` saves one that has"
    )
}

/// Orders nodes by how far each is from the fleet's median, and then by size.
pub fn outliers_first(nodes: Vec<Explanation>) -> Vec<Explanation> {
    let measures: Vec<_> = nodes.iter().map(Explanation::measures).collect();
    let median = |at: usize| {
        let mut values: Vec<_> = measures.iter().map(|node| node[at]).collect();
        values.sort_by(f64::total_cmp);
        // Of two nodes, the smaller is taken for the usual one.
        values[(values.len() - 1) / 2]
    };
    let medians: Vec<_> = (0..measures.first().map_or(0, Vec::len))
        .map(median)
        .collect();
    let distance = |node: &Vec<f64>| {
        let gaps = node.iter().zip(&medians).map(|(a, b)| (a - b).abs());
        gaps.sum::<f64>() as u64
    };
    let mut nodes: Vec<_> = measures.iter().map(distance).zip(nodes).collect();
    nodes.sort_by_key(|(distance, node)| std::cmp::Reverse((*distance, node.accounts.total())));
    nodes.into_iter().map(|(_, node)| node).collect()
}

impl Accounts {
    /// For a process whose pages were not counted: what follows from a profile's totals, or else
    /// from the `live` bytes of its samples. All else is then [`Part::Other`].
    pub fn from_totals(info: &Info, live: u64) -> Self {
        let total = |name| info.total(name);
        let allocated = total("allocated").unwrap_or(live);
        let active = total("active").unwrap_or(0).max(allocated);
        let metadata = total("metadata").unwrap_or(0);
        let dirty =
            (total("resident").unwrap_or(0)).saturating_sub(active.saturating_add(metadata));
        let mut accounts = Self::default();
        accounts.rss = total("rss");
        // jemalloc also counts pages that were never touched, so the least certain come last.
        let mut left = accounts.rss.unwrap_or(u64::MAX);
        let rest = total("resident").map_or(Cause::Unsorted, |_| Cause::Anonymous);
        for (cause, bytes) in [
            (Cause::Objects, allocated),
            (Cause::Holes, active - allocated),
            (Cause::Tables, metadata),
            (Cause::Dirty, dirty),
            (rest, accounts.rss.unwrap_or(0)),
        ] {
            accounts.add(cause, "", bytes.min(left));
            left -= bytes.min(left);
        }
        accounts.mark_unmeasured(&[Part::Stacks, Part::Files]);
        for (name, part) in [
            ("active", Part::Fragmentation),
            ("resident", Part::Cached),
            ("metadata", Part::Metadata),
            ("rss", Part::Other),
        ] {
            if total(name).is_none() {
                accounts.mark_unmeasured(&[part]);
            }
        }
        accounts.absent = allocated - accounts.of(Cause::Objects);
        accounts
    }
}
