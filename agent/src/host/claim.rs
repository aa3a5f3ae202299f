//! Finds the collector of a service, from a probe or a hook that has inherited its variables.
//!
//! The collector holds the claim on its settings. Whoever connects to that tells whether it
//! [is beside](is_beside) PID 1, and is sent a ticket or told to stay out. If the tree has ended, the
//! claim is given up to it instead.

use std::io::{self, Read};
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::parent_id;
use std::time::Duration;

use jemalloc_prof::internal::claim::{connect, is_service_hook};

use crate::channel::{NO_TICKET, Ticket, is_beside};

/// How long a probe waits for the answer, and how long any other process does.
const PROBE_WAIT: Duration = Duration::from_millis(250);
const WAIT: Duration = Duration::from_secs(2);

/// What a process that has no ticket is to do.
pub enum Role {
    /// Start a collector, which is to hold this claim.
    First(Option<UnixListener>),
    Join(Ticket),
    StayOut,
}

/// Returns no role if the holder has given the claim up.
fn ask(address: &SocketAddr, is_probe: bool) -> io::Result<Option<Role>> {
    let (stream, mut answer) = match connect(address) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
        connected => (connected?, String::new()),
    };
    rustix::fs::fcntl_setfl(&stream, rustix::fs::OFlags::empty())?;
    stream.set_read_timeout(Some(if is_probe { PROBE_WAIT } else { WAIT }))?;
    // If the holder has gone, its missing answer says so.
    let _ = rustix::net::send(
        &stream,
        &[is_probe.into()],
        rustix::net::SendFlags::NOSIGNAL,
    );
    match stream.take(256).read_to_string(&mut answer) {
        Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(error),
        _ if answer == NO_TICKET => Ok(Some(Role::StayOut)),
        _ => Ok(Ticket::parse(&answer).map(Role::Join)),
    }
}

pub fn role(claim: Option<SocketAddr>) -> Role {
    if is_service_hook() {
        return Role::StayOut;
    }
    let is_probe = is_beside(std::process::id(), parent_id().into());
    // Between two tries, another process may have taken the claim.
    for address in claim.iter().cycle().take(3) {
        match UnixListener::bind_addr(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            held => return Role::First(held.ok()),
        }
        match ask(address, is_probe) {
            Ok(Some(role)) => return role,
            Ok(None) => {}
            Err(_) if is_probe => return Role::StayOut,
            Err(_) => break,
        }
    }
    Role::First(None)
}
