//! A listener for programs that have none.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Sleep, sleep};
use tower_service::Service;

use super::Routes;
use crate::{Error, Result};

/// Further connections wait in the system's backlog.
const CONNECTIONS: usize = 256;
/// For each connection and direction. It is also the limit for a request's head.
const BUFFER: usize = 32 << 10;

/// A running server. Dropping this leaves it running.
#[derive(Debug)]
pub struct Server {
    address: SocketAddr,
    process: u32,
    task: AbortHandle,
    /// Disconnects when the listener is closed.
    closed: std::sync::Mutex<mpsc::Receiver<()>>,
}

impl Server {
    /// Where it listens. This tells the port, if 0 was asked for.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Ends all connections, and returns once the port is free. In a forked child it does nothing.
    pub fn shutdown(self) {
        if self.process != std::process::id() {
            // A forked child has none of the server's threads, and they may have held its locks.
            return std::mem::forget(self);
        }
        self.task.abort();
        let _ = super::lock(&self.closed).recv_timeout(Duration::from_secs(10));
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
        bound = listen(address).map_err(|source| {
            let action = format!("listen on {address} (port 0 picks a free one)");
            Error::io(action, source)
        });
        if bound.is_ok() {
            break;
        }
    }
    let (address, listener) = bound?;
    let (open, closed) = mpsc::channel();
    // A tuple's fields are dropped in order.
    let task = engine.runtime.spawn(accept((listener, open), routes));
    Ok(Server {
        address,
        process: std::process::id(),
        task: task.abort_handle(),
        closed: closed.into(),
    })
}

fn listen(address: SocketAddr) -> io::Result<(SocketAddr, TcpListener)> {
    let socket = match address {
        SocketAddr::V4(_) => TcpSocket::new_v4(),
        SocketAddr::V6(_) => TcpSocket::new_v6(),
    }?;
    socket.set_reuseaddr(cfg!(unix))?;
    // The system's buffers count against a container's memory too, and would grow to megabytes
    // for each client that does not read.
    socket.set_send_buffer_size(128 << 10)?;
    socket.bind(address)?;
    Ok((socket.local_addr()?, socket.listen(1024)?))
}

async fn accept(listener: (TcpListener, mpsc::Sender<()>), routes: Routes) {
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
        let Ok((stream, _)) = listener.0.accept().await else {
            // The process is out of descriptors, or the client has gone.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let stream = TokioIo::new(Impatient {
            stream,
            idle: routes.idle,
            stalled: None,
        });
        let (http, routes) = (http.clone(), routes.clone());
        connections.spawn(async move {
            let service = service_fn(move |request| routes.clone().call(request));
            // What goes wrong with a connection concerns only its client.
            let _ = http.serve_connection(stream, service).await;
        });
    }
}

/// A stream whose writes fail once the client has taken nothing for `idle`.
struct Impatient {
    stream: TcpStream,
    idle: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Impatient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

/// It has no vectored writes: those raise SIGPIPE, which not every program ignores.
impl AsyncWrite for Impatient {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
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
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
