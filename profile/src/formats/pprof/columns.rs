//! Finds our four columns among the sample types of another program's profile.

use crate::model::{Column, Info};

pub(super) struct SampleType {
    pub name: String,
    pub unit: String,
}

/// What a sample type is to us.
#[derive(Clone, Copy)]
pub(super) struct Meaning {
    pub column: Column,
    /// What makes its values bytes or objects.
    pub factor: f64,
}

impl SampleType {
    fn read_as(&self, column: Column) -> Meaning {
        let factor = bytes_in(&self.unit).unwrap_or(1.0);
        Meaning { column, factor }
    }
}

fn has(meanings: &[Option<Meaning>], column: Column) -> bool {
    meanings.iter().flatten().any(|it| it.column == column)
}

fn bytes_in(unit: &str) -> Option<f64> {
    let power = match unit.to_ascii_lowercase().trim_end_matches('s') {
        "b" | "byte" => 0,
        "kb" | "kbyte" | "kilobyte" => 1,
        "mb" | "mbyte" | "megabyte" => 2,
        "gb" | "gbyte" | "gigabyte" => 3,
        _ => return None,
    };
    Some(1024f64.powi(power))
}

fn by_name(name: &str) -> Option<Column> {
    match name {
        "objects" => Some(Column::InuseObjects),
        "space" => Some(Column::InuseSpace),
        name => Column::from_name(name),
    }
}

/// Go's and tcmalloc's names decide. With none of those for bytes, the units do, and a note says so.
pub(super) fn meanings(types: &[SampleType], notes: &mut Vec<String>) -> Vec<Option<Meaning>> {
    let known = |it: &SampleType| Some(it.read_as(by_name(&it.name)?));
    let mut meanings: Vec<_> = types.iter().map(known).collect();
    if has(&meanings, Column::InuseSpace) || has(&meanings, Column::AllocSpace) {
        return meanings;
    }
    // Bytes come first, because a count is taken only beside the bytes that it belongs to.
    for wants_bytes in [true, false] {
        for (at, SampleType { name, unit }) in types.iter().enumerate() {
            let says = |words: &[&str]| words.iter().any(|word| name.contains(word));
            if meanings[at].is_some() || says(&["dealloc", "free"]) {
                continue;
            }
            let is_cumulative = says(&["alloc"]) && !says(&["live", "inuse"]);
            let column = match bytes_in(unit) {
                Some(_) if is_cumulative => Column::AllocSpace,
                Some(_) => Column::InuseSpace,
                None if wants_bytes || !says(&["alloc", "heap", "inuse", "live", "object"]) => {
                    continue;
                }
                None if is_cumulative && has(&meanings, Column::AllocSpace) => Column::AllocObjects,
                None if has(&meanings, Column::InuseSpace) => Column::InuseObjects,
                None => continue,
            };
            if !has(&meanings, column) {
                meanings[at] = Some(types[at].read_as(column));
                notes.push(format!("the sample type {name:?} is read as {column}"));
            }
        }
    }
    meanings
}

/// The first few names, for a message.
pub(super) fn list(types: &[SampleType]) -> String {
    let names = types.iter().take(8).map(|it| format!("{:.60}", it.name));
    format!("{:?}", names.collect::<Vec<_>>())
}

pub(super) fn note_unrecorded(types: &[SampleType], meanings: &[Option<Meaning>], info: &mut Info) {
    let mut missing = Column::ALL.to_vec();
    missing.retain(|&column| !has(meanings, column));
    let reason = format!(
        "its sample types are {}; choose a column that it has",
        list(types)
    );
    info.mark_unrecorded(&missing, &reason);
}
