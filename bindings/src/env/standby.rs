//! Keeps a second Rust process with the same variables out of the first one's port and file.

use std::hash::Hash;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::time::Duration;
use std::{io, thread};

use super::claim;
use super::output::complain;
use crate::error::Result;
use crate::runtime::socket::CloseOnFork;
use crate::runtime::thread::spawn;

const POLL: Duration = Duration::from_millis(250);

/// Takes a claim for the rest of this process's life, unless another of this user's holds it.
fn is_ours(address: &SocketAddr) -> bool {
    match CloseOnFork::open(|| UnixListener::bind_addr(address)) {
        Ok(claim) => {
            // Each process that asks leaves a connection, of which only so many can wait.
            let _ = spawn(c"jemalloc-claim", move || {
                let claim = claim;
                loop {
                    if claim.0.accept().is_err() {
                        thread::sleep(POLL);
                    }
                }
            });
            true
        }
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            // A holder that has just ended refuses, and one that is stopped makes us wait.
            claim::connect(address)
                .is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        }
        Err(_) => true,
    }
}

/// Runs `start` now, if no other process has `resource`. Otherwise it does so when that has ended,
/// as a service's successor must.
pub(super) fn when_free<T>(
    resource: impl Hash,
    start: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<Option<T>> {
    let Ok(address) = claim::address(("node", resource)) else {
        return start().map(Some);
    };
    if claim::is_service_hook() {
        return Ok(None);
    } else if is_ours(&address) {
        return start().map(Some);
    }
    let wait = move || {
        while !is_ours(&address) {
            thread::sleep(POLL);
        }
        start().map_or_else(complain, drop);
    };
    spawn(c"jemalloc-standby", wait).map(|()| None)
}
