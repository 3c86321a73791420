//! Sends messages in bulk, one request at a time so that they keep their order.

use std::time::{Duration, Instant};

use http::HeaderValue;

use super::call::{Call, Called, Fault};
use super::input::Messages;
use super::link::Link;
use super::{Exit, Failure, Outcome, output};
use crate::api::form::BATCH;
use crate::api::payload::{IDEMPOTENCY_KEY, IDEMPOTENCY_OFFSET};
use crate::message::Batch;
use crate::{Accepted, Error};

/// Input that pauses for this long has stalled, and others may have the store meanwhile.
const STALL: Duration = Duration::from_millis(100);
const ROOM_POLL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Resend {
    /// Make it harmless to send the same again: what was stored under this key is only counted
    #[arg(long, value_name = "KEY")]
    pub idempotency_key: Option<HeaderValue>,
}

impl Resend {
    pub fn mark(&self, call: Call) -> Call {
        self.idempotency_key
            .iter()
            .fold(call, |call, key| call.header(IDEMPOTENCY_KEY, key.clone()))
    }
}

pub struct Sender<'a> {
    link: &'a mut Link,
    call: Call,
    /// How long a full queue has to make room. A conveyor that is full is not waited for.
    timeout: Duration,
    /// The most messages in a request. It shrinks to what a queue with a limit has room for.
    most: usize,
    total: Accepted,
}

impl<'a> Sender<'a> {
    pub fn new(link: &'a mut Link, call: Call, timeout: Duration) -> Self {
        let call = call.header("content-type", HeaderValue::from_static(BATCH));
        Self { link, call, timeout, most: usize::MAX, total: Accepted::default() }
    }

    fn sent(&self) -> usize {
        self.total.accepted + self.total.duplicates
    }

    pub async fn send_all(mut self, mut messages: Messages, json: bool) -> Outcome {
        if let Err(failure) = self.send_input(&mut messages).await {
            return Err(match self.sent() {
                0 => failure,
                sent => failure.note(format!("the first {sent} messages are stored")),
            });
        }
        self.link.let_go().await;
        if json {
            output::json(&self.total)?;
        }
        Ok(Exit::Done)
    }

    async fn send_input(&mut self, messages: &mut Messages) -> Outcome<()> {
        loop {
            let next = match tokio::time::timeout(STALL, messages.next()).await {
                Ok(next) => next,
                Err(_) => {
                    self.link.let_go().await;
                    messages.next().await
                }
            };
            let Some(batch) = next? else { return Ok(()) };
            let before = self.sent();
            self.send_batch(&batch).await.map_err(|fault| {
                match batch.get(self.sent() - before).line {
                    0 | 1 => fault.into(),
                    line => Failure::from(fault).note(format!("that request began at line {line}")),
                }
            })?;
        }
    }

    async fn send_batch(&mut self, batch: &Batch) -> Called<()> {
        let (before, mut moved) = (self.sent(), Instant::now());
        while let start = self.sent() - before
            && start < batch.len()
        {
            self.link.take_turns().await;
            let count = self.most.min(batch.len() - start);
            let mut body = Vec::new();
            match count == batch.len() {
                true => batch.encode(&mut body),
                false => batch.slice(start..start + count).encode(&mut body),
            }
            let mut call = self.call.clone().header(IDEMPOTENCY_OFFSET, self.sent()).body(body);
            let left = self.timeout.saturating_sub(moved.elapsed());
            // Only a lone message waits, as a stop could leave a longer request half stored.
            if count == 1 && !left.is_zero() {
                call = call.timeout(left.min(ROOM_POLL));
            }
            match self.link.fetch::<Accepted>(&call).await {
                Ok(Accepted { accepted, duplicates, id }) => {
                    self.total.id = if self.sent() == 0 { id } else { self.total.id };
                    self.total.accepted += accepted;
                    self.total.duplicates += duplicates;
                    (self.most, moved) = (self.most.saturating_mul(2), Instant::now());
                }
                Err(Fault::Refused(Error::Full { refused, .. })) if !left.is_zero() => {
                    self.total.accepted += count.saturating_sub(refused.len());
                    self.most = count.div_ceil(2);
                    if count == 1 {
                        self.link.rest(left).await;
                    }
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }
}
