use super::{Draft, Receipt};
use crate::engine::conveyor::{ControlOp, Product};
use crate::runtime::{Pending, Reply};

/// Opens a build, in its turn among the parts. It opens a closed key too, and leaves an open build
/// as it is.
#[derive(Clone)]
pub struct BuilderLoader {
    pub(super) draft: Draft,
    pub(super) builder: Option<String>,
}

loader!(BuilderLoader = build: id, timing, priority, property, idempotency_key);

impl BuilderLoader {
    /// Has the build use this builder plugin of the config, in place of the conveyor's.
    #[must_use]
    pub fn supplier(&self, plugin: &str) -> Self {
        self.with(|it| it.builder = Some(plugin.to_owned()))
    }

    fn op(&self) -> ControlOp {
        ControlOp::Create { builder: self.builder.clone() }
    }

    pub fn create(&self) -> Receipt {
        self.draft.place(self.op(), [""], Reply::default())
    }

    /// Opens the build, and resolves with its product.
    pub fn create_future(&self) -> Pending<Product> {
        self.draft.place_for_product(self.op())
    }
}

/// Asks for the product of a build.
#[derive(Clone)]
pub struct FutureLoader {
    pub(super) draft: Draft,
}

loader!(FutureLoader = future: id, timing, priority, property);

impl FutureLoader {
    /// Resolves with the product, opening the build if its key is new. The TTL is that build's.
    ///
    /// It fails with [`Scrapped`](crate::Error::Scrapped) if the build becomes scrap, with
    /// [`Closed`](crate::Error::Closed) if it has already ended, and with
    /// [`Stopped`](crate::Error::Stopped) if the host stops first.
    pub fn get(&self) -> Pending<Product> {
        self.draft.place_for_product(ControlOp::Await)
    }
}
