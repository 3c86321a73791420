//! Serves the routes on the socket and on TCP.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::IntoResponse;
use axum::serve::Listener;
use futures_util::FutureExt;
use futures_util::future::{self, Either};
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

use super::access::Role;
use super::token::Guard;
use super::{dashboard, router, socket};
use crate::net::tls::Acceptor;
use crate::{Client, Error};

/// How long a connection may take over the head of its next request.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 128 << 10;
/// How long the last replies have, once the host has stopped.
const FAREWELL: Duration = Duration::from_secs(2);
/// How long callers are still let in then, and how long each has for its first request. They are
/// told that the host has stopped, where a broken connection would leave them in doubt.
const LAST_CALL: Duration = Duration::from_millis(10);
const LAST_REQUEST: Duration = Duration::from_secs(1);
/// The paths that need no token, beside those of the dashboard's files.
const PUBLIC: [&str; 1] = ["/healthz"];

/// The API of one host. It serves until that host stops, whether or not this is kept.
pub struct Server {
    address: Option<SocketAddr>,
    tasks: Vec<JoinHandle<()>>,
}

impl Server {
    /// Where it listens on TCP, which tells the port if the config says 0.
    pub fn address(&self) -> Option<SocketAddr> {
        self.address
    }

    /// Waits until the host has stopped and the last replies have gone out.
    pub async fn closed(self) {
        future::join_all(self.tasks).await;
    }
}

/// Serves a host's API on the current tokio runtime: on `host.sock` in its data folder, if it has
/// one, and on TCP if its config has `listen`.
pub async fn serve(host: &Client) -> Result<Server, Error> {
    let (graph, router) = (host.handle().graph(), router(host));
    let mut server = Server { address: None, tasks: Vec::new() };
    let site = Site { host: host.clone(), router, guard: None };
    if let Some(address) = graph.listen {
        let unbound = |error| {
            Error::failed(format!(
                "cannot listen on {address}: {error}; set `listen` to another address"
            ))
        };
        let listener = TcpListener::bind(address).await.map_err(unbound)?;
        let address = *server.address.insert(listener.local_addr().map_err(unbound)?);
        let site = Site { guard: Some(Arc::new(Guard::new(host)?)), ..site.clone() };
        let tls = graph.tls.as_ref().map(Acceptor::new).transpose();
        let tls = tls.map_err(|error| Error::invalid(format!("the API {error}")))?.map(Arc::new);
        let scheme = if tls.is_some() { "https" } else { "http" };
        let serve = move |site: Site, stream| site.serve_tcp(stream, tls.clone());
        server.tasks.push(tokio::spawn(site.accept(listener, serve, ())));
        tracing::info!("the API listens on {scheme}://{address}");
    }
    if let Some(folder) = &graph.data {
        match socket::bind(folder) {
            Ok((listener, entry)) => {
                server.tasks.push(tokio::spawn(site.accept(listener, Site::serve_socket, entry)));
            }
            // Some file systems have no sockets, and the host's own work needs none.
            Err(error) => tracing::warn!(
                "commands can reach this host only by `--url`: cannot make a socket in {}: {error}",
                folder.display()
            ),
        }
    }
    Ok(server)
}

#[derive(Clone)]
struct Site {
    host: Client,
    router: Router,
    guard: Option<Arc<Guard>>,
}

impl Site {
    /// Has `serve` take each connection. `entry` is dropped as soon as the host ends.
    async fn accept<L: Listener, Served: Future<Output = ()> + Send + 'static>(
        self,
        mut listener: L,
        serve: impl Fn(Self, L::Io) -> Served,
        entry: impl Send,
    ) {
        // Callers must leave the host enough descriptors for its own files.
        let most =
            getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize / 3);
        let mut closed = pin!(async {
            self.host.handle().ended().await;
            drop(entry);
            tokio::time::sleep(LAST_CALL).await;
        });
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                (stream, _) = listener.accept(), if connections.len() < most => {
                    connections.spawn(serve(self.clone(), stream));
                }
                Some(_) = connections.join_next() => {}
                () = &mut closed => break,
            }
        }
        while let Some((stream, _)) = listener.accept().now_or_never() {
            connections.spawn(serve(self.clone(), stream));
        }
        drop(listener);
        let last_replies = async { while connections.join_next().await.is_some() {} };
        _ = tokio::time::timeout(FAREWELL, last_replies).await;
    }

    async fn serve_socket(self, stream: UnixStream) {
        if socket::is_owner(&stream) {
            self.converse(stream).await;
        }
    }

    async fn serve_tcp(self, stream: TcpStream, tls: Option<Arc<Acceptor>>) {
        _ = stream.set_nodelay(true);
        // Keep-alive probes end the stream of a listener whose machine has gone.
        _ = rustix::net::sockopt::set_socket_keepalive(&stream, true);
        let Some(tls) = tls else { return self.converse(stream).await };
        if let Some(stream) = tls.accept(stream).await {
            self.converse(stream).await;
        }
    }

    async fn converse(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let Self { host, router, guard } = self;
        let router = TowerToHyperService::new(router);
        let asked = Notify::new();
        let service = service_fn(|mut request: Request<Incoming>| {
            asked.notify_one();
            let path = request.uri().path();
            let role = match &guard {
                None => Ok(Role::Owner),
                Some(_) if PUBLIC.contains(&path) || dashboard::has(path) => Ok(Role::Nobody),
                Some(guard) => guard.check(request.headers()),
            };
            match role {
                Ok(role) => {
                    request.extensions_mut().insert(role);
                    Either::Left(router.call(request))
                }
                Err(refusal) => Either::Right(future::ok(refusal.into_response())),
            }
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_header_size(MAX_HEAD_BYTES)
            // Streams rely on a chunk being kept, and not copied, until it is written.
            .writev(true)
            .serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        let is_over = async {
            host.handle().ended().await;
            _ = tokio::time::timeout(LAST_REQUEST, asked.notified()).await;
        };
        tokio::select! {
            _ = connection.as_mut() => return,
            () = is_over => connection.as_mut().graceful_shutdown(),
        }
        _ = connection.await;
    }
}
