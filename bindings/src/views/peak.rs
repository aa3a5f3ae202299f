//! What was live when the heap was largest.

use jemalloc_profile::{Counts, Profile, View};
use jemalloc_sys_fork::{je_prof_counts_t, je_prof_stack_t, je_prof_status_t};

use super::assemble::{Assembler, Reader, counts};
use crate::error::{Error, Result};
use crate::ffi::ctl;

#[derive(Default)]
struct Peak {
    /// Of the latest stack.
    frames: Vec<u64>,
    /// Whether the high-water mark moved while the snapshot was copied.
    moved: bool,
}

impl Reader for Peak {
    const PEAK: bool = true;

    fn status(&mut self, _: &mut Assembler, status: &je_prof_status_t) -> Result<()> {
        self.moved = ctl::ready()?.peak_generation != status.peak_generation;
        Ok(())
    }

    fn stack(&mut self, _: &mut Assembler, _: &je_prof_stack_t, frames: &[u64]) -> Result<()> {
        frames.clone_into(&mut self.frames);
        Ok(())
    }

    fn peak(&mut self, out: &mut Assembler, held: &je_prof_counts_t) -> Result<()> {
        let site = out.new_site(&self.frames)?;
        out.add(site, None, counts(Counts::inuse, held))
    }
}

pub(super) fn take() -> Result<Profile> {
    ctl::ready()?;
    if !ctl::flag(c"opt.prof_peak") {
        return Err(Error::PeakOff);
    }
    // A mark that moves during the copy mixes two peaks. If it does so every time, the heap has
    // been at its peak all along, and the mix is as good as any one of them.
    let mut retries = 2;
    loop {
        let mut peak = Peak::default();
        let profile = Assembler::new(View::Peak)?.finish(&mut peak)?;
        if !peak.moved || retries == 0 {
            return Ok(profile);
        }
        retries -= 1;
    }
}

/// Forgets the peak so far: the heap as it is now becomes the mark to beat.
pub fn reset_peak() -> Result<()> {
    ctl::ready()?;
    // SAFETY: the name takes nothing.
    unsafe { ctl::write::<()>(c"prof.peak_reset", None) }
}
