//! A stage that runs a query for each message.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::dialect::{Connection, Lookup};
use super::query::Query;
use super::{Database, mistake};
use crate::connector::StandIn;
use crate::connector::cache::Cache;
use crate::engine::roles::{Crash, DEFAULT_OUTPUT, Fault, FaultKind, Handled, Handler};
use crate::message::field::{self, FieldError, FieldPath};
use crate::message::{Batch, Id, MAX_MESSAGE_BYTES, Message};

pub(crate) use super::settings::STAGE;

/// The output for a message that has no row.
pub const MISSING: &str = "missing";

const MAX_ROWS: usize = 10_000;
const MAX_ANSWER_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct SqlStageSpec {
    pub database: Database,
    pub query: Query,
    /// The field that gets the answer. Without it, the answer replaces the value.
    pub into: Option<FieldPath>,
    pub rows: Rows,
    /// Whether the output [`MISSING`] leads somewhere.
    pub routes_missing: bool,
    pub timeout: Duration,
    pub shared: Shared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rows {
    First,
    All,
}

/// What a stage's workers have in common. As a setting, it is only the cache's lifetime.
#[derive(Clone)]
pub struct Shared(Arc<State>);

struct State {
    lifetime: Option<Duration>,
    cache: Option<Cache<Arc<str>>>,
    /// Only the first worker refuses a query that cannot run. Later, that is an outage.
    has_started: AtomicBool,
}

impl Shared {
    pub fn new(lifetime: Option<Duration>) -> Self {
        let cache = lifetime.map(Cache::new);
        Self(Arc::new(State { lifetime, cache, has_started: false.into() }))
    }
}

impl PartialEq for Shared {
    fn eq(&self, other: &Self) -> bool {
        self.0.lifetime == other.0.lifetime
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.lifetime.fmt(f)
    }
}

pub struct SqlStage {
    spec: SqlStageSpec,
    connection: Option<Box<dyn Connection>>,
    stand_in: Option<Arc<dyn StandIn>>,
}

impl SqlStage {
    /// It connects when it first needs to, and again after a fault.
    pub fn new(spec: &SqlStageSpec) -> Self {
        Self { spec: spec.clone(), connection: None, stand_in: None }
    }

    /// One that never connects. Its cache is its own, as it goes by the clock of `stand_in`.
    pub fn asking(spec: &SqlStageSpec, stand_in: Arc<dyn StandIn>) -> Self {
        let spec = SqlStageSpec { shared: Shared::new(spec.shared.0.lifetime), ..spec.clone() };
        Self { spec, connection: None, stand_in: Some(stand_in) }
    }

    fn now(&self) -> Instant {
        self.stand_in.as_ref().map_or_else(Instant::now, |stand_in| stand_in.now())
    }

    /// The value that `message` goes on with. `None` if it is for the output [`MISSING`].
    fn enrich(&mut self, message: Message<'_>, hits: &mut usize) -> Result<Option<Vec<u8>>, Fault> {
        let parameters = parameters(&self.spec.query, message.value)?;
        let found = self.cached(&parameters, hits)?;
        let answer = match found.as_deref() {
            Some(answer) => answer,
            None if self.spec.routes_missing => return Ok(None),
            None if self.spec.rows == Rows::All => "[]",
            None => {
                return Err(Fault::failed(format_args!(
                    "the query found no row; to send such messages on, add `{MISSING}` to the \
                     stage's `to` table"
                )));
            }
        };
        let Some(into) = &self.spec.into else { return Ok(Some(answer.into())) };
        let refusal = |why: &dyn fmt::Display| {
            Fault::failed(format_args!("cannot put the answer into `{into}`: {why}"))
        };
        match field::set(message.value, into, answer.as_bytes()) {
            Ok(value) if value.len() <= MAX_MESSAGE_BYTES => Ok(Some(value)),
            Ok(_) => Err(refusal(&format!("the value would pass {} MiB", MAX_MESSAGE_BYTES >> 20))),
            Err(why) => Err(refusal(&why)),
        }
    }

    /// That a row is missing is not kept, as it may be about to arrive.
    fn cached(&mut self, parameters: &[&str], hits: &mut usize) -> Result<Option<Arc<str>>, Fault> {
        let Shared(state) = self.spec.shared.clone();
        let Some(cache) = &state.cache else { return self.answer(parameters) };
        let request = Id::of(parameters.join(","));
        if let Some(answer) = cache.get(request, self.now()) {
            *hits += 1;
            return Ok(Some(answer));
        }
        let answer = self.answer(parameters);
        if let Ok(Some(answer)) = &answer {
            cache.insert(request, answer.clone(), answer.len(), self.now());
        }
        answer
    }

    /// The JSON of the first row, or of a list of all. `None` if there is none.
    fn answer(&mut self, parameters: &[&str]) -> Result<Option<Arc<str>>, Fault> {
        let is_list = self.spec.rows == Rows::All;
        let (mut json, mut count) = (String::new(), 0);
        let ran = self.run(parameters, if is_list { MAX_ROWS + 1 } else { 1 }, &mut |row| {
            if is_list {
                json.push(if count == 0 { '[' } else { ',' });
            }
            json += row;
            count += 1;
            json.len() < MAX_ANSWER_BYTES
        });
        if let Err(fault) = ran {
            // If it fails with no values too, as when its table has gone, no message is to blame.
            if fault.is_final() {
                self.check().map_err(Fault::unavailable)?;
            }
            return Err(fault);
        }
        if count > MAX_ROWS || json.len() >= MAX_ANSWER_BYTES {
            return Err(Fault::failed(format_args!(
                "the query gives more than {MAX_ROWS} rows or {} MiB; narrow it, or give it a LIMIT",
                MAX_ANSWER_BYTES >> 20
            )));
        }
        json.extend(is_list.then_some(']'));
        Ok((count > 0).then(|| json.into()))
    }

    /// Has the database compile the query.
    fn check(&mut self) -> Result<(), Fault> {
        let checked = self.run(&vec!["null"; self.spec.query.fields.len()], 0, &mut |_| false);
        checked.map_err(|fault| Fault { error: format!("cannot run `query`: {fault}"), ..fault })
    }

    fn run(
        &mut self,
        parameters: &[&str],
        limit: usize,
        take: &mut dyn FnMut(&str) -> bool,
    ) -> Result<(), Fault> {
        let SqlStageSpec { database, query, timeout, .. } = &self.spec;
        if let Some(stand_in) = &self.stand_in {
            if limit > 0 {
                stand_in.look_up(&query.fields, parameters)?.iter().take(limit).all(|it| take(it));
            }
            return Ok(());
        }
        let mut connection = self.connection.take().map_or_else(|| database.connect(), Ok)?;
        let lookup = Lookup { sql: &query.sql, parameters, limit, timeout: *timeout };
        let ran = connection.look_up(&lookup, take);
        if !ran.as_ref().is_err_and(|fault| fault.kind == FaultKind::Unavailable) {
            self.connection = Some(connection);
        }
        ran
    }

    fn rest(&mut self) {
        self.connection.take_if(|connection| !connection.may_idle());
    }
}

impl Handler for SqlStage {
    fn open(&mut self, _: Option<&[u8]>, _: bool) -> Result<Option<Vec<u8>>, Fault> {
        if !self.spec.shared.0.has_started.load(Ordering::Relaxed) {
            mistake(self.check())?;
            self.spec.shared.0.has_started.store(true, Ordering::Relaxed);
            self.rest();
        }
        Ok(None)
    }

    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        self.connection.take_if(|connection| !connection.is_current());
        let (began, mut bytes) = (Instant::now(), 0);
        for (index, message) in batch.iter().enumerate() {
            // Large answers would fill the memory, and slow ones hold up a stop.
            if index > 0 && (bytes > MAX_MESSAGE_BYTES || began.elapsed() > self.spec.timeout) {
                let later = Fault::new(FaultKind::Deferred, "earlier messages have had their turn");
                out.fail_from(index, batch, &later);
                break;
            }
            match self.enrich(message, &mut out.cached) {
                Ok(Some(value)) => {
                    bytes += value.len();
                    out.emit(DEFAULT_OUTPUT, index, Message { value: &value, ..message });
                }
                Ok(None) => out.emit(MISSING, index, message),
                Err(fault) if fault.kind == FaultKind::Unavailable => {
                    out.fail(index, Fault { delay: Some(Duration::ZERO), ..fault });
                    out.fail_from(index + 1, batch, &Fault::deferred());
                    break;
                }
                Err(fault) => out.fail(index, fault),
            }
        }
        self.rest();
        Ok(())
    }
}

/// The JSON of each of the query's parameters.
fn parameters<'a>(query: &Query, value: &'a [u8]) -> Result<Vec<&'a str>, Fault> {
    let parameters = query.fields.iter().map(|name| match find(value, &FieldPath::new(name)) {
        Ok(Some(json)) => Ok(json),
        Ok(None) => Err(Fault::failed(format_args!(
            "the value has no field `{name}` for the query's `:{name}`; to bind NULL, set it to null"
        ))),
        Err(why) => Err(Fault::failed(format_args!("cannot bind `:{name}`: the value is {why}"))),
    });
    parameters.collect()
}

/// The JSON of a field. A value that is no object is an error, and does not just lack it.
fn find<'a>(value: &'a [u8], path: &FieldPath) -> Result<Option<&'a str>, FieldError> {
    match field::find(value, path) {
        Ok(Some(json)) => Ok(Some(json)),
        _ => field::members(value).map(|_| None),
    }
}
