//! Finds the files and lines of some addresses, in one pass over a unit's line table.

use gimli::{Reader, Result, UnitRef};

use super::bytes::Bytes;

/// For each of the sorted `addresses`, the number of its file and its line, which may be 0.
pub(super) fn rows_at(unit: UnitRef<Bytes>, addresses: &[u64]) -> Result<Vec<Option<(u64, u32)>>> {
    let mut found = vec![None; addresses.len()];
    let Some(program) = unit.line_program.clone() else {
        return Ok(found);
    };
    let (mut rows, mut left) = (program.rows(), addresses.len());
    // The row before this one in its sequence, and the first address that is not before that row.
    let (mut before, mut next) = (None, 0);
    while left > 0
        && let Some((_, row)) = rows.next_row()?
    {
        if before.is_none() {
            next = match row.address() {
                // The linker discarded this function.
                0 => addresses.len(),
                start => addresses.partition_point(|&address| address < start),
            };
        }
        while addresses.get(next).is_some_and(|&at| at < row.address()) {
            if found[next].is_none() {
                found[next] = before;
                left -= 1;
            }
            next += 1;
        }
        let line = row.line().map_or(0, |line| line.get() as u32);
        before = (!row.end_sequence()).then_some((row.file_index(), line));
    }
    Ok(found)
}

/// The path of the file with that number in the unit's line table, or an empty one.
pub(super) fn file_path(unit: UnitRef<Bytes>, number: u64) -> Result<String> {
    let header = unit.line_program.as_ref().map(|program| program.header());
    // Before DWARF 5, number 0 means that there is no file.
    let header = header.filter(|header| number > 0 || header.version() >= 5);
    let Some((header, file)) = header.and_then(|header| Some((header, header.file(number)?)))
    else {
        return Ok(String::new());
    };
    let directory = (file.directory(header)).filter(|_| file.directory_index() != 0);
    let directory = directory.map(|it| unit.attr_string(it)).transpose()?;
    let name = unit.attr_string(file.path_name())?;
    let mut path = String::new();
    for part in unit.comp_dir.iter().chain(&directory).chain([&name]) {
        let part = part.to_string_lossy()?;
        if part.starts_with('/') {
            path.clear();
        } else if !path.is_empty() && !path.ends_with('/') {
            path.push('/');
        }
        path += &part;
    }
    Ok(path)
}
