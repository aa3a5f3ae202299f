//! What was meant for the command, and has come to `jeheap` first: descriptors, and variables that
//! name a pid.

use std::collections::BTreeMap;
use std::ffi::{CString, OsString, c_char};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::{fs, process, ptr};

/// systemd names in these the process that is to take its sockets, feed its watchdog, and so on.
const PID_VARIABLES: [&str; 3] = ["LISTEN_PID", "WATCHDOG_PID", "SYSTEMD_EXEC_PID"];

/// The descriptors that are open, if `/proc` tells.
pub fn descriptors() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|it| it.file_name().to_str()?.parse().ok())
        .collect()
}

/// Lets go of all that the command has inherited but standard error, which the table is for. Whoever
/// is at the other end of a pipe then sees the command close it.
pub fn let_go() {
    let null = fs::File::options().read(true).write(true).open("/dev/null");
    // SAFETY: the standard streams are replaced, not closed. All that this program opens is closed
    // on `exec`, so nothing here owns a descriptor that is not.
    unsafe {
        for stream in [0, 1] {
            let _ = null
                .as_ref()
                .map(|null| libc::dup2(null.as_raw_fd(), stream));
        }
        let inherited = |&it: &RawFd| it > 2 && libc::fcntl(it, libc::F_GETFD) == 0;
        descriptors()
            .into_iter()
            .filter(inherited)
            .for_each(|it| _ = libc::close(it));
    }
}

/// All that `exec` needs, made before the fork, since a child must not allocate.
pub struct Invocation {
    program: CString,
    arguments: Vec<CString>,
    /// Each entry with its NUL, and where its value begins if that is to be the child's pid.
    variables: Vec<(Vec<u8>, Option<usize>)>,
    /// Room for the two arrays of addresses.
    addresses: Vec<usize>,
}

impl Invocation {
    pub fn new(
        program: &Path,
        arguments: &[OsString],
        variables: BTreeMap<OsString, OsString>,
    ) -> io::Result<Self> {
        let text = |text: &OsString| CString::new(text.clone().into_vec());
        let own_pid = process::id().to_string();
        let entry = |(name, value): (OsString, OsString)| {
            let is_pid = value == *own_pid && PID_VARIABLES.iter().any(|&known| name == known);
            let (start, value) = (
                name.len() + 1,
                if is_pid {
                    vec![0; 10]
                } else {
                    value.into_vec()
                },
            );
            (
                [&name.into_vec()[..], b"=", &value, b"\0"].concat(),
                is_pid.then_some(start),
            )
        };
        Ok(Self {
            program: text(&program.into())?,
            addresses: Vec::with_capacity(arguments.len() + variables.len() + 2),
            arguments: arguments.iter().map(text).collect::<Result<_, _>>()?,
            variables: variables.into_iter().map(entry).collect(),
        })
    }

    /// Returns only if it fails.
    pub fn exec(&mut self) -> io::Error {
        for (entry, start) in &mut self.variables {
            let _ = start.map(|start| write!(&mut entry[start..], "{}", process::id()));
        }
        let end = [ptr::null::<c_char>()];
        let arguments = self.arguments.iter().map(|it| it.as_ptr()).chain(end);
        let variables = self
            .variables
            .iter()
            .map(|it| it.0.as_ptr().cast())
            .chain(end);
        self.addresses.extend(
            arguments
                .chain(variables)
                .map(<*const c_char>::expose_provenance),
        );
        let (arguments, variables) = self.addresses.split_at(self.arguments.len() + 1);
        // SAFETY: both arrays hold the addresses of C strings, and end in null.
        unsafe {
            libc::execvpe(
                self.program.as_ptr(),
                arguments.as_ptr().cast(),
                variables.as_ptr().cast(),
            )
        };
        io::Error::last_os_error()
    }
}
