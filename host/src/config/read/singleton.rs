//! `shared` on a source or a looper.

use super::Reader;
use super::ends::mistaken_input;
use crate::config::Kind;
use crate::connector::AcrossHosts;
use crate::settings::value::Table;
use crate::settings::{Key, keys};

const CHOICE: &str = "in a cluster, write `shared = true` if every host sees the same input, so \
                      that one reads it; or `shared = false` if each host has its own";
const PURPOSE: &str = "conveyors, queues, loopers, and sources whose input every host can read";

keys! { pub(super) SINGLETON_KEYS:
    SINGLETON: bool = Key::flag("shared")
        .unset("in a cluster, `true` if every host surely has the same input, as with PostgreSQL")
        .doc("One host of the [cluster](cluster.md#sources-and-loopers) runs it at a time. In a cluster, files, SQLite and plugins must say.");
}

impl Reader<'_> {
    /// Whether just one host of the cluster runs the node at a time.
    pub(super) fn singleton(&self, table: &mut Table, kind: &Kind) -> bool {
        let across_hosts = kind.input().map_or(AcrossHosts::Apart, |it| it.caps().across_hosts);
        match across_hosts {
            AcrossHosts::Apart => {
                table.only_for(PURPOSE, SINGLETON.name());
                false
            }
            AcrossHosts::Same => SINGLETON.read(table).unwrap_or(self.is_clustered),
            AcrossHosts::Unknown => {
                if self.is_clustered && kind.input() != Some(&mistaken_input()) {
                    table.require(SINGLETON.name(), CHOICE);
                }
                SINGLETON.read(table) == Some(true)
            }
        }
    }
}
