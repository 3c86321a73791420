//! What earlier releases wrote still opens. tests/fixtures/README.md says how to add a release.

use std::io::{Read, Write};
use std::path::Path;

use millrace::Memento;
use millrace::engine::rows::{Rows, StoreError, Table};
use millrace::message::Reason;
use millrace::store::{Snapshot, Store, WriteSet};
use serde_json::{Value, json};

use crate::support::traffic::*;
use crate::support::{Folder, Simulation, root};

const RELEASES: [&str; 1] = ["0.1.0"];
/// Makes the kinds of row that no release has yet, and one more piece of scrap.
const UNRELEASED: &str = "[sources.rows]\nfile = 'rows.csv'\nto = 'lacking'
    [conveyors.lacking]\nkey = 'k'\nready = 'never'
    [plugins.state]\npath = \"@state-rust\"\n[queues.commands]\nto = 'obeying'
    [stages.obeying]\nplugin = 'state'\nstate = 'stage'\nto = 'halting'
    [stages.halting]\nplugin = 'state'\nstate = 'stage'\nto = []";
/// So many that most of what the `finish` hook makes of them waits behind a full queue.
const WORDS: usize = 300;

fn fixture(release: &str, name: &str) -> Vec<u8> {
    std::fs::read(root().join("tests/fixtures").join(release).join(name)).unwrap()
}

fn folder_of(release: &str) -> Folder {
    Folder::with_config(&text(&fixture(release, "host.toml")))
}

fn word(number: usize) -> String {
    format!("{number:03}{}", "-".repeat(10_000))
}

fn tables_in(rows: &WriteSet) -> Vec<Table> {
    let has_rows = |&table: &Table| {
        let stop = &mut |_, _: &[u8]| Err(StoreError("found".into()));
        (0..20).any(|node| rows.scan(node, table, stop) == stop(0, &[]))
    };
    Table::ALL.into_iter().filter(has_rows).collect()
}

/// A store with something in every kind of row, and a memento.
fn make() -> (Vec<u8>, Memento) {
    let latest = text(&fixture(RELEASES[RELEASES.len() - 1], "host.toml"));
    let folder = Folder::with_config(&(latest + UNRELEASED));
    folder.write("rows.csv", "k,v\n1,too,many\n");
    let store = Store::open(&folder.path("data")).unwrap();
    let mut host = Simulation::on(store.clone(), folder.setup().plan().unwrap(), folder, 0);
    let (sums, orders) = (host.host.conveyor("sums").unwrap(), host.host.queue("orders"));
    host.wait(sums.static_part().label("currency").value("GBP").place()).unwrap();
    for (key, value, count) in [("small", "2", 2), ("large", "1", 1030), ("done", "ready", 1)] {
        host.wait(sums.part().place_all(vec![(key, value); count]).applied()).unwrap();
    }
    host.wait(sums.part().id("cancelled").value("7").place().applied()).unwrap();
    host.wait(sums.command().id("cancelled").cancel()).unwrap();
    let memento = host.wait(sums.command().id("small").memento()).unwrap().unwrap();
    let orders = orders.key("k").label("order").property("région", "nord");
    host.wait(orders.idempotency_key("once").put_all(["taken", "first", "second"])).unwrap();
    host.wait(orders.take()).unwrap();
    host.wait(orders.mark_error("paused by hand")).unwrap();
    ask(&mut host, |it| it.queue("commands").put("add n"));
    host.folder.write("in/words.txt", String::from_iter((0..WORDS).map(|it| word(it) + "\n")));
    host.advance(60 * SECOND);
    assert_eq!(tables_in(&WriteSet::new(store.clone())), Table::ALL);
    store.compact().unwrap();
    (host.folder.store_bytes(), memento)
}

fn product_of(host: &mut Simulation, key: &str) -> Value {
    ask(host, |it| it.conveyor("sums").unwrap().part().id(key).value("ready").place());
    let product: Value = serde_json::from_str(drain(host, "summed").last().unwrap()).unwrap();
    json!([product["key"], product["sum"], product["static"]])
}

fn assert_store_goes_on(release: &str, store: &[u8], pieces: u64) {
    let folder = folder_of(release);
    folder.write("data/store.redb", store);
    let report = Snapshot::of_folder(&folder.path("data")).unwrap().check().unwrap();
    assert_eq!((report.damage, report.parts, report.scrap), (vec![], 1033, pieces));
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    host.advance(60 * SECOND);
    host.assert_balanced();
    assert_eq!(drain(&mut host, "fetched"), ["1", "2", "3"]);
    let counts = Vec::from_iter((0..WORDS).map(|number| word(number) + " 1"));
    assert!(Vec::from_iter((0..20).flat_map(|_| drain(&mut host, "counted"))) == counts);
    assert_eq!(node(&mut host, "unfinished").held, 3);

    let orders = host.host.queue("orders");
    assert_says(host.wait(orders.take()).unwrap_err(), "paused by hand");
    host.wait(orders.resolve_error()).unwrap();
    assert_eq!(host.wait(orders.idempotency_key("once").put("taken")).unwrap().duplicates, 1);
    let head = host.wait(orders.peek()).unwrap().unwrap();
    let head = head.message();
    assert_eq!((head.key, head.label, head.properties.get("région")), ("k", "order", Some("nord")));
    assert_eq!(drain(&mut host, "orders"), ["first", "second"]);

    assert_eq!(size(&mut host, "summed"), 1);
    assert_eq!(product_of(&mut host, "large"), json!(["large", 1030, ["GBP"]]));
    assert_eq!(product_of(&mut host, "small"), json!(["small", 4, ["GBP"]]));
    ask(&mut host, |it| it.conveyor("sums").unwrap().part().id("done").value("9").place());
    host.settle();
    let scrap = Vec::from_iter(scrap(&mut host).into_iter().map(|(value, why, _)| (value, why)));
    assert_eq!(scrap[..2], [("7".into(), Reason::Cancelled), ("9".into(), Reason::Late)]);
}

fn assert_memento_restores(release: &str, memento: Memento) {
    let folder = folder_of(release);
    let mut host = Simulation::start(&folder.setup(), folder, 0);
    ask(&mut host, |it| it.conveyor("sums").unwrap().command().id("small").restore(memento));
    assert_eq!(product_of(&mut host, "small"), json!(["small", 4, ["GBP"]]));
}

fn stored(release: &str) -> Vec<u8> {
    let mut store = Vec::new();
    let packed = fixture(release, "store.redb.gz");
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut store).unwrap();
    store
}

#[test]
fn the_store_of_each_release_goes_on_where_it_stood() {
    RELEASES.into_iter().for_each(|release| assert_store_goes_on(release, &stored(release), 1));
}

#[test]
fn the_memento_of_each_release_restores() {
    for release in RELEASES {
        let memento = serde_json::from_slice(&fixture(release, "memento.json")).unwrap();
        assert_memento_restores(release, memento);
    }
}

#[test]
fn the_plugin_of_each_release_runs() {
    for release in RELEASES {
        let folder = Folder::with_config("");
        folder.write("old.wasm", fixture(release, "uppercase.wasm"));
        assert_eq!(folder.run_with(&["run", "--plugin", "old.wasm"], "é\n").ok().stdout, "É\n");
    }
}

#[test]
fn this_release_makes_fixtures_that_pass_the_same_tests() {
    let ((store, memento), latest) = (make(), RELEASES[RELEASES.len() - 1]);
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fixtures");
    std::fs::create_dir_all(&out).unwrap();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(&store).unwrap();
    std::fs::write(out.join("store.redb.gz"), packed.finish().unwrap()).unwrap();
    std::fs::write(out.join("memento.json"), json!(memento).to_string() + "\n").unwrap();
    assert_store_goes_on(latest, &store, 2);
    assert_memento_restores(latest, memento);
}
