//! Careful clients: they send again what had no answer, and acknowledge what they have received.

use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use millrace::message::Id;
use millrace::{Client, Error, Lease};

use super::history::{Fact, History, Parcel, Token, tokens};
use super::scenario::Scenario;

/// What an answer means to its caller.
enum Heard {
    /// The sender with this index has had its request stored, or has not.
    Sent(usize, bool),
    Received(Option<Lease>),
    Facts(Vec<Fact>),
}

struct Sender {
    origin: char,
    /// The tokens below this are acknowledged.
    stored: u32,
    /// Its latest request has the tokens from the first to before the second.
    request: (u32, u32),
    is_waiting: bool,
}

pub struct Callers<'a> {
    scenario: &'a Scenario,
    pub host: Client,
    history: History,
    senders: [Sender; 3],
    leases: Vec<Lease>,
    is_receiving: bool,
    futures: Vec<LocalBoxFuture<'static, Heard>>,
}

impl<'a> Callers<'a> {
    pub fn new(scenario: &'a Scenario, host: Client, history: History) -> Self {
        let sender = |origin| Sender { origin, stored: 0, request: (0, 0), is_waiting: false };
        let (senders, leases, futures) = (['p', 'q', 'c'].map(sender), Vec::new(), Vec::new());
        Self { scenario, host, history, senders, leases, is_receiving: false, futures }
    }

    pub fn has_sent_all(&self) -> bool {
        self.senders.iter().all(|sender| sender.stored == self.scenario.tokens)
    }

    pub fn unresolved(&self) -> usize {
        self.futures.len()
    }

    /// Waits for an answer, and notes the facts that `then` makes of it.
    pub fn expect<T>(
        &mut self,
        answer: impl Future<Output = Result<T, Error>> + 'static,
        then: impl FnOnce(T) -> Vec<Fact> + 'static,
    ) {
        let heard = answer.map(|answer| match answer {
            Ok(value) => Heard::Facts(then(value)),
            Err(Error::Invalid { error }) => Heard::Facts(vec![Fact::Stuck(error)]),
            Err(_) => Heard::Facts(Vec::new()),
        });
        self.futures.push(heard.boxed_local());
    }

    /// Has a sender send its next tokens. At times it repeats a request that was acknowledged.
    pub fn send(&mut self, index: usize, random: &mut Rng) {
        let (scenario, sender) = (self.scenario, &mut self.senders[index]);
        if sender.is_waiting || sender.stored == scenario.tokens {
            return;
        }
        if sender.stored == sender.request.1 && (sender.stored == 0 || random.u8(..8) > 0) {
            let end = scenario.tokens.min(sender.stored + random.u32(1..7));
            sender.request = (sender.stored, end);
        }
        sender.is_waiting = true;
        let (origin, (first, end)) = (sender.origin, sender.request);
        let identity = format!("{origin}{first}");
        let tokens = Vec::from_iter((first..end).map(|number| Token { origin, number }));
        // What is put passes the stage that splits it, so one message can have several tokens.
        let runs = tokens.chunk_by(|a, b| origin != 'c' && scenario.key(*a) == scenario.key(*b));
        let messages = Vec::from_iter(runs.map(|run| {
            (scenario.key(run[0]), String::from_iter(run.iter().map(|it| scenario.value(*it))))
        }));
        let part = self.host.conveyor("orders").unwrap().part().idempotency_key(&identity);
        let stored = match &messages[..] {
            _ if origin != 'c' => {
                self.host.queue("inbox").idempotency_key(identity).put_all(messages).boxed_local()
            }
            [(key, value)] => {
                let (receipt, product) = part.id(key).value(value).place_and_watch();
                self.expect(product, |it| vec![Fact::Promised(self::tokens(&it.value))]);
                receipt.boxed_local()
            }
            _ => part.place_all(messages).boxed_local(),
        };
        self.futures.push(stored.map(move |it| Heard::Sent(index, it.is_ok())).boxed_local());
    }

    pub fn receive(&mut self, random: &mut Rng, time: Duration) {
        if !std::mem::replace(&mut self.is_receiving, true) {
            let queue = self.host.queue("pickup").wait(Duration::from_millis(random.u64(..2) * 80));
            let lease = queue.receive(random.usize(1..8), time);
            self.futures.push(lease.map(|it| Heard::Received(it.ok().flatten())).boxed_local());
        }
    }

    /// Acknowledges the oldest lease, or else gives it back.
    pub fn settle(&mut self, acknowledge: bool) {
        let oldest = (!self.leases.is_empty()).then(|| self.leases.remove(0));
        if let Some(lease) = oldest.filter(|_| acknowledge) {
            let ids: Vec<Id> = lease.messages().iter().map(|message| message.id).collect();
            ids.iter().for_each(|id| self.history.note(Fact::Returning(*id)));
            self.expect(lease.acknowledge(), |_| ids.into_iter().map(Fact::Removed).collect());
        }
    }

    /// Takes in the answers that have come.
    pub fn listen(&mut self) {
        let mut answers = Vec::new();
        self.futures.retain_mut(|it| it.now_or_never().map(|heard| answers.push(heard)).is_none());
        for heard in answers {
            match heard {
                Heard::Sent(index, is_stored) => {
                    let sender = &mut self.senders[index];
                    sender.is_waiting = false;
                    for number in (sender.stored..sender.request.1).filter(|_| is_stored) {
                        self.history.note(Fact::Entered(Token { origin: sender.origin, number }));
                        sender.stored += 1;
                    }
                }
                Heard::Received(lease) => {
                    let messages = lease.iter().flat_map(|lease| lease.messages().iter());
                    messages.for_each(|it| self.history.note(Fact::Leased(Parcel::of(it))));
                    self.leases.extend(lease);
                    self.is_receiving = false;
                }
                Heard::Facts(facts) => facts.into_iter().for_each(|fact| self.history.note(fact)),
            }
        }
    }
}
