//! Stages' durable state.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

use super::access::Need;
use super::form::{Form, Shape};
use super::params::{AllState, StateAfter, StateChoice};
use super::refusal::{Replied, invalid};
use super::routes::Routes;
use crate::message::Message;
use crate::{StageState, StatePage};

pub fn routes() -> Routes {
    Routes::default().add(Need::Look, routes!(read)).add(Need::Operate, routes!(clear))
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Cleared {
    /// How many names were removed.
    pub cleared: u64,
}

fn narrow(mut state: StageState, StateChoice { key, name }: StateChoice) -> StageState {
    if let Some(key) = key {
        state = state.key(key);
    }
    if let Some(name) = name {
        state = state.name(name);
    }
    state
}

/// A page of a stage's state, and the size of all of it
#[utoipa::path(
    get, path = "/v1/stages/{stage}/state", params(StateChoice, StateAfter, Shape),
    responses((status = 200, body = StatePage))
)]
async fn read(
    state: StageState,
    choice: StateChoice,
    StateAfter { after }: StateAfter,
    shape: Shape,
) -> Replied<Json<StatePage>> {
    let (form, mut page) = (shape.as_json()?, narrow(state, choice).page(after.as_deref()).await?);
    for entry in page.entries.iter_mut().filter(|_| form != Form::Json) {
        let view = form.view(Message { value: &entry.bytes(), ..Message::default() });
        (entry.value, entry.value_base64) = (view.value, view.value_base64);
    }
    Ok(Json(page))
}

/// Remove a name, a key's names or all of a stage's state
#[utoipa::path(
    post, path = "/v1/stages/{stage}/state/clear", params(StateChoice, AllState),
    responses((status = 200, body = Cleared))
)]
async fn clear(
    state: StageState,
    choice: StateChoice,
    AllState { all }: AllState,
) -> Replied<Json<Cleared>> {
    if all != (choice == StateChoice::default()) {
        return invalid("say what to clear: either `all`, or a `key`, a `name` or both");
    }
    Ok(Json(Cleared { cleared: narrow(state, choice).clear().await? }))
}
