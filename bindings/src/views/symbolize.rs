//! Function names from the running image.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use jemalloc_prof_ledger::assemble::Name;
use jemalloc_prof_ledger::memory::preflight;
use jemalloc_prof_ledger::process::{Process, path_of};
use jemalloc_profile::Mapping;
use jemalloc_profile::internal::symbols::DebugSearch;

use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::ffi::names;
use crate::ffi::snapshot::visit;
use crate::runtime::stack::with_stack;

/// Opens the file of one of this process's mappings.
pub(super) fn open_own(mapping: &Mapping, is_main: bool) -> io::Result<Option<File>> {
    if mapping.path.starts_with(b"[") {
        return Ok(None);
    }
    let mapped = Process::own().open_mapped(mapping, is_main);
    if mapped.is_none() && mapping.build_id.is_empty() {
        let reason = "it has no build id, and its file may have been replaced";
        return Err(io::Error::other(reason));
    }
    // Failing that, whatever has the path now lets the caller say why there are no names.
    (mapped.map_or_else(|| File::open(path_of(mapping)), Ok)).map(Some)
}

/// Gives the file of each of `mappings`, and the path from which its debug file is looked for.
pub(super) fn opener(
    open: fn(&Mapping, bool) -> io::Result<Option<File>>,
    mappings: &[Mapping],
) -> impl Fn(&Mapping) -> io::Result<Option<(File, PathBuf)>> + use<> {
    let main = mappings.first().map(|main| main.path.clone());
    move |mapping| {
        let file = open(mapping, Some(&mapping.path) == main.as_ref())?;
        Ok(file.map(|file| (file, path_of(mapping).to_owned())))
    }
}

/// The name at each address, taken as it is. A label's is `key=value`.
pub(crate) fn names_at(addresses: &[u64]) -> Result<Vec<Option<String>>> {
    let _own = Unsampled::enter()?;
    preflight(0)?;
    let mut mappings = Vec::new();
    visit(&mut mappings)?;
    preflight(addresses.len().saturating_mul(1024))?;
    let open = opener(open_own, &mappings);
    let mut names = DebugSearch::default().function_names(&mappings, addresses, open);
    for (name, &address) in names.iter_mut().zip(addresses) {
        *name = names::lookup(address).map(Name::into_frame).or(name.take());
    }
    Ok(names)
}

/// The name of each frame of an [`Event`](crate::Event)'s stack, where it has one. A label's is
/// `key=value`. Each call reads the symbol tables, so pass many stacks at once.
pub fn resolve(stack: &[usize]) -> Result<Vec<Option<String>>> {
    let calls = stack.iter().map(|&back| (back as u64).saturating_sub(1));
    with_stack(|| names_at(&calls.collect::<Vec<_>>()))
}
