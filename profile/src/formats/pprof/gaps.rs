//! Gaps as a file holds them, and as files from before that field imply them.

use crate::model::{Gap, GapKind, Info};

#[derive(prost::Message)]
pub(super) struct SavedGap {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    note: String,
    #[prost(uint64, optional, tag = "3")]
    bytes: Option<u64>,
    #[prost(bool, tag = "4")]
    is_slight: bool,
}

impl From<&Gap> for SavedGap {
    fn from(gap: &Gap) -> Self {
        Self {
            kind: gap.kind.name().to_owned(),
            note: gap.note.clone(),
            bytes: gap.bytes,
            is_slight: !gap.matters,
        }
    }
}

impl From<SavedGap> for Gap {
    fn from(saved: SavedGap) -> Self {
        Self {
            kind: GapKind::named(&saved.kind),
            note: saved.note,
            bytes: saved.bytes,
            matters: !saved.is_slight,
        }
    }
}

/// Words of the notes in files that have no gaps. Those files never change, so neither does this.
const OLD_NOTES: [(&str, GapKind); 19] = [
    ("unfinished: the program still ran", GapKind::CutShort),
    ("was not sampled to the end", GapKind::CutShort),
    ("was the file truncated?", GapKind::CutShort),
    (" is not seen: ", GapKind::Unseen),
    ("a process could not join", GapKind::Unseen),
    ("left out, having failed", GapKind::Unseen),
    (" is not seen; ", GapKind::Unsampled),
    ("whose heap the agent does not see", GapKind::Unsampled),
    ("was not sampled, as another", GapKind::Unsampled),
    ("#[global_allocator]", GapKind::Unsampled),
    ("the process was only read", GapKind::Unsampled),
    ("on their own allocator are left out", GapKind::Unsampled),
    ("lower bound", GapKind::Lost),
    ("and events were dropped", GapKind::Lost),
    ("and skipped events", GapKind::Lost),
    ("what it inherited is missing", GapKind::Lost),
    ("sampling is paused", GapKind::Paused),
    ("sampling was paused", GapKind::Paused),
    ("only once it turns sampling on", GapKind::Paused),
];

/// The gaps of a file that has only sentences for them.
pub(super) fn implied(info: &Info, is_attached: bool) -> Vec<Gap> {
    let of_note = |note: &String| {
        let (_, kind) = OLD_NOTES.iter().find(|(words, _)| note.contains(words))?;
        Some(Gap::new(*kind, note))
    };
    let attached = "what the process allocated before the attach is in no sample";
    let attached = is_attached.then(|| Gap::new(GapKind::BeforeAttach, attached));
    let noted = info.notes.iter().filter_map(of_note);
    noted.chain(attached).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_notes_give_their_kinds() {
        let notes = [
            "web-1: hog is not seen: whatever started it has cleared its environment",
            "captured at 170.0 MiB of 200.0 allowed",
            "app has a malloc of its own built in, so its memory is not seen; build it",
            "events were lost, so each figure is a lower bound; they came (count: 3)",
        ];
        let info = Info {
            notes: notes.map(str::to_owned).into(),
            ..Info::default()
        };
        let kinds: Vec<_> = implied(&info, true)
            .iter()
            .map(|it| it.kind.name())
            .collect();
        assert_eq!(kinds, ["unseen", "unsampled", "lost", "before_attach"]);
    }
}
