//! Reads this process's files in `/proc`.

use std::fs::File;
use std::io;

/// Reads a file of `/proc`. Those have no size, so `fs::read` would start with a few bytes and grow.
pub fn read_proc(path: &str) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(2048);
    io::Read::read_to_end(&mut File::open(path)?, &mut text)?;
    Ok(text)
}
