//! The forms in which messages are sent back.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use super::extract::{argument, query};
use super::refusal::{Replied, invalid};
use crate::client::requests::Handout;
use crate::message::{Batch, Message, MessageView, Scrap, ScrapView, field};

pub const NDJSON: &str = "application/x-ndjson";
/// In a request, [`Batch::encode`]. In a reply, frames: a line of JSON that lists [`Packed`]
/// batches, and then their bytes.
pub const BATCH: &str = "application/vnd.millrace.batch";
const BYTES: &str = "application/octet-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    Raw,
    Json,
    Base64,
    Batch,
}

#[derive(Default, Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Shape {
    /// `raw` is the value alone. `json` is the whole message, and `base64` the same with its value
    /// always in Base64. `batch` is the compact form that the command line uses.
    #[param(inline)]
    pub form: Option<Form>,
}

argument!(Shape, |parts, _| query(parts));

impl Shape {
    pub(super) fn or(&self, default: Form) -> Form {
        self.form.unwrap_or(default)
    }

    /// For a reply that is JSON in any case.
    pub(super) fn as_json(&self) -> Replied<Form> {
        match self.or(Form::Json) {
            Form::Raw | Form::Batch => invalid("here the `form` is `json` or `base64`"),
            form => Ok(form),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Packed {
    pub queue: String,
    pub lease: Option<u64>,
    pub bytes: usize,
}

/// A message in a stream.
#[derive(Serialize, utoipa::ToSchema)]
pub struct Queued<'a> {
    queue: &'a str,
    #[serde(flatten)]
    message: MessageView,
}

#[derive(Serialize, utoipa::ToSchema)]
pub struct Leased<'a> {
    queue: &'a str,
    lease: Option<u64>,
    messages: Vec<MessageView>,
}

pub fn push_json_line(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(&mut *out, value).expect("it is plain data");
    out.push(b'\n');
}

pub fn json_lines(values: impl IntoIterator<Item: Serialize>) -> Vec<u8> {
    let mut lines = Vec::new();
    values.into_iter().for_each(|value| push_json_line(&value, &mut lines));
    lines
}

/// The messages at `index` of each handout that has one, with the names of their queues.
pub fn row(handouts: &[Handout], index: usize) -> impl Iterator<Item = (&str, Message<'_>)> {
    let having = handouts.iter().filter(move |handout| index < handout.messages.len());
    having.map(move |handout| (&*handout.queue, handout.messages.get(index)))
}

pub fn rows(handouts: &[Handout]) -> usize {
    handouts.iter().map(|handout| handout.messages.len()).max().unwrap_or(0)
}

pub fn nothing() -> Response {
    StatusCode::NO_CONTENT.into_response()
}

impl Form {
    pub fn view(self, message: Message<'_>) -> MessageView {
        let mut view = MessageView::exact(message);
        self.reshape([&mut view]);
        view
    }

    pub fn reshape<'a>(self, views: impl IntoIterator<Item = &'a mut MessageView>) {
        if self == Self::Base64 {
            views.into_iter().for_each(MessageView::keep_only_base64);
        }
    }

    pub fn view_scrap(self, node: &str, scrap: &Scrap) -> ScrapView {
        let messages = scrap.contents().map(|message| self.view(message)).collect();
        ScrapView { messages, ..scrap.without_messages().view(node) }
    }

    pub fn leased(self, handout: &Handout) -> Leased<'_> {
        let messages = handout.messages.iter().map(|message| self.view(message)).collect();
        Leased { queue: &handout.queue, lease: handout.lease, messages }
    }

    pub fn stream_type(self) -> &'static str {
        match self {
            Self::Raw => BYTES,
            Self::Json | Self::Base64 => NDJSON,
            Self::Batch => BATCH,
        }
    }

    /// A line for each message, or `as_maps`, lines that each map queues to their next messages.
    pub fn encode(self, handouts: &[Handout], as_maps: bool) -> Vec<u8> {
        if self == Self::Batch {
            return pack(handouts);
        }
        let mut out = Vec::with_capacity(handouts.iter().map(|it| it.messages.bytes()).sum());
        for row in (0..rows(handouts)).map(|index| row(handouts, index)) {
            if self == Self::Raw {
                for (_, message) in row {
                    out.extend_from_slice(message.value);
                    out.push(b'\n');
                }
            } else if as_maps {
                let map: BTreeMap<_, _> = row.map(|(queue, it)| (queue, self.view(it))).collect();
                push_json_line(&map, &mut out);
            } else {
                row.for_each(|(queue, it)| {
                    push_json_line(&Queued { queue, message: self.view(it) }, &mut out)
                });
            }
        }
        out
    }

    /// The whole reply for one message.
    pub fn one(self, queue: &str, message: Message<'_>) -> Response {
        match self {
            Self::Raw => {
                let media =
                    if field::check(message.value).is_ok() { "application/json" } else { BYTES };
                let kind =
                    [(header::CONTENT_TYPE, media), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
                (kind, [("millrace-id", message.id.to_string())], message.value.to_vec())
                    .into_response()
            }
            Self::Json | Self::Base64 => Json(self.view(message)).into_response(),
            Self::Batch => {
                let messages = Batch::from_iter([message]).into();
                self.heads(&[Handout { queue: queue.to_owned(), messages, lease: None }])
            }
        }
    }

    /// The whole reply for the heads of several queues.
    pub fn heads(self, heads: &[Handout]) -> Response {
        let media =
            if self.stream_type() == NDJSON { "application/json" } else { self.stream_type() };
        match heads {
            [] => nothing(),
            _ => ([(header::CONTENT_TYPE, media)], self.encode(heads, true)).into_response(),
        }
    }
}

fn pack(handouts: &[Handout]) -> Vec<u8> {
    let (mut list, mut out) = (Vec::new(), Vec::new());
    for Handout { queue, messages, lease } in handouts {
        let start = out.len();
        messages.encode(&mut out);
        list.push(Packed { queue: queue.clone(), lease: *lease, bytes: out.len() - start });
    }
    out.splice(..0, json_lines([list]));
    out
}
