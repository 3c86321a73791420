//! What each route needs of its caller, and the log of operators' changes.

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::MethodRouter;
use serde::{Deserialize, Serialize};

use super::refusal::{Refusal, Replied};
use crate::{Client, Error};

/// Who is calling. Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It has shown no token.
    Nobody,
    Metrics,
    Read,
    Admin,
    /// It has come by the socket, or has opened the store itself.
    Owner,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Nobody => "nobody",
            Self::Metrics => "metrics",
            Self::Read => "read",
            Self::Admin => "admin",
            Self::Owner => "owner",
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Nothing,
    Metrics,
    /// It changes nothing.
    Look,
    /// It sends or takes messages, as programs do all day.
    Traffic,
    /// It is an operator's change, or reads the whole store. It is logged.
    Operate,
}

impl Need {
    pub fn role(self) -> Role {
        match self {
            Self::Nothing => Role::Nobody,
            Self::Metrics => Role::Metrics,
            Self::Look => Role::Read,
            Self::Traffic | Self::Operate => Role::Admin,
        }
    }

    pub fn guard(self, route: MethodRouter<Client>) -> MethodRouter<Client> {
        let route = if self == Self::Operate {
            route.route_layer(middleware::from_fn(record))
        } else {
            route
        };
        route.route_layer(middleware::map_request_with_state(self.role(), admit))
    }
}

/// Every server gives its requests a role. A command that has opened the store has no server.
async fn admit(State(needed): State<Role>, request: Request) -> Replied<Request> {
    match request.extensions().get::<Role>().filter(|role| **role < needed) {
        None => Ok(request),
        Some(role) => {
            let tokens = if needed == Role::Read { "`tokens.read` or `token`" } else { "`token`" };
            let cause = format!(
                "the `{}` token does not allow this; use the config's {tokens}",
                role.as_str()
            );
            Err(Refusal::new(StatusCode::FORBIDDEN, cause))
        }
    }
}

/// The part of a reply that says how many things were changed.
#[derive(Deserialize)]
struct Counted {
    #[serde(alias = "matched", alias = "cleared")]
    count: u64,
}

/// Is logged as it is dropped, as a change goes on when its caller has left.
struct Entry {
    role: Role,
    request: String,
    status: Option<StatusCode>,
    count: Option<u64>,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let (role, request, count) = (self.role.as_str(), &*self.request, self.count);
        match self.status {
            Some(status) if status.is_client_error() => {}
            Some(status) if status.is_success() => {
                tracing::info!(role, request, count, "an operator's request is done")
            }
            _ => tracing::warn!(
                role,
                request,
                "an operator's request got no answer, and may be done"
            ),
        }
    }
}

async fn record(request: Request, next: Next) -> Response {
    let Some(&role) = request.extensions().get::<Role>() else { return next.run(request).await };
    let (is_change, uri) = (!request.method().is_safe(), request.uri());
    let mut line = format!("{} {:.1000}", request.method(), uri.path());
    // A property can hold anything.
    let pairs = uri.query().unwrap_or_default().split('&');
    for (index, pair) in
        pairs.filter(|it| !it.is_empty() && !it.starts_with("property=")).take(20).enumerate()
    {
        line += &format!("{}{pair:.300}", if index == 0 { '?' } else { '&' });
    }
    let mut entry = Entry { role, request: line, status: None, count: None };
    let response = next.run(request).await;
    entry.status = Some(response.status());
    if !is_change {
        return response;
    }
    let (head, body) = response.into_parts();
    match to_bytes(body, usize::MAX).await {
        Ok(bytes) => {
            // A change that counts nothing is of the one node, or the host, that it names.
            entry.count = Some(serde_json::from_slice(&bytes).map_or(1, |it: Counted| it.count));
            Response::from_parts(head, Body::from(bytes))
        }
        Err(error) => Refusal::from(Error::failed(error)).into_response(),
    }
}
