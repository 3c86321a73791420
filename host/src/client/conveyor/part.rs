use std::sync::Arc;

use super::{Draft, Receipt};
use crate::client::Item;
use crate::engine::conveyor::{ControlOp, Product};
use crate::runtime::{Error, Pending, Reply, channel};

/// Sends parts. Without an id or a label, the conveyor's `key` and `label` fields give them.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let config = "data = false\n[conveyors.people]\nready = { labels = ['first', 'last'] }";
/// # let host = millrace::Setup::parse(config, ".")?.start().await?;
/// # let conveyor = host.conveyor("people")?;
/// let person = conveyor.part().id("123").ttl(Duration::from_secs(60));
/// person.label("first").value("Ada").place().await?;
/// let product = person.label("last").value("King").place_for_product().await?;
/// assert_eq!(product.key, "123");
///
/// let placed = conveyor.part().place_all([("1", "first", "Alan"), ("2", "first", "Grace")]).await?;
/// assert_eq!(placed.accepted, 2);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PartLoader {
    pub(super) draft: Draft,
    pub(super) value: Arc<[u8]>,
}

loader!(PartLoader = part: id, foreach, content, timing, priority, property, idempotency_key);

impl PartLoader {
    fn op(&self) -> ControlOp {
        self.draft.each.clone().map_or(ControlOp::Part, ControlOp::Each)
    }

    pub fn place(&self) -> Receipt {
        self.place_all([&*self.value])
    }

    /// Places many parts in one request, which is stored whole or, if one is invalid, not at all.
    ///
    /// For the best rate, send a few thousand parts a request, with a few requests in flight.
    pub fn place_all(&self, parts: impl IntoIterator<Item: Item>) -> Receipt {
        self.draft.place(self.op(), parts, Reply::default())
    }

    /// Places the part, and resolves with the product of its build.
    pub fn place_for_product(&self) -> Pending<Product> {
        self.place_and_watch().1
    }

    /// Places the part, and returns both its receipt and the product of its build.
    pub fn place_and_watch(&self) -> (Receipt, Pending<Product>) {
        if self.draft.each.is_some() {
            let error = Error::invalid("a part for many builds has no one product; give it an id");
            return (Receipt::refused(error.clone()), Pending::ready(Err(error)));
        }
        let (reply, product) = channel();
        (self.draft.place(ControlOp::Part, [&*self.value], reply), product)
    }
}

/// Sets or deletes a part that every new build gets before its first. There is one for each label.
#[derive(Clone)]
pub struct StaticPartLoader {
    pub(super) draft: Draft,
    pub(super) value: Arc<[u8]>,
    pub(super) op: ControlOp,
}

loader!(StaticPartLoader = static_part: content, priority, property);

impl StaticPartLoader {
    /// Has `place` delete the static part of the label.
    #[must_use]
    pub fn delete(&self) -> Self {
        self.with(|it| it.op = ControlOp::DeleteStatic)
    }

    pub fn place(&self) -> Receipt {
        self.draft.place(self.op.clone(), [&*self.value], Reply::default())
    }
}
