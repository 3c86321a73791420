//! Reads and clears a stage's state, also one that the config no longer has.

use serde::{Deserialize, Serialize};

use crate::engine::rows::NodeId;
use crate::engine::state::{Selection, StateEntry};
use crate::runtime::core::node::{Node, Nodes};
use crate::runtime::{Answer, Applied, Core, Error, NodeKind, Reply, Request, Scope};

impl Nodes {
    fn find_stage(&self, name: &str) -> Result<NodeId, Error> {
        let is_stage = |node: &&Node| node.record.kind == NodeKind::Stage && !node.is_hidden();
        self.get(name).filter(is_stage).map(|node| node.id).ok_or_else(|| {
            Error::no_such_node(NodeKind::Stage, name, self.iter().filter(is_stage).map(Node::name))
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct StatePage {
    /// How many names the whole stage has. One that has expired may count for a little longer.
    pub names: u64,
    /// What those count as against its `max_state`.
    pub bytes: u64,
    /// In no order. There may be none, though more pages follow.
    pub entries: Vec<StateEntry>,
    /// Where the next page begins, if there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ReadState {
    pub stage: String,
    pub chosen: Selection,
    /// The `next` of the page before.
    pub after: Option<String>,
}

impl Request for ReadState {
    type Reply = StatePage;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.stage)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<StatePage>) -> Applied<StatePage> {
        let id = core.nodes().find_stage(&self.stage)?;
        let from = u64::from_str_radix(self.after.as_deref().unwrap_or("0"), 16)
            .map_err(|_| Error::invalid("`after` must be the `next` of an earlier page"))?;
        let page = core.drive(id, |cx| {
            let state = &cx.node.state;
            let (entries, next) = state.page(&self.chosen, from, cx.now, cx.rows)?;
            let next = next.map(|row| format!("{row:x}"));
            Ok(StatePage { names: state.names(), bytes: state.bytes(), entries, next })
        })?;
        Ok(Answer::Durable(page))
    }
}

/// The answer is how many names it has removed.
#[derive(Clone, Debug)]
pub struct ClearState {
    pub stage: String,
    pub chosen: Selection,
}

impl Request for ClearState {
    type Reply = u64;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.stage)
    }

    fn apply(self, core: &mut Core, _: &mut Reply<u64>) -> Applied<u64> {
        let id = core.nodes().find_stage(&self.stage)?;
        let cleared = core.drive(id, |cx| cx.node.state.clear(&self.chosen, cx.now, cx.rows))?;
        Ok(Answer::Durable(cleared))
    }
}
