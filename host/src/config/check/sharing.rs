//! What cannot work when a conveyor or queue is shared.

use super::Checker;

impl Checker<'_> {
    pub(super) fn shared_nodes(&self) {
        for node in self.graph.nodes.iter().filter(|node| node.shared) {
            let name = &node.name;
            if self.graph.cluster.is_none() {
                let cause = format!("`{name}` is shared, but the config has no `[cluster]`");
                self.report(name, "shared", cause, "add `[cluster]`, with `nats` and `name`");
            }
            if let Some(key) = self.end_setting(node) {
                let cause = format!(
                    "`{name}` waits for the end of input, but is shared, so another host may \
                     always have more"
                );
                self.report(name, key, cause, super::WITHOUT_END);
            }
        }
    }
}
