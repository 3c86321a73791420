//! What a node's workers are made from, apart from its config.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use crate::config::{Graph, Kind, Logic, Node};
use crate::connector::Resource;
use crate::engine::roles::Role;
use crate::message::Id;
use crate::plugin::Plugin;

/// A hash for each node, of its plugins and of its credentials as their files are now. A source of
/// files also depends on `own_files`, which it must not read.
pub(super) fn fingerprints(
    graph: &Graph,
    plugins: &BTreeMap<String, Plugin>,
    own_files: &[PathBuf],
) -> BTreeMap<String, Id> {
    let own_files = Id::of(format!("{own_files:?}"));
    let fingerprint = |node: &Node| {
        let used = plugins.values().filter(|plugin| may_use(node, plugin));
        // A spec does not show its `config`, which may hold secrets.
        let used = Vec::from_iter(used.map(|it| (it.hash(), it.spec(), &it.spec().config.0)));
        let files = node.resources().into_iter().filter_map(|resource| match resource {
            Resource::Credential(path) => Some(fs::read(path).ok().map(Id::of)),
            _ => None,
        });
        let own_files = node.reads_files().then_some(own_files);
        Id::of(format!("{:?}", (used, Vec::from_iter(files), own_files)))
    };
    graph.nodes.iter().map(|node| (node.name.clone(), fingerprint(node))).collect()
}

fn may_use(node: &Node, plugin: &Plugin) -> bool {
    let name = &plugin.spec().name;
    match &node.kind {
        // Callers can name any of these.
        Kind::Conveyor(_) => {
            [Role::Builder, Role::ReadyPredicate, Role::KeyFilter].iter().any(|it| plugin.has(*it))
        }
        Kind::Stage(stage) => matches!(&stage.logic, Logic::Plugin(it) if it == name),
        Kind::Retry(retry) => retry.plugin == *name || retry.on_error.as_ref() == Some(name),
        Kind::Looper(looper) if looper.task_function.as_ref() == Some(name) => true,
        _ => node.resources().contains(&Resource::Plugin(name)),
    }
}
