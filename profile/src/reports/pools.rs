//! What is said of pools, and of the stacks of threads that have ended.

use crate::analyses::pools::{self, LIBRARY, MAPPING, POOL, Use};
use crate::analyses::top::Key;
use crate::analyses::why::details::EVIDENCE;
use crate::model::{Column, Profile};

/// A smaller share of the mapped bytes gets no note.
const NOTABLE: f64 = 0.1;
const NOTABLE_BYTES: f64 = 4.0 * 1_048_576.0;

/// One pool of a mapped view.
pub struct Pool {
    /// As in the label [`POOL`].
    pub name: String,
    /// The file that has it.
    pub library: String,
    /// What is resident.
    pub bytes: u64,
}

impl Pool {
    /// Those of a profile whose pools have been named, the largest first.
    pub fn all(mapped: &Profile) -> Vec<Self> {
        let keys = [POOL, LIBRARY].map(|key| Key::Label(key.into()));
        let rows = mapped.top(Column::InuseSpace, &keys).into_iter();
        rows.filter_map(|row| {
            let mut keys = row.keys.into_iter();
            Some(Self {
                name: keys.next()??,
                library: keys.next()??,
                bytes: row.counts[Column::InuseSpace].value as u64,
            })
        })
        .collect()
    }

    /// `Arrow's memory pool, in libarrow.so`.
    pub fn title(&self) -> String {
        format!("{}, in {}", self.name, self.library)
    }

    /// What to do about it, in sentences.
    pub fn advice(&self) -> String {
        let known = pools::known(&self.name);
        if let Some(switch) = known.and_then(|it| it.switch) {
            return format!("To see its callers, run `{switch} jeheap run -- COMMAND`.");
        }
        let advice = match known {
            Some(known) => known.advice,
            None if self.name == pools::RUNTIME => {
                "Use that runtime's heap tools and limits for it."
            }
            None => {
                "If it can be set or built to use malloc, `jeheap run` shows its callers. The mapped \
                 view with --keep-allocator shows who made it grow."
            }
        };
        format!("No malloc sees who uses it. {advice}")
    }
}

/// The bytes of the mappings with one use.
fn bytes_of(mapped: &Profile, usage: Use) -> u64 {
    let samples = mapped.samples();
    let samples = samples.filter(|it| it.label(MAPPING) == Some(usage.name()));
    let bytes = samples.map(|it| it.counts()[Column::InuseSpace].value);
    bytes.sum::<f64>() as u64
}

/// What to do about the stacks of threads that were never joined.
pub const JOIN_THEM: &str =
    "Join each thread, or start it detached: until then glibc keeps its stack.";

/// Has a mapped view say what to do about its largest pools, and about unjoined threads.
pub fn add_notes(mapped: &mut Profile) {
    // A run's view has the rows of a survey in it while it is being named.
    if mapped.samples().any(|it| it.label(EVIDENCE).is_some()) {
        return;
    }
    let least = (NOTABLE * mapped.total()[Column::InuseSpace].value).max(NOTABLE_BYTES) as u64;
    let pools = Pool::all(mapped).into_iter().filter(|it| it.bytes >= least);
    let mut notes: Vec<_> = pools
        .map(|it| format!("On {}: {}", it.title(), it.advice()))
        .collect();
    if bytes_of(mapped, Use::UnjoinedStack) >= least {
        notes.push(format!(
            "The label `{MAPPING}={}` is for threads that ended and were never joined. {JOIN_THEM}",
            Use::UnjoinedStack.name()
        ));
    }
    notes.retain(|note| !mapped.info.notes.contains(note));
    mapped.info.notes.append(&mut notes);
}
