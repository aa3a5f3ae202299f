//! How processes reach their collector. Data flows one way, so the channel can leak no profile.

pub mod lifeline;
pub mod record;
pub mod ring;

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{fmt, str};

use jemalloc_prof::internal::claim::peer_of;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::seccomp::confinement;

/// The variable that passes a [`Ticket`] on to each new program in the tree.
pub const TICKET_VARIABLE: &str = "JEMALLOC_PROF_TREE";
/// Tells a collector the pid of the process that started it. Without it, `jeheap run` did.
pub const ROOT_VARIABLE: &str = "JEMALLOC_PROF_ROOT";
/// Tells a collector the pid of a process that `jeheap attach` is about to hand it the ring of.
pub const ATTACH_VARIABLE: &str = "JEMALLOC_PROF_ATTACH";

/// In a ticket's place, this keeps a process and its descendants out of any tree.
pub const NO_TICKET: &str = "off";

/// Whether a container's runtime has started a process beside PID 1. It is then a probe, a hook or
/// someone's shell, unless the containers of a pod share their pids.
pub fn is_beside(pid: u32, parent: u64) -> bool {
    parent == 0 && pid != 1
}

/// All that a new program needs to join the tree.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    /// Names the collector's socket. It is abstract, so `chroot` and file modes do not matter.
    name: u64,
    /// Any user can connect to such a socket. Only those who can read this are listened to.
    secret: u128,
    /// The collector's user. Should another take its socket's name, it is told nothing.
    user: u32,
    /// The collector's pid. No other process is given a program's memory.
    collector: u32,
    /// How confined the collector is: see [`confinement`].
    confinement: u32,
    /// Mean bytes between samples, or 0 to leave the rate alone.
    pub rate: u64,
    /// The process that waits at its exit until the output file is written, or 0.
    pub waiter: u32,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            secret,
            user,
            collector,
            confinement,
            rate,
            waiter,
        } = self;
        write!(
            f,
            "{name:x}-{secret:x}-{user:x}-{collector:x}-{confinement:x}-{rate:x}-{waiter:x}"
        )
    }
}

fn socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        flags,
        None,
    )?)
}

impl Ticket {
    /// Whether this process is under a seccomp filter that the collector is not. Joining could
    /// then get it killed.
    pub fn is_unsafe_here(&self) -> bool {
        confinement() > self.confinement
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split('-').map(|part| u128::from_str_radix(part, 16));
        let mut next = || numbers.next()?.ok();
        Some(Self {
            name: next()? as u64,
            secret: next()?,
            user: next()? as u32,
            collector: next()? as u32,
            confinement: next()? as u32,
            rate: next()? as u64,
            waiter: next()? as u32,
        })
    }

    fn address(&self) -> io::Result<SocketAddrUnix> {
        let name = format!("jemalloc-prof-{:x}", self.name);
        Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
    }

    /// A connection to a process of the collector's user, and its pid.
    fn connect(&self) -> io::Result<(OwnedFd, u32)> {
        let socket = socket()?;
        net::connect(&socket, &self.address()?)?;
        let peer = peer_of(socket.as_fd())?;
        if peer.uid != self.user {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        Ok((socket, peer.pid as u32))
    }

    /// Tells the collector why this process has no ring to hand it.
    pub fn excuse(&self, note: &str) -> io::Result<()> {
        let message = [&self.secret.to_ne_bytes(), note.as_bytes()].concat();
        net::send(self.connect()?.0, &message, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Hands a ring to the collector, which takes it even if this process has ended by then.
    ///
    /// A collector of the same user also gets this process's memory to read, for `why`. Yama lets
    /// only an ancestor open that itself.
    pub fn send(&self, ring: BorrowedFd<'_>) -> io::Result<()> {
        let (socket, peer) = self.connect()?;
        let is_trusted = peer == self.collector && rustix::process::geteuid().as_raw() == self.user;
        let memory = is_trusted.then(|| File::open("/proc/self/mem").ok());
        let memory = memory.iter().flatten().map(File::as_fd);
        let files: Vec<_> = [ring].into_iter().chain(memory).collect();
        let secret = self.secret.to_ne_bytes();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        net::sendmsg(
            &socket,
            &[IoSlice::new(&secret)],
            &mut control,
            SendFlags::NOSIGNAL,
        )?;
        Ok(())
    }
}

/// Connections that have sent nothing yet. Beyond this many, the oldest is dropped.
const WAITING: usize = 128;

/// What a program has sent as it joined.
pub struct Arrival {
    /// Or its [excuse](Ticket::excuse).
    pub ring: Result<OwnedFd, String>,
    pub memory: Option<File>,
    /// As the collector sees it.
    pub pid: u32,
}

/// The collector's end.
pub struct Listener {
    socket: OwnedFd,
    waiting: Vec<OwnedFd>,
    pub ticket: Ticket,
}

impl Listener {
    pub fn bind() -> io::Result<Self> {
        let random = || -> io::Result<u128> {
            let mut bytes = [0; 16];
            rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
            Ok(u128::from_ne_bytes(bytes))
        };
        let ticket = Ticket {
            name: random()? as u64,
            secret: random()?,
            user: rustix::process::geteuid().as_raw(),
            collector: std::process::id(),
            confinement: confinement(),
            rate: 0,
            waiter: 0,
        };
        let (socket, waiting) = (socket()?, Vec::new());
        net::bind(&socket, &ticket.address()?)?;
        net::listen(&socket, 4096)?;
        Ok(Self {
            socket,
            waiting,
            ticket,
        })
    }

    pub fn receive(&mut self) -> Vec<Arrival> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let accept = || net::accept_with(&self.socket, flags).ok();
        self.waiting
            .extend(std::iter::from_fn(accept).take(WAITING));
        let (mut rings, secret) = (Vec::new(), self.ticket.secret);
        self.waiting
            .retain(|peer| match read_ring(peer.as_fd(), secret) {
                Err(error) => error.kind() == io::ErrorKind::WouldBlock,
                Ok(ring) => {
                    rings.extend(ring);
                    false
                }
            });
        self.waiting
            .drain(..self.waiting.len().saturating_sub(WAITING));
        rings
    }
}

fn read_ring(peer: BorrowedFd<'_>, secret: u128) -> io::Result<Option<Arrival>> {
    let (mut offered, mut excuse) = ([0; 16], [0; 512]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut data = [IoSliceMut::new(&mut offered), IoSliceMut::new(&mut excuse)];
    let received = net::recvmsg(peer, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let files = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => Some((files.next()?, files.next())),
        _ => None,
    });
    let pid = peer_of(peer)?.pid as u32;
    let is_member = u128::from_ne_bytes(offered) == secret;
    let excuse = &excuse[..received
        .bytes
        .saturating_sub(offered.len())
        .min(excuse.len())];
    let (ring, memory) = match files {
        Some((ring, memory)) => (Ok(ring), memory.map(File::from)),
        None if excuse.is_empty() => return Ok(None),
        None => (Err(String::from_utf8_lossy(excuse).into_owned()), None),
    };
    Ok(is_member.then_some(Arrival { ring, memory, pid }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_holder_of_the_secret_is_heard() {
        let mut listener = Listener::bind().unwrap();
        let ticket = Ticket::parse(&listener.ticket.to_string()).unwrap();
        assert_eq!(ticket, listener.ticket);
        let (_, file) = ring::Ring::create().unwrap();

        let secret = !ticket.secret;
        Ticket {
            secret,
            ..ticket.clone()
        }
        .send(file.as_fd())
        .unwrap();
        let user = ticket.user + 1;
        assert!(
            Ticket {
                user,
                ..ticket.clone()
            }
            .send(file.as_fd())
            .is_err()
        );
        assert!(listener.receive().is_empty());

        ticket.send(file.as_fd()).unwrap();
        assert_eq!(listener.receive()[0].pid, std::process::id());
    }
}
