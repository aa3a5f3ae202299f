//! Loads the library into a running process, and starts its sampling. For x86_64.
//!
//! A thread is borrowed twice. The first time it only creates a memfd, which we fill once it has
//! been given back. The second time it maps the memfd's last page and runs the [`routine`] there,
//! which loads the library and calls it. That page stays, so to attach again takes one loan.
//!
//! | File | Job |
//! |---|---|
//! | `helper` | The process that does all this, so that killing `jeheap` interrupts nothing |
//! | `search`, `safety`, `calls` | Which thread, and when |
//! | `loan`, `frame`, `slumber`, `tracee` | Taking it and giving it back |
//! | `landmarks`, `routine` | What it runs |
//! | `seccomp` | Whether it may |

mod calls;
mod frame;
mod helper;
mod landmarks;
mod loan;
mod routine;
mod safety;
mod search;
mod seccomp;
mod slumber;
mod tracee;

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::time::{Duration, Instant};

use self::landmarks::Landmarks;
use self::loan::{Loan, Progress};
use self::routine::{Block, LOADER_IS_BUSY, NO_STACK, NOT_LOADED};
use self::search::Search;
use super::preflight::{LIBRARY_NAME, Library, Loaded};
use super::target::Target;
use crate::failure::{Failure, Result};

const PAGE: u64 = 4096;

/// All that an injection needs, found without touching the target.
pub struct Injection<'a> {
    target: &'a Target,
    library: &'a Library,
    landmarks: Landmarks,
    /// The library and the routine, if an earlier attach has left them.
    earlier: Option<Earlier>,
}

#[derive(Clone, Copy)]
struct Earlier {
    base: u64,
    routine: u64,
}

/// A memfd that the target has open.
#[derive(Clone, Copy)]
struct Memfd {
    number: u64,
    inode: u64,
}

/// How a run of the routine ended.
enum Outcome {
    Ring(File),
    LoaderIsBusy,
    /// The cause, and the fix.
    Refused(String),
}

impl<'a> Injection<'a> {
    pub fn plan(target: &'a Target, loaded: &Loaded, library: &'a Library) -> Result<Self> {
        let landmarks = Landmarks::find(target, loaded).map_err(|missing| {
            target.refusal(format_args!(
                "{missing} was not found in its glibc; restart it under `jeheap run`"
            ))
        })?;
        let holds = |address, bytes: &[u8]| {
            (target.read(address, bytes.len())).is_ok_and(|found| found == bytes)
        };
        let ours = (loaded.maps.iter()).filter(|line| line.name.starts_with(LIBRARY_NAME));
        let routine = (ours.filter(|line| line.is_executable))
            .map(|line| line.range.start)
            .find(|&start| holds(start, routine::code()));
        let copy = (loaded.objects.iter()).find(|object| object.path.starts_with(LIBRARY_NAME));
        let earlier = match (copy.map(|copy| copy.bias), routine) {
            (None, _) => None,
            // The first page has the build id.
            (Some(base), Some(routine)) if holds(base, &library.image[..PAGE as usize]) => {
                Some(Earlier { base, routine })
            }
            _ => {
                return Err(target.refusal(
                    "another build of jeheap has attached to it before, and its library cannot be \
                     unloaded; use that build, or restart the process",
                ));
            }
        };
        Ok(Self {
            target,
            library,
            landmarks,
            earlier,
        })
    }

    /// Starts sampling at this rate, or the default for 0. Returns the ring, and for how long
    /// threads were held. It must run in the helper.
    fn perform(&self, rate: u64, is_abandoned: &dyn Fn() -> bool) -> Result<(File, Duration)> {
        std::sync::LazyLock::force(&frame::FEATURE_ENDS);
        let mut search = Search::new(self.target, &self.landmarks, is_abandoned);
        seccomp::check(&mut search)?;
        let (mut memfd, mut routine) = (None, self.earlier.map(|it| it.routine));
        if self.earlier.is_none() {
            memfd = Some(self.send_library(&mut search)?);
        }
        let started = Instant::now();
        let failure = loop {
            match search.borrow(|loan| self.run_routine(loan, &mut memfd, &mut routine, rate)) {
                Ok(Outcome::Ring(ring)) => return Ok((ring, search.held_for)),
                Ok(Outcome::LoaderIsBusy) if started.elapsed() < search::LONGEST => {}
                Ok(Outcome::LoaderIsBusy) => {
                    break (self.target).refusal("it keeps loading libraries; try again");
                }
                Ok(Outcome::Refused(reason)) => break self.target.refusal(reason),
                Err(failure) => break failure,
            }
        };
        if let Some(memfd) = memfd {
            self.close(&mut search, memfd);
        }
        Err(failure)
    }

    fn routine_offset(&self) -> u64 {
        (self.library.image.len() as u64).next_multiple_of(PAGE)
    }

    /// Opens a memfd of the target's, for writing. The target may have put any other file under that
    /// number, which our rights must not be used on.
    fn open(&self, number: u64) -> io::Result<File> {
        let path = self.target.process.path(format!("fd/{number}"));
        let handle = (File::options().read(true).custom_flags(libc::O_PATH)).open(path)?;
        let (path, facts) = (
            format!("/proc/self/fd/{}", handle.as_raw_fd()),
            handle.metadata()?,
        );
        let is_memfd = (std::fs::read_link(&path)?.to_string_lossy()).starts_with("/memfd:");
        if !is_memfd || !facts.is_file() || facts.nlink() != 0 {
            return Err(io::Error::other("it has put another file in its place"));
        }
        File::options().read(true).write(true).open(path)
    }

    /// Whether the program has left a descriptor alone. It may close those that it does not know.
    fn is_open(&self, memfd: Memfd) -> bool {
        let path = self.target.process.path(format!("fd/{}", memfd.number));
        path.metadata().is_ok_and(|it| it.ino() == memfd.inode)
    }

    fn close(&self, search: &mut Search<'_>, memfd: Memfd) {
        search.is_abandoned = &|| false;
        // If no thread can be had, one descriptor stays open until the program's `exec` or end.
        let _ = search.borrow(|loan| match self.is_open(memfd) {
            true => (loan.call(libc::SYS_close, [memfd.number, 0, 0, 0, 0, 0])).map(drop),
            false => Ok(()),
        });
    }

    /// Has the target create a memfd, and fills it with the library and the routine.
    fn send_library(&self, search: &mut Search<'_>) -> Result<Memfd> {
        let failed = |error: io::Error| -> Failure {
            self.target.refusal(match error.raw_os_error() {
                Some(libc::EMFILE) => "it has no descriptor to spare; raise its limit with \
                                       `prlimit --nofile`"
                    .to_owned(),
                _ => format!("the library cannot be put in a memfd of its own: {error}"),
            })
        };
        let created = search.borrow(|loan| {
            let (name, flags) = (loan.put(b"libjeheap.so\0")?, libc::MFD_CLOEXEC.into());
            let number = match loan.call(libc::SYS_memfd_create, [name, flags, 0, 0, 0, 0])? {
                Ok(number) => number,
                Err(error) => return Ok(Err(error)),
            };
            let opened = (self.open(number)).and_then(|file| Ok((file.metadata()?.ino(), file)));
            if opened.is_err() {
                let _ = loan.call(libc::SYS_close, [number, 0, 0, 0, 0, 0])?;
            }
            Ok(opened.map(|(inode, file)| (Memfd { number, inode }, file)))
        });
        let (memfd, file) = created?.map_err(failed)?;
        let filled = (file.write_all_at(self.library.image, 0))
            .and_then(|()| file.write_all_at(routine::code(), self.routine_offset()));
        filled
            .inspect_err(|_| self.close(search, memfd))
            .map_err(failed)?;
        Ok(memfd)
    }

    /// `memfd` is taken once the routine has it to close, and `routine` is set once that is mapped.
    fn run_routine(
        &self,
        loan: &mut Loan<'_>,
        memfd: &mut Option<Memfd>,
        routine: &mut Option<u64>,
        rate: u64,
    ) -> io::Result<Outcome> {
        let refused = |reason: String| Ok(Outcome::Refused(reason));
        let mut block = Block {
            attach: self.library.entry + self.earlier.map_or(0, |it| it.base),
            rate,
            ..self.landmarks.block
        };
        match *memfd {
            None => block.dlopen = 0,
            Some(memfd) if !self.is_open(memfd) => {
                return refused("it closed our descriptor meanwhile; try again".to_owned());
            }
            Some(Memfd { number, .. }) => {
                // The loader takes libraries with the same path for the same, and programs load
                // their own from `/proc/self/fd/N` too.
                let path = format!("/proc/self/fd/../fd/./{number}");
                block.path[..path.len()].copy_from_slice(path.as_bytes());
                block.memfd = number;
            }
        }
        let (code, private) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE);
        let offset = self.routine_offset();
        let mapping = [0, PAGE, code as u64, private as u64, block.memfd, offset];
        let start = match *routine {
            Some(start) => start,
            None => match loan.call(libc::SYS_mmap, mapping)? {
                Ok(start) => *routine.insert(start),
                Err(error) => {
                    return refused(format!(
                        "it cannot map code from a memfd ({error}), as under SELinux or AppArmor; \
                         allow that, or restart it under `jeheap run`"
                    ));
                }
            },
        };
        let address = loan.start(start, block)?;
        let given = memfd.take();
        if let Progress::Fault(signal) = loan.run(address)? {
            return refused(format!(
                "our library got signal {signal} while it started. The thread was restored, but \
                 the loader's lock may be lost, so restart the process when you can"
            ));
        }
        let field = |offset: usize| self.target.word(address + offset as u64);
        match field(offset_of!(Block, result))? as i64 {
            number @ 0.. => {
                let ring = self.open(number as u64);
                loan.run(address)?;
                ring.map(Outcome::Ring)
                    .or_else(|error| refused(format!("its ring cannot be opened: {error}")))
            }
            LOADER_IS_BUSY => {
                *memfd = given;
                Ok(Outcome::LoaderIsBusy)
            }
            NO_STACK => {
                *memfd = given;
                refused(library_error(libc::ENOMEM))
            }
            error if error == -i64::from(libc::EAGAIN) => {
                refused("it is in the middle of a fork; try again".to_owned())
            }
            NOT_LOADED => {
                let message = self.target.string(field(offset_of!(Block, message))?);
                // The page would keep the whole memfd in memory.
                let _ = loan.call(libc::SYS_munmap, [start, PAGE, 0, 0, 0, 0])?;
                refused(format!(
                    "it could not load our library ({message}); restart it under `jeheap run`"
                ))
            }
            error => refused(library_error(-error as i32)),
        }
    }
}

/// What an error number from `jeheap_attach` means.
fn library_error(number: i32) -> String {
    match number {
        libc::EBUSY => super::preflight::BUSY.to_owned(),
        libc::EEXIST => "it has our agent already; ask that".to_owned(),
        libc::ENOTSUP => "its malloc is built in, or is a sanitizer's; build it with the \
                          system's malloc"
            .to_owned(),
        _ => format!(
            "sampling could not start: {}; check its limits on descriptors, file size and memory",
            io::Error::from_raw_os_error(number)
        ),
    }
}
