//! Questions about a conveyor's builds, and about the nodes that a key can be in.

use serde::{Deserialize, Serialize};

use super::conveyor::command;
use super::inspect::check_max;
use crate::config;
use crate::engine::conveyor::{BuildPage, BuildSearch, BuildShare, Standing};
use crate::engine::rows::NodeId;
use crate::engine::settings::ConveyorSettings;
use crate::message::Millis;
use crate::runtime::nodes::conveyor::commands::ConveyorCommand;
use crate::runtime::{Answer, Applied, Core, NodeKind, Reply, Request, Scope};

/// What a conveyor knows of a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explain {
    pub conveyor: String,
    pub key: String,
}

impl Request for Explain {
    type Reply = Standing;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<Standing>) -> Applied<Standing> {
        let Self { conveyor, key } = self;
        let ask = |reply| {
            ConveyorCommand::ask(reply, move |conveyor, turn| conveyor.standing(&key, turn))
        };
        command(core, &conveyor, reply, ask)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchBuilds {
    pub conveyor: String,
    pub search: BuildSearch,
    pub max: usize,
}

impl Request for SearchBuilds {
    type Reply = BuildPage;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.conveyor)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<BuildPage>) -> Applied<BuildPage> {
        let Self { conveyor, search, max } = self;
        check_max(max)?;
        let ask = |reply| {
            ConveyorCommand::ask(reply, move |conveyor, _| Ok(conveyor.search(&search, max)))
        };
        command(core, &conveyor, reply, ask)
    }
}

/// What one partition has of a [`SearchBuilds`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchShare {
    pub whole: SearchBuilds,
    pub since: Option<Millis>,
}

impl Request for SearchShare {
    type Reply = BuildShare;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn node(&self) -> Option<&str> {
        Some(&self.whole.conveyor)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<BuildShare>) -> Applied<BuildShare> {
        let Self { whole: SearchBuilds { conveyor, search, max }, since } = self;
        check_max(max)?;
        let ask = |reply| {
            // The one past the page is where the next begins.
            ConveyorCommand::ask(reply, move |it, _| Ok(it.search_share(&search, since, max + 1)))
        };
        command(core, &conveyor, reply, ask)
    }
}

/// Where a node lies, seen from a conveyor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Before,
    Here,
    After,
}

#[derive(Clone, Debug)]
pub struct Neighbour {
    pub name: String,
    pub kind: NodeKind,
    pub side: Side,
    /// It serves another node, which its scrap is listed under.
    pub is_hidden: bool,
    /// Those of a conveyor that is in the config.
    pub settings: Option<ConveyorSettings>,
    /// The host's time, and what holds back the conveyor's deadlines that are past by then.
    pub overdue: Option<(Millis, String)>,
}

impl Neighbour {
    /// From the config alone.
    pub(crate) fn of(node: &config::Node, side: Side) -> Self {
        let (name, kind, settings) = (node.name.clone(), NodeKind::of(&node.kind), node.conveyor());
        Self { name, kind, side, is_hidden: false, settings: settings.cloned(), overdue: None }
    }
}

/// A conveyor and the nodes that its parts and products can be in, in the order that messages flow.
#[derive(Clone, Debug)]
pub struct ListNeighbours {
    pub conveyor: String,
}

impl Request for ListNeighbours {
    type Reply = Vec<Neighbour>;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn apply(self, core: &mut Core, _: &mut Reply<Self::Reply>) -> Applied<Self::Reply> {
        let id = core.nodes().configured(&self.conveyor, NodeKind::Conveyor)?;
        let neighbour = |id: NodeId, side| {
            let node = &core.nodes()[id];
            Neighbour {
                name: node.shown_name(),
                kind: node.record.kind,
                side,
                is_hidden: node.is_hidden(),
                overdue: core.overview().why_overdue(node).map(|why| (core.now(), why)),
                settings: node
                    .spec
                    .as_ref()
                    .and(node.driver.conveyor())
                    .map(|it| it.settings.clone()),
            }
        };
        let (before, after) = core.nodes().around(id);
        let before = before.into_iter().map(|id| neighbour(id, Side::Before));
        let after = after.into_iter().map(|id| neighbour(id, Side::After));
        Ok(Answer::Now(before.chain([neighbour(id, Side::Here)]).chain(after).collect()))
    }
}
