//! Holds what the next run will need: the port, and the claims by which probes find this collector.
//! `host/claim.rs` has their side.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use jemalloc_prof::internal::claim::check_user;
use jemalloc_prof::internal::report::Running;
use jemalloc_prof_ledger::process::Process;

use super::subject::Collector;
use crate::channel::{NO_TICKET, is_beside};

static SERVER: Mutex<Option<Running>> = Mutex::new(None);

pub fn hold_port(server: Option<Running>) {
    *SERVER.lock().unwrap_or_else(PoisonError::into_inner) = server;
}

/// Returns once the port is free. Writing the last file can take longer than a restart does.
pub fn free_port() {
    let mut server = SERVER.lock().unwrap_or_else(PoisonError::into_inner);
    server.take().into_iter().for_each(|server| (server.stop)());
}

/// What a process of this user's says of itself.
fn is_probe(mut asker: &UnixStream) -> io::Result<bool> {
    check_user(asker)?;
    let mut answer = [0];
    asker.set_read_timeout(Some(Duration::from_secs(1)))?;
    asker.read_exact(&mut answer).map(|()| answer != [0])
}

/// Answers each process that asks, until one is the next run. `root` is the tree's first.
pub fn hold_claim(
    claim: UnixListener,
    collector: &'static Collector,
    ticket: String,
    root: u32,
) -> io::Result<()> {
    // If so, it may be a probe itself, and one that asks may be the service.
    let is_root_beside = (Process::of(root).stat()).is_some_and(|it| is_beside(root, it.parent));
    let answer = move || {
        loop {
            let Ok((mut asker, _)) = claim.accept() else {
                thread::sleep(Duration::from_millis(10));
                continue;
            };
            let Ok(is_probe) = is_probe(&asker) else {
                continue;
            };
            // A probe's memory is not the service's.
            let stays_out = is_probe && !is_root_beside;
            let mut tree = collector.tree();
            tree.poll();
            // While any process is left, that may be a daemon, and must keep its port and its file.
            if tree.running().is_none() {
                drop(tree);
                free_port();
                // The asker tries to take it as soon as its own connection closes.
                return drop(claim);
            } else if !stays_out {
                let note = "a program that was started apart, with the same variables, is in this \
                            profile too; `--by pid` tells them apart";
                tree.note(note.to_owned());
            }
            drop(tree);
            let _ = asker.write_all(if stays_out { NO_TICKET } else { &ticket }.as_bytes());
        }
    };
    thread::Builder::new().spawn(answer).map(drop)
}
