//! Outbound HTTP, to the hosts that the config's `allow.http` grants. Needs the `http` feature.
//!
//! A plugin that calls these imports `wasi:http`, and is refused at load without such a grant. They
//! work only inside the host, not in a native test.
//!
//! ```no_run
//! use millrace_guest::{Error, Message, Output, Result, http};
//!
//! fn post(message: &Message, _: &mut Output) -> Result {
//!     let request = http::Request::post("https://erp.example.com/invoices")
//!         .header("idempotency-key", message.id().to_string())
//!         .body(message.bytes())?;
//!     match http::send(request)?.status() {
//!         status if status.is_success() => Ok(()),
//!         status => Err(Error::retry(status)),
//!     }
//! }
//! ```

use std::io::Read;

pub use ::http::{Method, Request, Response, StatusCode};
use wasip2::http::outgoing_handler;
use wasip2::http::types::{
    self as wasi, ErrorCode, Fields, IncomingResponse, OutgoingBody, OutgoingRequest, Scheme,
};

use crate::{Error, Result, ResultExt};

/// The most that WASI takes in one blocking write.
const WRITE_BYTES: usize = 4096;

/// Gets a URL. See [`send`].
pub fn get(url: &str) -> Result<Response<Vec<u8>>> {
    send(
        Request::get(url)
            .body([])
            .map_err(|error| Error::failed(format_args!("bad URL: {error}")))?,
    )
}

/// Sends a request and reads the whole response, whatever its status.
///
/// A bad or ungranted request is an error of kind `Failed`; any other is of kind `Retry`.
pub fn send(request: Request<impl AsRef<[u8]>>) -> Result<Response<Vec<u8>>> {
    let outgoing = head(&request).map_err(Error::failed)?;
    let body = outgoing.body().expect("a new request has a body");
    let pending = outgoing_handler::handle(outgoing, None).map_err(transport_error)?;
    // If the body cannot be sent, the response tells why better than the stream does.
    let sent = write_body(body, request.body().as_ref());
    pending.subscribe().block();
    let response =
        pending.get().and_then(Result::ok).expect("the response is ready, and taken once");
    let response = read_response(&response.map_err(transport_error)?).or_retry()?;
    if response.status().is_success() {
        sent.context("cannot send the body").or_retry()?;
    }
    Ok(response)
}

fn head(request: &Request<impl AsRef<[u8]>>) -> Result<OutgoingRequest> {
    let headers = Fields::new();
    for (name, value) in request.headers() {
        headers
            .append(name.as_str(), value.as_bytes())
            .context(format_args!("bad header `{name}`"))?;
    }
    let length = request.body().as_ref().len();
    if length > 0 || !request.method().is_safe() {
        headers.set("content-length", &[length.to_string().into_bytes()])?;
    }
    let uri = request.uri();
    let scheme = match uri.scheme_str() {
        Some("http") => Scheme::Http,
        Some("https") => Scheme::Https,
        _ => return Err("the URL must begin with http:// or https://".into()),
    };
    let outgoing = OutgoingRequest::new(headers);
    outgoing
        .set_method(&wasi::Method::Other(request.method().to_string()))
        .and(outgoing.set_scheme(Some(&scheme)))
        .and(outgoing.set_authority(uri.authority().map(|it| it.as_str())))
        .and(outgoing.set_path_with_query(uri.path_and_query().map(|it| it.as_str())))
        .map_err(|()| "the host does not accept the request's method or URL")?;
    Ok(outgoing)
}

fn write_body(body: OutgoingBody, bytes: &[u8]) -> Result {
    let stream = body.write().expect("a new body has a stream");
    bytes.chunks(WRITE_BYTES).try_for_each(|chunk| stream.blocking_write_and_flush(chunk))?;
    drop(stream);
    Ok(OutgoingBody::finish(body, None)?)
}

fn read_response(incoming: &IncomingResponse) -> Result<Response<Vec<u8>>> {
    let mut response = Response::builder().status(incoming.status());
    for (name, value) in incoming.headers().entries() {
        response = response.header(name, value);
    }
    let body = incoming.consume().expect("the body is taken once");
    let mut bytes = Vec::new();
    body.stream()
        .expect("the stream is taken once")
        .read_to_end(&mut bytes)
        .context("cannot read the response")?;
    Ok(response.body(bytes)?)
}

fn transport_error(code: ErrorCode) -> Error {
    match code {
        ErrorCode::HttpRequestDenied => {
            Error::failed("the request was denied; add its host to `allow.http`")
        }
        code => Error::retry(format_args!("no response: {code}")),
    }
}
