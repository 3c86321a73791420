//! Outbound `wasi:http`, to the hosts that `allow.http` lists.

use std::error::Error as _;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use reqwest::{Client, Method, Url};
use tokio::time::timeout;
use wasmtime_wasi_http::{Error, RequestOptions, Result, WasiBody, WasiHttpHooks};

use super::bindings::log::Level;
use super::log::Log;
use crate::config::{Allow, PluginSpec};
use crate::net::http_client;

type Pending<T> = Box<dyn Future<Output = Result<T>> + Send>;

pub struct Outbound {
    /// `None` for an instance that is granted no host.
    pub client: Option<Client>,
    pub spec: Arc<PluginSpec>,
    pub log: Arc<Mutex<Log>>,
}

impl Outbound {
    fn admit(&self, request: http::Request<WasiBody>) -> Result<(Client, reqwest::Request)> {
        let request = request.map(|body| match body.is_end_stream() {
            true => reqwest::Body::default(),
            false => read_to_its_end(body),
        });
        let request =
            reqwest::Request::try_from(request).map_err(|_| Error::HttpRequestUriInvalid)?;
        Ok((self.client_for(&request).map_err(|_| Error::HttpRequestDenied)?, request))
    }

    /// The client, or why the request is denied. What is checked is the very URL that it dials.
    pub fn client_for(&self, request: &reqwest::Request) -> std::result::Result<Client, String> {
        let url = request.url();
        let reason = match &self.client {
            None => "builders and predicates are granted no I/O".to_owned(),
            Some(_) if self.spec.allow.http == [Allow::NO_HOST] => {
                "a test sends nothing".to_owned()
            }
            Some(_) if request.method() == Method::CONNECT => "it asks for a tunnel".to_owned(),
            Some(client) if is_listed(url, &self.spec.allow.http) => return Ok(client.clone()),
            Some(_) => {
                let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                let host = url.host_str().unwrap_or_default();
                format!("to grant it, add \"{host}{port}\" to `allow.http`")
            }
        };
        self.log.lock().line(Level::Warn, None, &format!("a request was denied: {reason}"));
        Err(reason)
    }

    /// Short of the call's limit, so that the guest hears of a silent server and can answer.
    pub fn timeout(&self) -> Duration {
        self.spec.limits.time / 5 * 4
    }
}

/// Takes all that the guest writes, also once the request has failed. StarlingMonkey aborts if the
/// stream closes under it, and would never see the request's own error.
fn read_to_its_end(body: WasiBody) -> reqwest::Body {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    tokio::spawn(async move {
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let _ = sender.send(chunk).await;
        }
    });
    reqwest::Body::wrap_stream(stream::poll_fn(move |context| receiver.poll_recv(context)))
}

impl WasiHttpHooks for Outbound {
    /// A redirect goes back to the guest, whose next request is checked like any other.
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(http::Response<WasiBody>, Pending<()>)> {
        let admitted = self.admit(request);
        let options = options.unwrap_or_default();
        let timeout = self.timeout();
        let first_byte = options.first_byte_timeout.map_or(timeout, |wait| {
            wait.saturating_add(options.connect_timeout.unwrap_or_default())
        });
        let between_bytes = options.between_bytes_timeout.unwrap_or(timeout);
        Box::new(async move {
            let (client, request) = admitted?;
            let response = within(first_byte, client.execute(request)).await?;
            let response = http::Response::from(response).map(|body| timed(body, between_bytes));
            Ok((response, Box::new(async { Ok(()) }) as Pending<()>))
        })
    }
}

/// An entry without a port stands for the usual port of the request's scheme.
fn is_listed(url: &Url, hosts: &[String]) -> bool {
    let mut listed =
        hosts.iter().filter_map(|h| Url::parse(&format!("{}://{h}", url.scheme())).ok());
    listed.any(|listed| listed.origin() == url.origin())
}

fn timed(body: reqwest::Body, between_bytes: Duration) -> WasiBody {
    let frames = stream::try_unfold(body, move |mut body| async move {
        let next = async { body.frame().await.transpose() };
        let frame: Option<Frame<_>> = within(between_bytes, next).await?;
        Ok(frame.map(|frame| (frame, body)))
    });
    StreamBody::new(frames).boxed_unsync()
}

async fn within<T>(wait: Duration, step: impl Future<Output = reqwest::Result<T>>) -> Result<T> {
    timeout(wait, step).await.map_err(|_| Error::ConnectionReadTimeout)?.map_err(classify)
}

fn classify(error: reqwest::Error) -> Error {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    match causes.find_map(|cause| cause.downcast_ref()).map(io::Error::kind) {
        Some(io::ErrorKind::ConnectionRefused) => Error::ConnectionRefused,
        Some(io::ErrorKind::ConnectionReset | io::ErrorKind::BrokenPipe) => {
            Error::ConnectionTerminated
        }
        _ if error.is_timeout() => Error::ConnectionTimeout,
        _ => Error::InternalError(Some(http_client::describe(error))),
    }
}
