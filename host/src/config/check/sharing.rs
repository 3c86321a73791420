//! What cannot work when a node is shared.

use super::Checker;
use crate::config::{Kind, Node, Route};
use crate::engine::settings::ConveyorSettings;

fn is_shared(node: &Node) -> bool {
    node.shared || node.singleton
}

impl Checker<'_> {
    pub(super) fn shared_nodes(&self) {
        let all = self.graph.nodes.iter().filter(|node| is_shared(node));
        for Node { name, .. } in all.clone().filter(|_| self.graph.cluster.is_none()) {
            let cause = format!("`{name}` is shared, but the config has no `[cluster]`");
            self.report(name, "shared", cause, "add `[cluster]`, with `nats` and `name`");
        }
        for node in self.graph.nodes.iter().filter(|node| node.shared) {
            let name = &node.name;
            if let Some(key) = self.end_setting(node) {
                let cause = format!(
                    "`{name}` waits for the end of input, but is shared, so another host may \
                     always have more"
                );
                self.report(name, key, cause, super::WITHOUT_END);
            }
            if let Some(sender) = self.graph.nodes.iter().find(|it| self.sends_twice(it, name)) {
                let cause = format!(
                    "a message of `{}` can reach `{name}` twice, and a shared node takes each id once",
                    sender.name
                );
                self.report(name, "shared", cause, "put a stage on one way, which gives new ids");
            }
            let usual = ConveyorSettings::default().max_open;
            if matches!(&node.kind, Kind::Conveyor(it) if it.max_open != usual) {
                let cause =
                    format!("`{name}` is shared, so no host knows how many builds are open");
                self.report(name, "max_open", cause, "remove it, and bound builds with `ttl`");
            }
        }
        for node in self.fed_by(all) {
            if let Some(node) = self.nodes.get(node) {
                self.after_shared_node(node);
            }
        }
    }

    /// Whether one message of `sender` can come to `target` twice through queues, which keep its id.
    fn sends_twice(&self, sender: &Node, target: &str) -> bool {
        let is_queue = |node: &Node| matches!(node.kind, Kind::Queue(_));
        let leads_there =
            |name: &str| self.graph.reached_from(name, is_queue).iter().any(|it| it.name == target);
        let mut lists = sender.to.values().filter_map(|route| match route {
            Route::Each(nodes) => Some(nodes),
            Route::Any(_) => None,
        });
        lists.any(|nodes| nodes.iter().filter(|name| leads_there(name)).count() > 1)
            || (sender.name == target && is_queue(sender) && sender.receivers().any(leads_there))
    }

    fn after_shared_node(&self, node: &Node) {
        let (name, upstream) = (&node.name, self.feeders.upstream_of(&node.name));
        let mut shared =
            upstream.iter().filter(|it| self.nodes.get(*it).is_some_and(|it| is_shared(it)));
        let Some(first) = shared.clone().next() else { return };
        let gets_a_share = format!(
            "`{name}` comes after the shared `{first}`, so each host's would get only some of its messages"
        );
        match &node.kind {
            Kind::Conveyor(_) if !node.shared => {
                let mut fix = "give it `shared = true` too".to_owned();
                if shared.all(|it| self.nodes[it].singleton) {
                    fix += &format!(", or give `{first}` `shared = false` to run it on every host");
                }
                self.report(name, "shared", gets_a_share, &fix);
            }
            Kind::Stage(_) if self.end_setting(node).is_some() => {
                let fix =
                    "its `finish` hook would never see them all; gather with a shared conveyor";
                self.report(name, "plugin", gets_a_share, fix);
            }
            Kind::Stage(stage) if stage.work.state.is_some() => {
                let fix = format!(
                    "its state is one host's, so put it before `{first}`, or give that `shared = false`"
                );
                self.report(name, "state", gets_a_share, &fix);
            }
            Kind::Queue(queue) if queue.max_messages.or(queue.max_bytes).is_some() => {
                if let Some(on) = shared.find(|it| self.feeders.upstream_of(it).contains(&**name)) {
                    let key =
                        if queue.max_messages.is_some() { "max_messages" } else { "max_bytes" };
                    let cause = format!(
                        "`{name}` is on a cycle through the shared `{on}`, which its limit could stop for ever"
                    );
                    self.report(name, key, cause, "remove the limit");
                }
            }
            _ => {}
        }
    }
}
