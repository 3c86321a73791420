//! An API on loopback that answers as a test's closure says, and records what it was sent.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use axum::body::Bytes;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{HeaderMap, Method, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: String,
}

impl Call {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn number(&self, parameter: &str) -> Option<usize> {
        self.query.get(parameter).map(|text| text.parse().unwrap())
    }
}

pub struct Server {
    address: SocketAddr,
    calls: Arc<Mutex<Vec<Call>>>,
}

impl Server {
    /// `answer` may block.
    pub fn start(answer: impl Fn(&Call) -> Response + Send + Sync + 'static) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = Self { address: listener.local_addr().unwrap(), calls: Arc::default() };
        let (answer, calls) = (Arc::new(answer), server.calls.clone());
        let respond = async move |Query(query), head: Parts, body: Bytes| {
            let (path, body) =
                (head.uri.path().to_owned(), String::from_utf8(body.into()).unwrap());
            let call = Call { method: head.method, path, query, headers: head.headers, body };
            calls.lock().push(call.clone());
            RUNTIME.spawn_blocking(move || answer(&call)).await.unwrap()
        };
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(respond)).into_future());
        server
    }

    /// `text` with `URL` filled in.
    pub fn fill(&self, text: &str) -> String {
        text.replace("URL", &format!("http://{}", self.address))
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    pub fn calls_to(&self, path: &str) -> Vec<Call> {
        self.calls().into_iter().filter(|call| call.path == path).collect()
    }
}

pub fn ok(json: Value) -> Response {
    axum::Json(json).into_response()
}

pub fn status(code: u16, body: impl Into<String>) -> Response {
    (StatusCode::from_u16(code).unwrap(), body.into()).into_response()
}
