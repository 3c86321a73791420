//! Where a message goes next.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::roles::Fault;
use crate::message::Message;

type Consume = dyn Fn(Message<'_>) -> Result<(), Fault> + Send + Sync;

/// A consumer written in Rust. It does not outlive the process.
#[derive(Clone)]
pub struct Callback(pub Arc<Consume>);

impl PartialEq for Callback {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(closure)")
    }
}

/// One stop on a chain: a node, which for a closure is the hidden node that runs closures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    pub node: String,
    #[serde(skip)]
    pub callback: Option<Callback>,
}

impl Hop {
    pub fn node(name: impl Into<String>) -> Self {
        Self { node: name.into(), callback: None }
    }
}

/// Nodes that get a message in turn: each when the one before it has finished with it.
pub type Chain = Arc<[Hop]>;

pub fn chain_of(nodes: &[String]) -> Chain {
    nodes.iter().map(Hop::node).collect()
}

/// What is left of a chain after a restart: its nodes, or `None` if it was all closures.
pub fn lasting(chain: &Chain) -> Option<Chain> {
    let nodes: Chain = chain.iter().filter(|step| step.callback.is_none()).cloned().collect();
    (!nodes.is_empty() || chain.is_empty()).then_some(nodes)
}
