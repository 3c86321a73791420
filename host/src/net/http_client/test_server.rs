//! A server on loopback that records each request, and answers as the request's query says.
//!
//! | Parameter | Does |
//! |---|---|
//! | `status` | sets the status, which is otherwise 200 |
//! | `location`, `retry-after` | sets that header |
//! | `reply=silent`, `reply=stalled`, `reply=endless` | sends no head, half a body, or a body without end |
//! | `reply=mirror` | sends the request's URL and headers |
//!
//! The body is otherwise the request's own.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, Query, State};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use http::request::Parts;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Runtime;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone)]
pub struct Received {
    pub head: Parts,
    pub body: Bytes,
    pub peer: SocketAddr,
}

type Record = Arc<Mutex<Vec<Received>>>;

pub struct Server {
    pub address: SocketAddr,
    record: Record,
}

impl Server {
    pub fn start() -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), record: Record::default() };
        let app = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        let app = app.with_state(server.record.clone());
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        RUNTIME.spawn(axum::serve(listener, app).into_future());
        server
    }

    pub fn url(&self, query: &str) -> String {
        format!("http://{}/path?{query}", self.address)
    }

    pub fn received(&self) -> Vec<Received> {
        self.record.lock().clone()
    }
}

/// An address that refuses connections for as long as the socket is kept.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

async fn answer(
    State(record): State<Record>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    Query(query): Query<HashMap<String, String>>,
    head: Parts,
    body: Bytes,
) -> Response {
    record.lock().push(Received { head: head.clone(), body: body.clone(), peer });
    let mut response = Response::builder().status(query.get("status").map_or("200", |s| s));
    for name in ["location", "retry-after"] {
        if let Some(value) = query.get(name) {
            response = response.header(name, value);
        }
    }
    let chunks = stream::repeat(Ok::<_, Infallible>(body.clone()));
    let body = match query.get("reply").map(String::as_str) {
        Some("silent") => std::future::pending().await,
        Some("stalled") => Body::from_stream(chunks.take(1).chain(stream::pending())),
        Some("endless") => Body::from_stream(chunks),
        Some("mirror") => format!("{} {:?}", head.uri, head.headers).into(),
        _ => body.into(),
    };
    response.body(body).unwrap()
}
