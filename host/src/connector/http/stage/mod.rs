//! A stage that calls an API, and uses the answer.

mod memo;
mod settings;

use std::borrow::Cow;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Method;

use self::memo::Memo;
pub(crate) use self::settings::STAGE;
use super::call::{Answer, CallSpec, Caller, Request};
use crate::engine::roles::{Concurrent, DEFAULT_OUTPUT, Fault, Handled};
use crate::message::field::{self, FieldPath};
use crate::message::{Batch, MAX_MESSAGE_BYTES, Message};

#[derive(Clone, Debug, PartialEq)]
struct HttpStageSpec {
    call: CallSpec,
    /// The field that gets the answer. Without one, the answer replaces the value.
    into: Option<FieldPath>,
    /// How long an answer is kept.
    cache: Option<Duration>,
}

struct HttpStage {
    caller: Caller,
    into: Option<FieldPath>,
    memo: Option<Memo>,
}

/// What came of a call that has not failed.
struct Outcome {
    /// The output that its status names.
    output: Option<String>,
    /// Without one, the value goes on as it came.
    answer: Option<Answer>,
    is_success: bool,
}

impl HttpStage {
    async fn handle(
        &self,
        index: usize,
        message: Message<'_>,
        out: &mut Handled,
    ) -> Result<(), Fault> {
        // The call may have an effect, so it is not made if its answer can go nowhere.
        if let Some(into) = self.into.as_ref().filter(|_| self.caller.spec.method != Method::GET) {
            with_field(message.value, into, b"null")?;
        }
        let request = self.caller.prepare(message).await?;
        let call = self.ask(&request, message);
        let outcome = match &self.memo {
            Some(memo) => {
                memo.get_or_call(&request, || self.caller.now(), call, &mut out.cached).await?
            }
            None => call.await?.into(),
        };
        let value: Cow<[u8]> = match (&outcome.answer, &self.into) {
            (None, _) => message.value.into(),
            (Some(answer), None) => answer.value().into(),
            (Some(answer), Some(into)) => {
                let cannot =
                    |why| Fault::failed(format_args!("{why}, so it cannot go `into` a field"));
                with_field(message.value, into, &answer.json().map_err(cannot)?)?.into()
            }
        };
        if value.len() > MAX_MESSAGE_BYTES {
            let most = MAX_MESSAGE_BYTES >> 20;
            return Err(Fault::failed(format_args!(
                "with the answer, the value is over {most} MiB"
            )));
        }
        let output = outcome.output.as_deref().unwrap_or(DEFAULT_OUTPUT);
        out.emit(output, index, Message { value: &value, ..message });
        Ok(())
    }

    async fn ask(&self, request: &Request, message: Message<'_>) -> Result<Outcome, Fault> {
        let mut exchange = self.caller.send(request).await?;
        let output = exchange.check_status().await?.map(str::to_owned);
        let is_success = exchange.status().is_success();
        if output.is_some() && !is_success {
            exchange.discard().await;
            return Ok(Outcome { output, answer: None, is_success });
        }
        Ok(Outcome { output, answer: Some(exchange.read(message).await?), is_success })
    }
}

fn with_field(value: &[u8], into: &FieldPath, json: &[u8]) -> Result<Vec<u8>, Fault> {
    field::set(value, into, json).map_err(|why| {
        Fault::failed(format_args!("the value cannot take the answer in `{into}`: {why}"))
    })
}

impl Concurrent for HttpStage {
    fn call<'a>(&'a self, batch: &'a Batch, out: &'a mut Handled) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            for index in 0..batch.len() {
                if let Err(fault) = self.handle(index, batch.get(index), out).await {
                    out.fail(index, fault);
                }
            }
        })
    }
}
