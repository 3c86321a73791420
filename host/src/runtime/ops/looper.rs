use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Kind;
use crate::engine::books::Books;
use crate::engine::roles::Fault;
use crate::engine::settings::MAX_WORKERS;
use crate::runtime::core::context::NodeContext;
use crate::runtime::core::node::Override;
use crate::runtime::exec::action::{Action, JobResult, WorkerGroup, WorkerKind};
use crate::runtime::nodes::Driver;
use crate::runtime::nodes::source::set_cursor;
use crate::runtime::{Answer, Applied, Core, Error, NodeKind, Reply, Request, Scope};

const MAX_LIMIT: usize = 100_000;
const MAX_BUFFER: usize = 10_000_000;

/// What to change. Whatever is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LooperChange {
    pub workers: Option<usize>,
    /// The most tasks in a fetch.
    pub limit: Option<usize>,
    /// The sleep after an empty page or an error.
    pub idle: Option<Duration>,
    /// The most tasks that wait for a worker.
    pub buffer: Option<usize>,
    pub running: Option<bool>,
    /// Where to fetch from next. `Some(None)` is the start.
    pub cursor: Option<Option<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LooperStatus {
    pub name: String,
    pub running: bool,
    pub workers: usize,
    pub limit: usize,
    pub idle_ms: u64,
    pub buffer: usize,
    /// Where the next fetch starts. There is none before the first page.
    pub cursor: Option<String>,
    /// The tasks that are fetched and not finished.
    pub held: u64,
    pub books: Books,
    /// The error of the latest fetch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Changes a looper, if `change` has anything, and answers with its status.
#[derive(Clone, Debug)]
pub struct TuneLooper {
    pub looper: String,
    pub change: LooperChange,
}

fn set<T: Copy>(value: Option<T>, configured: T, live: &mut T, stored: &mut Option<Override<T>>) {
    if let Some(set) = value {
        *live = set;
        *stored = Some(Override { configured, set });
    }
}

impl Request for TuneLooper {
    type Reply = LooperStatus;
    const SCOPE: Scope<Self> = Scope::cluster();

    fn node(&self) -> Option<&str> {
        Some(&self.looper)
    }

    fn apply(self, core: &mut Core, reply: &mut Reply<LooperStatus>) -> Applied<LooperStatus> {
        let id = core.nodes().configured(&self.looper, NodeKind::Looper)?;
        let LooperChange { workers, limit, idle, buffer, .. } = self.change;
        for (name, value, least, most) in [
            ("workers", workers, 1, MAX_WORKERS),
            ("limit", limit, 1, MAX_LIMIT),
            ("buffer", buffer, 0, MAX_BUFFER),
        ] {
            if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
                return Err(Error::invalid(format!(
                    "`{name}` cannot be {value}; it is from {least} to {most}"
                )));
            }
        }
        if idle.is_some_and(|idle| idle < Duration::from_millis(1)) {
            return Err(Error::invalid(
                "`idle` is so short that an idle looper would spin; give 1ms or more",
            ));
        }
        let cursor = core.nodes()[id]
            .spec
            .as_ref()
            .zip(self.change.cursor.as_ref().and_then(Option::as_ref));
        let Some(job) = cursor.and_then(|(spec, cursor)| spec.cursor_check(cursor)) else {
            return Ok(core.change(id, |cx| self.change(cx))?);
        };
        // Only the database can say whether the cursor fits. The check has a worker of its own, in
        // a group that a looper does not otherwise have, since the one that polls may be absent or
        // busy.
        let reply = reply.take();
        let check = move || {
            let checked = CheckedCursor { request: self, reply, outcome: job() };
            Ok(((), JobResult::CursorChecked(Box::new(checked))))
        };
        core.change(id, |cx| cx.jobs.spawn_worker(WorkerGroup(id, WorkerKind::Retry), check))?;
        Ok(Answer::Later)
    }
}

/// A request whose new cursor the database has been asked about.
pub(in crate::runtime) struct CheckedCursor {
    request: TuneLooper,
    reply: Reply<LooperStatus>,
    outcome: Result<(), Fault>,
}

impl CheckedCursor {
    pub fn apply(self, cx: &mut NodeContext<'_>) -> Result<(), Error> {
        cx.jobs.push(Action::Stop(WorkerGroup(cx.id, WorkerKind::Retry)));
        let answer = self.outcome.map(|()| self.request.change(cx)).map_err(refusal);
        cx.commits.answer(self.reply, answer)
    }
}

fn refusal(fault: Fault) -> Error {
    match fault.is_final() {
        true => Error::invalid(format!("the cursor is unchanged: {fault}")),
        false => Error::conflict(format!(
            "the cursor is unchanged, as the new one cannot be checked: {fault}"
        )),
    }
}

impl TuneLooper {
    fn change(self, cx: &mut NodeContext<'_>) -> Answer<LooperStatus> {
        let only_reads = self.change == LooperChange::default();
        let LooperChange { workers, limit, idle, buffer, running, cursor } = self.change;
        if let Some(cursor) = cursor {
            set_cursor(cx, cursor.map(String::into_bytes));
        }
        let node = &mut *cx.node;
        let (Some(Kind::Looper(spec)), Driver::Looper(source_driver, pool_driver)) =
            (node.spec.as_ref().map(|it| &it.kind), &mut node.driver)
        else {
            unreachable!("a looper in the config has both its halves");
        };
        let (changed, work) = (&mut node.record.changed, &mut pool_driver.pool.settings);
        let fetching = source_driver.puller.looper.get_or_insert_default();
        set(workers, spec.work.workers, &mut work.workers, &mut changed.workers);
        set(buffer, spec.work.buffer, &mut work.buffer, &mut changed.buffer);
        set(limit, spec.settings.limit, &mut fetching.limit, &mut changed.limit);
        set(idle, spec.settings.idle, &mut fetching.idle, &mut changed.idle);
        let (limit, idle_ms) = (fetching.limit, fetching.idle.as_millis() as u64);
        if let Some(running) = running {
            (changed.suspended, source_driver.puller.running) = (!running, running);
            if running {
                source_driver.puller.wake();
            }
        }
        let status = LooperStatus {
            name: self.looper,
            running: source_driver.puller.running,
            workers: work.workers,
            limit,
            idle_ms,
            buffer: work.buffer,
            cursor: source_driver
                .cursor()
                .map(|cursor| String::from_utf8_lossy(cursor).into_owned()),
            held: pool_driver.pool.held(),
            books: node.ledger.books,
            error: source_driver.puller.error.clone(),
        };
        if only_reads { Answer::Now(status) } else { Answer::Durable(status) }
    }
}
