//! Why a process is as big as it is, and what in it is growing.

mod accounts;
mod advice;
mod details;
mod growing;
mod growth;
#[cfg(feature = "json")]
mod json;
mod screen;
#[cfg(test)]
mod simulation;
mod units;

pub use accounts::{Accounts, Cause, Member, Part};
pub use advice::unexplained_change;
pub use details::{
    Details, EVIDENCE, Evidence, Step, accounts, attach, details, holes, set_accounts,
};
use growing::Growing;
#[cfg(feature = "json")]
pub use json::to_json;
pub use screen::screen;
#[cfg(feature = "json")]
pub(crate) use units::time;

use crate::{Column, Key, Profile, Row, View};

/// The answer for one node.
pub struct Explanation {
    /// The node's name, or empty.
    pub node: String,
    /// The parts of RSS.
    pub accounts: Accounts,
    /// What is live.
    pub live: Profile,
    /// The holes that it pins, if they were looked for.
    pub holes: Option<Profile>,
    /// The owners that grow, the fastest first, if the profile has ages.
    pub growing: Option<Vec<Growing>>,
    /// What limits the answer.
    pub notes: Vec<String>,
}

impl Explanation {
    /// From a named profile. One that is not detailed gives what its totals tell.
    pub fn new(node: &str, profile: &Profile) -> Self {
        let (node, mut notes) = (node.to_owned(), profile.info.notes.clone());
        let Some(accounts) = profile.info.accounts.clone() else {
            let live = profile.total()[Column::InuseSpace].value as u64;
            let mut info = profile.info.clone();
            if info.view != View::Heap {
                // They are those of the moment when it was saved, not of its samples.
                info.totals.clear();
            }
            notes.push(advice::not_detailed(&info));
            return Self {
                node,
                accounts: Accounts::from_totals(&info, live),
                live: profile.clone(),
                holes: None,
                growing: None,
                notes,
            };
        };
        let holes = holes(profile);
        Self {
            node,
            accounts,
            live: profile.unmarked(|mark| matches!(mark, Some(Evidence::Age(_)))),
            holes: Some(holes),
            growing: growing::find(profile),
            notes,
        }
    }

    /// The largest part.
    pub fn verdict(&self) -> Part {
        let parts = Part::ALL.into_iter().rev();
        (parts.max_by_key(|&part| self.accounts.part(part))).unwrap_or(Part::Live)
    }

    /// The profile that says who is to blame for a part, if one does.
    pub fn blame(&self, part: Part) -> Option<&Profile> {
        match part {
            Part::Live => Some(&self.live),
            Part::Fragmentation => self.holes.as_ref(),
            _ => None,
        }
    }

    /// Its owners, the largest first.
    pub fn owners(&self, part: Part) -> Vec<Row> {
        let top = |profile: &Profile| profile.top(Column::InuseSpace, &[Key::Owner]);
        self.blame(part).map(top).unwrap_or_default()
    }

    /// How long until the cgroup's limit is reached, if all that grows goes on as it has.
    pub fn seconds_left(&self) -> Option<f64> {
        let growing = self.growing.iter().flatten();
        let rate: f64 = growing.map(|owner| owner.bytes_per_second.value).sum();
        let room = self.accounts.limit?.saturating_sub(self.accounts.used?);
        (rate > 0.0).then(|| room as f64 / rate)
    }

    /// What nodes are compared by: each part, and the bytes that have grown.
    fn measures(&self) -> Vec<f64> {
        let parts = Part::ALL.map(|part| self.accounts.part(part) as f64);
        let grown = self.growing.iter().flatten().map(Growing::grown).sum();
        parts.into_iter().chain([grown]).collect()
    }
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
