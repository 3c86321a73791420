//! Native stand-ins for plugins, which fail for a while at random and for good on some tokens.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use millrace::config::{self, Kind, Node, PluginSpec};
use millrace::engine::conveyor::Toolbox;
use millrace::engine::pipeline::{Capabilities, Delivery};
use millrace::engine::roles::{
    Answer, Attempt, Builder, Crash, DEFAULT_OUTPUT, Decision, Events, Fault, Fetched, Handled,
    Handler, KeyFilter, Poll, Predicate, Products, Progress, Role, Source,
};
use millrace::engine::rows::Stored;
use millrace::engine::state::Transaction;
use millrace::message::{Batch, Id, Message, Millis};
use millrace::plugin::Context;
use millrace::runtime::{Attempter, Plan, WorkerFactory};
use parking_lot::Mutex;

use super::history::{Fact, History, Parcel, Token, tokens};
use super::scenario::{Bug, Scenario, Temper};

pub const HICCUP: &str = "a hiccup";
pub const NOBODY_IN: &str = "nobody is in";

/// Each role is one of these, with what that role keeps.
#[derive(Clone)]
struct Worker<T> {
    scenario: Arc<Scenario>,
    history: History,
    random: Arc<Mutex<Rng>>,
    node: String,
    state: T,
}

pub fn plan(scenario: &Scenario, history: History, random: Rng) -> Plan {
    let roles = |spec: &PluginSpec| {
        Ok(vec![match spec.path.file_name().unwrap().to_str().unwrap() {
            "count" => Role::TaskSource,
            "join" => Role::Builder,
            "knock" => Role::Attempt,
            _ => Role::Stage,
        }])
    };
    let graph = config::parse(&scenario.config, "scenario", Path::new("/"), &roles);
    let (scenario, random) = (Arc::new(scenario.clone()), Arc::new(Mutex::new(random)));
    Plan {
        graph: Arc::new(graph.unwrap_or_else(|errors| panic!("{errors}"))),
        factory: Arc::new(Worker { scenario, history, random, node: String::new(), state: () }),
    }
}

fn trap() -> Crash {
    Crash { error: "a trap".into(), reused: false }
}

impl<T> Worker<T> {
    fn spawn<U>(&self, node: &str, state: U) -> Box<Worker<U>> {
        let (scenario, history) = (self.scenario.clone(), self.history.clone());
        Box::new(Worker {
            scenario,
            history,
            random: self.random.clone(),
            node: node.into(),
            state,
        })
    }

    fn one_in(&self, odds: u32) -> bool {
        self.random.lock().u32(..odds) == 0
    }

    fn has(&self, temper: Temper, message: Message<'_>) -> bool {
        tokens(message.value).iter().any(|it| self.scenario.temper(*it, &self.node) == temper)
    }
}

impl WorkerFactory for Worker<()> {
    fn capabilities(&self, node: &Node) -> Capabilities {
        let sink = matches!(node.kind, Kind::Sink(_));
        let deliveries = [Delivery::Bulk, Delivery::Grouped, Delivery::Each];
        let delivery = deliveries[if sink { self.scenario.seed as usize % 3 } else { 2 }];
        let outward =
            sink || node.name == "check" || (node.name == "split" && self.scenario.seed % 4 == 3);
        Capabilities { sink, outward, delivery, ..Capabilities::default() }
    }

    fn source(&self, node: &Node, _: &Context) -> Result<Box<dyn Source>, String> {
        Ok(self.spawn(&node.name, 0))
    }

    fn handler(&self, node: &Node, _: &Context) -> Result<Box<dyn Handler>, String> {
        Ok(self.spawn(&node.name, ()))
    }

    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox> {
        self.spawn(&context.node, ())
    }

    fn check_role(&self, _: &str, _: Role) -> Result<(), String> {
        Ok(())
    }

    fn attempter(&self, node: &Node, _: &Context) -> Result<Attempter, String> {
        Ok(Attempter { attempt: self.spawn(&node.name, ()), on_error: None })
    }
}

impl Attempt for Worker<()> {
    fn attempt(&mut self, _: u32) -> Result<String, Fault> {
        if self.one_in(3) { Err(Fault::retry("not yet")) } else { Ok("open".into()) }
    }
}

/// Its state is the number of its next token.
impl Source for Worker<u32> {
    fn open(&mut self, positions: Vec<(String, Vec<u8>)>) -> Result<(), Fault> {
        self.state = positions
            .first()
            .map_or(0, |(_, position)| str::from_utf8(position).unwrap().parse().unwrap());
        Ok(())
    }

    fn poll(&mut self, poll: Poll) -> Result<Fetched, Fault> {
        if self.one_in(12) {
            return Err(Fault::retry("the database is away"));
        }
        let count = self.random.lock().usize(1..=poll.limit.min(5)) as u32;
        let end = self.scenario.tokens.min(self.state + count);
        let mut fetched = Fetched::default();
        for number in self.state..end {
            let token = Token { origin: if self.node == "tasks" { 'l' } else { 's' }, number };
            let (key, value) = (self.scenario.key(token), self.scenario.value(token));
            let (id, value) = (Id::of(&value), value.as_bytes());
            fetched.batch.push(Message { id, key: &key, value, ..Message::default() });
        }
        self.state = end;
        let position = end + u32::from(self.scenario.bug == Some(Bug::EarlyPosition));
        fetched.positions.push(("cursor".into(), Some(position.to_string().into())));
        fetched.progress = match end == self.scenario.tokens {
            true => Progress::Ended,
            false if self.one_in(2) => Progress::Paused(Duration::from_millis(60)),
            false => Progress::More,
        };
        Ok(fetched)
    }
}

impl Worker<()> {
    fn fault(&self, message: Message<'_>) -> Option<Fault> {
        if self.has(Temper::Fails, message) {
            Some(Fault::failed("a bad token"))
        } else if self.one_in(15) {
            Some(Fault::retry(HICCUP))
        } else {
            (self.node == "door" && self.one_in(20)).then(|| Fault::unavailable(NOBODY_IN))
        }
    }

    fn split(&self, index: usize, message: Message<'_>, out: &mut Handled) {
        let mut tokens = tokens(message.value);
        if self.scenario.bug == Some(Bug::ReversedOutputs) {
            tokens.reverse();
        }
        let output = if message.key.starts_with('a') { "aside" } else { DEFAULT_OUTPUT };
        for value in tokens.into_iter().map(|token| self.scenario.value(token)) {
            out.emit(output, index, Message { value: value.as_bytes(), ..message });
        }
    }
}

fn list(batch: &Batch, state: &Transaction) -> Stored<()> {
    batch.iter().enumerate().try_for_each(|(index, message)| {
        let mut list = state.get(index, "list")?.unwrap_or_default();
        list.extend(format!("{:?}", tokens(message.value)).bytes());
        state.set(index, "list", list, None)
    })
}

impl Handler for Worker<()> {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        if let Some(state) = &out.state {
            // This comes first, so that each fault and trap has something to undo.
            list(batch, state).map_err(|_| trap())?;
        }
        if batch.iter().any(|message| self.has(Temper::Traps, message)) {
            return Err(trap());
        }
        for (index, message) in batch.iter().enumerate() {
            match (self.fault(message), &*self.node) {
                (Some(fault), "door" | "check") => {
                    out.fail(index, fault);
                    out.fail_from(index + 1, batch, &Fault::deferred());
                    break;
                }
                (Some(fault), _) => out.fail(index, fault),
                (None, "door") => self.history.note(Fact::Delivered(Parcel::of(message))),
                (None, "split") => self.split(index, message, out),
                (None, _) => out.emit(DEFAULT_OUTPUT, index, message),
            }
        }
        Ok(())
    }
}

impl Toolbox for Worker<()> {
    fn builder(&mut self, _: &str) -> Result<Box<dyn Builder>, String> {
        Ok(self.spawn(&self.node, BTreeMap::new()))
    }

    fn predicate(&mut self, name: &str) -> Result<Box<dyn Predicate>, String> {
        Err(format!("there is no predicate `{name}`"))
    }

    fn key_filter(&mut self, name: &str) -> Result<Box<dyn KeyFilter>, String> {
        Err(format!("there is no key filter `{name}`"))
    }
}

/// Joins the values of each build.
impl Builder for Worker<BTreeMap<u32, Vec<u8>>> {
    fn apply(&mut self, events: &dyn Events) -> Result<Vec<Answer>, Crash> {
        let mut answers = Vec::new();
        for event in (0..events.count()).map(|index| events.event(index)) {
            if self.has(Temper::Traps, event.message) {
                self.state.clear();
                return Err(trap());
            }
            if event.first {
                self.state.insert(event.build, Vec::new());
            }
            answers.push(if self.has(Temper::Fails, event.message) {
                Answer::Refused("a bad token".into())
            } else {
                self.state.get_mut(&event.build).unwrap().extend_from_slice(event.message.value);
                Answer::Accepted { ready: false, deadline: None }
            });
        }
        Ok(answers)
    }

    fn build(&mut self, builds: &[u32], keep: bool) -> Result<Products, Crash> {
        let mut made = Products::default();
        for build in builds {
            let start = made.data.len();
            made.data.extend_from_slice(&self.state[build]);
            made.products.push(Ok(start..made.data.len()));
        }
        self.discard(if keep { &[] } else { builds }).map(|()| made)
    }

    fn discard(&mut self, builds: &[u32]) -> Result<(), Crash> {
        self.state.retain(|build, _| !builds.contains(build));
        Ok(())
    }

    fn has_timeout_hook(&self) -> bool {
        false
    }

    fn on_timeout(&mut self, builds: &[u32], _: Millis) -> Result<Vec<Decision>, Crash> {
        Ok(vec![Decision::Expire; builds.len()])
    }

    fn snapshot_version(&self) -> Option<Id> {
        Some(Id::of("join"))
    }

    fn save(&mut self, build: u32) -> Result<Option<Vec<u8>>, Crash> {
        Ok(self.state.get(&build).cloned())
    }

    fn load(&mut self, build: u32, _: &str, state: &[u8]) -> Result<bool, Crash> {
        self.state.insert(build, state.to_vec());
        Ok(true)
    }
}
