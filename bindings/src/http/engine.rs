//! The routes' own threads, and the queue that bounds and shares their work.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::runtime::{self, Handle};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::body::{Answer, Outbox};
use super::error::HttpError;
use super::job::{Job, Kept, watch};
use crate::error::{Error, Result};
use crate::runtime::{lock, thread};
use crate::views;

/// Distinct jobs that may wait for their turn.
const QUEUE: usize = 32;
/// How long each of them may wait.
const WAIT: Duration = Duration::from_secs(30);
/// Time windows that may be open. Each may hold a profile.
const WINDOWS: usize = 4;
/// Lists of addresses that may be in memory.
const UPLOADS: usize = 4;

pub(super) type Outcome = Result<Arc<Answer>, HttpError>;

/// The thread that does the routes' I/O. It has an async runtime of its own, so that the routes
/// need nothing of the program's, and cannot block it.
pub(super) struct Reactor {
    engine: Arc<Engine>,
    _stop_when_dropped: oneshot::Sender<()>,
}

impl Reactor {
    pub(super) fn start() -> Result<Self> {
        let failed = |source| Error::io("start the HTTP routes' threads", source);
        let (stop, stopped) = oneshot::channel();
        let (ready, handle) = std::sync::mpsc::channel();
        // A runtime may not be dropped on the caller's thread, so it is not made there either.
        thread::spawn(c"jemalloc-http", move || {
            let built = runtime::Builder::new_current_thread().enable_all().build();
            match built {
                Ok(runtime) => {
                    let _ = ready.send(Ok(runtime.handle().clone()));
                    runtime.spawn(async {
                        while let Some(pause) = views::timeline::note_rss() {
                            sleep(pause).await;
                        }
                    });
                    let _ = runtime.block_on(stopped);
                }
                Err(error) => drop(ready.send(Err(error))),
            }
        })?;
        let handle = handle.recv().map_err(std::io::Error::other);
        let permits = |count| Arc::new(Semaphore::new(count));
        Ok(Self {
            engine: Arc::new(Engine {
                runtime: handle.and_then(|handle| handle).map_err(failed)?,
                waiting: Mutex::default(),
                outbox: Outbox::default(),
                dumps: permits(1),
                status_pages: permits(1),
                windows: permits(WINDOWS),
                uploads: permits(UPLOADS),
                kept: Mutex::default(),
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
    type Output = Result<T, HttpError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let joined = Pin::new(&mut self.0).poll(context);
        joined.map_err(|_| HttpError::broken())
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
    /// The jobs that have not begun, by their keys. Only those can be joined, so no answer predates its request.
    waiting: Mutex<HashMap<String, Weak<Shared>>>,
    pub(super) outbox: Outbox,
    dumps: Arc<Semaphore>,
    /// A permit of their own keeps the status and metrics quick while dumps queue.
    status_pages: Arc<Semaphore>,
    windows: Arc<Semaphore>,
    uploads: Arc<Semaphore>,
    kept: Mutex<Kept>,
}

/// A permit to run one job on a thread of its own.
pub(super) struct Permit(OwnedSemaphorePermit);

impl Permit {
    /// The permit is held until `work` returns, even if the request is cancelled.
    pub(super) async fn run<T: Send + 'static>(
        self,
        work: impl FnOnce() -> Result<T, HttpError> + Send + 'static,
    ) -> Result<T, HttpError> {
        let permit = self.0;
        on_thread(move |_| (work(), permit).0).await
    }
}

/// Runs `work` on a new thread. Its argument tells whether anyone still waits for the result.
async fn on_thread<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<T, HttpError> + Send + 'static,
) -> Result<T, HttpError> {
    let (sender, outcome) = oneshot::channel();
    thread::spawn(c"jemalloc-worker", move || {
        let outcome = work(&|| !sender.is_closed());
        drop(sender.send(outcome));
    })?;
    outcome.await.map_err(|_| HttpError::broken())?
}

async fn within_wait<T>(wait: impl Future<Output = Option<T>>) -> Result<T, HttpError> {
    timeout(WAIT, wait).await.ok().flatten().ok_or_else(|| {
        HttpError::busy(format!(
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
    pub(super) async fn permit(&self) -> Result<Permit, HttpError> {
        self.permit_from(&self.dumps).await
    }

    async fn permit_from(&self, permits: &Arc<Semaphore>) -> Result<Permit, HttpError> {
        within_wait(async {
            let permit = permits.clone().acquire_owned().await.ok()?;
            while !self.outbox.make_room(Instant::now()) {
                sleep(Duration::from_millis(20)).await;
            }
            Some(Permit(permit))
        })
        .await
    }

    pub(super) async fn upload(&self) -> Result<OwnedSemaphorePermit, HttpError> {
        within_wait(async { self.uploads.clone().acquire_owned().await.ok() }).await
    }

    /// The answer to `job`, shared with all who ask the same before it begins.
    pub(super) async fn share(self: &Arc<Self>, job: Job) -> Outcome {
        let shared = self.join(job)?;
        let mut outcome = shared.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await;
        let outcome = outcome.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(HttpError::broken()))
    }

    async fn run(self: &Arc<Self>, job: Job, mut permit: Permit) -> Outcome {
        let mut pending = None;
        if let (Job::Profile { query, .. }, Some(window)) = (job.clone(), job.window()) {
            // Other jobs run while the window is open.
            let begun = permit.run(move || Ok(views::begin(&query)?)).await?;
            pending = Some(on_thread(move |wanted| Ok(watch(begun, window, wanted)?)).await?);
            permit = self.permit().await?;
        }
        let engine = self.clone();
        let answer = move || Ok(engine.outbox.add(job.finish(pending, &engine.kept)?));
        permit.run(answer).await
    }

    fn join(self: &Arc<Self>, job: Job) -> Result<Arc<Shared>, HttpError> {
        let (key, mut waiting) = (job.key(), lock(&self.waiting));
        waiting.retain(|_, shared| shared.strong_count() > 0);
        if let Some(shared) = waiting.get(&key).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        // There are only a few of these, so they need no bound.
        let is_status_page = matches!(job, Job::StatusPage(_));
        if waiting.len() >= QUEUE && !is_status_page {
            return Err(HttpError::busy(format!(
                "{QUEUE} different requests are waiting already; try again later"
            )));
        }
        let window = job
            .window()
            .map(|_| self.windows.clone().try_acquire_owned());
        let window = window.transpose().map_err(|_| {
            HttpError::busy(format!(
                "{WINDOWS} requests with `seconds` are running already; try again when one ends"
            ))
        })?;
        let (engine, (sender, outcome)) = (self.clone(), watch::channel(None));
        let run = async move {
            let permits = if is_status_page {
                &engine.status_pages
            } else {
                &engine.dumps
            };
            let permit = engine.permit_from(permits).await;
            lock(&engine.waiting).remove(&job.key());
            let outcome = async { engine.run(job, permit?).await }.await;
            drop(window);
            sender.send_replace(Some(outcome));
        };
        let shared = Arc::new(Shared {
            outcome,
            _task: self.spawn(run),
        });
        waiting.insert(key, Arc::downgrade(&shared));
        Ok(shared)
    }
}

#[cfg(test)]
mod tests {
    use super::super::pages::StatusPage;
    use super::*;

    #[test]
    fn while_a_dump_runs_equal_jobs_join_and_others_queue_within_the_bound() {
        let reactor = Reactor::start().unwrap();
        let engine = reactor.engine();
        let job = |samples: usize| {
            let mut query =
                jemalloc_profile::internal::query::Query::from(jemalloc_profile::View::Heap);
            query.max_samples = Some(samples);
            Job::Profile {
                query: Arc::new(query),
                is_head: false,
                reader: String::new(),
            }
        };
        let _running = engine.dumps.clone().try_acquire_owned().unwrap();
        let mut queued: Vec<_> = (1..=QUEUE).map(|n| engine.join(job(n)).unwrap()).collect();
        assert!(Arc::ptr_eq(&queued[0], &engine.join(job(1)).unwrap()));
        assert!(engine.join(job(QUEUE + 1)).is_err());
        let status = engine.share(Job::StatusPage(StatusPage::Status));
        assert!(engine.runtime.block_on(status).is_ok());
        queued.pop();
        assert!(engine.join(job(QUEUE + 1)).is_ok());
    }
}
