//! The commands that mend a node, written so that a shell takes any name in them as text.

use super::core::node::{Node, Nodes};
use super::{NodeKind, NodeState};

/// One word of a command line. No command line can carry a NUL, so that shows as U+FFFD.
pub fn shell_word(text: &str) -> String {
    let text = text.replace('\0', "\u{fffd}");
    shlex::try_quote(&text).expect("it has no NUL").into_owned()
}

/// `options` begin with a space, or are empty.
pub fn host_command(verb: &str, name: &str, options: &str) -> String {
    match shell_word(name) {
        word if name.starts_with('-') => format!("host {verb}{options} -- {word}"),
        word => format!("host {verb} {word}{options}"),
    }
}

pub(super) fn resolve_key(queue: &str, key: &str) -> String {
    host_command("queue resolve-error", queue, &format!(" --key={}", shell_word(key)))
}

pub fn replay_key(node: &str, key: &str) -> String {
    format!("host scrap replay --node={} --key={}", shell_word(node), shell_word(key))
}

impl Nodes {
    /// The command that has a node go on, once the cause of its state is put right.
    pub(super) fn mend(&self, node: &Node, state: NodeState) -> Option<String> {
        if node.failure.is_some() {
            return Some("host reload".into());
        }
        let (verb, name) = match (state, node.record.kind) {
            (NodeState::Halted, NodeKind::Queue) => ("queue resolve-error", node.name()),
            (NodeState::Halted, _) => {
                ("retry start", self.unmet_need(node).map_or(node.name(), |(name, _)| name))
            }
            (NodeState::Suspended, NodeKind::Conveyor) => ("conveyor resume", node.name()),
            (NodeState::Suspended, NodeKind::Looper) => ("looper start", node.name()),
            _ => return None,
        };
        Some(host_command(verb, name, ""))
    }
}
