//! The `http` interface of wit/http.wit: a whole request and its response in one call.

use std::time::Duration;

use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Client, Method, Url};
use wasmtime::component::{ComponentType, Lift, Linker, Lower};

use super::bindings::types::{Fault, FaultKind};
use super::http::Outbound;
use super::sandbox::Sandbox;
use crate::message::MAX_MESSAGE_BYTES;
use crate::net::http_client;

#[derive(ComponentType, Lift)]
#[component(record)]
struct Request {
    method: String,
    url: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
    #[component(name = "timeout-ms")]
    timeout_ms: Option<u32>,
}

#[derive(ComponentType, Lower)]
#[component(record)]
struct Response {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

pub fn link(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    let mut http = linker.instance("millrace:plugin/http@1.0.0")?;
    http.func_wrap_async("send", |store, (request,): (Request,)| {
        let admitted = admit(&store.data().outbound, request).map_err(failed);
        Box::new(async move {
            Ok((match admitted {
                Ok((client, request)) => exchange(&client, request).await,
                Err(fault) => Err(fault),
            },))
        })
    })
}

fn failed(error: String) -> Fault {
    Fault { kind: FaultKind::Failed, delay_ms: None, error }
}

/// No error shows the URL or a header's value, as they may hold a secret.
fn admit(outbound: &Outbound, given: Request) -> Result<(Client, reqwest::Request), String> {
    let method = Method::from_bytes(given.method.as_bytes())
        .map_err(|_| format!("{:?} is not an HTTP method", given.method))?;
    let url = Url::parse(&given.url).map_err(|error| format!("the URL is not valid: {error}"))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("the URL must begin with `https://` or `http://`".into());
    }
    let mut request = reqwest::Request::new(method, url);
    for (name, value) in given.headers {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
        let (header, value) = header.ok_or_else(|| format!("the header {name:?} is not valid"))?;
        if wasmtime_wasi_http::DEFAULT_FORBIDDEN_HEADERS.contains(&header) {
            return Err(format!("the header {name:?} is the host's to set"));
        }
        // The client sets the length, so that it is never at odds with the body.
        if header != reqwest::header::CONTENT_LENGTH {
            request.headers_mut().append(header, value);
        }
    }
    if matches!(*request.method(), Method::POST | Method::PUT | Method::PATCH) {
        // Some servers demand it even of an empty body.
        request.headers_mut().insert(reqwest::header::CONTENT_LENGTH, given.body.len().into());
    }
    let wished = given.timeout_ms.map(|millis| Duration::from_millis(millis.into()));
    *request.timeout_mut() = Some(wished.unwrap_or(outbound.timeout()));
    *request.body_mut() = Some(given.body.into());
    let client =
        outbound.client_for(&request).map_err(|why| format!("the request was denied: {why}"))?;
    Ok((client, request))
}

async fn exchange(client: &Client, request: reqwest::Request) -> Result<Response, Fault> {
    let mut response = client.execute(request).await.map_err(broken)?;
    let headers = response.headers().iter().map(|(name, value)| {
        (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    let (status, headers, mut body) = (response.status().as_u16(), headers.collect(), Vec::new());
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MAX_MESSAGE_BYTES {
            return Err(failed(format!("the response is over {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Response { status, headers, body })
}

fn broken(error: reqwest::Error) -> Fault {
    let kind = if error.is_connect() { FaultKind::Unavailable } else { FaultKind::Retry };
    Fault { kind, delay_ms: None, error: http_client::describe(error) }
}
