//! Publishes many messages at a time, and finds the one for which a broker hangs up.

use tokio::runtime::Handle;

use crate::engine::roles::{Crash, Fault, FaultKind, Handled, Handler};
use crate::message::{Batch, Message};

/// The most messages that are published together.
const WINDOW: usize = 4096;

pub type Outcome = Result<(), Miss>;

/// Why a message is not confirmed.
#[derive(Clone)]
pub enum Miss {
    Certain(Fault),
    /// The broker hung up on account of some message. If it does so for this one alone, that is the fault.
    Suspect(Fault),
}

pub trait Publisher: Send {
    /// Connects if need be, and returns what came of each message. After an error, none is confirmed.
    async fn publish(&mut self, messages: &[Message<'_>]) -> Result<Vec<Outcome>, Fault>;
}

pub struct BrokerSink<P>(pub P);

impl<P: Publisher> BrokerSink<P> {
    fn publish(&mut self, messages: &[Message<'_>], is_down: bool) -> Vec<Outcome> {
        let outcomes = match is_down {
            true => Err(Fault::deferred()),
            false => Handle::current().block_on(self.0.publish(messages)),
        };
        outcomes.unwrap_or_else(|fault| vec![Err(Miss::Certain(fault)); messages.len()])
    }
}

impl<P: Publisher> Handler for BrokerSink<P> {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let (messages, mut is_down) = (Vec::from_iter(batch.iter()), false);
        for (first, window) in (0..).step_by(WINDOW).zip(messages.chunks(WINDOW)) {
            for (index, mut outcome) in (first..).zip(self.publish(window, is_down)) {
                if let Err(Miss::Suspect(_)) = outcome {
                    outcome = self.publish(&messages[index..=index], is_down).remove(0);
                }
                let Err(Miss::Certain(fault) | Miss::Suspect(fault)) = outcome else { continue };
                // An outage counts as one error.
                let is_outage = fault.kind == FaultKind::Unavailable;
                out.fail(index, if is_outage && is_down { Fault::deferred() } else { fault });
                is_down |= is_outage;
            }
        }
        Ok(())
    }
}
