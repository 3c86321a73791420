//! Reads a request's path and query.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::refusal::{Replied, invalid};
use crate::message::Id;
use crate::{Client, Conveyor, Looper, Node, Queue, Retry, StageState};

/// Reads one group of query parameters. The router has refused any that the route does not document.
pub fn query<T: DeserializeOwned + Default>(parts: &Parts) -> Replied<T> {
    let Some(query) = parts.uri.query() else { return Ok(T::default()) };
    let pairs = serde_html_form::Deserializer::from_bytes(query.as_bytes());
    serde_path_to_error::deserialize(pairs).or_else(|error| {
        invalid(format!("the parameter `{}` is wrong: {}", error.path(), error.inner()))
    })
}

/// Lets handlers take a `$type` as an argument. `$read` makes it of the request's head and the host.
macro_rules! argument {
    ($type:ty, |$parts:pat_param, $host:pat_param| $read:expr) => {
        impl axum::extract::FromRequestParts<$crate::Client> for $type {
            type Rejection = $crate::api::refusal::Refusal;

            async fn from_request_parts(
                $parts: &mut axum::http::request::Parts,
                $host: &$crate::Client,
            ) -> Result<Self, Self::Rejection> {
                $read
            }
        }
    };
}
pub(super) use argument;

/// The variable part of the path.
async fn name(parts: &mut Parts) -> Replied<String> {
    let path = Path::from_request_parts(parts, &()).await;
    path.map(|Path(name)| name).or_else(|_| invalid("the name in the path is not UTF-8"))
}

#[derive(Default, Deserialize)]
struct NameInQuery {
    #[serde(default)]
    queue: Vec<String>,
}

/// As clients and proxies drop `.` and `..` from a path, a queue's name can also be given as the
/// parameter `queue`, with `-` in the path.
async fn queue_name(parts: &mut Parts) -> Replied<String> {
    let in_path = name(parts).await?;
    match &query::<NameInQuery>(parts)?.queue[..] {
        [] => Ok(in_path),
        [name] if in_path == "-" => Ok(name.clone()),
        _ => invalid("name one queue: in the path, or as `queue=` with `-` in the path"),
    }
}

argument!(Client, |_, host| Ok(host.clone()));
argument!(Conveyor, |parts, host| Ok(host.conveyor(&name(parts).await?)?));
argument!(Queue, |parts, host| Ok(host.queue(&queue_name(parts).await?)));
argument!(Node, |parts, host| Ok(host.node(&queue_name(parts).await?)));
argument!(Looper, |parts, host| Ok(host.looper(&name(parts).await?)));
argument!(Retry, |parts, host| Ok(host.retry(&name(parts).await?)));
argument!(StageState, |parts, host| Ok(host.state(&name(parts).await?)));
argument!(Id, |parts, _| name(parts).await?.parse().or_else(invalid));
