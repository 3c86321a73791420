//! A server on loopback that answers as a test's closure says, and records what it was sent.

use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Endpoint {
    address: SocketAddr,
    /// Holds the port, and refuses connections, until `serve`.
    closed: Option<TcpSocket>,
    headers: HeaderMap,
    /// The `Idempotency-Key` and the body of each.
    requests: Arc<Mutex<Vec<(String, String)>>>,
}

impl Endpoint {
    pub fn closed() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        Self {
            address: socket.local_addr().unwrap(),
            closed: Some(socket),
            headers: HeaderMap::new(),
            requests: Arc::default(),
        }
    }

    /// Has every answer carry this `Retry-After`.
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.headers.insert(http::header::RETRY_AFTER, seconds.into());
        self
    }

    /// `answer` gets a request's body, and how many requests have had that body, this one included.
    /// It gives a status and a body, and may block.
    pub fn serve(
        mut self,
        answer: impl Fn(&str, usize) -> (u16, String) + Send + Sync + 'static,
    ) -> Self {
        let (answer, requests, own) =
            (Arc::new(answer), self.requests.clone(), self.headers.clone());
        let respond = async move |headers: HeaderMap, body: String| {
            let id = headers.get("idempotency-key").map_or("", |id| id.to_str().unwrap());
            requests.lock().push((id.to_owned(), body.clone()));
            let times = requests.lock().iter().filter(|it| it.1 == body).count();
            let (status, body) =
                RUNTIME.spawn_blocking(move || answer(&body, times)).await.unwrap();
            (StatusCode::from_u16(status).unwrap(), own, body)
        };
        let _context = RUNTIME.enter();
        let listener = self.closed.take().unwrap().listen(128).unwrap();
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(respond)).into_future());
        self
    }

    /// One that answers with this status, and the request's own body.
    pub fn with_status(status: impl Fn(&str, usize) -> u16 + Send + Sync + 'static) -> Self {
        Self::closed().serve(move |body, times| (status(body, times), body.to_owned()))
    }

    /// `text` with `ADDRESS` and `URL` filled in.
    pub fn fill(&self, text: &str) -> String {
        text.replace("URL", "http://ADDRESS/").replace("ADDRESS", &self.address.to_string())
    }

    /// The body of each request so far.
    pub fn bodies(&self) -> Vec<String> {
        self.requests.lock().iter().map(|(_, body)| body.clone()).collect()
    }

    /// The same, each after its `Idempotency-Key`.
    pub fn deliveries(&self) -> Vec<(String, String)> {
        self.requests.lock().clone()
    }
}
