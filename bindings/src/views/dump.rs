//! An automatic dump as a profile.

use jemalloc_profile::{Profile, View};

use super::assemble::Assembler;
use super::heap::Heap;
use super::named;
use crate::error::Result;
use crate::hooks::dumps::Dump;
use crate::runtime::stack::with_stack;

impl Dump {
    /// The heap as it was then, with names, labels and the allocator's totals, as
    /// [`profile`](crate::profile) gives it. It has no threads, and counts what has been freed only
    /// under jemalloc's option `prof_accum`.
    pub fn profile(&self) -> Result<Profile> {
        with_stack(|| {
            let assembler = Assembler::new(View::Heap)?;
            let mut profile = assembler.finish_from(self.records(), &mut Heap::default())?;
            profile.info_mut().time = Some(self.time());
            named(profile)
        })
    }
}
