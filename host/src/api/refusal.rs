//! Errors as replies.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use crate::Error;

pub struct Refusal(StatusCode, Error);

pub type Replied<T = Response> = Result<T, Refusal>;

impl Refusal {
    /// A request that is wrong as HTTP.
    pub fn new(status: StatusCode, cause: impl ToString) -> Self {
        Self(status, Error::invalid(cause))
    }
}

pub fn invalid<T>(cause: impl ToString) -> Replied<T> {
    Err(Error::invalid(cause).into())
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid { .. } => StatusCode::BAD_REQUEST,
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::Conflict { .. } => StatusCode::CONFLICT,
            Error::Closed { .. } => StatusCode::GONE,
            Error::Scrapped { .. } => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Halted { .. } => StatusCode::LOCKED,
            Error::Failed { .. } => StatusCode::FAILED_DEPENDENCY,
            Error::Full { .. } | Error::Busy { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::DiskFull { .. } => StatusCode::INSUFFICIENT_STORAGE,
            Error::Store { .. } => StatusCode::INTERNAL_SERVER_ERROR,
            Error::Stopped => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error)
    }
}

/// The error as JSON, with `kind` first and always with its message.
pub fn describe(error: &Error) -> serde_json::Value {
    let mut json = serde_json::to_value(error).expect("it is plain data");
    json["error"] = error.to_string().into();
    json
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(describe(&self.1))).into_response();
        let (name, value) = match self.0 {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
