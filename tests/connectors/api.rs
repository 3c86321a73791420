//! A server on loopback for sinks to deliver to.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, Method, StatusCode};
use serde_json::Value;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

#[derive(Clone, Debug)]
pub struct Delivery {
    pub method: Method,
    pub headers: HeaderMap,
    pub value: Value,
    pub status: u16,
    pub at: Instant,
}

/// It refuses connections until `serve`.
pub struct Api {
    pub address: SocketAddr,
    socket: Option<TcpSocket>,
    deliveries: Arc<Mutex<Vec<Delivery>>>,
    runtime: Option<Runtime>,
}

impl Api {
    pub fn down() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        Self { address, socket: Some(socket), deliveries: Arc::default(), runtime: None }
    }

    pub fn up(answer: impl FnMut(&Value) -> u16 + Send + 'static) -> Self {
        let mut api = Self::down();
        api.serve(answer);
        api
    }

    /// `answer` gives each value its status. Requests take a few milliseconds, and so overtake.
    pub fn serve(&mut self, answer: impl FnMut(&Value) -> u16 + Send + 'static) {
        let (answer, deliveries) = (Arc::new(Mutex::new(answer)), self.deliveries.clone());
        let handler = move |method, headers, body: String| async move {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..8))).await;
            let value = serde_json::from_str(&body).unwrap_or_default();
            let status = answer.lock().unwrap()(&value);
            let delivery = Delivery { method, headers, value, status, at: Instant::now() };
            deliveries.lock().unwrap().push(delivery);
            (StatusCode::from_u16(status).unwrap(), format!("the API says {status}"))
        };
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let listener = {
            let _context = runtime.enter();
            self.socket.take().unwrap().listen(128).unwrap()
        };
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        self.runtime = Some(runtime);
    }

    pub fn deliveries(&self) -> Vec<Delivery> {
        self.deliveries.lock().unwrap().clone()
    }

    /// The values that it took, once for each `Idempotency-Key`.
    pub fn taken(&self) -> Vec<Value> {
        let mut seen = HashSet::new();
        let taken = self.deliveries().into_iter().filter(|it| it.status == 200);
        let first = taken.filter(|it| seen.insert(it.headers["idempotency-key"].clone()));
        first.map(|it| it.value).collect()
    }

    #[track_caller]
    pub fn await_taken(&self, count: usize) -> Vec<Value> {
        crate::support::eventually("deliveries", || {
            Some(self.taken()).filter(|it| it.len() >= count)
        })
    }
}

impl Drop for Api {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
