//! Sound input for each target, from which mutation starts.

use std::io::Write;

use millrace::message::{Batch, Id, Message, PropertiesBuf, Reason, Scrap};

use super::targets::ROWS;
use crate::support::workbook;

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

pub fn batch() -> Vec<Vec<u8>> {
    let mut sound = Vec::new();
    messages().encode(&mut sound);
    vec![sound]
}

pub fn scrap() -> Vec<Vec<u8>> {
    let (mut packed, messages) = (Batch::new(), messages());
    let scrap = Scrap::of(messages.get(0), Reason::Expired, "trop tôt");
    Scrap { missing: vec!["payment".into()], messages, ..scrap }.pack(&mut packed);
    vec![packed.get(0).value.into()]
}

pub fn json() -> Vec<Vec<u8>> {
    let deep = format!("{}{}", "[".repeat(126), "]".repeat(126));
    let sound = [
        r#"{"a":[true,false,null,-0.5e+3,{}],"id":"a long text\n\u00e9\ud83d\ude00 é","b":{"id":1}}"#,
        r#" { "\u0069d" : 10 , "more than sixteen bytes" : "\"\\" } "#,
        r#"{"id":66e6}"#,
        &deep,
    ];
    sound.map(Vec::from).into()
}

pub fn file() -> Vec<Vec<u8>> {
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
    Vec::from_iter((0..).zip(contents).map(|(name, it)| [&[name], it].concat()))
}

pub fn xml() -> Vec<Vec<u8>> {
    let document = "<?xml version='1.0' encoding='UTF-8'?>\r\n<!DOCTYPE a [<!ENTITY e 'x'>]>\
        <a xmlns:p='u'><h><b/></h><!-- > --><b id=\"1&amp;\">é<c>&#233;&lt;</c><p:d/>\n\
        <c><![CDATA[<]]></c><?pi ?></b>\n<b p:id='2'/></a>";
    Vec::from_iter((0..4).map(|choice| [&[choice], document.as_bytes()].concat()))
}

pub fn xlsx() -> Vec<Vec<u8>> {
    let styled = (0..5).map(|style| format!("<c s='{style}'><v>45000.25</v></c>"));
    let styled = Vec::from_iter(styled).join("|");
    let typed = "<c t='s'><v>0</v></c>|<c t='b'><v>1</v></c>|<c t='d'><v>2030-01-31</v></c>|\
        <c r='E4'><f>1+1</f><v>2e0</v></c>";
    vec![workbook::rows(&["Prices", "a|b|c|d|e", &styled, typed]).into()]
}

pub fn template() -> Vec<Vec<u8>> {
    let sound = [
        "https://a.test/{key}/{.a.b}?at={time:%Y-%m-%d}&id={id}#{{x}}\n../é?&\n{\"a\":{\"b\":1.5}}",
        "http://a.test:80/x{key}.{.a}\n%2e\n{\"a\":\"\\r\\n\"}",
    ];
    sound.map(Vec::from).into()
}

pub fn change() -> Vec<Vec<u8>> {
    let sound: [&[u8]; 5] = [
        b"B\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\x03",
        b"R\0\0\0\x01public\0orders\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff",
        b"U\0\0\0\x01K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x012u",
        b"D\0\0\0\x01O\0\x01t\0\0\0\x02\xc3\xa9",
        b"T\0\0\0\x01\0\0\0\0\x01",
    ];
    sound.map(Vec::from).into()
}

pub fn memento() -> Vec<Vec<u8>> {
    vec![include_bytes!("../fixtures/0.1.0/memento.json").into()]
}

pub fn envelope() -> Vec<Vec<u8>> {
    let sound = [
        r#"{"errand":{"create":{"builder":"b"}},"priority":-3,"timing":{"created":5,"ttl":60000}}"#,
        r#"{"errand":{"each":{"glob":"a*"}},"timing":{"expires":9}}"#,
    ];
    sound.map(Vec::from).into()
}

pub fn config() -> Vec<Vec<u8>> {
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
    vec![sound.into()]
}

pub fn rows() -> Vec<Vec<u8>> {
    (0..).zip(&*ROWS).map(|(at, (_, row))| [&[at], &row[..]].concat()).collect()
}
