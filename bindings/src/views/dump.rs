//! An automatic dump as a profile.

use jemalloc_profile::{NAMED_FRAMES, Profile, View};

use super::assemble::Assembler;
use super::named;
use crate::error::{Error, Result};
use crate::ffi::control::Unsampled;
use crate::hooks::dumps::Dump;
use crate::runtime::memory::preflight;

impl Dump {
    /// The profile with its names and labels, as [`profile`](crate::profile) gives it. In the text
    /// your frames and labels are only numbers, which no other process can name.
    pub fn profile(&self) -> Result<Profile> {
        let _own = Unsampled::enter()?;
        // Parsed, a stack takes less than twice its text, in tables that may be about to double.
        preflight(self.bytes().len().saturating_mul(6))?;
        let parsed = Profile::read_limited(self.bytes(), self.bytes().len())
            .map_err(|error| Error::Invalid(format!("cannot read jemalloc's dump: {error}")))?;
        let mut assembler = Assembler::new(View::Heap)?;
        for sample in parsed.samples() {
            let returns = sample.frames().map(|frame| match frame.address {
                named if NAMED_FRAMES.contains(&named) => named,
                call => call.wrapping_add(1),
            });
            let site = assembler.site(&returns.collect::<Vec<_>>())?;
            assembler.add(site, None, *sample.counts())?;
        }
        let mut profile = assembler.finish(&mut ())?;
        let info = profile.info_mut();
        info.time = Some(self.time());
        info.sample_rate = parsed.info().sample_rate;
        // These are the allocator's totals now, not then.
        info.totals.clear();
        named(profile)
    }
}
