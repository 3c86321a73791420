//! Random operations and crashes, beside a list that says what each must answer.

use std::collections::BTreeSet;
use std::time::Duration;

use millrace::{Error, Lease, Queue};

use super::BARE;
use crate::support::Simulation;
use crate::support::traffic::*;

type Entry = (&'static str, String);

struct OpenLease {
    lease: Lease,
    entries: Vec<Entry>,
}

#[derive(Default)]
struct Model {
    entries: Vec<Entry>,
    leases: Vec<OpenLease>,
    sent: BTreeSet<u8>,
    marked: bool,
}

impl Model {
    /// What a take of `max` must hand out, or `None` if it must be refused.
    fn next(&self, max: usize) -> Option<Vec<Entry>> {
        let is_free = |entry: &&Entry| {
            let mut leased = self.leases.iter().flat_map(|open| &open.entries);
            !leased.any(|other| other == *entry || (other.0 == entry.0 && !entry.0.is_empty()))
        };
        (!self.marked).then(|| self.entries.iter().filter(is_free).take(max).cloned().collect())
    }

    fn remove(&mut self, gone: &[Entry]) -> usize {
        self.entries.extract_if(.., |entry| gone.contains(entry)).count()
    }
}

fn values(entries: &Option<Vec<Entry>>) -> Option<Vec<String>> {
    entries.as_ref().map(|entries| entries.iter().map(|(_, value)| value.clone()).collect())
}

fn unless_halted<T>(answer: Result<T, Error>) -> Option<T> {
    answer.inspect_err(|error| assert!(matches!(error, Error::Halted { .. }), "{error}")).ok()
}

fn operate(host: &mut Simulation, queue: &Queue, model: &mut Model, random: &mut fastrand::Rng) {
    let max = random.usize(1..6);
    let open = random.choice(0..model.leases.len());
    match (random.u8(..20), open) {
        (0..=5, _) => {
            // Some values are large, so that they do not all share a segment.
            let mut entry = || {
                let padding = " ".repeat(if random.u8(..8) == 0 { 13_000 } else { 0 });
                (["", "", "a", "b", "c"][random.usize(..5)], format!("{}{padding}", random.u64(..)))
            };
            let entries: Vec<_> = (0..max).map(|_| entry()).collect();
            host.wait(queue.put_all(&entries)).unwrap();
            model.entries.extend(entries);
        }
        (6, _) => {
            let id = random.u8(..8);
            let answer = host.wait(queue.idempotency_key([id]).put(id.to_string())).unwrap();
            let is_new = model.sent.insert(id);
            assert_eq!(answer.accepted, usize::from(is_new));
            model.entries.extend(is_new.then(|| ("", id.to_string())));
        }
        (7..=9, _) => {
            let (expected, taken) =
                (model.next(max), unless_halted(host.wait(queue.take_many(max))));
            assert_eq!(taken.map(|it| texts(&it.unwrap_or_default())), values(&expected));
            model.remove(&expected.unwrap_or_default());
        }
        (10..=12, _) => {
            let (expected, lease) =
                (model.next(max), unless_halted(host.wait(queue.receive(max, HOUR))));
            let leased =
                |it: &Option<Lease>| it.iter().flat_map(|it| texts(it.messages())).collect();
            assert_eq!(lease.as_ref().map(leased), values(&expected));
            model.leases.extend(
                lease.flatten().zip(expected).map(|(lease, entries)| OpenLease { lease, entries }),
            );
        }
        (13..=15, Some(at)) => {
            let OpenLease { lease, entries } = model.leases.remove(at);
            let indexes: Vec<_> = (0..max).map(|_| random.usize(..entries.len())).collect();
            let chosen: Vec<_> = indexes.iter().map(|&index| entries[index].clone()).collect();
            assert_eq!(host.wait(lease.acknowledge_some(indexes)), Ok(model.remove(&chosen)));
            if random.bool() && entries.iter().any(|entry| model.entries.contains(entry)) {
                model.leases.push(OpenLease { lease, entries });
            }
        }
        (16, _) if max == 1 => {
            host.wait(queue.mark_error("")).unwrap();
            model.marked = true;
        }
        (16 | 17, _) => {
            let was_marked = std::mem::take(&mut model.marked);
            assert_eq!(host.wait(queue.resolve_error()), Ok(was_marked.into()));
        }
        _ => {
            let head = unless_halted(host.wait(queue.peek()));
            let expected = (!model.marked).then(|| model.entries.first().map(|it| it.1.clone()));
            assert_eq!(head.map(|head| head.map(|it| text(it.value()))), expected);
        }
    }
    assert_eq!(host.wait(queue.size()), Ok(model.entries.len() as u64));
}

#[test]
fn random_operations_and_crashes_match_a_list() {
    for seed in 0..6 {
        println!("seed {seed}");
        let (mut host, mut random) = (seeded(BARE, seed), fastrand::Rng::with_seed(seed));
        let mut queues = ["q", "made"].map(|name| (host.host.queue(name), Model::default()));
        for _ in 0..15 {
            for _ in 0..random.usize(..60) {
                let (queue, model) = &mut queues[random.usize(..2)];
                operate(&mut host, queue, model, &mut random);
            }
            match random.bool() {
                true => host.crash(Duration::ZERO).unwrap(),
                false => host.advance(HOUR),
            }
            queues.iter_mut().for_each(|(_, model)| model.leases.clear());
            host.assert_balanced();
        }
    }
}
