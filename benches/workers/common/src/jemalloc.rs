//! Commands for the workers that run on some jemalloc.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use crate::measure::{peak_growth, repeat, rss, time};
use crate::stacks;

unsafe extern "C" {
    fn _rjem_mallctl(
        name: *const c_char,
        old: *mut c_void,
        old_len: *mut usize,
        new: *mut c_void,
        new_len: usize,
    ) -> c_int;
}

/// Returns free pages to the system, so that their reuse shows as growth.
#[inline]
fn purge() {
    let name = c"arena.4096.purge";
    // SAFETY: this control takes no argument.
    let error = unsafe { _rjem_mallctl(name.as_ptr(), null_mut(), null_mut(), null_mut(), 0) };
    assert_eq!(error, 0, "{name:?}");
}

#[inline]
pub fn dump_to_file(path: &CStr) {
    let mut path = path.as_ptr();
    let new = (&raw mut path).cast();
    let len = size_of_val(&path);
    // SAFETY: this control takes a pointer to a C string.
    let error = unsafe { _rjem_mallctl(c"prof.dump".as_ptr(), null_mut(), null_mut(), new, len) };
    assert_eq!(error, 0, "prof.dump");
}

/// Stops sampling, and keeps the samples.
#[inline]
pub fn pause() -> Vec<u64> {
    let mut active = false;
    let new = (&raw mut active).cast();
    // SAFETY: this control takes a `bool`.
    let error = unsafe { _rjem_mallctl(c"prof.active".as_ptr(), null_mut(), null_mut(), new, 1) };
    assert_eq!(error, 0, "prof.active");
    vec![0]
}

/// The bytes that this thread has ever allocated.
#[inline]
pub fn thread_allocated() -> u64 {
    let mut bytes = 0u64;
    let mut len = size_of_val(&bytes);
    let old = (&raw mut bytes).cast();
    // SAFETY: this control gives a `uint64_t`.
    let error =
        unsafe { _rjem_mallctl(c"thread.allocated".as_ptr(), old, &mut len, null_mut(), 0) };
    assert_eq!(error, 0, "thread.allocated");
    bytes
}

/// The time of one call, the peak growth of the resident set, what is left of that growth, and the
/// size that `work` returns.
#[inline]
pub fn once(work: impl FnOnce() -> u64) -> Vec<u64> {
    purge();
    let before = rss();
    let (mut elapsed, mut size) = (0, 0);
    let growth = peak_growth(|| elapsed = time(|| size = work()));
    purge();
    vec![elapsed, growth, rss().saturating_sub(before), size]
}

/// The commands about `heap_v2` dumps. `dump` leaves one in the buffer and returns its length.
pub fn dump_command(
    command: &str,
    args: &[u64],
    buffer: &mut Vec<u8>,
    dump: fn(&mut Vec<u8>) -> usize,
) -> Option<Vec<u64>> {
    Some(match (command, args) {
        ("dump", &[count]) => vec![repeat(count, || dump(buffer))],
        ("stall", &[count]) => {
            let longest = |_| stacks::longest_wait_during(|| dump(buffer));
            vec![(0..count).map(longest).sum()]
        }
        // How many stacks a dump has, and their mean depth.
        ("shape", []) => {
            let len = dump(buffer);
            let stacks = buffer[..len].split(|&byte| byte == b'\n');
            let depths = stacks
                .filter(|line| line.starts_with(b"@"))
                .map(|line| line.iter().filter(|&&byte| byte == b'x').count() as u64);
            let (count, frames) = depths.fold((0, 0), |(n, sum), depth| (n + 1, sum + depth));
            vec![count, (frames + count / 2) / count, len as u64]
        }
        _ => return None,
    })
}
