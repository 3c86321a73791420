//! Orders whose lines are scrapped, or halt their keys, on the way to a conveyor.
//!
//! ```text
//! puts -> lines -> check -> (price) -> orders -> out
//! ```
//! Power fails at random, and an operator reloads, and corrects pieces in any order. No product may
//! be short, and no order without a bad line may be late.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use millrace::config::{self, Node};
use millrace::engine::conveyor::Toolbox;
use millrace::engine::pipeline::Capabilities;
use millrace::engine::roles::{Crash, DEFAULT_OUTPUT, Fault, Handled, Handler, Role, Source};
use millrace::message::{Batch, Id, Millis, Reason};
use millrace::plugin::Context;
use millrace::runtime::{Attempter, Options, Plan, Reload, Stepper, WorkerFactory};
use millrace::{Client, Error};
use serde_json::{Value, json};

use super::disk::{Disk, Mishap};
use super::history::History;
use crate::support::{Folder, assert_balanced};

const TTL: Millis = 500;

/// Stages that fail a line which names them as `bad`. The rest comes from the real factory.
struct Stages {
    real: Arc<dyn WorkerFactory>,
    /// A reload restarts the nodes whose numbers differ.
    versions: BTreeMap<&'static str, u8>,
    /// A stage that cannot start.
    broken: Option<&'static str>,
}

struct Stage(String);

impl Handler for Stage {
    fn handle(&mut self, batch: &Batch, out: &mut Handled) -> Result<(), Crash> {
        for (index, line) in batch.iter().enumerate() {
            match serde_json::from_slice::<Value>(line.value).unwrap()["bad"] == self.0 {
                true => out.fail(index, Fault::failed("a bad line")),
                false => out.emit(DEFAULT_OUTPUT, index, line),
            }
        }
        Ok(())
    }
}

impl WorkerFactory for Stages {
    fn capabilities(&self, _: &Node) -> Capabilities {
        Capabilities::default()
    }

    fn source(&self, node: &Node, context: &Context) -> Result<Box<dyn Source>, String> {
        self.real.source(node, context)
    }

    fn handler(&self, node: &Node, _: &Context) -> Result<Box<dyn Handler>, String> {
        match self.broken == Some(&node.name) {
            true => Err("it is broken".into()),
            false => Ok(Box::new(Stage(node.name.clone()))),
        }
    }

    fn fingerprint(&self, node: &Node) -> Id {
        Id::of([self.versions.get(&*node.name).copied().unwrap_or(0)])
    }

    fn toolbox(&self, context: &Context) -> Box<dyn Toolbox> {
        self.real.toolbox(context)
    }

    fn check_role(&self, _: &str, _: Role) -> Result<(), String> {
        Ok(())
    }

    fn attempter(&self, node: &Node, context: &Context) -> Result<Attempter, String> {
        self.real.attempter(node, context)
    }
}

fn plan(random: &mut Rng) -> Plan {
    let rules = [
        "ready = 'never'\non_timeout = 'emit'",
        "ready.end_label = 'end'",
        "ready.count_from = 'of'",
    ];
    let config = format!(
        "plugins.work.path = 'work'
        queues.lines = {{ key = 'order', on_failure = '{}', to = 'check' }}
        stages.check = {{ plugin = 'work', workers = {}, to = '{}' }}
        stages.price = {{ plugin = 'work', workers = 2, order = 'key', to = 'orders' }}
        queues.out = {{}}
        [conveyors.orders]\nkey = 'order'\nlabel = 'kind'\nttl = '{TTL}ms'\nto = 'out'\n{}",
        random.choice(["halt", "scrap"]).unwrap(),
        random.u8(1..=3),
        random.choice(["price", "orders"]).unwrap(),
        random.choice(rules).unwrap(),
    );
    let graph = config::parse(&config, "scenario", Path::new("/"), &|_| Ok(vec![Role::Stage]));
    let (real, _) = Folder::with_config("").setup().plan().unwrap();
    Plan {
        graph: Arc::new(graph.unwrap_or_else(|errors| panic!("{errors}"))),
        factory: Arc::new(Stages { real: real.factory, versions: BTreeMap::new(), broken: None }),
    }
}

struct Run {
    plan: Plan,
    host: Stepper,
    client: Client,
    disk: Disk,
    random: Rng,
    /// When each order was put, and whether it has a bad line.
    orders: Vec<(Millis, bool)>,
    /// The lines of each product.
    products: BTreeMap<usize, Vec<Value>>,
}

impl Run {
    fn ask<T>(&mut self, answer: impl Future<Output = Result<T, Error>>) -> T {
        self.host.run(answer).expect("it is answered").unwrap()
    }

    fn put_order(&mut self) {
        let (order, of) = (self.orders.len(), self.random.usize(1..6));
        let lines = Vec::from_iter((1..=of).map(|line| {
            let bad = self.random.choice(["check", "price", "", "", "", "", "", "", "", ""]);
            let kind = if line == of { "end" } else { "line" };
            json!({ "order": order, "line": line, "of": of, "kind": kind, "bad": bad })
        }));
        self.orders.push((self.host.now(), lines.iter().any(|line| line["bad"] != "")));
        self.ask(self.client.queue("lines").put_all(lines.iter().map(Value::to_string)));
    }

    /// Begins a reload that restarts some of the nodes, and may fail.
    fn reload(&mut self) {
        let nodes = ["lines", "check", "price", "orders", "out"];
        let mut versions = BTreeMap::from(nodes.map(|name| (name, self.random.u8(..2))));
        let broken = self.random.choice([Some("check"), Some("price"), None, None]).flatten();
        versions.extend(broken.map(|name| (name, u8::MAX)));
        let factory = Arc::new(Stages { real: self.plan.factory.clone(), versions, broken });
        drop(self.host.handle().send(Reload(Plan { factory, ..self.plan.clone() })));
    }

    /// Corrects one bad line, or makes scrap of those that have halted their keys.
    fn mend(&mut self) {
        let scraps = self.client.scrap().reason(Reason::Failed);
        let pieces = self.ask(scraps.list());
        let Some((_, piece)) = self.random.choice(pieces) else {
            return drop(self.host.run(self.client.queue("lines").skip_error()));
        };
        let mut line: Value = serde_json::from_slice(piece.messages.get(0).value).unwrap();
        // A correction may only get the line as far as the next stage.
        line["bad"] =
            json!(if line["bad"] == "check" && self.random.bool() { "price" } else { "" });
        self.ask(scraps.id(piece.id).replay_as(line.to_string()));
    }

    fn check(&mut self) {
        self.host.settle();
        while let Some(products) = self.ask(self.client.queue("out").take_many(100)) {
            for product in products.iter() {
                let value: Value = serde_json::from_slice(product.value).unwrap();
                let lines = value["parts"]
                    .as_object()
                    .unwrap()
                    .values()
                    .flat_map(|it| it.as_array().unwrap());
                let lines = Vec::from_iter(lines.cloned());
                let numbers = BTreeSet::from_iter(lines.iter().map(|line| line["line"].as_u64()));
                assert!(
                    lines[0]["of"] == lines.len() && numbers.len() == lines.len(),
                    "it is short: {value}"
                );
                assert!(
                    self.products.insert(product.key.parse().unwrap(), lines).is_none(),
                    "it is a second: {value}"
                );
            }
        }
        for (order, &(put, is_bad)) in self.orders.iter().enumerate() {
            let is_due = !is_bad && put + TTL <= self.host.now();
            assert!(
                !is_due || self.products.contains_key(&order),
                "the healthy order {order} is late"
            );
        }
        assert_balanced(&self.ask(self.client.status()));
    }
}

fn simulate(seed: u64, reloads: bool) {
    let mut random = Rng::with_seed(seed);
    let disk = Disk::new(random.fork(), History::default());
    let store = disk.store().unwrap();
    let plan = plan(&mut random);
    let host =
        Stepper::start(plan.clone(), store, Options::default(), 2_000_000_000_000, seed).unwrap();
    let client = Client::of(host.handle());
    let mut run =
        Run { plan, host, client, disk, random, orders: Vec::new(), products: BTreeMap::new() };
    for _ in 0..60 {
        match run.random.u8(..if reloads { 12 } else { 10 }) {
            0..=2 => run.put_order(),
            3 | 4 => run.mend(),
            5 => {
                run.disk.strike(Mishap::PowerLoss);
                run.disk.repair();
                run.host.restart(run.disk.store().unwrap(), Duration::ZERO).unwrap();
            }
            6 | 7 => run.host.skip(Duration::from_millis(run.random.u64(..400))),
            10 | 11 => run.reload(),
            _ => run.check(),
        }
        (0..run.random.u8(..8)).for_each(|_| _ = run.host.step());
    }
    let all = run.client.scrap();
    for _ in 0..300 {
        if run.products.len() == run.orders.len() {
            return assert_eq!(run.ask(all.list()), []);
        }
        run.mend();
        run.host.advance(Duration::from_millis(200));
        run.check();
    }
    panic!("correcting each line has not brought every order through: {:?}", run.ask(all.list()));
}

fn simulate_all(reloads: bool) {
    let fails = |&seed: &u64| std::panic::catch_unwind(|| simulate(seed, reloads)).is_err();
    assert_eq!(Vec::from_iter(super::seeds().filter(fails)), [0; 0], "these seeds failed");
}

#[test]
fn nor_when_a_build_times_out_or_a_key_closes_just_ahead_of_its_correction() {
    [(605, false), (1385, false), (2071, true)]
        .into_iter()
        .for_each(|(seed, reloads)| simulate(seed, reloads));
}

#[test]
fn no_product_is_short_and_no_healthy_key_is_late() {
    simulate_all(false);
}

#[test]
fn nor_when_reloads_restart_nodes_or_fail() {
    simulate_all(true);
}
