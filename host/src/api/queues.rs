//! The operations on queues that have one reply.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use super::access::Need;
use super::form::{Form, Leased, Shape, nothing};
use super::params::{
    Finished, Force, HaltChoice, HaltPaging, Keyed, Labelled, LeaseId, LeaseTime, Most, PageSize,
    Places, Precondition, Properties, Resolution, Turn, Wait,
};
use super::payload::{Idempotency, Payload, Value};
use super::refusal::{Replied, invalid};
use super::routes::Routes;
use crate::client::requests::{
    ExtendLease, Handout, MAX_NAME_BYTES, Peek, ResolveError, Settle, Take,
};
use crate::message::MessageView;
use crate::{Accepted, Client, Error, HaltFilter, HaltPage, Queue, QueueStatus, Resolved};

/// How long a taker waits for its turn while another consumer has the head.
const TURN: Duration = Duration::from_secs(2);

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Look, routes!(list))
        .add(Need::Look, routes!(status))
        .add(Need::Operate, routes!(delete))
        .add(Need::Traffic, routes!(put))
        .add(Need::Traffic, routes!(take))
        .add(Need::Look, routes!(peek))
        .add(Need::Traffic, routes!(receive))
        .add(Need::Traffic, routes!(acknowledge))
        .add(Need::Traffic, routes!(release))
        .add(Need::Traffic, routes!(extend))
        .add(Need::Operate, routes!(mark_error))
        .add(Need::Look, routes!(halts))
        .add(Need::Operate, routes!(resolve_error))
        .add(Need::Look, routes!(peek_all))
        .add(Need::Traffic, routes!(take_all))
        .add(Need::Traffic, routes!(receive_all))
}

/// How many things a request changed.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Count {
    pub count: u64,
}

pub type Counted = Replied<Json<Count>>;

pub fn count(count: usize) -> Counted {
    Ok(Json(Count { count: count as u64 }))
}

fn name(queue: Queue) -> String {
    queue.name().to_owned()
}

/// Hands out messages as `take` says. A queue whose head another consumer has is not taken for
/// empty until that one has had time to finish.
pub async fn in_turn(host: &Client, take: Take) -> Result<Vec<Handout>, Error> {
    let handouts = host.send(take.clone()).await?;
    let left = TURN.saturating_sub(take.wait.unwrap_or(TURN));
    let Some(name) = take.queue.as_ref().filter(|_| handouts.is_empty() && !left.is_zero()) else {
        return Ok(handouts);
    };
    match host.queue(name).size().await? {
        0 => Ok(handouts),
        _ => host.send(Take { wait: Some(left), ..take }).await,
    }
}

/// List the queues
#[utoipa::path(get, path = "/v1/queues", responses((status = 200, body = Vec<QueueStatus>)))]
async fn list(host: Client) -> Replied<Json<Vec<QueueStatus>>> {
    Ok(Json(host.queues().list().await?))
}

/// A queue's size, and whether it is in error
#[utoipa::path(get, path = "/v1/queues/{name}", responses((status = 200, body = QueueStatus)))]
async fn status(queue: Queue) -> Replied<Json<QueueStatus>> {
    Ok(Json(queue.status().await?))
}

/// Delete a queue that is not in the config, and count the messages that went with it
#[utoipa::path(delete, path = "/v1/queues/{name}", params(Force), responses((status = 200, body = Count)))]
async fn delete(queue: Queue, Force { force }: Force) -> Counted {
    Ok(Json(Count { count: queue.delete(force).await? }))
}

/// Put the body, or each of its lines; with `wait`, a full queue has that long to make room
#[utoipa::path(
    post, path = "/v1/queues/{name}/messages",
    params(Keyed, Labelled, Properties, Wait, Idempotency),
    request_body(content((String = "application/octet-stream"), (String = "application/x-ndjson"))),
    responses((status = 200, description = "It is on disk", body = Accepted))
)]
async fn put(
    mut queue: Queue,
    Keyed { key }: Keyed,
    Labelled { label }: Labelled,
    properties: Properties,
    wait: Wait,
    payload: Payload,
) -> Replied<Json<Accepted>> {
    queue = queue.wait(wait.time().unwrap_or_default());
    queue = key.iter().fold(queue, |queue, key| queue.key(key));
    queue = label.iter().fold(queue, |queue, label| queue.label(label));
    queue = queue.properties(properties.pairs()?);
    if let Some(key) = &payload.idempotency.key {
        queue = queue.idempotency_key_from(key, payload.idempotency.offset);
    }
    let stored = queue.put_all(payload.items());
    Ok(Json(payload.release_after(stored).await?))
}

fn head(shape: Shape, heads: &[Handout]) -> Response {
    let reply = |it: &Handout| shape.or(Form::Raw).one(&it.queue, it.messages.get(0));
    heads.first().map_or_else(nothing, reply)
}

async fn take_heads(host: &Client, queue: Option<Queue>, wait: &Wait) -> Replied<Vec<Handout>> {
    let queue = queue.map(name);
    let take = Take { queue, max: 1, wait: Some(wait.time().unwrap_or_default()), lease: None };
    Ok(if wait.time().is_some() { host.send(take).await } else { in_turn(host, take).await }?)
}

async fn peek_heads(host: &Client, queue: Option<Queue>) -> Replied<Vec<Handout>> {
    let heads = host.send(Peek { queue: queue.map(name) }).await?.into_iter();
    let handout =
        |(queue, head): (_, Option<_>)| Some(Handout { queue, messages: head?, lease: None });
    Ok(heads.filter_map(handout).collect())
}

/// Remove and return the head, which is lost if the reply is; `receive` is the safe form
#[utoipa::path(
    post, path = "/v1/queues/{name}/take", params(Wait, Shape),
    responses(
        (status = 200, content((String = "application/octet-stream"), (MessageView = "application/json"))),
        (status = 204, description = "It is empty"),
    )
)]
async fn take(host: Client, queue: Queue, wait: Wait, shape: Shape) -> Replied {
    Ok(head(shape, &take_heads(&host, Some(queue), &wait).await?))
}

/// The head, which stays where it is
#[utoipa::path(
    get, path = "/v1/queues/{name}/peek", params(Shape),
    responses(
        (status = 200, content((String = "application/octet-stream"), (MessageView = "application/json"))),
        (status = 204, description = "It is empty"),
    )
)]
async fn peek(host: Client, queue: Queue, shape: Shape) -> Replied {
    Ok(head(shape, &peek_heads(&host, Some(queue)).await?))
}

/// Take the head of each queue that has neither a `to` nor a taker of its own
#[utoipa::path(
    post, path = "/v1/all-queues/take", params(Wait, Shape),
    responses(
        (status = 200, body = std::collections::BTreeMap<String, MessageView>),
        (status = 204, description = "None has a message to give"),
    )
)]
async fn take_all(host: Client, wait: Wait, shape: Shape) -> Replied {
    Ok(shape.or(Form::Json).heads(&take_heads(&host, None, &wait).await?))
}

/// The head of each queue that has one and is not in error
#[utoipa::path(
    get, path = "/v1/all-queues/peek", params(Shape),
    responses(
        (status = 200, body = std::collections::BTreeMap<String, MessageView>),
        (status = 204, description = "None has a head to show"),
    )
)]
async fn peek_all(host: Client, shape: Shape) -> Replied {
    Ok(shape.or(Form::Json).heads(&peek_heads(&host, None).await?))
}

type Terms = (Most, LeaseTime, Wait, Turn, Shape);

/// `finished` is a lease of `queue` to acknowledge first.
async fn lease_out(
    host: &Client,
    queue: Option<Queue>,
    finished: Option<u64>,
    terms: Terms,
) -> Replied {
    let (Most { max }, lease, wait, Turn { turn }, shape) = terms;
    let (form, is_all) = (shape.or(Form::Json), queue.is_none());
    if form == Form::Raw {
        return invalid("a lease has no raw form, as that has no place for its number");
    }
    let (wait, lease) = (Some(wait.time().unwrap_or_default()), Some(lease.time()));
    let take = Take { queue: queue.map(name), max: max.unwrap_or(1), wait, lease };
    if let Some((queue, lease)) = take.queue.clone().zip(finished) {
        host.send(Settle { queue, lease, acknowledge: None, release: false }).await?;
    }
    let handouts = if turn { in_turn(host, take).await } else { host.send(take).await }?;
    Ok(match &handouts[..] {
        all if all.is_empty() || form == Form::Batch => form.heads(all),
        [only] if !is_all => Json(form.leased(only)).into_response(),
        all => Json(Vec::from_iter(all.iter().map(|it| form.leased(it)))).into_response(),
    })
}

/// Lease the next messages, which return to their places unless they are acknowledged in time
#[utoipa::path(
    post, path = "/v1/queues/{name}/receive", params(Finished, Most, LeaseTime, Wait, Turn, Shape),
    responses((status = 200, body = Leased), (status = 204, description = "It has none to give"))
)]
async fn receive(host: Client, queue: Queue, finished: Finished, terms: Terms) -> Replied {
    lease_out(&host, Some(queue), finished.acknowledge, terms).await
}

/// Lease the next messages of each queue that has neither a `to` nor a taker of its own
#[utoipa::path(
    post, path = "/v1/all-queues/receive", params(Most, LeaseTime, Wait, Turn, Shape),
    responses((status = 200, body = Vec<Leased>), (status = 204, description = "None has any to give"))
)]
async fn receive_all(host: Client, terms: Terms) -> Replied {
    lease_out(&host, None, None, terms).await
}

fn indexes(Places { index, first }: Places) -> Replied<Option<Vec<usize>>> {
    match (first, index.is_empty()) {
        (None, is_all) => Ok((!is_all).then_some(index)),
        (Some(first), true) => Ok(Some((0..first.into()).collect())),
        (Some(_), false) => invalid("give `index` or `first`, not both"),
    }
}

/// Remove a lease's messages for good: all of them, or those named
#[utoipa::path(post, path = "/v1/queues/{name}/acknowledge", params(LeaseId, Places), responses((status = 200, body = Count)))]
async fn acknowledge(host: Client, queue: Queue, lease: LeaseId, places: Places) -> Counted {
    let (queue, lease, acknowledge) = (name(queue), lease.number()?, indexes(places)?);
    count(host.send(Settle { queue, lease, acknowledge, release: false }).await?)
}

/// End a lease: remove the messages named, if any, and return the others to their places
#[utoipa::path(post, path = "/v1/queues/{name}/release", params(LeaseId, Places), responses((status = 200, body = Count)))]
async fn release(host: Client, queue: Queue, lease: LeaseId, places: Places) -> Counted {
    let acknowledge = Some(indexes(places)?.unwrap_or_default());
    let (queue, lease) = (name(queue), lease.number()?);
    count(host.send(Settle { queue, lease, acknowledge, release: true }).await?)
}

/// Have a lease last for `time` from now
#[utoipa::path(post, path = "/v1/queues/{name}/extend", params(LeaseId, LeaseTime), responses((status = 204, description = "It is extended")))]
async fn extend(host: Client, queue: Queue, lease: LeaseId, time: LeaseTime) -> Replied {
    let (queue, lease, time) = (name(queue), lease.number()?, time.time());
    host.send(ExtendLease { queue, lease, time }).await?;
    Ok(nothing())
}

/// Stop a queue handing out messages, for the reason in the body
#[utoipa::path(post, path = "/v1/queues/{name}/mark-error", request_body = String, responses((status = 200, body = QueueStatus)))]
async fn mark_error(
    queue: Queue,
    Value(reason): Value<MAX_NAME_BYTES>,
) -> Replied<Json<QueueStatus>> {
    queue.mark_error(&String::from_utf8_lossy(&reason)).await?;
    Ok(Json(queue.status().await?))
}

/// A page of the halted deliveries, with the causes and the version of all that are chosen
#[utoipa::path(
    get, path = "/v1/queues/{name}/halts", params(HaltChoice, HaltPaging, PageSize, Shape),
    responses((status = 200, body = HaltPage))
)]
async fn halts(
    queue: Queue,
    HaltChoice { cause, search }: HaltChoice,
    HaltPaging { key, from }: HaltPaging,
    size: PageSize,
    shape: Shape,
) -> Replied<Json<HaltPage>> {
    let (form, halts) =
        (shape.as_json()?, queue.halts(HaltFilter { key, cause, search, if_version: None }));
    let mut page = halts.page(size.max(), from.unwrap_or(0)).await?;
    form.reshape(page.halts.iter_mut().map(|held| &mut held.message));
    Ok(Json(page))
}

/// Clear the mark, and let halted deliveries go on; with `cause`, `search` or `if_version`, the mark stays
#[utoipa::path(
    post, path = "/v1/queues/{name}/resolve-error", params(Resolution, HaltChoice, Precondition),
    responses((status = 200, body = Resolved))
)]
async fn resolve_error(
    host: Client,
    queue: Queue,
    Resolution { key, skip, mark }: Resolution,
    HaltChoice { cause, search }: HaltChoice,
    Precondition { if_version }: Precondition,
) -> Replied<Json<Resolved>> {
    let counted = |count| Resolved { count, ..Resolved::default() };
    let is_choice = cause.is_some() || search.is_some() || if_version.is_some();
    let halts = queue.halts(HaltFilter { key: key.clone(), cause, search, if_version });
    Ok(Json(match mark {
        Some(_) if is_choice || skip || key.is_some() => {
            return invalid("`mark` only clears the mark; give nothing else with it");
        }
        Some(reason) => counted(queue.clear_mark(&reason).await?.into()),
        None if is_choice && skip => halts.skip().await?,
        None if is_choice => halts.retry().await?,
        None => counted(host.send(ResolveError { queue: name(queue), key, skip }).await?),
    }))
}
