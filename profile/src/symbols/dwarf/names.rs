//! Reads a function's name from its entry, and from those that it refers to.

use gimli::{DwarfFileType, Reader, Result, UnitOffset, UnitRef};

use super::bytes::Bytes;
use super::scopes::Reference;
use super::tasks;
use super::units::Units;
use crate::model::Function;

/// Entries that refer to each other in a circle are given up on after this many.
const MOST_REFERENCES: usize = 16;

#[derive(Default, PartialEq, Eq, Hash)]
pub(super) struct Name {
    /// It has no file.
    pub function: Function,
    /// Whether the entry has no linker name, and so may lack the function's path.
    pub is_short: bool,
    /// For a function that spawns an `async fn`, the path of that as DWARF spells it.
    pub task: Option<String>,
}

/// The two names that an entry can have.
#[derive(Default)]
struct Strings<'a> {
    linker: Option<Bytes<'a>>,
    plain: Option<Bytes<'a>>,
}

/// The units that entries can refer to.
pub(super) struct Files<'a, 'd> {
    pub main: Units<'a, 'd>,
    pub supplement: Option<Units<'a, 'd>>,
}

impl<'a, 'd> Files<'a, 'd> {
    /// The file and the offset of an entry in another unit than `from`.
    pub fn locate(
        &self,
        from: &gimli::Dwarf<Bytes<'a>>,
        to: Reference,
    ) -> Option<(&Units<'a, 'd>, usize)> {
        match to {
            Reference::Unit(_) => None,
            Reference::File(_) if from.file_type == DwarfFileType::Dwo => None,
            Reference::File(at) if std::ptr::eq(from, self.main.dwarf) => Some((&self.main, at)),
            Reference::File(at) | Reference::Supplement(at) => {
                Some((self.supplement.as_ref()?, at))
            }
        }
    }

    pub fn name(&self, unit: UnitRef<Bytes<'a>>, entry: Reference) -> Result<Name> {
        let mut strings = Strings::default();
        self.follow(unit, entry, MOST_REFERENCES, &mut strings)?;
        let text = |bytes: &Option<Bytes>| match bytes {
            Some(bytes) => bytes.to_string_lossy().map(String::from),
            None => Ok(String::new()),
        };
        let (linker, plain) = (text(&strings.linker)?, text(&strings.plain)?);
        if linker.is_empty() {
            return Ok(Name {
                // The runtime's unmangled functions start with an underscore.
                is_short: !plain.starts_with('_'),
                function: Function::from_symbol(spoken(plain), String::new()),
                task: None,
            });
        }
        let mut function = Function::from_symbol(linker, String::new());
        let task = tasks::spawned_by(&function.name, &plain).map(str::to_owned);
        if plain.starts_with("{closure#") {
            function.mark_as_closure();
        }
        // Each instance of a generic function has a linker name of its own, and they would fill
        // the profile. The source file still tells the language.
        if function.has_rust_symbol() {
            function.system_name = String::new();
        }
        Ok(Name {
            function,
            is_short: false,
            task,
        })
    }

    fn follow(
        &self,
        unit: UnitRef<Bytes<'a>>,
        to: Reference,
        left: usize,
        strings: &mut Strings<'a>,
    ) -> Result<()> {
        let Reference::Unit(at) = to else {
            let Some((units, at)) = self.locate(unit.dwarf, to) else {
                return Ok(());
            };
            let start = units.around(at);
            let (unit, to) = (units.open(start)?, Reference::Unit(at - start));
            return self.follow(unit.unit_ref(units.dwarf), to, left, strings);
        };
        let mut next = None;
        for attribute in unit.entry(UnitOffset(at))?.attrs() {
            let string = match attribute.name() {
                gimli::DW_AT_linkage_name | gimli::DW_AT_MIPS_linkage_name => &mut strings.linker,
                gimli::DW_AT_name => &mut strings.plain,
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    next = Reference::of(&attribute.value());
                    continue;
                }
                _ => continue,
            };
            *string = string.take().or(unit.attr_string(attribute.value()).ok());
        }
        match next {
            Some(next) if left > 0 && (strings.linker.is_none() || strings.plain.is_none()) => {
                self.follow(unit, next, left - 1, strings)
            }
            _ => Ok(()),
        }
    }
}

/// With line tables only, rustc's word for code that has no name is all that there is.
fn spoken(name: String) -> String {
    match name.split_once('#').map(|parts| parts.0) {
        Some("{async_fn") => "async fn".to_owned(),
        Some("{async_block") => "async block".to_owned(),
        Some("{closure") => "{closure}".to_owned(),
        _ => name,
    }
}
