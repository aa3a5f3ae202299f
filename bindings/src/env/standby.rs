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

/// The right to start, with the claim if that could be had.
struct Turn(Option<CloseOnFork<UnixListener>>);

impl Turn {
    /// There is none while another process of this user's holds the claim.
    fn take(address: &SocketAddr) -> Option<Self> {
        match CloseOnFork::open(|| UnixListener::bind_addr(address)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                // A holder that has just ended refuses, and one that is stopped makes us wait.
                let error = claim::connect(address).err()?;
                (error.kind() == io::ErrorKind::PermissionDenied).then_some(Self(None))
            }
            claim => Some(Self(claim.ok())),
        }
    }

    /// If `start` succeeds, the claim is held for the rest of this process's life.
    fn spend<T>(self, start: impl FnOnce() -> Result<T>) -> Result<T> {
        let started = start()?;
        if let Some(claim) = self.0 {
            // Each process that asks leaves a connection, of which only so many can wait.
            spawn(c"jemalloc-claim", move || {
                let claim = claim;
                loop {
                    if claim.0.accept().is_err() {
                        thread::sleep(POLL);
                    }
                }
            })?;
        }
        Ok(started)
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
    } else if let Some(turn) = Turn::take(&address) {
        return turn.spend(start).map(Some);
    }
    let wait = move || {
        loop {
            thread::sleep(POLL);
            if let Some(turn) = Turn::take(&address) {
                return turn.spend(start).map_or_else(complain, drop);
            }
        }
    };
    spawn(c"jemalloc-standby", wait).map(|()| None)
}
