//! Drives each fuzz target with seeded mutations of sound input. `FUZZ_SCALE=100` runs a hundred
//! times as many.

#[path = "../fuzz/targets.rs"]
mod targets;

use std::io::Write;
use std::panic::catch_unwind;

use millrace::message::{Batch, Id, Message, PropertiesBuf, Reason, Scrap};

const TOKENS: [&[u8]; 16] = [
    b"\"",
    b"\\",
    b",",
    b";",
    b"\n",
    b"\r",
    b"[",
    b"]",
    b"{",
    b"}",
    b"-",
    b"\xc3",
    b"\\ud83d",
    b"\xff\xff\xff\x7f",
    b"9223372036854775807",
    b"\xef\xbb\xbf",
];

/// It leaves the first `kept` bytes alone.
fn mutate(sound: &[u8], kept: usize, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(kept..=bytes.len());
        let end = bytes.len().min(at + random.usize(1..24));
        match (random.u8(..8), bytes.get_mut(at)) {
            (0 | 1, Some(byte)) => *byte ^= 1 << random.u8(..8),
            (2, Some(byte)) => *byte = random.u8(..),
            (3, Some(byte)) => *byte = byte.wrapping_add(1),
            (4, _) => drop(bytes.drain(at..end)),
            (5, _) => drop(bytes.splice(at..at, bytes[at..end].to_vec())),
            (kind, _) => {
                let token = random.choice(TOKENS).unwrap().iter().copied();
                drop(bytes.splice(at..end.min(at + usize::from(kind % 2)), token));
            }
        }
    }
    bytes
}

fn fuzz(target: fn(&[u8]) -> bool, sound: &[impl AsRef<[u8]>], kept: usize, rounds: usize) {
    assert!(sound.iter().all(|input| target(input.as_ref())), "a sound input is refused");
    let scale = std::env::var("FUZZ_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(1), 0);
    for round in 0..rounds * scale {
        let input = mutate(sound[round % sound.len()].as_ref(), kept, &mut random);
        let shown = input[..input.len().min(2000)].escape_ascii();
        accepted += catch_unwind(|| target(&input) as usize)
            .unwrap_or_else(|_| panic!("round {round} gave it {shown}"));
    }
    assert!((1..rounds * scale).contains(&accepted), "it accepted {accepted}");
}

fn messages() -> Batch {
    let properties: PropertiesBuf = [("région", "nord"), ("", "")].into_iter().collect();
    let plain = Message { id: Id::of("a"), time: 5, key: "é", value: b"1", ..Message::default() };
    let (properties, envelope) = (properties.view(), "{}");
    [
        plain,
        Message { label: "läbel", properties, file: "a.csv", line: 7, envelope, ..plain },
        plain,
    ]
    .into_iter()
    .collect()
}

#[test]
fn batches() {
    let mut sound = Vec::new();
    messages().encode(&mut sound);
    fuzz(targets::batch, &[sound], 0, 20_000);
}

#[test]
fn scrap() {
    let (mut packed, messages) = (Batch::new(), messages());
    let scrap = Scrap::of(messages.get(0), Reason::Expired, "trop tôt");
    Scrap { missing: vec!["payment".into()], messages, ..scrap }.pack(&mut packed);
    fuzz(targets::scrap, &[packed.get(0).value], 0, 20_000);
}

#[test]
fn json() {
    let deep = format!("{}{}", "[".repeat(126), "]".repeat(126));
    let sound = [
        r#"{"a":[true,false,null,-0.5e+3,{}],"id":"a long text\n\u00e9\ud83d\ude00 é","b":{"id":1}}"#,
        r#" { "\u0069d" : 10 , "more than sixteen bytes" : "\"\\" } "#,
        &deep,
    ];
    fuzz(targets::json, &sound, 0, 20_000);
}

#[test]
fn files() {
    let csv = "Sales\r\n\r\nid,name,price\r\n1,\"a \"\"b\"\"\nc\",2.55\r\n2,é,3\r\n".as_bytes();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(csv).unwrap();
    let contents: [&[u8]; 6] = [
        csv,
        b"[{\"id\":1,\"a\":[\"]\"]},\n {\"id\":\"\\\"\"}]",
        b"{\"id\":1}\n\n{\"id\":[2]}\r\n",
        b"\xff\xfea\0\n\0b\0",
        &packed.finish().unwrap(),
        b"\0\x01\x02\xff",
    ];
    let sound = Vec::from_iter((0..).zip(contents).map(|(name, it)| [&[name], it].concat()));
    fuzz(targets::file, &sound, 1, 3000);
}

#[test]
fn xml() {
    let document = "<?xml version='1.0' encoding='UTF-8'?>\r\n<!DOCTYPE a [<!ENTITY e 'x'>]>\
        <a xmlns:p='u'><h><b/></h><!-- > --><b id=\"1&amp;\">é<c>&#233;&lt;</c><p:d/>\n\
        <c><![CDATA[<]]></c><?pi ?></b>\n<b p:id='2'/></a>";
    let sound = Vec::from_iter((0..4).map(|choice| [&[choice], document.as_bytes()].concat()));
    fuzz(targets::xml, &sound, 1, 3000);
}

#[test]
fn mementos() {
    fuzz(targets::memento, &[include_bytes!("../fixtures/0.1.0/memento.json")], 0, 2000);
}

#[test]
fn envelopes() {
    let sound = [
        r#"{"errand":{"create":{"builder":"b"}},"priority":-3,"timing":{"created":5,"ttl":60000}}"#,
        r#"{"errand":{"each":{"glob":"a*"}},"timing":{"expires":9}}"#,
    ];
    fuzz(targets::envelope, &sound, 0, 10_000);
}

#[test]
fn configs() {
    let sound = r#"
listen = "127.0.0.1:8640"
plugins.p = { path = "p.wasm", config = { a = 1 }, limits = { memory = "64MiB", time = "1.5s" } }
sources.lines = { file = "in/**/*.csv", key = "a.b", to = "clean" }
sources.hook = { http = "127.0.0.1:8080/in", token = "0123456789abcdef", to = "all" }
stages.clean = { plugin = "p", workers = 4, to = { default = "all", other = "q" } }
conveyors.all = { ready = { labels = ["é", "b"] }, ttl = "7d", to = ["q", "out"] }
queues.q = { to = "out", max_messages = 1000 }
sinks.out = { file = "out/{key}.json", retry = { attempts = 20, delay = "100ms" }, rate = "20/s" }
"#;
    fuzz(targets::config, &[sound], 0, 2000);
}

#[test]
fn stored_rows() {
    let rows = (0..).zip(&*targets::ROWS).map(|(at, (_, row))| [&[at], &row[..]].concat());
    fuzz(targets::rows, &Vec::from_iter(rows), 1, 300);
}
