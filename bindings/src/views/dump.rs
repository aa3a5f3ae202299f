//! An automatic dump as a profile.

use jemalloc_profile::{Profile, View};

use super::assemble::Assembler;
use super::heap::Heap;
use super::named;
use crate::error::{Error, Result};
use crate::hooks::dumps::Dump;
use crate::runtime::memory::preflight;
use crate::runtime::stack::with_stack;

impl Dump {
    /// The heap as it was then, with names, labels and the allocator's totals, as
    /// [`profile`](crate::profile) gives it. It has no threads, and counts what has been freed only
    /// under jemalloc's option `prof_accum`.
    pub fn profile(&self) -> Result<Profile> {
        with_stack(|| {
            let mut profile = match self.records() {
                Some(records) => {
                    Assembler::new(View::Heap)?.finish_from(records, &mut Heap::default())?
                }
                None => self.parse()?,
            };
            profile.info_mut().time = Some(self.time());
            named(profile)
        })
    }

    /// For a dump that came as text alone, because the program has set a hook in place of ours.
    fn parse(&self) -> Result<Profile> {
        let text = self.bytes();
        // Parsed, a stack takes less than twice its text, in tables that may be about to double.
        preflight(text.len().saturating_mul(6))?;
        Profile::read_limited(text, text.len())
            .map_err(|error| Error::Invalid(format!("cannot read jemalloc's dump: {error}")))
    }
}
