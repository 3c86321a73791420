//! Random operations, jumps of the clock and crashes, against a model that does one thing at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::rig::*;
use crate::support::{Folder, Simulation};

const TTL: i64 = 8000;
const IDLE: i64 = 5000;

struct Build {
    /// What the builder has joined: any static part, and then the parts.
    values: Vec<String>,
    parts: Vec<String>,
    deadline: i64,
    updated: i64,
}

struct Piece {
    key: u8,
    reason: &'static str,
    parts: Vec<String>,
    holds_key: bool,
}

/// What waits its turn.
enum Placed {
    Part(u8, String),
    Each(String),
    Static(Option<String>),
}

#[derive(Default)]
struct Model {
    reopens: bool,
    emits: bool,
    suspended: bool,
    static_part: Option<String>,
    waiting: Vec<(i64, Placed)>,
    open: BTreeMap<u8, Build>,
    closed: BTreeSet<u8>,
    seen: BTreeSet<u8>,
    products: Vec<String>,
    scrap: Vec<Piece>,
}

impl Model {
    fn create(&mut self, key: u8, now: i64) -> &mut Build {
        let values = Vec::from_iter(self.static_part.clone());
        let build = Build { values, parts: Vec::new(), deadline: now + TTL, updated: now };
        self.open.entry(key).or_insert(build)
    }

    /// Ends a build, with a product or else as scrap. Returns whether there was one.
    fn end(&mut self, key: u8, product: Result<String, &'static str>) -> bool {
        let Some(Build { parts, .. }) = self.open.remove(&key) else { return false };
        self.closed.insert(key);
        match product {
            Ok(product) => self.products.push(format!("{key}={product}")),
            Err(reason) => {
                self.scrap.push(Piece { key, reason, holds_key: !parts.is_empty(), parts })
            }
        }
        true
    }

    fn time_out(&mut self, key: u8) -> bool {
        let product = self.open.get(&key).filter(|_| self.emits).map(|it| it.values.join(","));
        self.end(key, product.ok_or("expired"))
    }

    fn expire(&mut self, now: i64) {
        let due = self.open.iter().filter(|(_, it)| it.deadline.min(it.updated + IDLE) <= now);
        for key in due.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.time_out(key);
        }
    }

    fn apply(&mut self, key: u8, value: String, now: i64) {
        let held = self.scrap.iter().any(|piece| piece.key == key && piece.holds_key);
        let closed = held || (self.closed.contains(&key) && !self.reopens);
        if closed && !self.open.contains_key(&key) {
            return self.scrap.push(Piece {
                key,
                reason: "late",
                parts: vec![value],
                holds_key: held,
            });
        }
        let build = self.create(key, now);
        if value == "refuse" {
            return self.scrap.push(Piece {
                key,
                reason: "refused",
                parts: vec![value],
                holds_key: false,
            });
        }
        build.updated = build.updated.max(now);
        build.values.push(value.clone());
        build.parts.push(value.clone());
        let product = match &*value {
            "error" => Err("failed"),
            "panic" => Err("trapped"),
            _ if build.values.len() == 4 => Ok(build.values.join(",")),
            _ => return,
        };
        self.end(key, product);
    }

    fn catch_up(&mut self, now: i64) {
        if self.suspended {
            return;
        }
        for (time, placed) in std::mem::take(&mut self.waiting) {
            self.expire(time);
            match placed {
                Placed::Part(key, value) => self.apply(key, value, time),
                Placed::Static(value) => self.static_part = value,
                Placed::Each(value) => {
                    let keys: Vec<_> = self.open.keys().copied().collect();
                    keys.into_iter().for_each(|key| self.apply(key, value.clone(), time));
                }
            }
        }
        self.expire(now);
    }

    fn take_scrap(&mut self, key: u8) -> Vec<Piece> {
        self.scrap.extract_if(.., |piece| piece.key == key).collect()
    }
}

/// A key's own lines keep their order.
fn by_key(mut lines: Vec<String>) -> Vec<String> {
    lines.sort_by_key(|line| line.as_bytes()[0]);
    lines
}

struct Trial {
    rig: Rig,
    model: Model,
    random: fastrand::Rng,
}

impl Trial {
    fn value(&mut self) -> String {
        match self.random.u8(..40) {
            0 => "error".into(),
            1 => "panic".into(),
            2 | 3 => "refuse".into(),
            _ => self.random.u32(..10_000).to_string(),
        }
    }

    fn place(&mut self) {
        let (key, value) = (self.random.u8(..6), self.value());
        let part = self.rig.part(key, &value);
        let placed = match self.random.u8(..12) {
            0 => {
                self.rig.ok(part.foreach().place());
                vec![Placed::Each(value)]
            }
            1 => {
                let loader = self.rig.conveyor.static_part().value(format!("s{key}"));
                self.rig.ok(if key < 2 { loader.place() } else { loader.delete().place() });
                vec![Placed::Static((key < 2).then(|| format!("s{key}")))]
            }
            2 | 3 => {
                let id = self.random.u8(..12);
                let is_new = self.rig.ok(part.idempotency_key([id]).place()).accepted == 1;
                assert_eq!(is_new, self.model.seen.insert(id));
                Vec::from_iter(is_new.then_some(Placed::Part(key, value)))
            }
            _ => {
                let parts: Vec<_> = (0..self.random.u8(1..8))
                    .map(|_| (self.random.u8(..6), self.value()))
                    .collect();
                self.rig
                    .ok(part.place_all(parts.iter().map(|(key, value)| (key.to_string(), value))));
                parts.into_iter().map(|(key, value)| Placed::Part(key, value)).collect()
            }
        };
        let now = self.rig.now();
        self.model.waiting.extend(placed.into_iter().map(|placed| (now, placed)));
    }

    fn command(&mut self) {
        let Self { rig, model, random } = self;
        let (key, now) = (random.u8(..6), rig.now());
        rig.settle();
        model.catch_up(now);
        let (command, scrap) = (rig.command(key), rig.host.scrap().key(&key.to_string()));
        match random.u8(..12) {
            0 => assert_eq!(rig.ok(command.cancel()), model.end(key, Err("cancelled"))),
            1 => assert_eq!(rig.ok(command.complete("done")), model.end(key, Ok("done".into()))),
            2 => assert_eq!(rig.ok(command.timeout()), model.time_out(key)),
            3 => {
                assert!(rig.ok(command.create()));
                model.create(key, now);
            }
            4 => {
                let build = model.open.get_mut(&key).map(|build| build.deadline = now + 2000);
                assert_eq!(rig.ok(command.ttl(seconds(2)).reschedule()), build.is_some());
            }
            5 => {
                if let Some(memento) = rig.ok(command.memento()) {
                    rig.ok(command.restore(memento));
                }
            }
            6 | 7 if !model.suspended => {
                let pieces = model.take_scrap(key);
                assert_eq!(rig.ok(scrap.replay_with(None, true)).count, pieces.len());
                for (at, piece) in pieces.into_iter().enumerate() {
                    model.closed.retain(|other| at > 0 || *other != key);
                    piece.parts.into_iter().for_each(|value| model.apply(key, value, now));
                }
            }
            6..=8 => {
                model.suspended = !model.suspended;
                assert!(rig.ok(if model.suspended { command.suspend() } else { command.resume() }));
            }
            _ => assert_eq!(rig.ok(scrap.discard()), model.take_scrap(key).len()),
        }
    }

    fn compare(&mut self, context: &str) {
        let Self { rig, model, .. } = self;
        model.catch_up(rig.now());
        assert_eq!(
            by_key(rig.products()),
            by_key(std::mem::take(&mut model.products)),
            "{context}"
        );
        let show = |it: &Piece| {
            format!("{} {} {}", it.key, it.reason, it.parts.join(",")).trim_end().to_owned()
        };
        assert_eq!(
            by_key(rig.scrap()),
            by_key(model.scrap.iter().map(show).collect()),
            "{context}"
        );
        let peeks = rig.ok(rig.command("").foreach().peek()).into_iter();
        let open = peeks.map(|it| {
            format!("{} {} {}", it.key, text(&it.product.unwrap()), it.deadline.unwrap().0)
        });
        let expected = model.open.iter().map(|(key, it)| {
            format!("{key} {} {}", it.values.join(","), it.deadline.min(it.updated + IDLE))
        });
        assert_eq!(by_key(open.collect()), expected.collect::<Vec<_>>(), "{context}");
        rig.assert_balanced();
    }
}

#[test]
fn the_conveyor_does_what_a_simple_model_does() {
    for seed in 0..8 {
        let model = Model { reopens: seed & 1 != 0, emits: seed & 2 != 0, ..Model::default() };
        let folder = Folder::with_config(&config(&[
            "builder = 'unruly'\nready = { count = 4 }\nttl = '8s'\nidle = '5s'",
            if model.reopens { "late = 'reopen'" } else { "" },
            if model.emits { "on_timeout = 'emit'" } else { "" },
            if seed & 4 != 0 { "order = 'priority'" } else { "" },
        ]));
        let rig = Rig::of(Simulation::start(&folder.setup(), folder, seed));
        let mut trial = Trial { rig, model, random: fastrand::Rng::with_seed(seed) };
        for step in 0..200 {
            let time = millis(trial.random.u64(..8) * 500);
            match trial.random.u8(..20) {
                0..8 => trial.place(),
                8..13 => trial.command(),
                13 => trial.rig.advance(time),
                14 => trial.rig.skip(time),
                15 | 16 => {
                    (0..trial.random.u8(..6)).for_each(|_| _ = trial.rig.step());
                    trial.rig.crash_for(time);
                }
                _ => trial.compare(&format!("seed {seed}, step {step}")),
            }
        }
        trial.compare(&format!("seed {seed}, at the end"));
    }
}
