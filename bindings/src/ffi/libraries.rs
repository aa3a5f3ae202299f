//! The libraries from `dlopen` that an event's stack went through.
//!
//! By the time that a stack is named, another library may have the addresses of one of them.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::OnceLock;

use jemalloc_profile::Mapping;
use jemalloc_sys_fork::private::profx_private_t;
use jemalloc_sys_fork::{JE_PROF_UNLOADED_START, je_prof_event_t, je_prof_mapping_t};

use super::private;
use crate::error::Result;

/// Snapshots give each library that is gone this many addresses, in the order of their ids.
const SPAN: u64 = 1 << 32;

/// For hooks, which cannot ask for it.
static TABLE: OnceLock<&profx_private_t> = OnceLock::new();

/// A set of libraries, by jemalloc's number for it. The default is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Libraries(u32);

impl Libraries {
    /// Must come before the first event whose libraries matter.
    pub(crate) fn prepare() -> Result<()> {
        let _ = TABLE.set(private::table()?);
        Ok(())
    }

    /// # Safety
    ///
    /// `event` must be what the event hook has been given, during that call.
    pub(crate) unsafe fn of(event: *const je_prof_event_t) -> Self {
        let ask = TABLE.get().and_then(|table| table.event_set);
        // SAFETY: the caller's promise.
        Self(ask.map_or(0, |ask| unsafe { ask(event) }))
    }

    /// A word to put at the end of the stack, for [`place`]. No frame has such an address.
    pub(crate) fn trailer(self) -> Option<u64> {
        (self.0 != 0).then(|| JE_PROF_UNLOADED_START + u64::from(self.0))
    }

    /// Each library's id and the addresses that it had, unless there was no room to record them.
    fn list(self) -> Option<Vec<(u32, Range<u64>)>> {
        type List = Vec<(u32, Range<u64>)>;
        unsafe extern "C" fn add(list: *mut c_void, id: u32, at: *const je_prof_mapping_t) {
            // SAFETY: `list` is the one below, and the mapping lasts for this call.
            unsafe { (*list.cast::<List>()).push((id, (*at).start..(*at).limit)) }
        }
        let (visit, mut list) = (TABLE.get()?.set_libraries?, List::new());
        // SAFETY: it takes any number, and is done with the list when it returns.
        unsafe { visit(self.0, Some(add), (&raw mut list).cast()) }.then_some(list)
    }
}

/// For a stack that ends in a [trailer](Libraries::trailer): its frames as a snapshot with these
/// mappings would have them. Those of a library that is gone move to where the snapshot lists it.
pub(crate) fn place(stack: &[u64], mappings: &[Mapping]) -> Option<Vec<u64>> {
    let (trailer, frames) = stack.split_last()?;
    let set = u32::try_from(trailer.checked_sub(JE_PROF_UNLOADED_START)?).ok()?;
    // A frame is the address after a call.
    let holds = |range: &Range<u64>, frame: u64| range.contains(&frame.wrapping_sub(1));
    let Some(libraries) = Libraries(set).list() else {
        // Any library may have been another at the time.
        let is_doubtful = |frame| {
            let mut libraries = mappings.iter().skip(1);
            libraries.any(|it| holds(&(it.start..it.limit), frame))
        };
        let kept = |&frame: &u64| match is_doubtful(frame) {
            true => JE_PROF_UNLOADED_START + 1,
            false => frame,
        };
        return Some(frames.iter().map(kept).collect());
    };
    let mut frames = frames.to_vec();
    for (id, range) in libraries {
        let start = JE_PROF_UNLOADED_START + u64::from(id) * SPAN;
        if mappings.iter().rev().any(|it| it.start == start) {
            let inside = frames.iter_mut().filter(|frame| holds(&range, **frame));
            inside.for_each(|frame| *frame = start + (*frame - range.start));
        }
    }
    Some(frames)
}
