//! Function names from the running image.

use std::fs::File;
use std::io::{self, Seek};
use std::path::PathBuf;

use jemalloc_profile::Mapping;
use jemalloc_profile::internal::symbols::DebugSearch;

use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::names;
use crate::ffi::snapshot::visit;
use crate::runtime::memory::preflight;
use crate::runtime::stack::with_stack;

#[cfg(unix)]
pub(super) fn path_of(mapping: &Mapping) -> PathBuf {
    use std::os::unix::ffi::OsStrExt;
    std::ffi::OsStr::from_bytes(&mapping.path).into()
}

#[cfg(not(unix))]
pub(super) fn path_of(mapping: &Mapping) -> PathBuf {
    String::from_utf8_lossy(&mapping.path).into_owned().into()
}

/// Opens the file that is mapped, even if another now has its name. `main` is the executable's.
pub(super) fn open_own(mapping: &Mapping, main: &[u8]) -> io::Result<Option<File>> {
    if mapping.path.starts_with(b"[") {
        return Ok(None);
    }
    // `map_files` needs privileges. `exe` is the loader if that was run by name, so the build id
    // is checked.
    let image = if mapping.path == main {
        "/proc/self/exe".to_owned()
    } else {
        format!(
            "/proc/self/map_files/{:x}-{:x}",
            mapping.start, mapping.limit
        )
    };
    if let Ok(mut file) = File::open(image)
        && jemalloc_profile::build_id(&mut file).is_ok_and(|id| id == mapping.build_id)
    {
        file.rewind()?;
        return Ok(Some(file));
    }
    File::open(path_of(mapping)).map(Some)
}

pub(super) fn main_path(mappings: &[Mapping]) -> Vec<u8> {
    let main = mappings.first();
    main.map(|main| main.path.clone()).unwrap_or_default()
}

/// The name at each address, taken as it is. A label's is `key=value`.
pub(crate) fn names_at(addresses: &[u64]) -> Result<Vec<Option<String>>> {
    let _own = Unsampled::enter()?;
    preflight(0)?;
    let mut mappings = Vec::new();
    visit(&mut mappings)?;
    preflight(addresses.len().saturating_mul(1024))?;
    let main = main_path(&mappings);
    let mut names = DebugSearch::default().function_names(&mappings, addresses, |mapping| {
        Ok(open_own(mapping, &main)?.map(|file| (file, path_of(mapping))))
    });
    for (slot, &address) in names.iter_mut().zip(addresses) {
        if let Some(found) = names::lookup(address) {
            *slot = Some(if names::is_label(address) {
                format!("{}={}", found.text, found.detail)
            } else {
                found.text.into_owned()
            });
        }
    }
    Ok(names)
}

/// The name of each frame of an [`Event`](crate::Event)'s stack, where it has one. A label's is
/// `key=value`. Each call reads the symbol tables, so pass many stacks at once.
pub fn resolve(stack: &[usize]) -> Result<Vec<Option<String>>> {
    let calls = stack.iter().map(|&back| (back as u64).saturating_sub(1));
    with_stack(|| names_at(&calls.collect::<Vec<_>>()))
}
