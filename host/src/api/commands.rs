//! A conveyor's commands, which overtake the parts that wait.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa_axum::routes;

use super::access::Need;
use super::extract::{argument, query};
use super::form::{Form, NDJSON, Shape, json_lines, push_json_line};
use super::params::{Builder, Family, Key, Labelled, Precondition, Properties, Times};
use super::payload::Value;
use super::refusal::{Replied, invalid};
use super::routes::Routes;
use crate::client::requests::MAX_NAME_BYTES;
use crate::client::{Draft, Listing};
use crate::engine::conveyor::{Action, Commanded, Selector, Target};
use crate::message::{Id, Message, rfc3339};
use crate::{Conveyor, Ending, Error, Limit, Memento, Peek};

/// A build's parts are at most 1 GiB, which a memento has in Base64.
pub const MAX_MEMENTO_BYTES: usize = 2 << 30;

type Steps = BoxStream<'static, Result<Commanded, Error>>;

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Operate, routes!(create))
        .add(Need::Operate, routes!(cancel))
        .add(Need::Operate, routes!(timeout))
        .add(Need::Operate, routes!(reschedule))
        .add(Need::Operate, routes!(extend_builds))
        .add(Need::Look, routes!(check))
        .add(Need::Traffic, routes!(check_part))
        .add(Need::Operate, routes!(complete))
        .add(Need::Operate, routes!(fail))
        .add(Need::Operate, routes!(property))
        .add(Need::Look, routes!(peek))
        .add(Need::Look, routes!(ids))
        .add(Need::Look, routes!(memento))
        .add(Need::Operate, routes!(restore))
        .add(Need::Operate, routes!(suspend))
        .add(Need::Operate, routes!(resume))
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Matched {
    /// How many builds it found, or made.
    pub matched: usize,
    /// For a key that has no open build, how its last one ended, if that is remembered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ending: Option<Ending>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct Changed {
    changed: bool,
}

/// An open build as it stands.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct PeekView {
    /// The id that its product will have.
    #[schema(value_type = String)]
    id: Id,
    pub key: String,
    /// The product so far, as a message's value is shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<serde_json::Value>)]
    value: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
    /// Why the builder cannot make a product yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// How many parts it has taken under each label.
    counts: BTreeMap<String, u32>,
    missing: Vec<String>,
    properties: BTreeMap<String, String>,
    created: String,
    deadline: Option<String>,
    /// What set the deadline.
    limit: Option<Limit>,
    /// For `if_version`. It changes with each part.
    version: String,
}

impl PeekView {
    fn of(peek: Peek, form: Form) -> Self {
        let Peek { id, key, product, counts, missing, properties, created, deadline, version } =
            peek;
        let view = product.as_ref().map(|value| form.view(Message { value, ..Message::default() }));
        let (value, value_base64) = view.map_or((None, None), |it| (it.value, it.value_base64));
        Self {
            id,
            key,
            value,
            value_base64,
            error: product.err(),
            counts,
            missing,
            properties,
            created: rfc3339(created),
            deadline: deadline.map(|(time, _)| rfc3339(time)),
            limit: deadline.map(|(_, limit)| limit),
            version,
        }
    }
}

/// A conveyor, and the builds that the query names.
pub struct Aim {
    conveyor: Conveyor,
    target: Option<Target>,
}

argument!(Aim, |parts, host| {
    let conveyor = Conveyor::from_request_parts(parts, host).await?;
    Ok(Self { conveyor, target: query::<Key>(parts)?.or(query(parts)?)? })
});

impl Aim {
    pub fn draft(&self) -> Draft {
        let mut draft = Draft::new(&self.conveyor);
        match &self.target {
            Some(Target::Key(key)) => draft.aim(key, None),
            Some(Target::Each(selector)) => draft.aim("", Some(selector.clone())),
            Some(Target::Listed(_)) | None => {}
        }
        draft
    }

    fn check(&self, action: &Action) -> Replied<()> {
        match self.target {
            Some(_) => Ok(()),
            None if action.needs_key() => invalid("say which build, by its `id`"),
            None => invalid("say which builds, by `id`, `all`, `match` or `filter`"),
        }
    }

    async fn send(
        &self,
        Precondition { if_version }: Precondition,
        action: Action,
    ) -> Replied<Commanded> {
        self.check(&action)?;
        Ok(Draft { if_version, ..self.draft() }.command(action).await?)
    }

    /// Refuses the answer for an id that has no open build.
    fn found(&self, answer: Commanded) -> Replied<Commanded> {
        let Some(Target::Key(key)) = self.target.as_ref().filter(|_| answer.matched == 0) else {
            return Ok(answer);
        };
        let past = match answer.ending {
            None => String::new(),
            Some(Ending::TimedOut) => "; its last timed out".to_owned(),
            Some(ending) => format!("; its last {ending}"),
        };
        let conveyor = self.conveyor.name();
        Err(Error::not_found(format!("`{conveyor}` has no open build `{key}`{past}")).into())
    }

    /// What `action` reads, a step at a time. The first is read now, so that its error has a status.
    async fn read(&self, action: Action) -> Replied<Steps> {
        self.check(&action)?;
        let mut listing = Listing::start(&self.draft(), action);
        let first = self.found(listing.next().await?.unwrap_or_default())?;
        let rest = stream::try_unfold(listing, |mut listing| async move {
            Ok(listing.next().await?.map(|step| (step, listing)))
        });
        Ok(stream::iter([Ok(first)]).chain(rest).boxed())
    }

    async fn act(&self, action: Action) -> Replied<Json<Matched>> {
        self.act_if(Precondition::default(), action).await
    }

    async fn act_if(&self, shown: Precondition, action: Action) -> Replied<Json<Matched>> {
        Ok(Json(Matched {
            matched: self.found(self.send(shown, action).await?)?.matched,
            ending: None,
        }))
    }
}

/// A reply that is sent as it is made. An error breaks the connection, so that nobody takes a part
/// of it for the whole.
fn streamed(
    media: &'static str,
    chunks: impl Stream<Item = Result<Vec<u8>, Error>> + Send + 'static,
) -> Response {
    ([(header::CONTENT_TYPE, media)], Body::from_stream(chunks)).into_response()
}

/// A JSON array with an item a line, after its `[` or `,`, by which a reader can take it as it comes.
fn array<T: Serialize + 'static>(
    steps: Steps,
    items: impl Fn(Commanded) -> Vec<T> + Send + 'static,
) -> Response {
    let mut is_empty = true;
    let steps = steps.map_ok(Some).chain(stream::iter([Ok(None)]));
    let chunks = steps.map_ok(move |step| {
        let Some(step) = step else { return Vec::from(if is_empty { "[]\n" } else { "]\n" }) };
        let mut chunk = Vec::new();
        for item in items(step) {
            chunk.push(if std::mem::take(&mut is_empty) { b'[' } else { b',' });
            push_json_line(&item, &mut chunk);
        }
        chunk
    });
    streamed("application/json", chunks)
}

/// Open a build, even of a closed key; one that is open is left as it is
#[utoipa::path(post, path = "/v1/conveyors/{name}/create", params(Key, Builder, Times), responses((status = 200, body = Matched)))]
async fn create(aim: Aim, Builder { builder }: Builder, times: Times) -> Replied<Json<Matched>> {
    aim.act(Action::Create { builder, timing: times.timing()? }).await
}

/// Make scrap of builds
#[utoipa::path(post, path = "/v1/conveyors/{name}/cancel", params(Key, Family, Precondition), responses((status = 200, body = Matched)))]
async fn cancel(aim: Aim, shown: Precondition) -> Replied<Json<Matched>> {
    aim.act_if(shown, Action::Cancel).await
}

/// Have the time of builds run out now
#[utoipa::path(post, path = "/v1/conveyors/{name}/timeout", params(Key, Family, Precondition), responses((status = 200, body = Matched)))]
async fn timeout(aim: Aim, shown: Precondition) -> Replied<Json<Matched>> {
    aim.act_if(shown, Action::Timeout).await
}

/// Give builds a new deadline or creation time; with neither, they have no deadline any more
#[utoipa::path(post, path = "/v1/conveyors/{name}/reschedule", params(Key, Family, Times), responses((status = 200, body = Matched)))]
async fn reschedule(aim: Aim, times: Times) -> Replied<Json<Matched>> {
    aim.act(Action::Reschedule(times.timing()?)).await
}

/// Have no limit end builds before `expires`, or within `ttl` from now; it never shortens
#[utoipa::path(post, path = "/v1/conveyors/{name}/extend", params(Key, Family, Times), responses((status = 200, body = Matched)))]
async fn extend_builds(aim: Aim, times: Times) -> Replied<Json<Matched>> {
    aim.act(Action::Extend(times.timing()?)).await
}

/// Fail if an open build would not take the body as a part; nothing is added
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/check-part", params(Key, Labelled),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, body = Matched))
)]
async fn check_part(
    aim: Aim,
    Labelled { label }: Labelled,
    Value(value): Value,
) -> Replied<Json<Matched>> {
    aim.act(Action::CheckPart { label: label.unwrap_or_default(), value: value.into() }).await
}

/// Whether a build is open: `matched` is 1 or 0
#[utoipa::path(get, path = "/v1/conveyors/{name}/check", params(Key), responses((status = 200, body = Matched)))]
async fn check(aim: Aim) -> Replied<Json<Matched>> {
    let Commanded { matched, ending, .. } =
        aim.send(Precondition::default(), Action::Check).await?;
    Ok(Json(Matched { matched, ending }))
}

/// End a build with the body as its product, ready or not
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/complete", params(Key, Precondition),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, body = Matched))
)]
async fn complete(aim: Aim, shown: Precondition, Value(product): Value) -> Replied<Json<Matched>> {
    aim.act_if(shown, Action::Complete(product.into())).await
}

/// Make scrap of builds, with the body as their error
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/fail", params(Key, Family, Precondition), request_body = String,
    responses((status = 200, body = Matched))
)]
async fn fail(
    aim: Aim,
    shown: Precondition,
    Value(error): Value<MAX_NAME_BYTES>,
) -> Replied<Json<Matched>> {
    let error = if error.is_empty() {
        "a command failed it".into()
    } else {
        String::from_utf8_lossy(&error)
    };
    aim.act_if(shown, Action::Fail(error.into_owned())).await
}

/// Add properties to builds, and so to their products
#[utoipa::path(post, path = "/v1/conveyors/{name}/property", params(Key, Family, Properties), responses((status = 200, body = Matched)))]
async fn property(aim: Aim, properties: Properties) -> Replied<Json<Matched>> {
    let pairs = properties.pairs()?;
    if pairs.is_empty() {
        return invalid("give a `property`, as NAME=VALUE");
    }
    let owned = pairs.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned()));
    aim.act(Action::AddProperties(owned.collect())).await
}

/// Builds as they stand, oldest first, with their products so far
#[utoipa::path(get, path = "/v1/conveyors/{name}/peek", params(Key, Family, Shape), responses((status = 200, body = Vec<PeekView>)))]
async fn peek(aim: Aim, shape: Shape) -> Replied {
    let (form, steps) = (shape.as_json()?, aim.read(Action::Peek).await?);
    Ok(array(steps, move |step| step.peeks.into_iter().map(|it| PeekView::of(it, form)).collect()))
}

/// The keys of open builds, oldest first; by default, of all
#[utoipa::path(get, path = "/v1/conveyors/{name}/ids", params(Key, Family), responses((status = 200, body = Vec<String>)))]
async fn ids(mut aim: Aim) -> Replied {
    aim.target.get_or_insert(Target::Each(Selector::All));
    Ok(array(aim.read(Action::Ids).await?, |step| step.keys))
}

/// A copy of each build, a line each, that restores on any host
#[utoipa::path(
    get, path = "/v1/conveyors/{name}/memento", params(Key, Family),
    responses((status = 200, body = Memento, content_type = "application/x-ndjson"))
)]
async fn memento(aim: Aim) -> Replied {
    let steps = aim.read(Action::Memento).await?;
    Ok(streamed(NDJSON, steps.map_ok(|step| json_lines(step.mementos))))
}

/// Put a copy back, under `id` or else its own key, in place of any open build
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/restore", params(Key), request_body = Memento,
    responses((status = 200, body = Matched))
)]
async fn restore(mut aim: Aim, Value(json): Value<MAX_MEMENTO_BYTES>) -> Replied<Json<Matched>> {
    let memento: Box<Memento> = serde_json::from_slice(&json).or_else(|error| {
        invalid(format!("this is not one memento, as `memento` gives it: {error}"))
    })?;
    aim.target.get_or_insert_with(|| Target::Key(memento.key.clone()));
    aim.act(Action::Restore(memento)).await
}

/// Store parts without applying them, and let nothing expire; commands still run
#[utoipa::path(post, path = "/v1/conveyors/{name}/suspend", responses((status = 200, body = Changed)))]
async fn suspend(conveyor: Conveyor) -> Replied<Json<Changed>> {
    Ok(Json(Changed { changed: conveyor.suspend().await? }))
}

/// Go on after a suspension
#[utoipa::path(post, path = "/v1/conveyors/{name}/resume", responses((status = 200, body = Changed)))]
async fn resume(conveyor: Conveyor) -> Replied<Json<Changed>> {
    Ok(Json(Changed { changed: conveyor.resume().await? }))
}
