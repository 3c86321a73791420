//! Reads a request's path and query.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::refusal::{Refusal, Replied, invalid};
use crate::{Client, Conveyor};

/// One group of query parameters. The router has refused any that the route does not document.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned + Default> Query<T> {
    pub fn of(parts: &Parts) -> Replied<T> {
        let Some(query) = parts.uri.query() else { return Ok(T::default()) };
        serde_path_to_error::deserialize(serde_html_form::Deserializer::from_bytes(
            query.as_bytes(),
        ))
        .or_else(|error| {
            invalid(format!("the parameter `{}` is wrong: {}", error.path(), error.inner()))
        })
    }
}

impl<T: DeserializeOwned + Default> FromRequestParts<Client> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &Client) -> Replied<Self> {
        Self::of(parts).map(Self)
    }
}

/// The variable part of the path.
pub struct Name(pub String);

impl FromRequestParts<Client> for Name {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, host: &Client) -> Replied<Self> {
        let path = Path::from_request_parts(parts, host).await;
        path.map(|Path(name)| Self(name)).or_else(|_| invalid("the name in the path is not UTF-8"))
    }
}

/// A queue's name. As clients and proxies drop `.` and `..` from a path, it can also be given as
/// the parameter `queue`, with `-` in the path.
pub struct QueueName(pub String);

#[derive(Default, Deserialize)]
struct NameInQuery {
    #[serde(default)]
    queue: Vec<String>,
}

impl FromRequestParts<Client> for QueueName {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, host: &Client) -> Replied<Self> {
        let Name(in_path) = Name::from_request_parts(parts, host).await?;
        match &Query::<NameInQuery>::of(parts)?.queue[..] {
            [] => Ok(Self(in_path)),
            [name] if in_path == "-" => Ok(Self(name.clone())),
            _ => invalid("name one queue: in the path, or as `queue=` with `-` in the path"),
        }
    }
}

impl FromRequestParts<Client> for Conveyor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, host: &Client) -> Replied<Self> {
        Ok(host.conveyor(&Name::from_request_parts(parts, host).await?.0)?)
    }
}
