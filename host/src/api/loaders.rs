//! A conveyor's loaders, whose control operations keep their order with the parts.

use axum::Json;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use utoipa_axum::routes;

use super::access::Need;
use super::commands::Aim;
use super::extract::{argument, query};
use super::form::{Form, Shape, nothing};
use super::params::{
    Applied, Builder, ChainEdit, Family, Key, Labelled, Priority, Properties, Times, Wait,
};
use super::payload::{Idempotency, Payload, Value};
use super::refusal::{Replied, invalid};
use super::routes::Routes;
use crate::client::Draft;
use crate::client::requests::{Consumer, ConsumerEdit, Reply, channel};
use crate::engine::conveyor::ControlOp;
use crate::message::{Id, Message, PropertiesBuf, TIMED_OUT_PROPERTY};
use crate::{Accepted, ConsumerLists, Conveyor, Item, Pending, Product, Receipt};

pub fn routes() -> Routes {
    Routes::default()
        .add(Need::Traffic, routes!(place_parts))
        .add(Need::Operate, routes!(set_static_part, delete_static_part))
        .add(Need::Traffic, routes!(open_build))
        .add(Need::Traffic, routes!(wait_for_product))
        .add(Need::Look, routes!(consumers))
        .add(Need::Operate, routes!(set_result_consumers))
        .add(Need::Operate, routes!(set_scrap_consumers))
}

/// A loader with all that the query says.
struct Loader(Draft);

argument!(Loader, |parts, host| {
    let mut draft = Aim::from_request_parts(parts, host).await?.draft();
    draft.template.label = query::<Labelled>(parts)?.label.unwrap_or_default().into();
    draft.template.add_properties(query::<Properties>(parts)?.pairs()?);
    draft.timing = query::<Times>(parts)?.timing()?;
    draft.priority = query::<Priority>(parts)?.priority.unwrap_or(0);
    draft.is_remote = true;
    Ok(Self(draft))
});

impl Loader {
    fn identify(&mut self, Idempotency { key, offset }: &Idempotency) {
        self.0.template.identity = key.as_ref().map(|key| (Id::of(key), *offset));
    }

    /// Places one message, and asks for the product of its build.
    fn place_for_product(&self, op: ControlOp, item: impl Item) -> (Receipt, Pending<Product>) {
        let (reply, product) = channel();
        (self.0.place(op, [item], reply), product)
    }

    /// Places a message with no value, and waits for the product of its build.
    async fn place_and_wait(&self, op: ControlOp, wait: Wait, shape: Shape) -> Replied {
        let (receipt, product) = self.place_for_product(op, "");
        await_product(receipt.await?, product, wait, shape).await
    }

    async fn place(&self, op: ControlOp, value: &[u8]) -> Replied {
        Ok(Json(self.0.place(op, [value], Reply::default()).await?).into_response())
    }
}

async fn await_product(
    accepted: Accepted,
    product: Pending<Product>,
    wait: Wait,
    shape: Shape,
) -> Replied {
    Ok(match wait.on(product).await {
        Some(product) => show(&product?, shape),
        None => (StatusCode::ACCEPTED, Json(accepted)).into_response(),
    })
}

fn show(Product { id, key, value, properties, timed_out }: &Product, shape: Shape) -> Response {
    let limit = timed_out.map(|limit| limit.as_str());
    let properties = properties.iter().map(|(name, value)| (&**name, &**value));
    let properties: PropertiesBuf =
        properties.chain(limit.map(|it| (TIMED_OUT_PROPERTY, it))).collect();
    let message =
        Message { id: *id, key, value, properties: properties.view(), ..Message::default() };
    let mut response = shape.or(Form::Raw).one("", message);
    if let Some(limit) = limit {
        response.headers_mut().insert("millrace-timed-out", HeaderValue::from_static(limit));
    }
    response
}

/// Place the body, or each of its lines, as a part; with `wait`, answer with the product
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/parts",
    params(Key, Family, Labelled, Times, Priority, Properties, Applied, Wait, Shape, Idempotency),
    request_body(content((String = "application/octet-stream"), (String = "application/x-ndjson"))),
    responses(
        (status = 200, description = "It is on disk; with `wait`, the body is the product", body = Accepted),
        (status = 202, description = "It is on disk, and no product came within `wait`", body = Accepted),
    )
)]
async fn place_parts(
    mut loader: Loader,
    Applied { applied }: Applied,
    wait: Wait,
    shape: Shape,
    payload: Payload,
) -> Replied {
    loader.identify(&payload.idempotency);
    if wait.time().is_some() {
        let (&[part], None) = (&Vec::from_iter(payload.items().take(2))[..], &loader.0.each) else {
            return invalid("`wait` is for one part of one build, as others have no one product");
        };
        let (receipt, product) = loader.place_for_product(ControlOp::Part, part);
        let accepted = payload.release_after(receipt).await?;
        return await_product(accepted, product, wait, shape).await;
    }
    let op = loader.0.each.clone().map_or(ControlOp::Part, ControlOp::Each);
    let (stored, application) = loader.0.place(op, payload.items(), Reply::default()).split();
    // Dropping it spares the conveyor keeping track.
    let application = applied.then_some(application);
    let accepted = payload.release_after(stored).await?;
    if let Some(application) = application {
        application.await?;
    }
    Ok(Json(accepted).into_response())
}

/// Set the part that every new build gets under this label, before its first
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/static-parts", params(Labelled, Priority, Properties),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, body = Accepted))
)]
async fn set_static_part(loader: Loader, Value(value): Value) -> Replied {
    loader.place(ControlOp::SetStatic, &value).await
}

/// Delete the static part of this label
#[utoipa::path(
    delete, path = "/v1/conveyors/{name}/static-parts", params(Labelled, Priority),
    responses((status = 200, body = Accepted))
)]
async fn delete_static_part(loader: Loader) -> Replied {
    loader.place(ControlOp::DeleteStatic, &[]).await
}

/// Open a build in its turn among the parts; with `wait`, answer with its product
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/builds",
    params(Key, Builder, Times, Priority, Properties, Wait, Shape, Idempotency),
    responses(
        (status = 200, description = "It is on disk; with `wait`, the body is the product", body = Accepted),
        (status = 202, description = "It is on disk, and no product came within `wait`", body = Accepted),
    )
)]
async fn open_build(
    mut loader: Loader,
    Builder { builder }: Builder,
    wait: Wait,
    shape: Shape,
    idempotency: Idempotency,
) -> Replied {
    loader.identify(&idempotency);
    match wait.time() {
        Some(_) => loader.place_and_wait(ControlOp::Create { builder }, wait, shape).await,
        None => loader.place(ControlOp::Create { builder }, &[]).await,
    }
}

/// Wait for the product of a build, opening it if its key is new; without `wait`, for ever
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/wait", params(Key, Times, Priority, Properties, Wait, Shape),
    responses(
        (status = 200, description = "The product", body = String, content_type = "application/octet-stream"),
        (status = 202, description = "No product came within `wait`", body = Accepted),
    )
)]
async fn wait_for_product(loader: Loader, wait: Wait, shape: Shape) -> Replied {
    loader.place_and_wait(ControlOp::Await, wait, shape).await
}

/// Where the products of new builds go, and who is told of scrap
#[utoipa::path(get, path = "/v1/conveyors/{name}/consumers", responses((status = 200, body = ConsumerLists)))]
async fn consumers(conveyor: Conveyor) -> Replied<Json<ConsumerLists>> {
    Ok(Json(conveyor.consumers().await?))
}

fn edit(ChainEdit { first, then, reset }: ChainEdit) -> Replied<Option<ConsumerEdit>> {
    if reset != (first.is_empty() && then.is_empty()) {
        return invalid("give either the nodes of the chain (`first`, `then`) or `reset`");
    }
    let nodes = |names: Vec<String>| Vec::from_iter(names.into_iter().map(Consumer::Node));
    let first = Some(nodes(first)).filter(|first| !first.is_empty());
    Ok((!reset).then(|| ConsumerEdit { first, then: nodes(then) }))
}

/// Set where products go: those of new builds, of one build, or of a family of open builds
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/results",
    params(ChainEdit, Key, Family, Times, Priority, Properties),
    responses((status = 204, description = "It is on disk"))
)]
async fn set_result_consumers(Loader(draft): Loader, key: Key, chain: ChainEdit) -> Replied {
    if key.id.is_some_and(|id| id.is_empty()) {
        return invalid("the `id` is empty; leave it out to set the chain of all new builds");
    }
    draft.set_consumers(edit(chain)?).await?;
    Ok(nothing())
}

/// Set who is told of the conveyor's scrap
#[utoipa::path(
    post, path = "/v1/conveyors/{name}/scraps", params(ChainEdit),
    responses((status = 204, description = "It is on disk"))
)]
async fn set_scrap_consumers(conveyor: Conveyor, chain: ChainEdit) -> Replied {
    conveyor.set_scrap_consumers(edit(chain)?).await?;
    Ok(nothing())
}
