//! Tells a service from a probe or a hook that runs beside it with the same variables.
//!
//! The first process with these settings in a container or a unit holds their *claim*. That is an
//! abstract socket, so it needs no file, and goes with its holder however that ends.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::{env, fs, io, mem, process};

fn pid_namespace() -> Option<u64> {
    /// Linux numbers namespaces from about here. gVisor gives small numbers, which differ in each process.
    const FIRST: u64 = 0xe000_0000;
    let number = fs::metadata("/proc/self/ns/pid").ok()?.ino();
    Some(number).filter(|&number| number >= FIRST)
}

/// The claim on `settings`, among the processes of this cgroup and pid namespace. Anyone can see its
/// name, so they must hold no secret.
pub(super) fn address(settings: impl Hash) -> io::Result<SocketAddr> {
    let cgroup = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    // systemd runs the hooks of a unit with `Delegate=` in this cgroup below the unit's.
    let cgroup = cgroup.replace("/.control\n", "\n");
    let mut hasher = DefaultHasher::new();
    (settings, cgroup, pid_namespace()).hash(&mut hasher);
    SocketAddr::from_abstract_name(format!("jemalloc-prof-claim-{:x}", hasher.finish()))
}

/// Who is at the other end. The pid is 0 if that is outside this process's namespace.
pub fn peer_of(socket: BorrowedFd<'_>) -> io::Result<libc::ucred> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (level, mut len) = (libc::SOL_SOCKET, size_of_val(&peer) as libc::socklen_t);
    // SAFETY: the call writes at most `len` bytes to the structure.
    match unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            level,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &mut len,
        )
    } {
        0 => Ok(peer),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Fails unless the other end is a process of this user's.
pub fn check_user(stream: &UnixStream) -> io::Result<()> {
    // SAFETY: the call only reads the process's user.
    match peer_of(stream.as_fd())?.uid == unsafe { libc::geteuid() } {
        true => Ok(()),
        false => Err(io::ErrorKind::PermissionDenied.into()),
    }
}

/// Connects to a claim's holder. It never waits, as `std` would for one that accepts nobody. Anyone
/// can bind the name, so another user's is an error.
pub fn connect(address: &SocketAddr) -> io::Result<UnixStream> {
    let check = |code| {
        if code < 0 {
            Err(io::Error::last_os_error())
        } else {
            Ok(code)
        }
    };
    let name = address.as_abstract_name().unwrap_or_default();
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: the descriptor is new. Zeros are valid for the structure, and the call is given
    // no more than its size, as the name has come from such an address.
    unsafe {
        let stream = UnixStream::from_raw_fd(check(libc::socket(libc::AF_UNIX, kind, 0))?);
        let mut raw: libc::sockaddr_un = mem::zeroed();
        raw.sun_family = libc::AF_UNIX as _;
        (raw.sun_path[1..].iter_mut().zip(name)).for_each(|(to, &byte)| *to = byte as _);
        let len = mem::offset_of!(libc::sockaddr_un, sun_path) + 1 + name.len();
        let socket = stream.as_raw_fd();
        check(libc::connect(socket, (&raw const raw).cast(), len as _))?;
        check_user(&stream).map(|()| stream)
    }
}

/// Whether systemd has started this very process. Others may have inherited its variables.
fn is_systemd_s_own() -> bool {
    match env::var("SYSTEMD_EXEC_PID") {
        Ok(pid) => pid == process::id().to_string(),
        // Before version 248 it does not tell.
        Err(_) => {
            std::os::unix::process::parent_id() == 1 && env::var_os("INVOCATION_ID").is_some()
        }
    }
}

/// Whether systemd runs this process to reload or stop a service, or after its end. It then begins
/// no run of its own, which would take the place of the service's file.
pub fn is_service_hook() -> bool {
    let is_set = |name| env::var_os(name).is_some();
    (is_set("MAINPID") || is_set("SERVICE_RESULT")) && is_systemd_s_own()
}
