//! An API on loopback. Its callers, the host and `wrk`, are both other processes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::extract::{Path, RawQuery};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use http::header::CONTENT_TYPE;
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;

use crate::report::{Figure, rate};
use crate::wrk;

pub const DELAY: Duration = Duration::from_millis(50);

pub struct Api {
    pub address: SocketAddr,
    /// Of `/items/ID` and `/slow/ID`.
    calls: Arc<AtomicUsize>,
    /// The bodies that were posted to `/events`.
    posted: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

/// The answer to `/items/ID`, and after [`DELAY`] to `/slow/ID`.
pub fn item(id: usize) -> String {
    format!(r#"{{"id":{id},"name":"Enamel mug"}}"#)
}

impl Api {
    /// `/pages?page=N` lists `listed`, a thousand at a time.
    pub fn start(listed: &[String]) -> Self {
        let (calls, posted) = (Arc::<AtomicUsize>::default(), Arc::<Mutex<Vec<_>>>::default());
        let json = |body: String| ([(CONTENT_TYPE, "application/json")], body);
        let items = |delay: Option<Duration>| {
            let calls = calls.clone();
            get(async move |Path(id)| {
                calls.fetch_add(1, Ordering::Relaxed);
                if let Some(delay) = delay {
                    tokio::time::sleep(delay).await;
                }
                json(item(id))
            })
        };
        let pages: Arc<[_]> = listed.chunks(1000).map(|page| page.join(",")).collect();
        let page = async move |RawQuery(query): RawQuery| {
            let number = query.map_or(1, |it| it.strip_prefix("page=").unwrap().parse().unwrap());
            json(format!(r#"{{"data":[{}]}}"#, pages.get(number - 1).map_or("", String::as_str)))
        };
        let bodies = posted.clone();
        let routes = axum::Router::new()
            .route("/items/{id}", items(None))
            .route("/slow/{id}", items(Some(DELAY)))
            .route("/pages", get(page))
            .route("/events", post(async move |body: String| bodies.lock().push(body)));

        let runtime = Runtime::new().unwrap();
        let _entered = runtime.enter();
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        // The backlog holds 500 callers that connect at once.
        let listener = socket.listen(1024).unwrap().tap_io(|it| it.set_nodelay(true).unwrap());
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { address, calls, posted, _runtime: runtime }
    }

    pub fn take_calls(&self) -> usize {
        self.calls.swap(0, Ordering::Relaxed)
    }

    pub fn take_posted(&self) -> Vec<String> {
        std::mem::take(&mut self.posted.lock())
    }

    pub fn under_wrk(&self, name: &'static str, path: &str, connections: usize) -> Figure {
        let url = format!("http://{}{path}", self.address);
        rate(name, wrk::SCALE, || wrk::load(&url, connections, None).time)
    }
}
