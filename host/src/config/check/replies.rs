//! The rules for a webhook that replies with a node's output.

use super::Checker;
use crate::config::{Kind, Node, owner_of_copier, reach};
use crate::settings::error::suggest;

impl Checker<'_> {
    pub(super) fn replies(&self) {
        for (source, spec) in self.graph.http_sources() {
            let Some(reply) = spec.reply.as_ref().filter(|_| !self.reader.lost_route) else {
                continue;
            };
            let next = |name: &str| self.nodes[name].receivers().collect();
            let reached = reach(source.receivers().collect(), next);
            let has_outputs = |name: &&str| {
                matches!(self.nodes[name].kind, Kind::Stage(_) | Kind::Conveyor(_))
                    && owner_of_copier(name).is_none()
            };
            let fitting = Vec::from_iter(reached.iter().copied().filter(has_outputs));
            let (name, from) = (&source.name, reply.from.as_str());
            let upstream = self.feeders.upstream_of(from);
            let is_on_way = |node: &&Node| node.name == from || upstream.contains(&*node.name);
            let mut way = reached.iter().map(|name| self.nodes[name]).filter(is_on_way);
            if !fitting.contains(&from) {
                let cause = format!("`reply.from` is no stage or conveyor that `{name}` leads to");
                let fix = match fitting.is_empty() {
                    true => "send its requests to one".to_owned(),
                    false => suggest(from, &fitting),
                };
                self.report(name, "reply", cause, &fix);
            } else if let Some(Node { name: shared, .. }) = way.find(|node| node.shared) {
                let cause =
                    format!("`{shared}` is shared, so the answer could come on another host");
                self.report(
                    name,
                    "reply",
                    cause,
                    "reply from a node before it, or do not share it",
                );
            }
        }
    }
}
