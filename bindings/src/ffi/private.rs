//! jemalloc's table for this project's own crates. `profx_private.h` documents each member.

use std::ffi::CStr;

use jemalloc_sys_fork::private::{PROFX_PRIVATE_VERSION, profx_private_t};

use super::ctl;
use crate::error::{Error, Result};

pub(super) const NAME: &CStr = c"prof.private";

/// The table, none of whose functions is `None`.
///
/// `JEMALLOC_OVERRIDE` can link the library of another release, which counts as unpatched.
pub(crate) fn table() -> Result<&'static profx_private_t> {
    // SAFETY: the name gives a pointer to a constant that begins with its version, and with this
    // version the rest is as declared.
    unsafe {
        let table = ctl::read::<*const profx_private_t>(NAME)?;
        if table.cast::<u64>().read() != u64::from(PROFX_PRIVATE_VERSION) {
            return Err(Error::Unpatched);
        }
        Ok(&*table)
    }
}
