use std::sync::Arc;

use super::{Draft, Receipt};
use crate::engine::chain::Callback;
use crate::engine::roles::Fault;
use crate::message::{Id, Message, ScrapView};
use crate::runtime::Pending;
use crate::runtime::ops::{Consumer, ConsumerEdit, SetResultConsumers};

/// Gives a loader, which has an `edit` and a `closure`, the methods that make its chain.
macro_rules! chain {
    ($loader:ident, $consumed:ty) => {
        impl $loader {
            fn edited(&self, change: impl FnOnce(&mut ConsumerEdit)) -> Self {
                self.with(|it| change(it.edit.get_or_insert_default()))
            }

            /// Starts the chain with this node, in place of the chain in force.
            #[must_use]
            pub fn first(&self, node: &str) -> Self {
                self.edited(|edit| edit.first = Some(vec![Consumer::Node(node.to_owned())]))
            }

            /// Adds this node at the end of the chain.
            #[must_use]
            pub fn and_then(&self, node: &str) -> Self {
                self.edited(|edit| edit.then.push(Consumer::Node(node.to_owned())))
            }

            /// Starts the chain with a closure. It runs on a thread of the host, may block, and
            /// does not outlive the process. A [`Fault::retry`] is tried again; after a
            /// [`Fault::failed`] what it was given becomes scrap.
            #[must_use]
            pub fn first_with(
                &self,
                consume: impl Fn($consumed) -> Result<(), Fault> + Send + Sync + 'static,
            ) -> Self {
                self.edited(|edit| edit.first = Some(vec![Self::closure(consume)]))
            }

            /// Adds a closure at the end of the chain.
            #[must_use]
            pub fn and_then_with(
                &self,
                consume: impl Fn($consumed) -> Result<(), Fault> + Send + Sync + 'static,
            ) -> Self {
                self.edited(|edit| edit.then.push(Self::closure(consume)))
            }

            /// Goes back to the chain that the config gives.
            #[must_use]
            pub fn reset(&self) -> Self {
                self.with(|it| it.edit = None)
            }
        }
    };
}

/// Sets where products go: those of new builds, of one build, or of a family of open builds. It
/// starts from the conveyor's chain. Each consumer gets a product when the one before has finished.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let config = "data = false\n[conveyors.orders]\nready = { count = 1 }\n[queues.outbox]";
/// # let host = millrace::Setup::parse(config, ".")?.start().await?;
/// # let conveyor = host.conveyor("orders")?;
/// let (sender, keys) = std::sync::mpsc::channel();
/// let tell = move |product: millrace::message::Message<'_>| {
///     sender.send(product.key.to_owned()).map_err(millrace::Fault::failed)
/// };
/// conveyor.result_consumer().first("outbox").and_then_with(tell).set().await?;
///
/// conveyor.part().id(7).value("{}").place().await?;
/// assert_eq!(keys.recv()?, "7");
/// assert_eq!(host.queue("outbox").size().await?, 1);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ResultConsumerLoader {
    pub(super) draft: Draft,
    pub(super) edit: Option<ConsumerEdit>,
}

loader!(ResultConsumerLoader = result_consumer: id, foreach, timing, priority, property);
chain!(ResultConsumerLoader, Message<'_>);

impl ResultConsumerLoader {
    fn closure(
        consume: impl Fn(Message<'_>) -> Result<(), Fault> + Send + Sync + 'static,
    ) -> Consumer {
        Consumer::Closure(Callback(Arc::new(consume)))
    }

    /// With neither an id nor `foreach`, it sets the chain of the builds that open from now on.
    /// With an id whose key is new, it opens that build, with this loader's TTL.
    pub fn set(&self) -> Receipt {
        self.draft.set_consumers(self.edit.clone())
    }
}

impl Draft {
    pub(crate) fn set_consumers(&self, edit: Option<ConsumerEdit>) -> Receipt {
        let Draft { conveyor, template, each, priority, timing, .. } = self;
        let target = (each.is_some() || !template.key.is_empty()).then(|| self.target());
        Receipt::of(|applied| {
            conveyor.handle.send(SetResultConsumers {
                conveyor: conveyor.name.to_string(),
                target,
                edit,
                id: Id::fresh(),
                priority: *priority,
                timing: *timing,
                properties: (*template.properties).clone(),
                applied,
            })
        })
    }
}

/// Sets who is told of the conveyor's scrap, which is stored either way. It starts from the chain
/// in force.
#[derive(Clone)]
pub struct ScrapConsumerLoader {
    pub(super) draft: Draft,
    pub(super) edit: Option<ConsumerEdit>,
}

loader!(ScrapConsumerLoader = scrap_consumer:);
chain!(ScrapConsumerLoader, ScrapView);

impl ScrapConsumerLoader {
    fn closure(
        consume: impl Fn(ScrapView) -> Result<(), Fault> + Send + Sync + 'static,
    ) -> Consumer {
        ResultConsumerLoader::closure(move |report| {
            consume(serde_json::from_slice(report.value).map_err(Fault::failed)?)
        })
    }

    pub fn set(&self) -> Pending<()> {
        self.draft.conveyor.set_scrap_consumers(self.edit.clone())
    }
}
