//! `shared` on a source or a looper.

use super::Reader;
use crate::config::Kind;
use crate::config::value::Table;

impl Reader<'_> {
    /// Whether just one host of the cluster runs the node at a time.
    pub(super) fn singleton(&self, table: &mut Table, _kind: &Kind) -> bool {
        if table.value.child("shared").is_some() {
            table.only_for("conveyors and queues", false, &["shared"]);
        }
        false
    }
}
