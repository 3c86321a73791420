//! The stored scrap.

use std::pin::Pin;

use axum::Json;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa_axum::routes;

use super::access::Need;
use super::form::{Shape, push_json_line};
use super::params::{Most, PageSize, Precondition, Reopening, ScrapChoice, ScrapPaging};
use super::payload::{MAX_BULK_BYTES, Value};
use super::queues::{Count, Counted, count};
use super::refusal::{Replied, invalid};
use super::routes::Routes;
use super::streams::reply;
use crate::connector::http::body::records;
use crate::message::text::Search;
use crate::message::{Id, MessageView, Scrap, ScrapView, json_or_text, meant_by};
use crate::{
    Client, Corrections, Error, Replayed, ScrapAction, ScrapFilter, ScrapPage, ScrapPreview,
    ScrapTally, Scraps,
};

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Look, routes!(list))
        .add(Need::Look, routes!(page))
        .add(Need::Look, routes!(summary))
        .add(Need::Look, routes!(show))
        .add(Need::Look, routes!(preview_replay))
        .add(Need::Look, routes!(preview_drop))
        .add(Need::Operate, routes!(replay_edited))
        .add(Need::Operate, routes!(replay))
        .add(Need::Operate, routes!(discard))
}

fn chosen(host: &Client, choice: &ScrapChoice) -> Scraps {
    let ScrapChoice { id, node, key, glob, reason, error, cause, search, since, before, .. } =
        choice.clone();
    let (since, before) = (since.map(|it| it.0), before.map(|it| it.0));
    let filter = ScrapFilter { id, node, key, glob, reason, error, since, before, cause, search };
    host.scrap().matching(filter)
}

/// The scrap to change. A forgotten filter must not mean all of it.
fn chosen_on_purpose(host: &Client, choice: &ScrapChoice) -> Replied<Scraps> {
    let error = choice.error.clone().filter(|text| !text.is_empty());
    let search = choice.search.clone().filter(|text| !Search::new(text).is_in(""));
    if (ScrapChoice { error, search, ..choice.clone() }) == ScrapChoice::default() {
        return invalid("say which scrap, as by its id, `node`, `key` or `reason`, or give `all`");
    }
    Ok(chosen(host, choice))
}

async fn as_shown(scrap: Scraps, action: ScrapAction, shown: Precondition) -> Replied<Scraps> {
    match shown.if_version {
        Some(version) => Ok(scrap.if_version(action, &version).await?),
        None => Ok(scrap),
    }
}

fn missing(id: Id) -> Error {
    Error::not_found(format!("there is no scrap {id}"))
}

fn changed(choice: &ScrapChoice, pieces: usize) -> Counted {
    match choice.id {
        Some(id) if pieces == 0 => Err(missing(id).into()),
        _ => count(pieces),
    }
}

/// Stream the scrap, node by node, oldest first
#[utoipa::path(
    get, path = "/v1/scrap", params(ScrapChoice, Shape),
    responses((status = 200, body = ScrapView, content_type = "application/x-ndjson"))
)]
async fn list(host: Client, choice: ScrapChoice, shape: Shape) -> Replied {
    let form = shape.as_json()?;
    // A chunk for each stored batch, as a write for each line would cost more than all the rest.
    let lines = chosen(&host, &choice).runs().and_then(move |run| {
        let mut lines = Vec::new();
        let written = run.packed().try_for_each(|packed| {
            push_json_line(&form.view_scrap(&run.node, &Scrap::unpack(packed)?), &mut lines);
            Ok(())
        });
        std::future::ready(written.map(|()| lines.into()))
    });
    let mut lines = lines.boxed().peekable();
    if let Some(Err(error)) = Pin::new(&mut lines).peek().await {
        return Err(error.clone().into());
    }
    Ok(reply(form, lines))
}

/// A page of scrap without its messages, node by node
#[utoipa::path(
    get, path = "/v1/scrap/page", params(ScrapChoice, PageSize, ScrapPaging),
    responses((status = 200, body = ScrapPage))
)]
async fn page(
    host: Client,
    choice: ScrapChoice,
    size: PageSize,
    ScrapPaging { from, newest }: ScrapPaging,
) -> Replied<Json<ScrapPage>> {
    Ok(Json(chosen(&host, &choice).page(size.max(), from.as_deref(), newest).await?))
}

/// How much scrap there is, by node, reason and cause
#[utoipa::path(get, path = "/v1/scrap/summary", params(ScrapChoice), responses((status = 200, body = Vec<ScrapTally>)))]
async fn summary(host: Client, choice: ScrapChoice) -> Replied<Json<Vec<ScrapTally>>> {
    Ok(Json(chosen(&host, &choice).summary().await?))
}

/// One piece of scrap, with its messages, or with glimpses of the first `max`
#[utoipa::path(get, path = "/v1/scrap/{id}", params(Shape, Most), responses((status = 200, body = ScrapView)))]
async fn show(host: Client, id: Id, shape: Shape, most: Most) -> Replied<Json<ScrapView>> {
    let form = shape.as_json()?;
    let (node, scrap) =
        host.scrap().id(id).stream().boxed().try_next().await?.ok_or(missing(id))?;
    let Some(max) = most.max else { return Ok(Json(form.view_scrap(&node, &scrap))) };
    let mut messages = Vec::from_iter(scrap.contents().take(max).map(MessageView::glimpse));
    form.reshape(&mut messages);
    let more = Some(scrap.contents().skip(max).count());
    Ok(Json(ScrapView { messages, more, ..scrap.without_messages().view(&node) }))
}

/// What counts of a line of a listing that has been edited.
#[derive(Deserialize)]
struct Edited<'a> {
    id: Id,
    #[serde(borrow)]
    messages: Vec<EditedMessage<'a>>,
    more: Option<usize>,
}

#[derive(Deserialize)]
struct EditedMessage<'a> {
    #[serde(borrow)]
    value: Option<&'a RawValue>,
    value_base64: Option<String>,
}

impl EditedMessage<'_> {
    fn bytes(&self) -> Result<Vec<u8>, String> {
        let exact = self.value_base64.as_ref().map(|text| BASE64_STANDARD.decode(text));
        let exact =
            exact.transpose().map_err(|error| format!("`value_base64` is wrong: {error}"))?;
        let parse = |json: &RawValue| serde_json::from_str::<serde_json::Value>(json.get()).ok();
        let shows = |json, bytes| json_or_text(bytes).is_some_and(|it| parse(&it) == parse(json));
        match (self.value, &exact) {
            // A listing can have both, and then `value` counts only if it was changed.
            (Some(json), Some(bytes)) if shows(json, bytes) => Ok(bytes.clone()),
            (Some(json), _) => Ok(meant_by(json)),
            (None, _) => exact.ok_or("a message has neither `value` nor `value_base64`".into()),
        }
    }
}

fn add_correction(line: &[u8], corrections: &mut Corrections) -> Result<(), String> {
    let Edited { id, messages, more } = serde_json::from_slice(line)
        .map_err(|error| format!("it is not a piece of scrap as a listing has it: {error}"))?;
    if more.is_some() {
        return Err("it has only glimpses of the messages; fetch it without `max`".into());
    }
    let values = messages.iter().map(EditedMessage::bytes).collect::<Result<_, _>>()?;
    match corrections.insert(id, values) {
        Some(_) => Err(format!("the scrap {id} is on an earlier line too")),
        None => Ok(()),
    }
}

/// Replay the scrap in the body, which is lines of a listing with their values edited
#[utoipa::path(
    post, path = "/v1/scrap/replay-edited", params(Reopening),
    request_body(content = ScrapView, content_type = "application/x-ndjson"),
    responses((status = 200, body = Replayed))
)]
async fn replay_edited(
    host: Client,
    Reopening { reopen }: Reopening,
    Value(lines): Value<MAX_BULK_BYTES>,
) -> Replied<Json<Replayed>> {
    let mut corrections = Corrections::new();
    for (number, line) in records(&lines) {
        add_correction(line, &mut corrections)
            .or_else(|cause| invalid(format!("line {number}: {cause}")))?;
    }
    Ok(Json(host.scrap().replay_with(Some(corrections), reopen).await?.unless_refused()?))
}

/// What a replay would do
#[utoipa::path(get, path = "/v1/scrap/preview-replay", params(ScrapChoice, Reopening), responses((status = 200, body = ScrapPreview)))]
async fn preview_replay(
    host: Client,
    choice: ScrapChoice,
    Reopening { reopen }: Reopening,
) -> Replied<Json<ScrapPreview>> {
    Ok(Json(chosen(&host, &choice).preview(ScrapAction::Replay { reopen }).await?))
}

/// What a drop would do
#[utoipa::path(get, path = "/v1/scrap/preview-drop", params(ScrapChoice), responses((status = 200, body = ScrapPreview)))]
async fn preview_drop(host: Client, choice: ScrapChoice) -> Replied<Json<ScrapPreview>> {
    Ok(Json(chosen(&host, &choice).preview(ScrapAction::Drop).await?))
}

/// Send scrap through its node again; a body is the corrected value of the one piece `id`
#[utoipa::path(
    post, path = "/v1/scrap/replay", params(ScrapChoice, Reopening, Precondition),
    request_body(content = Option<String>, content_type = "application/octet-stream"),
    responses((status = 200, body = Replayed))
)]
async fn replay(
    host: Client,
    choice: ScrapChoice,
    Reopening { reopen }: Reopening,
    shown: Precondition,
    Value(value): Value,
) -> Replied<Json<Replayed>> {
    let scrap = chosen_on_purpose(&host, &choice)?;
    let scrap = as_shown(scrap, ScrapAction::Replay { reopen }, shown).await?;
    let corrections = match choice.id {
        _ if value.is_empty() => None,
        Some(id) => Some([(id, vec![value.into()])].into()),
        None => return invalid("a corrected value is for one piece of scrap, named by its id"),
    };
    let replayed = scrap.replay_with(corrections, reopen).await?.unless_refused()?;
    changed(&choice, replayed.count).map(|_| Json(replayed))
}

/// Delete scrap for good
#[utoipa::path(post, path = "/v1/scrap/drop", params(ScrapChoice, Precondition), responses((status = 200, body = Count)))]
async fn discard(host: Client, choice: ScrapChoice, shown: Precondition) -> Counted {
    let scrap = as_shown(chosen_on_purpose(&host, &choice)?, ScrapAction::Drop, shown).await?;
    changed(&choice, scrap.discard().await?)
}
