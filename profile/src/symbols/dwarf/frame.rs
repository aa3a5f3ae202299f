//! What DWARF says of one function at an address.

/// One function at an address.
pub struct SourceFrame {
    /// The linker's name, or a short one, or empty.
    pub name: String,
    pub file: String,
    pub line: u32,
    /// Set for an inlined function whose name may lack its path.
    pub entry: Option<EntryId>,
    pub starts_at_zero: bool,
}

/// Where a function's entry is in the DWARF.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryId {
    pub unit: usize,
    pub offset: usize,
}
