//! Plays the servers and databases of a test's nodes, and notes what they are asked.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use reqwest::{Request, Response};

use super::calls;
use crate::config::script::{Failing, Field, Fields, Stub};
use crate::connector::StandIn;
use crate::engine::roles::{Fault, FaultKind};
use crate::message::{Batch, Millis, millis};

/// When the fake clock starts: 2030-01-01T00:00:00Z.
pub const START: Millis = 1_893_456_000_000;

/// It outlives the host's restarts.
pub struct Outside {
    /// See [`Stepper::share_clock`](crate::runtime::Stepper::share_clock).
    pub clock: Arc<AtomicI64>,
    /// The first request or query that had no stub, with its node.
    pub unanswered: OnceLock<(String, Fields)>,
    /// The report of the first product that came out differently when it was built again.
    pub unrepeatable: OnceLock<String>,
    /// What stands for [`START`].
    began: Instant,
    nodes: Mutex<BTreeMap<String, Destination>>,
}

/// What is outside of one node.
#[derive(Default)]
pub struct Destination {
    pub stubs: Vec<Stub>,
    pub failing: Vec<Failing>,
    /// What no step has expected yet.
    pub requests: Vec<Fields>,
    pub delivered: Batch,
}

impl Outside {
    pub fn new() -> Self {
        let (clock, began) = (Arc::new(START.into()), Instant::now());
        let (unanswered, unrepeatable) = Default::default();
        Self { clock, unanswered, unrepeatable, began, nodes: Mutex::default() }
    }

    pub fn of(&self, node: &str) -> MappedMutexGuard<'_, Destination> {
        MutexGuard::map(self.nodes.lock(), |nodes| nodes.entry(node.to_owned()).or_default())
    }
}

/// Of the steps that fit, with the `times` of each: the first that has some left, or else the latest
/// that has no limit.
fn in_turn(mut fitting: impl Iterator<Item = (usize, Option<u32>)> + Clone) -> Option<usize> {
    let standing = fitting.clone().filter(|(_, times)| times.is_none()).last();
    fitting.find(|(_, times)| times.is_some_and(|left| left > 0)).or(standing).map(|(at, _)| at)
}

impl Destination {
    /// Which of `failing` a message with this key would meet.
    pub fn failing_for(&self, key: &str) -> Option<usize> {
        let all = self.failing.iter().enumerate();
        let fitting = all.filter(|(_, it)| it.key.as_ref().is_none_or(|only| only == key));
        in_turn(fitting.map(|(at, it)| (at, it.times)))
    }

    /// Uses up a turn of that.
    pub fn fail(&mut self, key: &str) -> Option<Fault> {
        let at = self.failing_for(key)?;
        let failing = &mut self.failing[at];
        failing.times = failing.times.map(|left| left - 1);
        let is_outage = failing.kind == FaultKind::Unavailable && failing.key.is_none();
        let delay = is_outage.then_some(Duration::ZERO);
        Some(Fault { delay, ..Fault::new(failing.kind, "a `fail` step of the test makes it fail") })
    }

    fn answer(&mut self, call: &Fields) -> Option<Stub> {
        let fitting =
            self.stubs.iter().enumerate().filter(|(_, it)| calls::fits(&it.pattern, call));
        let at = in_turn(fitting.map(|(at, it)| (at, it.times)))?;
        let stub = &mut self.stubs[at];
        stub.times = stub.times.map(|left| left - 1);
        Some(stub.clone())
    }
}

/// The outside, as one node has it.
#[derive(Clone)]
pub struct Peer {
    pub node: String,
    /// A sink's messages fail before any request is made, and it needs no stub until it has one.
    pub is_sink: bool,
    pub outside: Arc<Outside>,
}

impl Peer {
    pub fn destination(&self) -> MappedMutexGuard<'_, Destination> {
        self.outside.of(&self.node)
    }

    fn ask(&self, call: Fields) -> Result<Stub, Fault> {
        let mut destination = self.destination();
        if !self.is_sink
            && let Some(fault) = destination.fail("")
        {
            return Err(fault);
        }
        destination.requests.push(call.clone());
        if self.is_sink && destination.stubs.is_empty() {
            return Ok(Stub::default());
        }
        destination.answer(&call).ok_or_else(|| {
            self.outside.unanswered.get_or_init(|| (self.node.clone(), call));
            Fault::failed("no stub answers it")
        })
    }
}

impl StandIn for Peer {
    fn now(&self) -> Instant {
        self.outside.began + Duration::from_millis(self.outside.clock.load(Relaxed).abs_diff(START))
    }

    fn call(&self, request: &Request) -> Result<Response, Fault> {
        let Stub { answer, after, .. } = self.ask(fields_of(request))?;
        let timeout = request.timeout().copied().unwrap_or_default();
        self.outside.clock.fetch_add(millis(after.min(timeout)), Relaxed);
        if after > timeout {
            let origin = request.url().origin().ascii_serialization();
            return Err(Fault::unavailable(format_args!("no answer from {origin}: timed out")));
        }
        let (mut head, mut body) = (http::Response::builder(), Vec::new());
        for (field, value) in answer {
            match field {
                Field::Status => head = head.status(&value[..]),
                Field::Header(name) => head = head.header(name, value),
                Field::Body => body = value,
                Field::Method | Field::Url | Field::Parameter(_) => {}
            }
        }
        head.body(body).map(Response::from).map_err(Fault::failed)
    }

    fn look_up(&self, names: &[String], values: &[&str]) -> Result<Vec<String>, Fault> {
        let names = names.iter().cloned().map(Field::Parameter);
        Ok(self.ask(names.zip(values.iter().map(|json| json.as_bytes().into())).collect())?.rows)
    }
}

fn fields_of(request: &Request) -> Fields {
    let (url, method) = (request.url(), request.method().as_str());
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    let head = [(Field::Method, method.into()), (Field::Url, [url.path(), &query].concat().into())];
    let body = request.body().and_then(|body| Some((Field::Body, body.as_bytes()?.into())));
    head.into_iter().chain(calls::of_headers(request.headers())).chain(body).collect()
}
