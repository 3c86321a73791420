//! A conveyor's loaders. Each is immutable: a method returns a changed copy, and nothing is sent
//! before `place`, `create`, `get`, `set` or a command.

#[macro_use]
mod draft;
mod build;
mod command;
mod consumers;
mod listing;
mod part;
mod receipt;
mod why;

use std::sync::Arc;

pub use self::build::{BuilderLoader, FutureLoader};
pub use self::command::{CommandLoader, MultiKeyCommandLoader};
pub use self::consumers::{ResultConsumerLoader, ScrapConsumerLoader};
pub(crate) use self::draft::Draft;
pub use self::draft::{Keys, Time};
pub(crate) use self::listing::Listing;
pub use self::part::{PartLoader, StaticPartLoader};
pub use self::receipt::Receipt;
pub use self::why::{Holding, KeyState, Whereabouts, Why};
use crate::config::Kind;
use crate::engine::conveyor::ControlOp;
use crate::runtime::ops::{ConsumerEdit, ConsumerLists, ListConsumers, SetScrapConsumers, Suspend};
use crate::runtime::{Error, Handle, Pending};

/// Assembles parts by key into products. Its loaders send it parts and commands.
#[derive(Clone)]
pub struct Conveyor {
    pub(super) handle: Handle,
    name: Arc<str>,
}

impl Conveyor {
    pub(super) fn find(handle: &Handle, name: &str) -> Result<Self, Error> {
        let graph = handle.graph();
        let names = graph
            .nodes
            .iter()
            .filter(|node| matches!(node.kind, Kind::Conveyor(_)))
            .map(|node| &*node.name);
        if names.clone().any(|found| found == name) {
            return Ok(Self { handle: handle.clone(), name: name.into() });
        }
        Err(Error::no_such_node(crate::NodeKind::Conveyor, name, names))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn part(&self) -> PartLoader {
        PartLoader { draft: Draft::new(self), value: Arc::default() }
    }

    pub fn static_part(&self) -> StaticPartLoader {
        StaticPartLoader {
            draft: Draft::new(self),
            value: Arc::default(),
            op: ControlOp::SetStatic,
        }
    }

    pub fn build(&self) -> BuilderLoader {
        BuilderLoader { draft: Draft::new(self), builder: None }
    }

    pub fn future(&self) -> FutureLoader {
        FutureLoader { draft: Draft::new(self) }
    }

    pub fn command(&self) -> CommandLoader {
        CommandLoader { draft: Draft::new(self) }
    }

    pub fn result_consumer(&self) -> ResultConsumerLoader {
        ResultConsumerLoader { draft: Draft::new(self), edit: Some(ConsumerEdit::default()) }
    }

    pub fn scrap_consumer(&self) -> ScrapConsumerLoader {
        ScrapConsumerLoader { draft: Draft::new(self), edit: Some(ConsumerEdit::default()) }
    }

    /// Where the products of new builds go, and who is told of scrap.
    pub fn consumers(&self) -> Pending<ConsumerLists> {
        self.handle.send(ListConsumers { conveyor: self.name.to_string() })
    }

    pub(crate) fn set_scrap_consumers(&self, edit: Option<ConsumerEdit>) -> Pending<()> {
        self.handle.send(SetScrapConsumers { conveyor: self.name.to_string(), edit })
    }

    /// Stores parts without applying them, and lets nothing expire. Commands still run. The answer
    /// says whether it was running.
    pub fn suspend(&self) -> Pending<bool> {
        self.handle.send(Suspend { conveyor: self.name.to_string(), suspended: true })
    }

    /// The answer says whether it was suspended.
    pub fn resume(&self) -> Pending<bool> {
        self.handle.send(Suspend { conveyor: self.name.to_string(), suspended: false })
    }
}
