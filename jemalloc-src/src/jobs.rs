//! Runs jobs in parallel, as far as Cargo's job server allows.

use std::sync::mpsc;
use std::{env, thread};

use jobserver::{Acquired, Client};

use crate::error::{Error, Result};

enum Event {
    Token(std::io::Result<Acquired>),
    Done(Result<()>),
}

/// Calls `work` on each job. After a failure no more are started, and the first is returned.
pub(crate) fn run<J: Sync>(jobs: &[J], work: impl Fn(&J) -> Result<()> + Sync) -> Result<()> {
    let failed = |error| Error(format!("cannot use the job server: {error}"));
    let (sender, events) = mpsc::channel();
    let tokens = sender.clone();
    let helper = client()
        .and_then(|client| {
            client.into_helper_thread(move |token| drop(tokens.send(Event::Token(token))))
        })
        .map_err(failed)?;

    thread::scope(|scope| {
        let (mut waiting, mut running, mut outcome) = (jobs.iter(), 0, Ok(()));
        // The build script itself counts as one job, so `n` tokens allow `n + 1`.
        let (mut held, mut asked) = (Vec::new(), false);
        loop {
            while running <= held.len() && outcome.is_ok() {
                let Some(job) = waiting.next() else { break };
                let (sender, work) = (sender.clone(), &work);
                scope.spawn(move || drop(sender.send(Event::Done(work(job)))));
                running += 1;
            }
            if running == 0 {
                return outcome;
            }
            held.truncate(running - 1);
            if !asked && waiting.len() > 0 {
                helper.request_token();
                asked = true;
            }
            match events.recv().expect("a sender is alive in this function") {
                Event::Token(Ok(token)) => {
                    held.push(token);
                    asked = false;
                }
                // A parent build closed the server's pipe. One job at a time needs no token.
                Event::Token(Err(_)) => {}
                Event::Done(result) => {
                    running -= 1;
                    outcome = outcome.and(result);
                }
            }
        }
    })
}

fn client() -> std::io::Result<Client> {
    // SAFETY: Cargo opens the descriptors that it names for a build script, and nothing in this
    // crate closes them. The client works on duplicates.
    match unsafe { Client::from_env() } {
        Some(client) => Ok(client),
        None => {
            let jobs = env::var("NUM_JOBS").ok().and_then(|jobs| jobs.parse().ok());
            Client::new(jobs.unwrap_or(1usize).saturating_sub(1))
        }
    }
}
