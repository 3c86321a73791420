//! The stored scrap.

use std::pin::Pin;

use axum::Json;
use axum::extract::State;
use futures_util::{StreamExt, TryStreamExt};
use utoipa_axum::routes;

use super::extract::{Name, Query};
use super::form::{Shape, push_json_line};
use super::params::ScrapChoice;
use super::payload::Value;
use super::queues::{Count, count};
use super::refusal::{Replied, invalid};
use super::routes::Routes;
use super::streams::reply;
use crate::message::{Id, ScrapView};
use crate::{Client, Error, ScrapFilter, Scraps};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(routes!(show))
        .routes(routes!(replay))
        .routes(routes!(discard))
}

fn chosen(host: &Client, choice: &ScrapChoice) -> Scraps {
    let ScrapChoice { id, node, key, reason, .. } = choice.clone();
    host.scrap().matching(ScrapFilter { id, node, key, reason })
}

/// The scrap to change. A forgotten filter must not mean all of it.
fn chosen_on_purpose(host: &Client, choice: &ScrapChoice) -> Replied<Scraps> {
    if *choice == ScrapChoice::default() {
        return invalid("say which scrap, by its id, `node`, `key` or `reason`, or give `all`");
    }
    Ok(chosen(host, choice))
}

fn missing(id: Id) -> Error {
    Error::not_found(format!("there is no scrap {id}"))
}

fn changed(choice: &ScrapChoice, pieces: usize) -> Replied<Json<Count>> {
    match choice.id {
        Some(id) if pieces == 0 => Err(missing(id).into()),
        _ => Ok(count(pieces)),
    }
}

/// Stream the scrap, node by node, oldest first
#[utoipa::path(
    get, path = "/v1/scrap", params(ScrapChoice, Shape),
    responses((status = 200, body = ScrapView, content_type = "application/x-ndjson"))
)]
async fn list(
    State(host): State<Client>,
    Query(choice): Query<ScrapChoice>,
    Query(shape): Query<Shape>,
) -> Replied {
    let form = shape.as_json()?;
    let lines = chosen(&host, &choice).stream().map_ok(move |(node, scrap)| {
        let mut line = Vec::new();
        push_json_line(&form.view_scrap(&node, &scrap), &mut line);
        line.into()
    });
    let mut lines = lines.boxed().peekable();
    if let Some(Err(error)) = Pin::new(&mut lines).peek().await {
        return Err(error.clone().into());
    }
    Ok(reply(form, lines))
}

/// One piece of scrap, with its messages
#[utoipa::path(get, path = "/v1/scrap/{id}", params(Shape), responses((status = 200, body = ScrapView)))]
async fn show(
    State(host): State<Client>,
    Name(id): Name,
    Query(shape): Query<Shape>,
) -> Replied<Json<ScrapView>> {
    let (id, form) = (id.parse().map_err(Error::invalid)?, shape.as_json()?);
    let (node, scrap) =
        host.scrap().id(id).stream().boxed().try_next().await?.ok_or(missing(id))?;
    Ok(Json(form.view_scrap(&node, &scrap)))
}

/// Send scrap through its node again; a body is the corrected value of the one piece `id`
#[utoipa::path(
    post, path = "/v1/scrap/replay", params(ScrapChoice),
    request_body(content = Option<String>, content_type = "application/octet-stream"),
    responses((status = 200, body = Count))
)]
async fn replay(
    State(host): State<Client>,
    Query(choice): Query<ScrapChoice>,
    Value(value): Value,
) -> Replied<Json<Count>> {
    let scrap = chosen_on_purpose(&host, &choice)?;
    changed(&choice, if value.is_empty() { scrap.replay() } else { scrap.replay_as(value) }.await?)
}

/// Delete scrap for good
#[utoipa::path(post, path = "/v1/scrap/drop", params(ScrapChoice), responses((status = 200, body = Count)))]
async fn discard(
    State(host): State<Client>,
    Query(choice): Query<ScrapChoice>,
) -> Replied<Json<Count>> {
    changed(&choice, chosen_on_purpose(&host, &choice)?.discard().await?)
}
