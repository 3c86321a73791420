//! How a queue's messages are printed.

use std::borrow::Cow;

use crate::api::form::Form;
use crate::message::{Message, ValueView, json};
use crate::terminal::for_stdout;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Raw,
    /// A value a line.
    Lines,
    /// A whole message a line, in JSON.
    Messages,
    /// A queue's name, a tab and a value, on each line.
    Named,
    /// On each line, a JSON object from the names of queues to values.
    Map,
    /// The values of a JSON array.
    Elements {
        is_first: bool,
    },
}

/// JSON as it came, other text as a string, and other bytes as an object with `value_base64`.
fn push_value(value: &[u8], out: &mut Vec<u8>) {
    match ValueView::of(value) {
        ValueView { value: Some(json), .. } => out.extend_from_slice(json.get().as_bytes()),
        other => serde_json::to_writer(out, &other).expect("it is plain data"),
    }
}

impl Style {
    pub fn of(all: bool, json: bool, raw: bool) -> Self {
        match (all, json) {
            _ if raw => Self::Raw,
            (false, false) => Self::Lines,
            (false, true) => Self::Messages,
            (true, false) => Self::Named,
            (true, true) => Self::Map,
        }
    }

    /// Appends a row: one message, or one from each of several queues.
    pub fn push_row<'a>(
        self,
        row: impl Iterator<Item = (&'a str, Message<'a>)>,
        out: &mut Vec<u8>,
    ) {
        let start = out.len();
        for (queue, message) in row {
            match self {
                Self::Raw | Self::Lines => out.extend_from_slice(message.value),
                Self::Named => out.extend([queue.as_bytes(), b"\t", message.value].concat()),
                Self::Messages => {
                    serde_json::to_writer(&mut *out, &Form::Json.view(message))
                        .expect("it is plain data");
                }
                Self::Map => {
                    out.push(if out.len() == start { b'{' } else { b',' });
                    json::write_string(queue, out);
                    out.push(b':');
                    push_value(message.value, out);
                }
                Self::Elements { is_first } => {
                    out.extend((!is_first || !out.is_empty()).then_some(b','));
                    push_value(message.value, out);
                }
            }
            if matches!(self, Self::Lines | Self::Named | Self::Messages) {
                out.push(b'\n');
            }
        }
        if self == Self::Map && out.len() > start {
            out.extend_from_slice(b"}\n");
        }
        if let Cow::Owned(shown) = for_stdout(&out[start..]) {
            out.splice(start.., shown);
        }
    }
}
