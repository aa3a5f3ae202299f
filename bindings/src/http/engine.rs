//! The routes' own threads, and the queue that bounds and shares their work.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use jemalloc_profile::Profile;
use tokio::runtime::{self, Handle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::body::{Answer, Outbox};
use super::job::Job;
use super::lock;
use super::refusal::Refusal;
use crate::control::Unsampled;
use crate::{Error, Result};

/// Distinct jobs that may wait for their turn.
const QUEUE: usize = 32;
/// How long each of them may wait.
const WAIT: Duration = Duration::from_secs(30);
/// Time windows that may be open. Each may hold a profile.
const WINDOWS: usize = 4;
/// Lists of addresses that may be in memory.
const UPLOADS: usize = 4;

pub(super) type Outcome = Result<Arc<Answer>, Refusal>;

/// A runtime of our own, so that the routes need nothing of the program's, and cannot block it.
pub(super) struct Threads {
    engine: Arc<Engine>,
    _stop_when_dropped: oneshot::Sender<()>,
}

impl Threads {
    pub(super) fn start() -> Result<Self> {
        let failed = |source| Error::io("start the HTTP routes' threads", source);
        let (stop, stopped) = oneshot::channel();
        let (ready, handle) = std::sync::mpsc::channel();
        // A runtime may not be dropped on the caller's thread, so it is not made there either.
        let run = move || {
            let _own = Unsampled::enter();
            let built = runtime::Builder::new_current_thread()
                .enable_all()
                .max_blocking_threads(2 + WINDOWS)
                .thread_name("jemalloc-worker")
                // This fails only if nothing is sampled anyway.
                .on_thread_start(|| drop(crate::set_thread_sampling(false)))
                .build();
            match built {
                Ok(runtime) => {
                    let _ = ready.send(Ok(runtime.handle().clone()));
                    let _ = runtime.block_on(stopped);
                }
                Err(error) => drop(ready.send(Err(error))),
            }
        };
        let thread = thread::Builder::new().name("jemalloc-http".into());
        thread.spawn(run).map_err(failed)?;
        let handle = handle.recv().map_err(std::io::Error::other);
        let permits = |count| Arc::new(Semaphore::new(count));
        Ok(Self {
            engine: Arc::new(Engine {
                runtime: handle.and_then(|handle| handle).map_err(failed)?,
                waiting: Mutex::default(),
                outbox: Outbox::default(),
                dumps: permits(1),
                figures: permits(1),
                windows: permits(WINDOWS),
                uploads: permits(UPLOADS),
                last_delta: Mutex::default(),
            }),
            _stop_when_dropped: stop,
        })
    }

    pub(super) fn engine(&self) -> Arc<Engine> {
        self.engine.clone()
    }
}

/// A task that is cancelled when it is dropped.
pub(super) struct Task<T>(JoinHandle<T>);

impl<T> Future for Task<T> {
    type Output = Result<T, Refusal>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let joined = Pin::new(&mut self.0).poll(context);
        joined.map_err(|_| Refusal::broken())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A job, which lasts as long as some request waits for it.
struct Shared {
    outcome: watch::Receiver<Option<Outcome>>,
    _task: Task<()>,
}

pub(super) struct Engine {
    pub(super) runtime: Handle,
    /// The jobs that have not begun. Only those can be joined, so no answer predates its request.
    waiting: Mutex<HashMap<Job, Weak<Shared>>>,
    pub(super) outbox: Outbox,
    dumps: Arc<Semaphore>,
    /// A lane of their own keeps the status and metrics quick while dumps queue.
    figures: Arc<Semaphore>,
    windows: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
    /// The snapshot behind the last answer at `delta_heap`.
    pub(super) last_delta: Mutex<Option<Profile>>,
}

/// The right to keep one thread busy.
pub(super) struct Turn(OwnedSemaphorePermit);

impl Turn {
    /// The turn lasts until `work` returns, even if the request is cancelled.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let permit = self.0;
        blocking(move || (work(), permit).0).await
    }
}

pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    // The pool may have to start a thread, which aborts if it cannot map its stacks.
    crate::room::check(4 << 20)?;
    Task(tokio::task::spawn_blocking(work)).await?
}

async fn patiently<T>(wait: impl Future<Output = Option<T>>) -> Result<T, Refusal> {
    timeout(WAIT, wait).await.ok().flatten().ok_or_else(|| {
        Refusal::busy(format!(
            "other requests kept this one waiting for {} s; try again later",
            WAIT.as_secs()
        ))
    })
}

impl Engine {
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        Task(self.runtime.spawn(future))
    }

    /// Waits until no other dump is being made, and there is room for this one's answer.
    pub(super) async fn turn(&self) -> Result<Turn, Refusal> {
        self.turn_in(&self.dumps).await
    }

    async fn turn_in(&self, lane: &Arc<Semaphore>) -> Result<Turn, Refusal> {
        patiently(async {
            let permit = lane.clone().acquire_owned().await.ok()?;
            while !self.outbox.make_room(Instant::now()) {
                sleep(Duration::from_millis(20)).await;
            }
            Some(Turn(permit))
        })
        .await
    }

    pub(super) async fn upload(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        patiently(async { self.uploads.clone().acquire_owned().await.ok() }).await
    }

    /// The answer to `job`, shared with all who ask the same before it begins.
    pub(super) async fn share(self: &Arc<Self>, job: Job) -> Outcome {
        let shared = self.join(job)?;
        let mut outcome = shared.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await;
        let outcome = outcome.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Refusal::broken()))
    }

    fn join(self: &Arc<Self>, job: Job) -> Result<Arc<Shared>, Refusal> {
        let mut waiting = lock(&self.waiting);
        waiting.retain(|_, shared| shared.strong_count() > 0);
        if let Some(shared) = waiting.get(&job).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        // There are only a few of these, so they need no bound.
        let is_figures = matches!(job, Job::Figures(_));
        if waiting.len() >= QUEUE && !is_figures {
            return Err(Refusal::busy(format!(
                "{QUEUE} different requests are waiting already; try again later"
            )));
        }
        let window = job
            .window()
            .map(|_| self.windows.clone().try_acquire_owned());
        let window = window.transpose().map_err(|_| {
            Refusal::busy(format!(
                "{WINDOWS} requests with `seconds` are running already; try again when one ends"
            ))
        })?;
        let (engine, (sender, outcome)) = (self.clone(), watch::channel(None));
        let run = async move {
            let lane = if is_figures {
                &engine.figures
            } else {
                &engine.dumps
            };
            let turn = engine.turn_in(lane).await;
            lock(&engine.waiting).remove(&job);
            let outcome = async { job.run(&engine, turn?).await }.await;
            drop(window);
            sender.send_replace(Some(outcome));
        };
        let shared = Arc::new(Shared {
            outcome,
            _task: self.spawn(run),
        });
        waiting.insert(job, Arc::downgrade(&shared));
        Ok(shared)
    }
}

#[cfg(test)]
mod tests {
    use super::super::job::View;
    use super::super::pages::Figures;
    use super::super::query::Query;
    use super::*;

    #[test]
    fn while_a_dump_runs_equal_jobs_join_and_others_queue_within_the_bound() {
        let threads = Threads::start().unwrap();
        let engine = threads.engine();
        let job = |samples: usize| {
            let query = format!("max_samples={samples}");
            Job::Profile(Query::new(Some(&query)).profile(View::Heap).unwrap())
        };
        let _running = engine.dumps.clone().try_acquire_owned().unwrap();
        let mut queued: Vec<_> = (1..=QUEUE).map(|n| engine.join(job(n)).unwrap()).collect();
        assert!(Arc::ptr_eq(&queued[0], &engine.join(job(1)).unwrap()));
        assert!(engine.join(job(QUEUE + 1)).is_err());
        let status = engine.share(Job::Figures(Figures::Status));
        assert!(engine.runtime.block_on(status).is_ok());
        queued.pop();
        assert!(engine.join(job(QUEUE + 1)).is_ok());
    }
}
