//! The settings that make a source's records its messages, and give those keys and labels.

use crate::config::Naming;
use crate::connector::naming::PART_KEYS;
use crate::connector::{HttpSourceSpec, Input, PluginSource};
use crate::message::field::FieldPath;
use crate::settings::common::REMEMBER;
use crate::settings::value::{Table, Value};
use crate::settings::{Key, Shape, keys};

static NAME_SHAPE: Shape = Shape::Either(&[Shape::Text, Shape::Table(PART_KEYS)]);

keys! { pub(super) NAMING_KEYS:
    KEY: FieldPath = Key::new("key", NAME_SHAPE, |value| value.field())
        .doc("The field that holds a message's key, or on a webhook a part of the request. On a queue it comes before a key that an earlier node gave, and after a caller's.");
    LABEL: String = Key::new("as", NAME_SHAPE, |value| value.text())
        .doc("A label for every message, or on a webhook the part of the request that holds it.");
    DEDUPE: () = Key::raw("dedupe", Shape::Table(DEDUPE_KEYS))
        .unset("on a webhook, by the sender's own id")
        .doc("Where the id is by which [a duplicate](messages.md#duplicates) is known.");
}

// What sources and loopers have besides.
keys! { pub(super) SHAPING_KEYS:
    EACH: FieldPath = Key::field("each")
        .doc(r#"The field that holds a list, [each element of which](messages.md#lists) is to be a message. `"."` is the value itself."#);
}

keys! { DEDUPE_KEYS:
    ID_FIELD: FieldPath = Key::field("field").doc("The field that holds the id.");
    ID_HEADER: () = Key::raw("header", Shape::Text)
        .doc("On a webhook, in place of `field`: the header that holds the id.");
}

/// For a source or a looper. A webhook has read for itself what names a part of a request.
pub(super) fn source_naming(table: &mut Table, input: &Input) -> Naming {
    // An input with a mistake may be of any kind, and one mistake is to give one error.
    let is_mistaken = *input == Input::new(PluginSource::default());
    let is_webhook = is_mistaken || input.downcast::<HttpSourceSpec>().is_some();
    if input.caps().remember.is_none() && DEDUPE.get(table).is_none() && !is_mistaken {
        table.only_for(
            "a source with `dedupe`, or one that can be sent a message again",
            "remember",
        );
    }
    let is_text = |value: &Value| !(is_webhook && value.raw().is_table());
    let dedupe = DEDUPE.get(table).and_then(|value| dedupe_field(value, is_webhook));
    let remember = dedupe.as_ref().and_then(|_| REMEMBER.read(table));
    Naming {
        key: KEY.get(table).filter(is_text).and_then(|_| KEY.read(table)),
        label: LABEL.get(table).filter(is_text).and_then(|_| LABEL.read(table)),
        each: EACH.read(table),
        dedupe,
        remember: remember.unwrap_or_default(),
        ..Naming::default()
    }
}

/// For a queue.
pub(super) fn naming(table: &Table) -> Naming {
    let dedupe = DEDUPE.get(table).and_then(|value| dedupe_field(value, false));
    Naming { key: KEY.read(table), label: LABEL.read(table), dedupe, ..Naming::default() }
}

fn dedupe_field(value: Value, is_webhook: bool) -> Option<FieldPath> {
    let form = match is_webhook {
        true => r#"`{ field = "event_id" }` or `{ header = "X-Delivery" }`"#,
        false => r#"`{ field = "event_id" }`"#,
    };
    if !value.raw().is_table() {
        return value.mistyped(form);
    }
    value.settings(DEDUPE_KEYS, |table| {
        table.one_of(&[ID_FIELD.name(), ID_HEADER.name()], &format!("write {form}"));
        if !is_webhook {
            table.only_for("a webhook", ID_HEADER.name());
        }
        ID_FIELD.read(table)
    })?
}
