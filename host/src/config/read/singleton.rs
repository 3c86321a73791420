//! `shared` on a source or a looper.

use super::Reader;
use crate::config::{Input, Kind, Tasks};
use crate::connector::Database;
use crate::settings::value::{Table, Value};

const CHOICE: &str = "in a cluster, write `shared = true` if every host sees the same input, so \
                      that one reads it; or `shared = false` if each host has its own";

/// Whether the hosts of a cluster would all read the same input.
enum Sameness {
    Same,
    /// Only the config can say.
    Unknown,
    /// Each host gets its own share, or the node has no input.
    Apart,
}

fn sameness(kind: &Kind) -> Sameness {
    match kind {
        Kind::Source(source) => match &source.input {
            Input::Files { .. } | Input::Plugin(_) => Sameness::Unknown,
            Input::Stdin(_) | Input::Http(_) | Input::Nats(_) => Sameness::Apart,
        },
        Kind::Looper(looper) => match &looper.tasks {
            Tasks::Sql(sql) => match sql.database {
                Database::Postgres(_) => Sameness::Same,
                Database::Sqlite(_) => Sameness::Unknown,
            },
            Tasks::Plugin(_) => Sameness::Unknown,
        },
        Kind::Stage(_) | Kind::Conveyor(_) | Kind::Queue(_) | Kind::Sink(_) | Kind::Retry(_) => {
            Sameness::Apart
        }
    }
}

/// An input that could not be read stands as a plugin without a name.
fn is_mistaken(kind: &Kind) -> bool {
    match kind {
        Kind::Source(source) => source.input == Input::Plugin(String::new()),
        Kind::Looper(looper) => looper.tasks == Tasks::Plugin(String::new()),
        _ => false,
    }
}

impl Reader<'_> {
    /// Whether just one host of the cluster runs the node at a time.
    pub(super) fn singleton(&self, table: &mut Table, kind: &Kind) -> bool {
        match sameness(kind) {
            Sameness::Apart => {
                if matches!(kind, Kind::Source(_)) || table.value.child("shared").is_some() {
                    let purpose = "conveyors, queues, loopers, and sources of files or of a plugin";
                    table.only_for(purpose, false, &["shared"]);
                }
                false
            }
            Sameness::Same => table.read("shared", Value::flag).unwrap_or(self.is_clustered),
            Sameness::Unknown if self.is_clustered && !is_mistaken(kind) => {
                table.require("shared", CHOICE).and_then(Value::flag) == Some(true)
            }
            Sameness::Unknown => table.read("shared", Value::flag) == Some(true),
        }
    }
}
