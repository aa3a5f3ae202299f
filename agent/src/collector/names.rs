//! The named frames and labels of all processes, in bounded memory.
//!
//! Each process has caps of its own, but a tree can go through any number of processes. So here too
//! one key of labels gets only a share, and names that nothing has any more make room for new ones.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use jemalloc_prof::jemalloc_profile::NAMED_FRAMES;
use jemalloc_prof_ledger::assemble::{Legend, Name};
use jemalloc_prof_ledger::limits::{
    Limit, TOO_MANY_FRAMES, TOO_MANY_LABELS, TOO_MANY_VALUES, limit,
};

/// Of frames, and as many of labels.
const MOST: usize = 1 << 19;
/// Of one key. It is more than the sites that are kept for good, so those alone cannot use it up.
const MOST_VALUES: usize = 1 << 17;
/// Any key may have this many values while there is room.
const FEW_VALUES: usize = 256;
/// Unused names are looked for at most this often, and only when a name has found no room.
const SWEEP_GAP: Duration = Duration::from_secs(10);

/// The placeholders for the rest of a backtrace that was too long, and of one that ended early.
pub const TRUNCATED: &str = "[truncated]";
pub const STOPPED: &str = "[unwinding stopped]";

/// A named frame with no file.
pub fn frame(function: &str) -> Name {
    Name {
        is_label: false,
        text: function.to_owned().into(),
        detail: "".into(),
        line: 0,
    }
}

fn label(key: &str, value: &str) -> Name {
    Name {
        is_label: true,
        detail: value.to_owned().into(),
        ..frame(key)
    }
}

/// All names, by their place.
type Places = Vec<Option<Arc<Name>>>;

#[derive(Default)]
pub struct Names {
    places: Places,
    vacant: Vec<usize>,
    addresses: HashMap<Arc<Name>, u64>,
    labels: usize,
    /// How many values each key has.
    values: HashMap<String, usize>,
    /// By the address of each placeholder: its cap, with the number of samples that have had it.
    placeholders: HashMap<u64, Limit>,
    was_full: bool,
    swept: Option<Instant>,
}

fn place_of(address: u64) -> Option<usize> {
    Some((address.checked_sub(NAMED_FRAMES.start)? / 16) as usize)
}

fn name_at(places: &Places, address: u64) -> Option<&Name> {
    places.get(place_of(address)?)?.as_deref()
}

impl Names {
    /// The placeholder that has to stand for a new name, if there is no room for it.
    fn refusal(&self, name: &Name, held: usize) -> Option<Name> {
        if !name.is_label {
            let room = MOST.saturating_sub(self.addresses.len() - self.labels);
            let is_full = room == 0 || held >= room.max(FEW_VALUES);
            return is_full.then(|| frame(TOO_MANY_FRAMES));
        }
        let values = self.values.get(&*name.text).copied().unwrap_or(0);
        let room = MOST.saturating_sub(self.labels);
        if values >= MOST_VALUES.min(room).max(FEW_VALUES) {
            return Some(label(&name.text, TOO_MANY_VALUES));
        }
        (room == 0).then(|| label("overflow", TOO_MANY_LABELS))
    }

    /// The address that stands for a name.
    pub fn intern(&mut self, name: Name) -> u64 {
        self.intern_beside(name, 0)
    }

    /// Interns a name of a process that has `held` names already. One process gets half of the room for frames.
    pub fn intern_beside(&mut self, name: Name, held: usize) -> u64 {
        if let Some(&address) = self.addresses.get(&name) {
            return address;
        }
        let placeholder = self.refusal(&name, held);
        self.was_full |= placeholder.is_some();
        let name = Arc::new(placeholder.unwrap_or(name));
        *(self.addresses.entry(name)).or_insert_with_key(|name| {
            let place = self.vacant.pop().unwrap_or(self.places.len());
            self.places.resize(self.places.len().max(place + 1), None);
            self.places[place] = Some(name.clone());
            if name.is_label {
                self.labels += 1;
                *self.values.entry(name.text.to_string()).or_default() += 1;
            }
            let address = NAMED_FRAMES.start + 16 * place as u64 + 8;
            let is_end = |end: &&str| !name.is_label && name.text == *end;
            let end = [TRUNCATED, STOPPED].into_iter().find(is_end);
            let limit = end.map(|end| limit(end, "", 0)).or(name.placeholder_of());
            self.placeholders.extend(limit.map(|it| (address, it)));
            address
        })
    }

    /// What the addresses mean now.
    pub fn legend(&self) -> Legend {
        let places = self.places.clone();
        Legend {
            addresses: NAMED_FRAMES,
            look_up: Box::new(move |address| name_at(&places, address).cloned()),
        }
    }

    /// Counts the placeholders in a sample's stack.
    pub fn count_placeholders(&mut self, frames: &[u64]) {
        for address in frames.iter().filter(|&it| NAMED_FRAMES.contains(it)) {
            if let Some(limit) = self.placeholders.get_mut(address) {
                limit.count += 1;
            }
        }
    }

    /// The caps whose placeholders samples have had.
    pub fn limits(&self) -> impl Iterator<Item = Limit> {
        let all = self.placeholders.values();
        (all.filter(|it| ![TRUNCATED, STOPPED].contains(&it.name))).cloned()
    }

    /// Whether the address is that of [`STOPPED`].
    pub fn is_stop(&self, address: u64) -> bool {
        (self.placeholders.get(&address)).is_some_and(|it| it.name == STOPPED)
    }

    /// How many backtraces have ended in [`TRUNCATED`], or in [`STOPPED`].
    pub fn backtraces(&self, end: &str) -> u64 {
        let found = self.placeholders.values().find(|it| it.name == end);
        found.map_or(0, |it| it.count)
    }

    pub fn wants_sweep(&self) -> bool {
        self.was_full && self.swept.is_none_or(|swept| swept.elapsed() > SWEEP_GAP)
    }

    /// Forgets all names but the placeholders, and those whose addresses are `in_use`.
    pub fn sweep(&mut self, in_use: impl Iterator<Item = u64>) {
        let mut kept = vec![false; self.places.len()];
        for place in in_use
            .chain(self.placeholders.keys().copied())
            .filter_map(place_of)
        {
            kept.get_mut(place).into_iter().for_each(|it| *it = true);
        }
        for place in (0..kept.len()).filter(|&place| !kept[place]) {
            let Some(name) = self.places[place].take() else {
                continue;
            };
            self.addresses.remove(&name);
            self.vacant.push(place);
            if let Some(values) = self.values.get_mut(&*name.text).filter(|_| name.is_label) {
                (*values, self.labels) = (*values - 1, self.labels - 1);
            }
        }
        self.values.retain(|_, values| *values > 0);
        (self.was_full, self.swept) = (false, Some(Instant::now()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_process_leaves_room_for_the_frames_of_the_next() {
        let mut names = Names::default();
        let mut frame = |text: &str, held| {
            let address = names.intern_beside(super::frame(text), held);
            names.count_placeholders(&[address]);
            name_at(&names.places, address).unwrap().text.clone()
        };
        let last = (0..=MOST / 2)
            .map(|n| frame(&format!("f{n}"), n))
            .fold(None, |_, it| Some(it));
        assert_eq!(last.unwrap(), "[too many distinct frames]");
        assert_eq!(frame("handle", 5000), "handle");
        frame("[truncated]", 5001);
        assert_eq!(
            [TRUNCATED, STOPPED].map(|end| names.backtraces(end)),
            [1, 0]
        );
        let limits: Vec<_> = names.limits().map(|it| (it.name, it.count)).collect();
        assert_eq!(limits, [("frame_names", 1)]);
    }

    #[test]
    fn a_flood_hurts_only_its_key_and_heals() {
        let mut names = Names::default();
        let value = |names: &mut Names, key, value: &str| {
            let address = names.intern(label(key, value));
            names.count_placeholders(&[address]);
            names.places[place_of(address).unwrap()].clone().unwrap()
        };
        let kept = names.intern(label("request", "kept"));
        for n in 0..MOST_VALUES {
            value(&mut names, "request", &n.to_string());
        }
        let refused = value(&mut names, "request", "new");
        assert_eq!(refused.detail, "[too many distinct values]");
        assert_eq!(value(&mut names, "tenant", "x").detail, "x");
        let limits: Vec<_> = names.limits().map(|it| (it.cause, it.count)).collect();
        assert_eq!(limits, [("request".to_owned(), 2)]);

        assert!(names.wants_sweep());
        names.sweep([kept, 0x1000].into_iter());
        let places = names.places.len();
        assert_eq!(value(&mut names, "request", "new").detail, "new");
        assert_eq!(name_at(&names.places, kept).unwrap().detail, "kept");
        assert_eq!((names.places.len(), names.labels), (places, 3));
    }
}
