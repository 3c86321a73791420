//! An operator's view into nodes and builds. Nothing here changes anything.

use axum::Json;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use super::access::Need;
use super::form::{Form, Shape, json_lines, push_json_line};
use super::params::{BuildChoice, Failing, Key, PageSize, Sought, TapChoice};
use super::refusal::Replied;
use super::routes::Routes;
use super::streams::reply;
use crate::message::{Batch, MessageView};
use crate::{BuildPage, BuildSearch, Client, Conveyor, Flow, Held, Node, Tapped, Whereabouts, Why};

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Look, routes!(why))
        .add(Need::Look, routes!(builds))
        .add(Need::Look, routes!(messages))
        .add(Need::Look, routes!(tap))
        .add(Need::Look, routes!(locate))
        .add(Need::Look, routes!(follow))
}

/// The line of a tap that counts the messages it did not show.
#[derive(Serialize, Deserialize)]
pub struct Skipped {
    pub skipped: u64,
}

/// What has become of a key: its build or how that ended, and where its parts and product are
#[utoipa::path(get, path = "/v1/conveyors/{name}/why", params(Key, Shape), responses((status = 200, body = Why)))]
async fn why(conveyor: Conveyor, Key { id }: Key, shape: Shape) -> Replied<Json<Why>> {
    let (form, mut why) = (shape.as_json()?, conveyor.why(&id.unwrap_or_default()).await?);
    form.reshape(why.build.iter_mut().flat_map(|build| &mut build.seen));
    Ok(Json(why))
}

/// A page of the open builds, oldest first
#[utoipa::path(
    get, path = "/v1/conveyors/{name}/builds", params(BuildChoice, PageSize),
    responses((status = 200, body = BuildPage))
)]
async fn builds(
    conveyor: Conveyor,
    BuildChoice { contains, missing, from }: BuildChoice,
    size: PageSize,
) -> Replied<Json<BuildPage>> {
    let search = BuildSearch { contains, missing, from: from.unwrap_or(0) };
    Ok(Json(conveyor.builds(search, size.max()).await?))
}

/// The first messages that wait in a node, also if it is halted
#[utoipa::path(
    get, path = "/v1/nodes/{name}/messages", params(Failing, PageSize, Shape),
    responses((status = 200, body = Vec<Held>))
)]
async fn messages(
    node: Node,
    Failing { failing }: Failing,
    size: PageSize,
    shape: Shape,
) -> Replied<Json<Vec<Held>>> {
    let (form, max) = (shape.as_json()?, size.max());
    let mut all = if failing { node.failing(max) } else { node.messages(max) }.await?;
    form.reshape(all.iter_mut().map(|held| &mut held.message));
    Ok(Json(all))
}

fn glimpses(messages: &Batch, form: Form) -> Vec<MessageView> {
    let mut views = Vec::from_iter(messages.iter().map(MessageView::glimpse));
    form.reshape(&mut views);
    views
}

/// Stream the messages that pass a node; a line `{"skipped":N}` counts those that it did not show
#[utoipa::path(
    get, path = "/v1/nodes/{name}/tap", params(TapChoice, Shape),
    responses((status = 200, body = MessageView, content_type = "application/x-ndjson"))
)]
async fn tap(node: Node, TapChoice { out, key }: TapChoice, shape: Shape) -> Replied {
    let form = shape.as_json()?;
    let tap = node.tap(if out { Flow::Out } else { Flow::In }, key.as_deref()).await?;
    let chunks = stream::try_unfold(tap, move |mut tap: crate::Tap| async move {
        let Tapped { messages, skipped } = tap.next().await?;
        let mut lines = json_lines(glimpses(&messages, form));
        if skipped > 0 {
            push_json_line(&Skipped { skipped }, &mut lines);
        }
        Ok(Some((lines.into(), tap)))
    });
    Ok(reply(Form::Json, chunks))
}

/// Each node of the config that has messages, a build or scrap of a key
#[utoipa::path(get, path = "/v1/locate", params(Sought), responses((status = 200, body = Vec<Whereabouts>)))]
async fn locate(host: Client, Sought { key }: Sought) -> Replied<Json<Vec<Whereabouts>>> {
    Ok(Json(host.locate(&key).await?))
}

/// A message that has come to a node.
#[derive(Serialize, utoipa::ToSchema)]
struct Sighting<'a> {
    node: &'a str,
    message: MessageView,
}

/// Stream the messages of a key as they come to any node of the config that is not shared
#[utoipa::path(
    get, path = "/v1/follow", params(Sought, Shape),
    responses((status = 200, body = Sighting, content_type = "application/x-ndjson"))
)]
async fn follow(host: Client, Sought { key }: Sought, shape: Shape) -> Replied {
    let form = shape.as_json()?;
    let chunks = |start| {
        stream::try_unfold(start, move |(node, mut tap): (String, crate::Tap)| async move {
            let views = glimpses(&tap.next().await?.messages, form).into_iter();
            let seen = views.map(|message| Sighting { node: &node, message });
            Ok(Some((json_lines(seen).into(), (node, tap))))
        })
    };
    let taps = host.follow(&key).await?.into_iter();
    Ok(reply(Form::Json, stream::select_all(taps.map(|tap| chunks(tap).boxed()))))
}
