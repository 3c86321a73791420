//! A named retry's plugins: its `attempt`, and the `scrap-consumer` that hears of its failures.

use std::sync::Arc;

use super::bindings;
use super::flat;
use super::guest::Guest;
use super::log::Subject;
use super::reply::locate;
use super::request::Request;
use super::{Context, Plugin};
use crate::engine::roles::{Attempt, Crash, ErrorCallback, Fault};
use crate::message::{Id, Message, PropertiesBuf, SCRAP_PROPERTY, rfc3339};

const REASON: &str = "attempt-failed";

pub struct PluginAttempt(Guest<bindings::Attempt>);

impl PluginAttempt {
    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        Guest::start(plugin, context).map(Self)
    }
}

impl Attempt for PluginAttempt {
    fn attempt(&mut self, number: u32) -> Result<String, Fault> {
        self.0
            .call(
                Subject::Items(1),
                async |attempt, store| attempt.role.call_attempt(store, number).await,
                |outcome| Ok(outcome.map_err(Fault::from)),
            )?
            .map_err(|fault| Fault { error: self.0.plugin().signed(&fault.error), ..fault })
    }
}

pub struct PluginErrorCallback {
    guest: Guest<bindings::ScrapConsumer>,
    node: String,
}

impl PluginErrorCallback {
    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        Ok(Self { guest: Guest::start(plugin, context)?, node: context.node.clone() })
    }
}

impl ErrorCallback for PluginErrorCallback {
    fn on_error(&mut self, attempts: u32, error: &str) -> Result<bool, Crash> {
        let node = self.node.as_str();
        let id = Id::of(node).child(Id::of(REASON), attempts.into());
        let time = jiff::Timestamp::now().as_millisecond();
        let report = serde_json::json!({
            "id": id, "node": node, "key": "", "reason": REASON, "error": error,
            "time": rfc3339(time), "attempts": attempts, "messages": [],
        })
        .to_string();
        let properties = PropertiesBuf::from_iter([(SCRAP_PROPERTY, REASON)]);
        let message = Message {
            id,
            time,
            label: REASON,
            value: report.as_bytes(),
            properties: properties.view(),
            ..Message::default()
        };
        let mut request = Arc::default();
        Request::fill(&mut request, std::iter::once(message));
        self.guest.call(
            Subject::Messages(&request),
            async |consumer, store| {
                flat::call(consumer.role.func_consume(), store, (request.batch(),)).await
            },
            |consumed| {
                if let Some(failure) = consumed.failures.into_iter().next() {
                    locate(failure.index, &(0..1))?;
                    let fault = Fault::from(failure.fault);
                    tracing::warn!(node, "the error callback failed: {fault}");
                }
                Ok(consumed.cancel)
            },
        )
    }
}
