//! The settings for the scrap of the whole host.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Reader;
use super::routes::SCRAP;
use crate::config::{Kind, Node, owner_of_copier, reach};
use crate::settings::value::Table;
use crate::settings::{Key, Shape, keys};

keys! { pub(super) HOST_SCRAP_KEYS:
    HOST_SCRAP: () = Key::raw("scrap", Shape::Table(KEYS))
        .doc("Settings for [the scrap of every node](operations.md#scrap-for-the-whole-host).");
}

keys! { KEYS:
    TO: () = Key::raw("to", Shape::TEXTS)
        .doc("The `scrap` of each node that has none, and that these nodes do not lead to.");
    KEEP: Duration = Key::duration("keep").unset("for ever").doc("The age at which a piece is deleted.");
}

impl<'a> Reader<'a> {
    /// Gives `nodes` the default route, and returns how long scrap is kept.
    pub(super) fn host_scrap(&mut self, root: &Table<'a>, nodes: &mut [Node]) -> Option<Duration> {
        let value = HOST_SCRAP.get(root)?;
        if !value.raw().is_table() {
            return value.mistyped(r#"`{ to = "NODE", keep = "30d" }`"#);
        }
        let (to, keep) = value.settings(KEYS, |table| (TO.items(table), KEEP.read(table)))?;
        let route = self.receivers("", to);
        let on_route = on_route(&route, nodes);
        for node in nodes.iter_mut().filter(|node| !on_route.contains(&node.name)) {
            let has_own =
                self.declaration(&node.name).is_some_and(|it| it.child(SCRAP.name()).is_some());
            if !has_own
                && !matches!(node.kind, Kind::Retry(_))
                && owner_of_copier(&node.name).is_none()
            {
                node.scrap.clone_from(&route);
            }
        }
        keep
    }
}

/// The nodes that reports pass through. The route would make a cycle of each.
fn on_route(route: &[String], nodes: &[Node]) -> BTreeSet<String> {
    let by_name = std::collections::BTreeMap::from_iter(nodes.iter().map(|it| (&*it.name, it)));
    let next = |name: &str| by_name.get(name).into_iter().flat_map(|it| it.targets()).collect();
    reach(route.iter().map(String::as_str).collect(), next).into_iter().map(str::to_owned).collect()
}
