//! What the head of a response says of a message, and of those to come.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, StatusCode, header};
use reqwest::Response;

use crate::engine::roles::{Fault, FaultKind};

/// A server's mistake must not stop a node for days.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// What a status means by default. `None` is a delivery.
pub fn kind(response: &Response) -> Option<FaultKind> {
    Some(match response.status().as_u16() {
        200..=299 | 303 => return None,
        // Servers send it both after they have acted and instead, so another try may act twice.
        302 => FaultKind::Failed,
        300..=399 | 401 | 403 | 407 | 429 | 502..=504 => FaultKind::Unavailable,
        404 | 408 | 409 | 423 | 425 => FaultKind::Retry,
        // The header marks the limit as temporary (RFC 9110, 15.5.14).
        413 if response.headers().contains_key(header::RETRY_AFTER) => FaultKind::Retry,
        400..=499 => FaultKind::Failed,
        _ => FaultKind::Retry,
    })
}

/// The fault of that kind, with the wait that the server asks of the whole node.
pub fn fault(kind: FaultKind, response: &Response, error: String) -> Fault {
    let asked = retry_after(response.headers(), SystemTime::now());
    let is_about_the_sender = matches!(
        response.status(),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::PROXY_AUTHENTICATION_REQUIRED
    );
    let (kind, delay) = match kind {
        FaultKind::Retry if asked.is_some() => (FaultKind::Throttled, asked),
        FaultKind::Unavailable => (kind, asked.or(is_about_the_sender.then_some(Duration::ZERO))),
        _ => (kind, None),
    };
    Fault { kind, delay, error }
}

/// The header holds seconds or a date. A date is by the server's clock, which `Date` tells.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let seconds: f64 = match date(header::RETRY_AFTER) {
        Some(until) => {
            let wait = until.duration_since(date(header::DATE).unwrap_or(now));
            wait.unwrap_or_default().as_secs_f64()
        }
        None => text(header::RETRY_AFTER)?.parse().ok()?,
    };
    Duration::try_from_secs_f64(seconds.clamp(0.0, MAX_RETRY_AFTER.as_secs_f64())).ok()
}
