//! A listener for programs that have none.

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ::http::{Request, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Sleep, sleep};
use tower_service::Service;

use super::Routes;
use super::error::HttpError;
use crate::error::{Error, Result};
use crate::runtime::fork::PerProcess;
use crate::runtime::socket::CloseOnFork;

/// Further connections wait in the system's backlog.
const CONNECTIONS: usize = 256;
/// For each connection and direction. It is also the limit for a request's head.
const BUFFER: usize = 32 << 10;

/// A running server. Dropping this leaves it running.
///
/// A forked child has neither the server nor its sockets, and can start one of its own.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    /// The listener's task, and a channel that disconnects once its port is free.
    task: PerProcess<Option<(AbortHandle, mpsc::Receiver<()>)>>,
}

impl Server {
    /// Where it listens. This tells the port, if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Ends all connections, and returns once the port is free. In a forked child it does nothing.
    pub fn shutdown(self) {
        if let Some((task, closed)) = self.task.lock().take() {
            task.abort();
            let _ = closed.recv_timeout(Duration::from_secs(10));
        }
    }
}

pub(super) fn start(routes: Routes, address: impl ToSocketAddrs) -> Result<Server> {
    let unusable = |source| Error::io("use the address; write it like 127.0.0.1:6060", source);
    let addresses: Vec<_> = address.to_socket_addrs().map_err(unusable)?.collect();
    let is_public = |address: &&SocketAddr| !address.ip().to_canonical().is_loopback();
    if let Some(address) = addresses.iter().find(is_public)
        && !(routes.access.has_token() || routes.public)
    {
        return Err(Error::Invalid(format!(
            "{address} is not loopback, and profiles tell much about a program; listen on \
             127.0.0.1, or use `http::Routes` with `token` or `allow_public_without_token`"
        )));
    }
    let engine = routes.engine()?;
    let _context = engine.runtime.enter();
    let mut bound = Err(unusable(io::ErrorKind::NotFound.into()));
    for &address in &addresses {
        bound = CloseOnFork::open(|| listen(address)).map_err(|source| {
            let action = format!("listen on {address} (port 0 picks a free one)");
            Error::io(action, source)
        });
        if bound.is_ok() {
            break;
        }
    }
    let listener = bound?;
    let address = listener.0.local_addr().map_err(unusable)?;
    let (open, closed) = mpsc::channel();
    // A tuple's fields are dropped in order.
    let task = engine.runtime.spawn(accept((listener, open), routes));
    let server = Server {
        address,
        task: PerProcess::new(),
    };
    *server.task.lock() = Some((task.abort_handle(), closed));
    Ok(server)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(true)?;
    // The system's buffers count against a container's memory too, and would grow to megabytes
    // for each client that does not read.
    socket.set_send_buffer_size(128 << 10)?;
    socket.bind(address)?;
    socket.listen(1024)
}

async fn accept(listener: (CloseOnFork<TcpListener>, mpsc::Sender<()>), routes: Routes) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(routes.idle)
        .max_buf_size(BUFFER);
    let (http, mut connections) = (Arc::new(http), JoinSet::new());
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= CONNECTIONS {
            connections.join_next().await;
        }
        let Ok(stream) = next_connection(&listener.0.0).await else {
            // The process is out of descriptors, or the client has gone.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.0.set_nodelay(true);
        let stream = TokioIo::new(WriteTimeout {
            stream,
            idle: routes.idle,
            stalled: None,
        });
        let (http, routes) = (http.clone(), routes.clone());
        connections.spawn(async move {
            let service = service_fn(move |request| match check(&routes, &request) {
                Ok(()) => routes.clone().call(request),
                Err(error) => super::ResponseFuture(Err(error)),
            });
            // What goes wrong with a connection concerns only its client.
            let _ = http.serve_connection(stream, service).await;
        });
    }
}

async fn next_connection(listener: &TcpListener) -> io::Result<CloseOnFork<TcpStream>> {
    poll_fn(|context| {
        let accepted = CloseOnFork::open(|| match listener.poll_accept(context) {
            Poll::Ready(accepted) => Ok(accepted?.0),
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        });
        match accepted {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Poll::Pending,
            accepted => Poll::Ready(accepted),
        }
    })
    .await
}

/// What is left to the program's own server when the routes are mounted.
fn check<B>(routes: &Routes, request: &Request<B>) -> Result<(), HttpError> {
    // hyper tests its limit only between reads, so a longer head can arrive whole.
    let headers = request.headers().iter();
    let headers = headers.map(|(name, value)| name.as_str().len() + value.len() + 4);
    let target = request.uri().path_and_query();
    if headers.sum::<usize>() + target.map_or(0, |target| target.as_str().len()) > BUFFER {
        return Err(HttpError::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            "a request's head may be at most 32 KiB; POST a long list of addresses",
        ));
    }
    routes.access.check_host(request.headers())
}

/// A stream whose writes fail once the client has taken nothing for `idle`.
struct WriteTimeout {
    stream: CloseOnFork<TcpStream>,
    idle: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for WriteTimeout {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.0).poll_read(context, buffer)
    }
}

/// It has no vectored writes: those raise SIGPIPE, which not every program ignores.
impl AsyncWrite for WriteTimeout {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut *self.stream.0).poll_write(context, bytes);
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        let idle = self.idle;
        let stalled = self.stalled.get_or_insert_with(|| Box::pin(sleep(idle)));
        ready!(stalled.as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.stream.0).poll_shutdown(context)
    }
}
