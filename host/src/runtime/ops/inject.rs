//! How `host test` plays the part of the sources that it has stubbed.

use crate::connector::http::server::Outcome;
use crate::engine::backlog::Parcel;
use crate::engine::chain::Hop;
use crate::engine::roles::Fetched;
use crate::message::Id;
use crate::runtime::nodes::source::store_fetched;
use crate::runtime::{Answer, Applied, Core, Error, Reply, Request, Scope};

/// Has a source or looper take a page as if it had read it, or gives the page to any other node.
/// It answers with the number of messages that were not seen before.
pub struct Inject {
    pub node: String,
    pub page: Fetched,
}

impl Request for Inject {
    type Reply = usize;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, _: &mut Reply<usize>) -> Applied<usize> {
        let Self { node: name, mut page } = self;
        let id = core.nodes().id(&name).ok_or_else(|| Error::not_found("there is no such node"))?;
        let mut new = page.batch.len();
        if core.nodes()[id].driver.source().is_some() {
            new = core.change(id, |cx| store_fetched(cx, page))?;
        } else {
            page.batch.set_time(core.now());
            core.node_mut(id).ledger.inflow += page.batch.len() as u64;
            core.deliver(&[Hop::node(name)], Parcel::new(page.batch))?;
            core.scrap_received(id, page.scrap)?;
        }
        Ok(Answer::Durable(new))
    }
}

/// Waits for the first output of the node `from` that comes of a request, as a webhook does.
pub struct AwaitOutput {
    pub request: Id,
    pub from: String,
}

impl Request for AwaitOutput {
    type Reply = Outcome;
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, core: &mut Core, reply: &mut Reply<Outcome>) -> Applied<Outcome> {
        let from = core.nodes().id(&self.from);
        let from = from.ok_or_else(|| Error::not_found("there is no such node"))?;
        core.change(from, |cx| cx.replies.expect(self.request, from, reply.take()))?;
        Ok(Answer::Later)
    }
}

/// Has what is not yet on disk committed now.
pub struct Flush;

impl Request for Flush {
    type Reply = ();
    const SCOPE: Scope<Self> = Scope::LOCAL;

    fn apply(self, _: &mut Core, _: &mut Reply<()>) -> Applied<()> {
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
