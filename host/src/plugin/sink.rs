//! A plugin as a sink: its `result-consumer`, `scrap-consumer` or `stage`.

use std::ops::Range;
use std::sync::Arc;

use super::bindings::{ResultConsumer, ScrapConsumer, Stage};
use super::flat;
use super::guest::{Guest, lacks};
use super::reply::record_failures;
use super::request::Request;
use super::stage::feed;
use super::{Context, Plugin};
use crate::engine::roles::{Crash, Fault, Handled, Handler, Role};
use crate::message::{Batch, SCRAP_PROPERTY};

pub struct PluginSink {
    /// What takes all but the scrap that `scrap` takes.
    main: Main,
    scrap: Option<Guest<ScrapConsumer>>,
    request: Arc<Request>,
}

enum Main {
    Results(Guest<ResultConsumer>),
    Stage(Guest<Stage>),
    Missing(Fault),
}

impl PluginSink {
    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        let mut scrap = plugin.has(Role::ScrapConsumer).then(|| Guest::new(plugin, context));
        let main = if plugin.has(Role::ResultConsumer) {
            Main::Results(Guest::start(plugin, context)?)
        } else if plugin.has(Role::Stage) {
            Main::Stage(Guest::start(plugin, context)?)
        } else if let Some(scrap) = &mut scrap {
            scrap.ensure_started().map_err(|crash| crash.error)?;
            Main::Missing(Fault::failed(lacks(plugin, "`result-consumer` or `stage`")))
        } else {
            return Err(lacks(plugin, "`result-consumer`, `scrap-consumer` or `stage`"));
        };
        Ok(Self { main, scrap, request: Arc::default() })
    }

    fn consume(
        &mut self,
        is_scrap: bool,
        run: (&Batch, Range<usize>),
        out: &mut Handled,
    ) -> Result<(), Crash> {
        let request = &mut self.request;
        match (&mut self.main, &mut self.scrap) {
            (_, Some(guest)) if is_scrap => feed(
                guest,
                request,
                run,
                out,
                async |consumer, store, scrap| {
                    flat::call(consumer.role.func_consume(), store, (scrap,)).await
                },
                |consumed, sent, out| record_failures(consumed.failures, sent, out),
            ),
            (Main::Results(guest), _) => feed(
                guest,
                request,
                run,
                out,
                async |consumer, store, products| {
                    flat::call(consumer.role.func_consume(), store, (products,)).await
                },
                record_failures,
            ),
            (Main::Stage(guest), _) => feed(
                guest,
                request,
                run,
                out,
                async |stage, store, messages| flat::process(&stage.role, store, messages).await,
                |processed, sent, out| record_failures(processed.failures, sent, out),
            ),
            (Main::Missing(fault), _) => {
                run.1.for_each(|index| out.fail(index, fault.clone()));
                Ok(())
            }
        }
    }
}

impl Handler for PluginSink {
    fn max_batch(&self) -> usize {
        match (&self.main, &self.scrap) {
            (Main::Results(guest), _) => guest.max_batch(),
            (Main::Stage(guest), _) => guest.max_batch(),
            (Main::Missing(_), scrap) => scrap.as_ref().map_or(1, Guest::max_batch),
        }
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        let takes_scrap = self.scrap.is_some();
        let is_scrap =
            |index| takes_scrap && batch.get(index).properties.get(SCRAP_PROPERTY).is_some();
        let mut start = 0;
        while start < batch.len() {
            let scrap = is_scrap(start);
            let end = (start..batch.len()).find(|&i| is_scrap(i) != scrap).unwrap_or(batch.len());
            self.consume(scrap, (batch, start..end), out)?;
            start = end;
        }
        Ok(())
    }
}
