//! What a sender is told.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, Method, StatusCode, header};

use super::{Receipt, Rejection};
use crate::connector::http::source::{Head, Scheme, is_form};
use crate::connector::{HttpSourceSpec, Refusal, content_type};
use crate::engine::conveyor::Product;
use crate::message::field::{self, FieldPath};
use crate::message::{Message, TIMED_OUT_PROPERTY};

const STATUS_PROPERTY: &str = "http.status";
const TYPE_PROPERTY: &str = "http.content-type";
const TIMED_OUT_HEADER: &str = "millrace-timed-out";

/// Says that a request is stored, in a form that its sender takes.
pub fn stored(spec: &HttpSourceSpec, is_form: bool, receipt: Receipt) -> Response {
    match spec.guard.scheme() {
        // Twilio reads an answer as instructions, and reports JSON as an error.
        Some(Scheme::Twilio) => {
            ([(header::CONTENT_TYPE, "text/xml")], "<Response/>").into_response()
        }
        // Slack needs a 200 for a command or a click, and shows any body to its user.
        Some(Scheme::Slack) if is_form => StatusCode::OK.into_response(),
        _ => (StatusCode::ACCEPTED, Json(receipt)).into_response(),
    }
}

/// The answer to a sender of Standard Webhooks that only tries the endpoint. It need not sign.
pub fn standard_handshake(spec: &HttpSourceSpec, head: &Head) -> Option<Response> {
    let signature = spec.guard.signature()?;
    let answer = signature.answer_challenge(head.headers.get("webhook-challenge")?.as_bytes())?;
    Some((StatusCode::NO_CONTENT, [("webhook-challenge-response", answer)]).into_response())
}

/// The answer to a signed request with which Slack only tries the endpoint.
pub fn slack_handshake(spec: &HttpSourceSpec, head: &Head, body: &[u8]) -> Option<Response> {
    spec.guard.scheme().filter(|scheme| **scheme == Scheme::Slack)?;
    if is_form(head.headers, body) {
        let is_check = body.split(|byte| *byte == b'&').any(|field| field == b"ssl_check=1");
        return is_check.then(|| StatusCode::OK.into_response());
    }
    let fields = ["type", "challenge"].map(FieldPath::new);
    let [kind, challenge] = field::extract(body, fields.each_ref().map(Some)).ok()?;
    (kind? == "url_verification").then_some(challenge?.into_owned().into_response())
}

pub fn product(Product { value, timed_out, .. }: Product) -> Response {
    let timed_out = timed_out.map(|limit| [(TIMED_OUT_HEADER, limit.as_str())]);
    (timed_out, [(header::CONTENT_TYPE, content_type(&value))], value).into_response()
}

/// The answer that a flow has made. An error says what is wrong with it, for the log.
pub fn output(Message { value, properties, .. }: Message<'_>) -> Result<Response, String> {
    let status = properties.get(STATUS_PROPERTY).unwrap_or("200").parse::<StatusCode>();
    let status = status.ok().filter(|status| (200..600).contains(&status.as_u16()));
    let status = status.ok_or(format!("`{STATUS_PROPERTY}` must be from 200 to 599"))?;
    let media = properties.get(TYPE_PROPERTY).unwrap_or_else(|| content_type(value));
    let media = HeaderValue::from_str(media)
        .map_err(|_| format!("`{TYPE_PROPERTY}` must have no control character"))?;
    let timed_out = properties.get(TIMED_OUT_PROPERTY).map(|limit| [(TIMED_OUT_HEADER, limit)]);
    Ok((status, timed_out, [(header::CONTENT_TYPE, media)], value.to_vec()).into_response())
}

/// `spec` is that of the source that the request was for, if there is one.
pub fn refusal(Refusal(status, error): Refusal, spec: Option<&HttpSourceSpec>) -> Response {
    let advice = spec.and_then(|spec| match status {
        StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, spec.guard.challenge().into())),
        StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, methods(spec, ", "))),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            Some((header::RETRY_AFTER, "1".into()))
        }
        _ => None,
    });
    let error = Json(serde_json::json!({ "error": error }));
    (status, advice.map(|header| [header]), error).into_response()
}

pub fn methods(spec: &HttpSourceSpec, separator: &str) -> String {
    Vec::from_iter(spec.methods.iter().map(Method::as_str)).join(separator)
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::Invalid(cause) => Self::bad(cause),
            Rejection::Full(cause) => Self::new(StatusCode::TOO_MANY_REQUESTS, cause),
            Rejection::Unavailable => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "it cannot be stored now; send it again")
            }
        }
    }
}
