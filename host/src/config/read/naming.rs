//! The settings that make a source's records its messages, and give those keys and labels.

use crate::config::Naming;
use crate::message::field::FieldPath;
use crate::settings::value::Table;
use crate::settings::{Key, keys};

keys! { pub(super) NAMING_KEYS:
    KEY: FieldPath = Key::field("key")
        .doc("The field that holds a message's key. On a queue it comes before a key that an earlier node gave, and after a caller's.");
    LABEL: String = Key::text("as").doc("A label for every message.");
}

/// What sources and loopers have besides.
pub(super) static SHAPING_KEYS: crate::settings::Keys = &[];

/// For a source or a looper. `_input` is its connector's settings.
pub(super) fn source_naming(table: &mut Table, _input: &crate::connector::Input) -> Naming {
    naming(table)
}

/// For a queue.
pub(super) fn naming(table: &Table) -> Naming {
    Naming { key: KEY.read(table), label: LABEL.read(table), ..Naming::default() }
}
