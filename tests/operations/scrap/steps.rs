//! So much scrap that it is replayed and dropped in steps, and that one piece must not cost all of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use millrace::engine::rows::{RowKey, Rows, Table};
use millrace::message::Reason;
use millrace::store::{Store, WriteSet};
use serde_json::{Value, json};

use crate::support::traffic::*;
use crate::support::{Folder, Simulation};

const PAIRS: &str = "queues.out = {}\nconveyors.c = { ready.count = 2, ttl = '1s', to = 'out' }";
const KEYS: usize = 600;
const PART_BYTES: usize = 20_000;
/// The most pieces of that size in one step, with room for the key that fills it.
const STEP: u64 = (8 << 20) / PART_BYTES as u64 + 2;

fn start(config: &str, store: &Arc<Store>, seed: u64) -> Simulation {
    let folder = Folder::with_config(config);
    Simulation::on(store.clone(), folder.setup().plan().unwrap(), folder, seed)
}

fn place(host: &mut Simulation, keys: impl Iterator<Item = usize>) {
    let value = "x".repeat(PART_BYTES);
    let parts = keys.map(|key| (key.to_string(), &*value));
    ask(host, |it| it.conveyor("c").unwrap().part().place_all(parts));
    host.settle();
}

/// Each key has an expired build, and at the other end of the scrap, the part that it lacked.
fn expired_and_late(store: &Arc<Store>, seed: u64) -> Simulation {
    let mut host = start(PAIRS, store, seed);
    place(&mut host, 0..KEYS);
    host.advance(2 * SECOND);
    place(&mut host, (0..KEYS).rev());
    assert_eq!(node(&mut host, "c").scrap, 2 * KEYS as u64);
    host
}

fn new_store() -> Arc<Store> {
    Store::on_simulated_disk().unwrap()
}

fn rows_of(store: &Arc<Store>, table: Table) -> Vec<RowKey> {
    let (rows, mut keys) = (WriteSet::new(store.clone()), Vec::new());
    for node in 0..10 {
        let mut note = |number, _: &[u8]| {
            keys.push(table.row(node, number));
            Ok(())
        };
        rows.scan(node, table, &mut note).unwrap();
    }
    keys
}

fn change_rows(store: &Arc<Store>, change: impl FnOnce(&mut WriteSet)) {
    let mut rows = WriteSet::new(store.clone());
    change(&mut rows);
    store.commit(&rows.take()).unwrap();
}

/// The keys of the products, in their order as numbers.
fn products(host: &mut Simulation) -> Vec<usize> {
    let key = |product: &String| {
        let product: Value = serde_json::from_str(product).unwrap();
        product["key"].as_str().unwrap().parse().unwrap()
    };
    let mut keys = Vec::from_iter(drain(host, "out").iter().map(key));
    keys.sort_unstable();
    keys
}

/// Asks for the status between steps until the conveyor has `pieces` or fewer, and returns the most
/// that went at once.
fn watch_until(host: &mut Simulation, pieces: u64) -> u64 {
    let (mut before, mut most) = (2 * KEYS as u64, 0);
    for _ in 0..100_000 {
        if before <= pieces {
            return most;
        }
        let now = node(host, "c").scrap;
        (most, before) = (most.max(before.saturating_sub(now)), now);
    }
    panic!("{before} pieces stay");
}

#[test]
fn a_start_and_work_on_one_piece_read_no_other_segment() {
    let store = new_store();
    let mut host = start(PAIRS, &store, 0);
    place(&mut host, 0..KEYS);
    host.advance(2 * SECOND);
    let all = host.host.scrap();
    let pieces = host.wait(all.list()).unwrap();
    let [.., (_, replayed), (_, dropped)] = &pieces[..] else { panic!("there is no scrap") };
    drop(host);
    let mut spoilt = rows_of(&store, Table::ScrapBatch);
    spoilt.retain(|row| row.number < KEYS as u64 - 30);
    assert!(spoilt.len() > 20);
    change_rows(&store, |rows| spoilt.iter().for_each(|&key| rows.put(key, vec![0xff; 9])));

    let mut host = start(PAIRS, &store, 0);
    let all = host.host.scrap();
    assert_eq!(host.wait(all.id(dropped.id).list()).unwrap()[0].1, *dropped);
    assert_eq!(host.wait(all.key(&replayed.key).list()).unwrap()[0].1, *replayed);
    assert_eq!(host.wait(all.reason(Reason::Late).discard()), Ok(0));
    assert_eq!(host.wait(all.id(dropped.id).discard()), Ok(1));
    let correction = [(replayed.id, vec![b"1".to_vec()])];
    assert_eq!(host.wait(all.replay_corrected(correction.into())), Ok(1));
    let key = replayed.key.parse().unwrap();
    place(&mut host, [key].into_iter());
    assert_eq!(products(&mut host), [key]);
    assert_says(host.wait(all.list()).unwrap_err(), "cannot be read");
}

#[test]
fn scrap_without_an_index_gets_one_and_still_holds_its_keys() {
    let store = new_store();
    drop(expired_and_late(&store, 0));
    let indexes = rows_of(&store, Table::ScrapIndex);
    change_rows(&store, |rows| indexes.iter().for_each(|&key| rows.delete(key)));

    let mut host = start(&PAIRS.replace("ttl", "late = 'reopen', ttl"), &store, 0);
    host.settle();
    assert_eq!(rows_of(&store, Table::ScrapIndex), indexes);
    place(&mut host, [7, 7].into_iter());
    assert_eq!(ask(&mut host, |it| it.scrap().key("7").discard()), 4);
    assert_eq!(ask(&mut host, |it| it.scrap().discard()), 2 * KEYS - 2);
    assert_eq!(rows_of(&store, Table::ScrapIndex), []);
}

#[test]
fn a_replay_goes_in_steps_of_whole_keys_and_a_crash_between_them_costs_nothing() {
    for (seed, rest) in [(1, 1100), (2, 500), (3, 0)] {
        let mut host = expired_and_late(&new_store(), seed);
        let all = host.host.scrap();
        drop(all.replay());
        assert!((1..=STEP).contains(&watch_until(&mut host, rest)));
        (0..seed * 3).for_each(|_| _ = host.step());
        host.crash(MILLI).unwrap();

        let mut by_key = BTreeMap::<_, usize>::new();
        for (_, piece) in host.wait(all.list()).unwrap() {
            *by_key.entry(piece.key).or_default() += 1;
        }
        assert!(by_key.values().all(|&pieces| pieces == 2), "{by_key:?}");
        assert_eq!(host.wait(all.replay()), Ok(2 * by_key.len()));
        assert_eq!(products(&mut host), Vec::from_iter(0..KEYS));
        assert_eq!(node(&mut host, "c").scrap, 0);
        host.assert_balanced();
    }
}

#[test]
fn what_happens_to_a_key_while_its_scrap_is_read_is_heeded() {
    for seed in 0..2 {
        let mut host = expired_and_late(&new_store(), seed);
        let (all, conveyor) = (host.host.scrap(), host.host.conveyor("c").unwrap());
        let (mut replay, mut dropped) = (all.replay(), BTreeSet::new());
        let (mut keys, mut raced) = ((0..KEYS).map(|it| it * 211 % KEYS), BTreeSet::new());
        while replay.try_take().is_none() {
            let (gone, longer) = (keys.next().unwrap(), keys.next().unwrap());
            if host.wait(all.key(&gone.to_string()).discard()).unwrap() > 0 {
                dropped.insert(gone);
            }
            // A part that is still waiting as its key is replayed keeps that key closed.
            let before = node(&mut host, "c").scrap;
            _ = host.wait(conveyor.part().id(longer).value("more").place().applied());
            raced.extend((node(&mut host, "c").scrap != before + 1).then_some(longer));
        }
        assert!(!dropped.is_empty());
        let whole = (0..KEYS).filter(|key| !dropped.contains(key) && !raced.contains(key));
        let mut found = products(&mut host);
        found.retain(|key| !raced.contains(key));
        assert_eq!(found, Vec::from_iter(whole));
        host.assert_balanced();
    }
}

#[test]
fn pieces_that_are_left_are_counted_once() {
    let mut host = start(PAIRS, &new_store(), 0);
    for _ in 0..4 {
        place(&mut host, 0..KEYS);
    }
    let replayed = ask(&mut host, |it| it.scrap().replay_with(None, false));
    assert_eq!((replayed.count, Vec::from_iter(replayed.left.into_values())), (0, vec![2 * KEYS]));
}

#[test]
fn a_drop_goes_in_steps_and_opens_the_keys() {
    let store = new_store();
    drop(expired_and_late(&store, 0));
    let mut host = start(&PAIRS.replace("ttl", "remember = '1s', ttl"), &store, 0);
    let dropped = host.host.scrap().discard();
    assert!((1..=STEP).contains(&watch_until(&mut host, 0)));
    assert_eq!(host.wait(dropped), Ok(2 * KEYS));
    host.advance(HOUR);
    place(&mut host, [0, KEYS - 1, 0, KEYS - 1].into_iter());
    assert_eq!(products(&mut host), [0, KEYS - 1]);
}

#[test]
fn the_builds_that_one_broken_row_holds_back_follow_it_in_steps_through_a_crash() {
    let folder = Folder::with_config(
        "queues.out = {}\nsources.s = { file = 'in/*', to = 'c' }
        conveyors.c = { key = 'k', ready = 'end-of-file', to = 'out' }",
    );
    let (keys, value) = (2 * KEYS, "x".repeat(PART_BYTES));
    let rows = String::from_iter((0..keys).map(|key| format!("{key},{value}\n")));
    folder.write("in/a.csv", format!("k,v\n{rows},too,many\n"));
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    host.advance(10 * SECOND);
    assert_eq!(node(&mut host, "c").scrap, keys as u64);

    let broken = host.host.scrap().reason(Reason::Malformed);
    let id = host.wait(broken.list()).unwrap()[0].1.id;
    host.wait(broken.id(id).replay_as(json!({ "k": keys - 1 }).to_string())).unwrap();
    assert!(node(&mut host, "c").scrap >= keys as u64 - STEP);
    for _ in 0..10_000 {
        if node(&mut host, "c").scrap < KEYS as u64 {
            break;
        }
        host.skip(MILLI);
    }
    assert!((1..KEYS as u64).contains(&node(&mut host, "c").scrap));
    host.crash(MILLI).unwrap();
    host.advance(10 * SECOND);
    let products = drain(&mut host, "out");
    let lengths = products.iter().map(|product| {
        let product: Value = serde_json::from_str(product).unwrap();
        product["parts"]["part"].as_array().unwrap().len()
    });
    assert_eq!((products.len(), lengths.sum::<usize>()), (keys, keys + 1));
    assert_eq!(scrap(&mut host), []);
    host.assert_balanced();
}

#[tokio::test]
async fn on_real_threads_a_replay_takes_each_piece_once_though_it_fails_again() {
    let folder = Folder::with_config(
        "plugins.unruly.path = \"@unruly\"\nqueues.in = { to = 'step', on_failure = 'scrap' }
        stages.step = { plugin = 'unruly', to = [] }",
    );
    let host = folder.setup().start().await.unwrap();
    let value = json!({ "do": "error", "padding": "x".repeat(PART_BYTES) }).to_string();
    let queue = host.queue("in");
    queue.put_all((0..KEYS).map(|key| (key.to_string(), &*value))).await.unwrap();
    while queue.size().await.unwrap() > 0 {
        tokio::time::sleep(10 * MILLI).await;
    }
    assert_eq!(host.scrap().summary().await.unwrap()[0].count, KEYS as u64);
    assert_eq!(host.scrap().replay().await, Ok(KEYS));
    host.stop().await.unwrap();
}
