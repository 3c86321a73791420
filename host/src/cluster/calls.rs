//! The requests that go through a partition's log: how each is sent, and how its owner serves it.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt, ready};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lane::{LogLane, Ticket};
use super::wire::{Call, Outcome};
use crate::engine::rows::{decode, encode};
use crate::message::Malformed;
use crate::runtime::ops::*;
use crate::runtime::singleton::TuneShared;
use crate::runtime::{AckLease, Error, FetchLease, Reclaim, Reply, Request, Shard, channel};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// For types that users see too, whose fields are left out when they are empty.
    Json,
    /// For those with batches.
    Packed,
}

impl Form {
    fn encode(self, value: &impl Serialize) -> Bytes {
        match self {
            Self::Json => serde_json::to_vec(value).expect("it is plain data").into(),
            Self::Packed => encode(value).into(),
        }
    }

    fn decode<T: DeserializeOwned>(self, bytes: &[u8]) -> Result<T, Error> {
        match self {
            Self::Json => serde_json::from_slice(bytes).ok(),
            Self::Packed => decode(bytes).ok(),
        }
        .ok_or_else(unknown)
    }

    /// What an answer says. `None` if it was lost with an owner.
    pub fn read<T: DeserializeOwned>(self, outcome: Outcome) -> Result<Option<T>, Error> {
        match outcome {
            Outcome::Done(bytes) => self.decode(&bytes).map(Some),
            Outcome::Failed(json) => Err(Self::Json.decode(json.as_bytes())?),
            Outcome::Lost | Outcome::Stale => Ok(None),
        }
    }

    fn answer<T: Serialize>(
        self,
        answer: impl Future<Output = Result<T, Error>> + Send + 'static,
    ) -> Owed {
        let outcome = Box::pin(answer.map(move |answer| match answer {
            Ok(value) => Outcome::Done(self.encode(&value)),
            // The partition has stopped here, and will go on under another owner.
            Err(Error::Stopped | Error::Store { .. }) => Outcome::Lost,
            Err(error) => Outcome::Failed(serde_json::to_string(&error).expect("it is plain data")),
        }));
        Owed { outcome, product_of: None }
    }
}

fn unknown() -> Error {
    Error::failed("another host has sent what this one cannot read; run one release on all hosts")
}

pub fn uncertain() -> Error {
    let error = "its partition has changed owner, so the request may or may not have taken effect";
    Error::Store { error: error.into() }
}

pub trait Remote:
    Request<Reply: Serialize + DeserializeOwned> + Serialize + DeserializeOwned
{
    const NAME: &str;
    const FORM: Form;

    fn call(&self) -> Call {
        Call { name: Self::NAME.into(), body: Self::FORM.encode(self) }
    }
}

/// An answer that is to come.
pub struct Owed {
    pub outcome: BoxFuture<'static, Outcome>,
    /// It is a product of this conveyor, and must not be lost with its caller.
    pub product_of: Option<String>,
}

impl From<Outcome> for Owed {
    fn from(outcome: Outcome) -> Self {
        Self { outcome: ready(outcome).boxed(), product_of: None }
    }
}

macro_rules! remote {
    ($($form:ident: $($request:ident = $name:literal),*;)*) => {
        $($(impl Remote for $request {
            const NAME: &str = $name;
            const FORM: Form = Form::$form;
        })*)*

        const ALL: &[(&str, Form)] = &[$($(($name, Form::$form),)*)*];

        fn serve_plainly(call: &Call, shard: &mut Shard) -> Result<Owed, Error> {
            match &*call.name {
                $($($request::NAME => {
                    Ok(Form::$form.answer(shard.send(Form::$form.decode::<$request>(&call.body)?)))
                })*)*
                _ => Err(unknown()),
            }
        }
    };
}

// The names and forms are in the streams, and stay as they are when a type is renamed.
remote! {
    Json:
        Command = "Command",
        Suspend = "Suspend",
        SetResultConsumers = "SetResultConsumers",
        SetScrapConsumers = "SetScrapConsumers",
        ListConsumers = "ListConsumers",
        Explain = "Explain",
        SearchBuilds = "SearchBuilds",
        GetQueue = "GetQueue",
        ListHeld = "ListHeld",
        TuneShared = "TuneShared",
        SearchShare = "SearchShare",
        ReadHalts = "ReadHalts",
        ResolveShown = "ResolveShown";
    Packed:
        Deposit = "Deposit",
        Put = "Put",
        Take = "Take",
        Settle = "Settle",
        ExtendLease = "ExtendLease",
        Peek = "Peek",
        MarkError = "MarkError",
        ResolveError = "ResolveError",
        AwaitMessages = "AwaitMessages",
        AwaitHead = "AwaitHead",
        FetchLease = "Borrow",
        AckLease = "Repay",
        Reclaim = "Recall",
        ListScrap = "ListScrap",
        ReplayScrap = "ReplayScrap",
        DropScrap = "DropScrap",
        ReadHeld = "ReadHeld",
        Diagnose = "Diagnose";
}

/// A further answer of a request, if it is wanted.
fn later<T: Serialize + Send + 'static>(reply: &mut Reply<T>, is_wanted: bool) -> Owed {
    let (sender, pending) = channel();
    if is_wanted {
        *reply = sender;
    }
    Form::Packed.answer(pending)
}

/// Carries out a call, and returns its answers. One that `is_stale` was in the log before the
/// owner came.
///
/// It fails if it cannot decode a call that may have been acknowledged: a deposit, or one of a kind
/// that it does not know. Any other caller waits for the answer, and is given an error.
pub fn serve(call: &Call, shard: &mut Shard, is_stale: bool) -> Result<Vec<Owed>, Malformed> {
    let mut serve = || match &*call.name {
        Take::NAME | FetchLease::NAME if is_stale => Ok(vec![Outcome::Stale.into()]),
        Deposit::NAME => {
            let mut deposit: Deposit = Deposit::FORM.decode(&call.body)?;
            let applied = later(&mut deposit.applied, deposit.wants[0]);
            let product = later(&mut deposit.product, deposit.wants[1]);
            let node = deposit.node.clone();
            let product = Owed { product_of: deposit.wants[1].then(|| node.clone()), ..product };
            let (stored, capacity) = (shard.send(deposit), shard.send(AwaitCapacity { node }));
            Ok(vec![
                Deposit::FORM.answer(async { capacity.await.and(stored.await) }),
                applied,
                product,
            ])
        }
        SetResultConsumers::NAME => {
            let mut set: SetResultConsumers = SetResultConsumers::FORM.decode(&call.body)?;
            let applied = later(&mut set.applied, true);
            Ok(vec![SetResultConsumers::FORM.answer(shard.send(set)), applied])
        }
        _ => Ok(vec![serve_plainly(call, shard)?]),
    };
    serve().or_else(|error: Error| {
        if call.name == Deposit::NAME || ALL.iter().all(|(name, _)| *name != call.name) {
            return Err(Malformed);
        }
        tracing::error!(call = call.name, "{error}");
        Ok(vec![Form::Json.answer(ready(Err::<(), _>(error)))])
    })
}

impl LogLane {
    fn ticket(self: &Arc<Self>, call: &Call) -> Ticket {
        let (_, [ticket]) = self.send(call.clone(), [true], false);
        ticket.expect("it is wanted")
    }

    fn exchange<R: Remote>(
        self: &Arc<Self>,
        request: &R,
        repeats: bool,
    ) -> BoxFuture<'static, Result<R::Reply, Error>> {
        let (lane, call) = (self.clone(), request.call());
        let mut ticket = lane.ticket(&call);
        Box::pin(async move {
            loop {
                match ticket.await? {
                    Outcome::Lost if !repeats => return Err(uncertain()),
                    outcome => match R::FORM.read(outcome)? {
                        Some(answer) => return Ok(answer),
                        None => ticket = lane.ticket(&call),
                    },
                }
            }
        })
    }

    /// Sends at once a request that does no harm twice, and again if its answer is lost.
    pub fn ask<R: Remote>(
        self: &Arc<Self>,
        request: &R,
    ) -> BoxFuture<'static, Result<R::Reply, Error>> {
        self.exchange(request, true)
    }

    /// Sends at once a request that must not be carried out twice.
    pub fn order<R: Remote>(
        self: &Arc<Self>,
        request: &R,
    ) -> BoxFuture<'static, Result<R::Reply, Error>> {
        self.exchange(request, false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_request_keeps_its_name_and_form_on_the_wire() {
        let names =
            |form| Vec::from_iter(ALL.iter().filter(|it| it.1 == form).map(|it| it.0)).join(" ");
        assert_eq!(
            names(Form::Json),
            "Command Suspend SetResultConsumers SetScrapConsumers ListConsumers Explain \
             SearchBuilds GetQueue ListHeld TuneShared SearchShare ReadHalts ResolveShown"
        );
        assert_eq!(
            names(Form::Packed),
            "Deposit Put Take Settle ExtendLease Peek MarkError ResolveError AwaitMessages \
             AwaitHead Borrow Repay Recall ListScrap ReplayScrap DropScrap ReadHeld Diagnose"
        );
    }
}
