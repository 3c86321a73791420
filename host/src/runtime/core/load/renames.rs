//! Gives a node that has a new name what the store has under its old one.

use crate::config::{self, Graph, Kind};
use crate::engine::rows::NodeId;
use crate::runtime::core::node::{Node, Nodes};
use crate::runtime::{Error, NodeKind};

impl Nodes {
    pub(in crate::runtime::core) fn follow_renames(&mut self, graph: &Graph) -> Result<(), Error> {
        let configured = graph.by_name();
        for spec in &graph.nodes {
            if let Some(was) = &spec.was {
                self.take_over(was, &spec.name)?;
            }
        }
        for spec in graph.nodes.iter().filter(|spec| spec.was.is_none()) {
            let Some(input) = spec.input_id().filter(|_| self.id(&spec.name).is_none()) else {
                continue;
            };
            let has_left = |node: &&Node| {
                (node.record.kind, node.record.input) == (NodeKind::of(&spec.kind), Some(input))
                    && !configured.contains_key(node.name())
            };
            if let Some(was) = self.iter().filter(has_left).last().map(|it| it.name().to_owned()) {
                self.take_over(&was, &spec.name)?;
            }
        }
        // The hosts of a cluster must give the same ids, and one that joins knows no earlier name.
        let is_on_all = |it: &&config::Node| {
            matches!(it.kind, Kind::Stage(_)) || it.http_source().is_some() || it.singleton
        };
        for spec in graph.nodes.iter().filter(|it| graph.cluster.is_some() && is_on_all(it)) {
            if let Some(id) = self.id(&spec.name) {
                self[id].record.first_name = None;
            }
        }
        // A name that the config uses again means the new node.
        let is_reused = |name: &String| configured.contains_key(name.as_str());
        for id in self.ids(|node| node.record.aliases.iter().any(is_reused)) {
            self.amend(id, |record| record.aliases.retain(|name| !is_reused(name)));
        }
        Ok(())
    }

    /// The node `name` and those that serve it.
    fn family(&self, name: &str) -> Vec<NodeId> {
        self.ids(|node| node.owner() == name || config::owner_of_copier(node.name()) == Some(name))
    }

    fn take_over(&mut self, was: &str, name: &str) -> Result<(), Error> {
        let (old, new) = (self.family(was), self.family(name));
        let held = |ids: &[NodeId]| ids.iter().map(|&id| self[id].ledger.books.owed()).sum::<u64>();
        let has_state = |ids: &[NodeId]| ids.iter().any(|&id| self[id].state.names() > 0);
        let has_taken_over = new.iter().any(|&id| self[id].record.aliases.contains(was));
        // A node that has run under its new name has rows of its own, which only messages and a
        // stage's state outweigh.
        let is_spent = held(&old) == 0 && !has_state(&old);
        if old.is_empty() || has_taken_over || (!new.is_empty() && is_spent) {
            return Ok(());
        } else if has_state(&new) {
            return Err(Error::invalid(format!(
                "`{name}` cannot take over from `{was}`, as it has state of its own; \
                 remove `was`, or run `host state clear` with `--all` for `{name}` first"
            )));
        } else if held(&new) > 0 {
            return Err(Error::invalid(format!(
                "`{name}` cannot take over the {} messages of `{was}`, as it has {} of its own; \
                 add `was` once it is empty, or put `{was}` back in the config until that is",
                held(&old),
                held(&new)
            )));
        }
        for id in new {
            // It stays for its scrap, under a name that no config can have.
            let displaced = format!("{name}/{id}");
            self.amend(id, |record| record.name.replace_range(..name.len(), &displaced));
        }
        for id in old {
            self.amend(id, |record| {
                record.first_name.get_or_insert_with(|| record.name.clone());
                record.aliases.insert(record.name.clone());
                record.name.replace_range(..was.len(), name);
                record.aliases.remove(&record.name);
            });
        }
        tracing::info!(node = name, "it takes over what the store has of `{was}`");
        Ok(())
    }
}
