//! How `host test` plays the part of the sources that it has stubbed.

use crate::engine::backlog::Parcel;
use crate::engine::chain::Hop;
use crate::engine::roles::Fetched;
use crate::runtime::nodes::source::store_fetched;
use crate::runtime::{Answer, Applied, Core, Error, Reply, Request, Scope};

/// Has a source or looper take a page as if it had read it, or gives the page to any other node.
pub struct Inject {
    pub node: String,
    pub page: Fetched,
}

impl Request for Inject {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        let Self { node: name, mut page } = self;
        let id = core.nodes().id(&name).ok_or_else(|| Error::not_found("there is no such node"))?;
        if core.nodes()[id].driver.source().is_some() {
            core.change(id, |cx| store_fetched(cx, page))?;
        } else {
            page.batch.set_time(core.now());
            core.node_mut(id).ledger.inflow += page.batch.len() as u64;
            core.deliver(&[Hop::node(name)], Parcel::new(page.batch))?;
            core.scrap_received(id, page.scrap)?;
        }
        Ok(Answer::Durable(()))
    }
}

/// Has these sources and loopers raise the end of input.
pub struct EndInput(pub Vec<String>);

impl Request for EndInput {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<()>) -> Applied<()> {
        for id in core.nodes().ids(|node| self.0.iter().any(|name| name == node.name())) {
            core.node_mut(id).source_driver().puller.raise_end();
        }
        Ok(Answer::Now(()))
    }
}
