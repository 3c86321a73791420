//! A sink in a test, which notes the messages that it takes.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::outside::Peer;
use crate::engine::roles::{Concurrent, Crash, Fault, Handled, Handler};
use crate::message::Batch;

#[derive(Clone)]
pub struct Recorder {
    pub peer: Peer,
    /// The real `http` sink, whose requests go to `peer`.
    pub sender: Option<Arc<dyn Concurrent>>,
}

impl Concurrent for Recorder {
    /// Nothing after a fault is tried, which keeps any order that the sink has.
    fn call<'a>(&'a self, batch: &'a Batch, out: &'a mut Handled) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let fails = |key| self.peer.destination().failing_for(key).is_some();
            let end = batch.iter().position(|it| fails(it.key)).unwrap_or(batch.len());
            let sent = batch.slice(0..end);
            if let Some(sender) = &self.sender {
                sender.call(&sent, out).await;
            }
            let mut destination = self.peer.destination();
            let taken = out.faults.first().map_or(end, |(index, _)| *index as usize);
            destination.delivered.extend(sent.iter().take(taken));
            if end < batch.len() {
                let fault = (taken == end).then(|| destination.fail(batch.get(end).key)).flatten();
                out.fail(end, fault.unwrap_or_else(Fault::deferred));
                out.fail_from(end + 1, batch, &Fault::deferred());
            }
        })
    }
}

impl Handler for Recorder {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        tokio::runtime::Handle::current().block_on(self.call(batch, out));
        Ok(())
    }

    fn as_concurrent(&self) -> Option<Arc<dyn Concurrent>> {
        self.sender.as_ref().map(|_| Arc::new(self.clone()) as _)
    }
}
