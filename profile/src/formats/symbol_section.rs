//! The `--- symbol` section that jeprof puts before a dump, in either text format.

use hashbrown::HashMap;

use crate::model::{Function, Line, Profile};

/// `outer--inlined` by address. Callers are one below their return address, as ours are, and leaves
/// are at it.
#[derive(Default)]
pub(super) struct SymbolSection<'a>(pub HashMap<u64, &'a [u8]>);

impl SymbolSection<'_> {
    pub fn apply(&self, profile: &mut Profile) {
        for location in profile.locations.edit() {
            let at = location.address;
            let near = [at, at.wrapping_add(1), at.wrapping_sub(1)];
            if let Some(names) = near.iter().find_map(|at| self.0.get(at)) {
                let line = |name: &str| {
                    let function = Function::from_symbol(name.to_owned(), String::new());
                    let function = profile.functions.intern(function);
                    Line { function, line: 0 }
                };
                let names = String::from_utf8_lossy(names);
                location.lines = names.rsplit("--").map(line).collect();
            }
        }
    }
}
