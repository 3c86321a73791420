//! Each function gives any bytes to one decoder, and panics if that breaks a promise. It returns
//! whether the bytes were accepted. The seeded tests and `make fuzz` both call these.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::tz::TimeZone;
use millrace::config::{Naming, Reading};
use millrace::connector::pgoutput::{self, Event};
use millrace::connector::{FileSource, OwnFiles};
use millrace::engine::conveyor::Envelope;
use millrace::engine::roles::{Poll, Progress, Role, Source};
use millrace::engine::rows::{RowKey, Rows, Table};
use millrace::message::field::{self, FieldPath};
use millrace::message::{Batch, Message, Scrap, json};
use millrace::runtime::Stepper;
use millrace::store::{Store, WriteSet};
use millrace::template::{HeaderTemplate, Piece, Template, UrlTemplate};
use millrace::{Client, Memento, Setup};
use redb::StorageBackend;
use redb::backends::InMemoryBackend;
use serde_json::Value;

use crate::support::workbook::sheet;

/// What is decoded can be read, and survives another trip.
pub fn batch(data: &[u8]) -> bool {
    let Ok(batch) = Batch::decode(data) else { return false };
    let mut again = Vec::new();
    batch.slice(0..batch.len()).encode(&mut again);
    assert!(Batch::decode(&again).unwrap().iter().eq(batch.iter()));
    batch.iter().for_each(|message| drop(message.properties.to_map()));
    true
}

pub fn scrap(data: &[u8]) -> bool {
    let Ok(scrap) = Scrap::unpack(Message { value: data, ..Message::default() }) else {
        return false;
    };
    let mut packed = Batch::new();
    scrap.pack(&mut packed);
    assert_eq!(Scrap::unpack(packed.get(0)).unwrap(), scrap);
    serde_json::to_vec(&scrap.view("node")).is_ok()
}

/// The scanner agrees with serde_json on what is JSON, and on what a field holds.
pub fn json(data: &[u8]) -> bool {
    let is_json = serde_json::from_slice::<&serde_json::value::RawValue>(data).is_ok();
    match field::check(data) {
        Ok(()) => assert!(is_json),
        Err(error) => assert!(!is_json || error.to_string().contains("deeper"), "{error}"),
    }
    let found = field::extract(data, [Some(&FieldPath::new("id"))]);
    let Ok(value) = serde_json::from_slice::<Value>(data) else { return false };
    let [found] = found.unwrap();
    match &value["id"] {
        // Equal numbers are one key, however they are written.
        Value::Number(number) => {
            let [found, number] = [found.unwrap().parse().unwrap(), number.as_f64().unwrap()];
            assert!((found - number).abs() <= number.abs() * 1e-14 + f64::MIN_POSITIVE, "{found}");
        }
        other => assert_eq!(found.as_deref(), other.as_str().filter(|text| !text.is_empty())),
    }
    let mut compact = Vec::new();
    json::write_compact(data, &mut compact);
    assert_eq!(serde_json::from_slice::<Value>(&compact).unwrap(), value);
    true
}

const FILE_NAMES: [&str; 6] = ["a.csv", "a.json", "a.jsonl", "a.txt", "a.csv.gz", "a.bin"];

/// The first byte chooses the file's name. Reading ends, and gives the same however it is paged.
pub fn file(data: &[u8]) -> bool {
    let Some((&choice, content)) = data.split_first() else { return false };
    read_file(FILE_NAMES[choice as usize % 6], content, &Reading::default(), &Naming::default())
        .is_some()
}

/// The first byte chooses the settings. It is read as any file is, and each message is JSON.
pub fn xml(data: &[u8]) -> bool {
    let Some((&choice, content)) = data.split_first() else { return false };
    let (lists, namespaces) = (vec!["c".to_owned()], choice & 2 > 0);
    let naming = Naming {
        each: (choice & 1 > 0).then(|| FieldPath::new("a.b")),
        key: Some(FieldPath::new("@id")),
        ..Naming::default()
    };
    let reading = Reading { lists, namespaces, ..Reading::default() };
    let Some((messages, scrap)) = read_file("a.xml", content, &reading, &naming) else {
        return false;
    };
    messages.iter().for_each(|message| field::check(message.value).unwrap());
    scrap.is_empty()
}

/// The bytes are a sheet's rows, as no mutation of a whole workbook would pass its checksums.
pub fn xlsx(data: &[u8]) -> bool {
    let Ok(rows) = str::from_utf8(data) else { return false };
    let read = read_file("a.xlsx", &sheet(rows), &Reading::default(), &Naming::default());
    let Some((messages, scrap)) = read else { return false };
    messages.iter().for_each(|message| field::check(message.value).unwrap());
    scrap.is_empty()
}

/// A template, a key and a value, a line each. No value adds to a URL's or a header's shape.
pub fn template(data: &[u8]) -> bool {
    let Ok(mut lines) = str::from_utf8(data).map(|text| text.splitn(3, '\n')) else { return false };
    let [written, key, value] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let Ok(template) = Template::parse(&[Piece::Written(written)], &TimeZone::UTC) else {
        return false;
    };
    let message = Message { key, value: value.as_bytes(), ..Message::default() };
    if let Some(Ok(header)) = HeaderTemplate::new(template.clone()).map(|it| it.fill(message)) {
        assert!(!header.as_bytes().iter().any(|byte| b"\r\n\0".contains(byte)));
    }
    let Ok(template) = UrlTemplate::new(template) else { return false };
    let Ok(url) = template.fill(message) else { return false };
    assert_eq!(url.origin().ascii_serialization(), template.origin());
    if let Ok(plain) = template.fill(Message { key: "x", ..message }) {
        let marks = |url: &str| String::from_iter(url.matches(['/', '?', '&', '=', '#']));
        assert_eq!(marks(url.as_str()), marks(plain.as_str()));
    }
    true
}

/// One message of PostgreSQL's change stream. No part of a message passes for a whole one.
pub fn change(data: &[u8]) -> bool {
    let Some(event) = pgoutput::parse(data) else { return false };
    assert_eq!(pgoutput::parse(&data[..data.len() - 1]), None);
    !matches!(event, Event::Row { old: None, new: None, .. })
}

fn read_file(
    name: &str,
    content: &[u8],
    reading: &Reading,
    naming: &Naming,
) -> Option<(Batch, Vec<Scrap>)> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    let read = |limit| {
        let (globs, own) = ([name.to_owned()], OwnFiles::default());
        let mut source =
            FileSource::new("in", folder.path(), &globs, reading, naming, false, own).unwrap();
        source.open(Vec::new()).unwrap();
        let (mut messages, mut scrap) = (Batch::new(), Vec::new());
        // Gzip unpacks to at most about a thousand times its size.
        for _ in 0..1100 * (content.len() + 1) {
            let fetched = source.poll(Poll { now: 0, limit }).ok()?;
            messages.extend(fetched.batch.iter());
            scrap.extend(fetched.scrap);
            if fetched.progress != Progress::More {
                return Some((messages, scrap));
            }
        }
        panic!("the reading never ends")
    };
    let whole = read(usize::MAX);
    assert_eq!(whole, read(1));
    whole
}

/// It has no plugin, and some of the nodes of the stored fixture.
static SETUP: LazyLock<Setup> = LazyLock::new(|| {
    let config = "conveyors.sums = { ready.count = 5000, to = 'summed' }\nqueues.summed = {}";
    Setup::parse(config, ".").unwrap()
});

fn start(store: Arc<Store>) -> Option<(Client, Stepper)> {
    let (plan, options) = SETUP.plan().unwrap();
    let stepper = Stepper::start(plan, store, options, 2_000_000_000_000, 0).ok()?;
    Some((Client::of(stepper.handle()), stepper))
}

/// It is refused, or gives a build that can be copied again and outlives a crash.
pub fn memento(data: &[u8]) -> bool {
    let Ok(memento) = serde_json::from_slice::<Memento>(data) else { return false };
    let (host, mut stepper) = start(Store::on_backend(InMemoryBackend::new()).unwrap()).unwrap();
    let build = host.conveyor("sums").unwrap().command().id("key");
    let is_restored = stepper.run(build.restore(memento)).unwrap().is_ok();
    stepper.settle();
    let copy = stepper.run(build.memento()).unwrap().unwrap();
    stepper.crash(Duration::ZERO).unwrap();
    assert_eq!(stepper.run(build.memento()).unwrap().unwrap(), copy);
    is_restored
}

pub fn envelope(data: &[u8]) -> bool {
    let Ok(Ok(envelope)) = str::from_utf8(data).map(Envelope::decode) else { return false };
    envelope.timing.deadline(i64::MAX);
    assert_eq!(Envelope::decode(&envelope.encode()).unwrap(), envelope);
    true
}

/// It gives a graph, or errors that can be shown.
pub fn config(data: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(data) else { return false };
    let roles =
        vec![Role::Stage, Role::Builder, Role::ReadyPredicate, Role::TaskSource, Role::Attempt];
    let graph = millrace::config::parse(text, "config", Path::new("/"), &|_| Ok(roles.clone()));
    graph.inspect_err(|errors| assert!(!errors.to_string().is_empty())).is_ok()
}

/// The rows of the stored fixture, less a few large batches that would only slow each try.
pub static ROWS: LazyLock<Vec<(RowKey, Vec<u8>)>> = LazyLock::new(|| {
    let packed = include_bytes!("../fixtures/0.1.0/store.redb.gz");
    let (file, mut bytes, mut rows) = (InMemoryBackend::new(), Vec::new(), Vec::new());
    flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
    file.set_len(bytes.len() as u64).and_then(|()| file.write(0, &bytes)).unwrap();
    let write_set = WriteSet::new(Store::on_backend(file).unwrap());
    for (node, table) in (0..20).flat_map(|node| Table::ALL.map(|table| (node, table))) {
        let mut keep = |number, row: &[u8]| {
            rows.extend((row.len() < 64 << 10).then(|| (table.row(node, number), row.to_vec())));
            Ok(())
        };
        write_set.scan(node, table, &mut keep).unwrap();
    }
    rows
});

/// The first byte chooses one of [`ROWS`], and the rest replaces it, under a right checksum. An
/// export and a recovery then succeed or give an error.
pub fn rows(data: &[u8]) -> bool {
    let Some((&choice, row)) = data.split_first() else { return false };
    let store = Store::on_backend(InMemoryBackend::new()).unwrap();
    let mut write_set = WriteSet::new(store.clone());
    ROWS.iter().for_each(|(key, row)| write_set.put(*key, row.clone()));
    write_set.put(ROWS[choice as usize % ROWS.len()].0, row.to_vec());
    store.commit(&write_set.take()).unwrap();
    store.page_scan().unwrap().check().unwrap();
    start(store).is_some_and(|(host, mut stepper)| stepper.run(host.status()).unwrap().is_ok())
}
