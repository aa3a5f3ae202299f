//! Profiles over HTTP, at the routes that `go tool pprof`, jeprof, Parca and Alloy expect.
//!
//! [`serve`] needs no runtime. [`Routes`] has the options, and is a tower service:
//!
//! ```
//! let server = jemalloc_prof::serve("127.0.0.1:0")?;
//! println!("http://{}/debug/pprof/", server.local_addr());
//! # Ok::<(), jemalloc_prof::Error>(())
//! ```
//!
//! ```text
//! let app = axum::Router::new().nest_service("/debug", jemalloc_prof::http::Routes::new());
//! ```
//!
//! Either way the work is done on the routes' own threads, which are not sampled. The page at
//! `/debug/pprof/` is the viewer, and lists every route.

mod access;
mod body;
mod engine;
mod error;
mod job;
mod marks;
mod pages;
mod params;
mod route;
mod server;
mod symbol;

use std::convert::Infallible;
use std::fmt;
use std::net::ToSocketAddrs;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ::http::{Request, Response};

use crate::error::Result;
use crate::ffi::control::Unsampled;
use crate::runtime::fork::PerProcess;
use access::Access;
pub use body::Body;
use engine::{Engine, Reactor, Task};
use error::HttpError;
#[doc(hidden)]
pub use job::answer;
pub use server::Server;

/// Serves the default [`Routes`] at a loopback address, on threads of its own.
///
/// For any other address, see [`Routes::serve`].
pub fn serve(address: impl ToSocketAddrs) -> Result<Server> {
    let _own = Unsampled::enter();
    Routes::new().serve(address)
}

/// The routes with their options: a tower service, which can also [serve](Self::serve) itself.
///
/// It answers paths that end in `/pprof/ROUTE`, so it can be mounted at `/debug` or under any
/// prefix. Clones share their threads, their queue and its limits. The threads start with the
/// first request, and end with the last clone. A forked child starts its own.
#[derive(Clone)]
#[must_use = "it does nothing until it is served or mounted"]
pub struct Routes {
    access: Access,
    public: bool,
    idle: Duration,
    reactor: Arc<PerProcess<Option<Reactor>>>,
}

impl Routes {
    /// Read-only routes that ask for no token.
    pub fn new() -> Self {
        let _own = Unsampled::enter();
        Self {
            access: Access::default(),
            public: false,
            idle: Duration::from_secs(20),
            reactor: Arc::default(),
        }
    }

    /// Requires `Authorization: Bearer TOKEN`. For browsers, the token also works as the password
    /// of any user. White space around it is ignored.
    pub fn token(mut self, token: &str) -> Result<Self> {
        let _own = Unsampled::enter();
        self.access.set_token(token)?;
        Ok(self)
    }

    /// Permits on the POST routes `pause`, `resume`, `reset`, `rate` and `reset_peak`.
    pub fn allow_control(mut self) -> Self {
        self.access.control = true;
        self
    }

    /// Lets [`serve`](Self::serve) listen beyond loopback with no token. Whoever can connect can
    /// then read the command line, function names, labels and code addresses.
    pub fn allow_public_without_token(mut self) -> Self {
        self.public = true;
        self
    }

    /// Lets browsers reach [`serve`](Self::serve) by this name when there is no token. Without it
    /// they may use only an IP address, `localhost` or this machine's name, so that no web page can
    /// read profiles by DNS rebinding.
    pub fn allow_host(mut self, name: &str) -> Self {
        let _own = Unsampled::enter();
        self.access.hosts.push(access::host_name(name));
        self
    }

    /// How long a client may take to send a request, or leave an answer unread: 20 s by default,
    /// and kept between 100 ms and an hour. When mounted, it covers only the request's body.
    pub fn idle_timeout(mut self, idle: Duration) -> Self {
        self.idle = idle.clamp(Duration::from_millis(100), Duration::from_secs(3600));
        self
    }

    /// Listens at `address`, on threads of its own. Anything but loopback needs a
    /// [token](Self::token) or the [opt-out](Self::allow_public_without_token).
    pub fn serve(self, address: impl ToSocketAddrs) -> Result<Server> {
        let _own = Unsampled::enter();
        server::start(self, address)
    }

    fn engine(&self) -> Result<Arc<Engine>> {
        let mut reactor = self.reactor.lock();
        Ok(match &*reactor {
            Some(reactor) => reactor.engine(),
            None => reactor.insert(Reactor::start()?).engine(),
        })
    }
}

impl Default for Routes {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Routes")
            .field("token", &self.access.has_token())
            .field("control", &self.access.control)
            .finish_non_exhaustive()
    }
}

impl<B> tower_service::Service<Request<B>> for Routes
where
    B: http_body::Body + Send + 'static,
    B::Error: fmt::Display,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> ResponseFuture {
        let _own = Unsampled::enter();
        ResponseFuture(match self.engine() {
            Ok(engine) => Ok(engine.spawn(route::answer(self.clone(), engine.clone(), request))),
            Err(error) => Err(error.into()),
        })
    }
}

/// The answer of [`Routes`] to a request. It works on any executor. Dropping it cancels whatever
/// work no other request is waiting for.
#[must_use = "dropping it cancels the request"]
pub struct ResponseFuture(Result<Task<Response<Body>>, HttpError>);

impl Future for ResponseFuture {
    type Output = Result<Response<Body>, Infallible>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let _own = Unsampled::enter();
        let outcome = match &mut self.0 {
            Ok(task) => ready!(Pin::new(task).poll(context)),
            Err(error) => Err(error.clone()),
        };
        Poll::Ready(Ok(outcome.unwrap_or_else(HttpError::into_response)))
    }
}

impl fmt::Debug for ResponseFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
