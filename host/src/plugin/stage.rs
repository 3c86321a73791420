//! The `stage` role and its `finish` hook.

use std::ops::Range;
use std::sync::Arc;

use wasmtime::Store;

use super::bindings::types::Outputs;
use super::bindings::{self, Exports};
use super::flat::{self, FlatBatch};
use super::guest::Guest;
use super::log::{Subject, one_line};
use super::reply::{Breach, Reply, locate, record_failures};
use super::request::{MAX_PAGE, Request};
use super::sandbox::Sandbox;
use super::state::Access;
use super::{Context, Plugin};
use crate::engine::roles::{Crash, DEFAULT_OUTPUT, Fault, Handled, Handler, Role};
use crate::message::{Batch, Message};

/// Sends the messages in `range` to a guest, in as many calls as it takes. `read` gets each reply
/// with the range that it answers.
pub fn feed<E: Exports, R>(
    guest: &mut Guest<E>,
    request: &mut Arc<Request>,
    (batch, mut range): (&Batch, Range<usize>),
    out: &mut Handled,
    call: impl AsyncFn(&E, &mut Store<Sandbox>, FlatBatch<'_>) -> wasmtime::Result<R>,
    read: impl Fn(R, &Range<usize>, &mut Handled) -> Result<(), Breach>,
) -> Result<(), Crash> {
    if let Err(crash) = guest.ensure_started() {
        // No message is to blame for that.
        range.for_each(|index| out.fail(index, Fault::unavailable(&crash)));
        return Ok(());
    }
    while !range.is_empty() {
        let messages = range.clone().take(guest.max_batch()).map(|index| batch.get(index));
        let sent = range.start..range.start + Request::fill(request, messages);
        let earlier_faults = out.faults.len();
        let state = out.state.as_ref().map(|state| Access::new(state, &sent));
        guest.call(
            Subject::Messages(request),
            async |exports, store| {
                store.data_mut().state = state;
                let reply = call(exports, store, request.batch()).await;
                store.data_mut().state = None;
                reply
            },
            |reply| read(reply, &sent, out),
        )?;
        for (_, fault) in &mut out.faults[earlier_faults..] {
            fault.error = guest.plugin().signed(&fault.error);
        }
        range.start = sent.end;
    }
    Ok(())
}

pub struct PluginStage {
    guest: Guest<bindings::Stage>,
    request: Arc<Request>,
}

impl PluginStage {
    pub fn start(plugin: &Plugin, context: &Context) -> Result<Self, String> {
        Ok(Self { guest: Guest::start(plugin, context)?, request: Arc::default() })
    }
}

impl Handler for PluginStage {
    fn max_batch(&self) -> usize {
        self.guest.max_batch()
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        feed(
            &mut self.guest,
            &mut self.request,
            (batch, 0..batch.len()),
            out,
            async |stage, store, messages| flat::process(&stage.role, store, messages).await,
            |processed, sent, out| {
                emit_children(&processed.outputs, batch, sent, out)?;
                record_failures(processed.failures, sent, out)
            },
        )
    }

    fn finish(&mut self, limit: usize, out: &mut Handled) -> Result<bool, Crash> {
        if !self.guest.plugin().has(Role::Finish) {
            return Ok(false);
        }
        let limit = limit.min(MAX_PAGE);
        let more = self.guest.call(
            Subject::Items(limit),
            async |stage, store| {
                let hook = stage.finish.as_ref().expect("the plugin has the hook");
                hook.call_finish(store, limit as u32).await
            },
            |page| match page {
                Ok(page) => emit_orphans(&page.outputs, out).map(|()| Ok(page.more)),
                Err(error) => Ok(Err(one_line(&error))),
            },
        )?;
        if more != Ok(true) {
            self.guest.stop();
        }
        let name = &self.guest.plugin().spec.name;
        more.map_err(|why| Crash {
            error: format!("plugin `{name}` could not finish: {why}"),
            reused: false,
        })
    }
}

pub fn emit_children(
    outputs: &Outputs,
    batch: &Batch,
    sent: &Range<usize>,
    out: &mut Handled,
) -> Result<(), Breach> {
    let mut reply = Reply::new(&outputs.data, &outputs.properties);
    if !outputs.outputs.is_empty() && outputs.outputs.iter().all(|output| output.name.len == 0) {
        let bytes: usize = outputs.outputs.iter().map(|output| output.value.len as usize).sum();
        out.reserve(DEFAULT_OUTPUT, outputs.outputs.len(), bytes.min(outputs.data.len()));
    }
    let mut latest = 0;
    for output in &outputs.outputs {
        let parent = locate(output.parent, sent)?;
        if parent < std::mem::replace(&mut latest, parent) {
            return Err(Breach::Order);
        }
        reply.emit(output, parent, batch.get(parent), out)?;
    }
    Ok(())
}

fn emit_orphans(outputs: &Outputs, out: &mut Handled) -> Result<(), Breach> {
    let mut reply = Reply::new(&outputs.data, &outputs.properties);
    outputs.outputs.iter().try_for_each(|output| reply.emit(output, 0, Message::default(), out))
}
