use super::*;
use crate::codec::Format;
use crate::message::{KEYS_PROPERTY, MAX_MESSAGE_BYTES};

#[test]
fn json_comes_by_line_as_an_array_or_spread_out() {
    for (name, content) in [
        ("a.jsonl", "{\"id\":1}\n{\"id\":2}\n"),
        ("a.ndjson", "\u{feff}{\"id\":1}\r\n \r\n{\"id\":2}"),
        ("a.jsonl", "[{\"id\":1},{\"id\":2}]"),
        ("a.json", "{\"id\":1}\r{\"id\":2}\r"),
        ("a.json", "[\n {\"id\": 1, \"s\": \"]}\\\"\"},\n {\"id\": 2},\n]\n"),
        ("a.json", "{\n \"id\": 1\n}\n{\n \"id\": 2\n}"),
    ] {
        for (name, content) in
            [(name.into(), content.into()), (format!("{name}.gz"), gzip(content))]
        {
            let haul = Rig::keyed("id").with(&name, &content).run();
            assert_eq!((haul.keys(), haul.scrap.len()), (vec!["1", "2"], 0), "{name}");
        }
    }
    assert_eq!(Rig::new().with("a.jsonl", "[1]\n[2]\n").run().values(), ["[1]", "[2]"]);
    assert_eq!(Rig::new().with("a.json", "[1,\"a\",[2]]").run().values(), ["1", "\"a\"", "[2]"]);
}

#[test]
fn bad_json_is_scrap_with_its_line() {
    let haul = Rig::keyed("id").with("a.jsonl", "{\"id\":1}\n{\"id\":\n{}\n{\"id\":4}\n").run();
    assert_eq!((haul.keys(), haul.scrap_places()), (vec!["1", "", "4"], vec!["a.jsonl:2".into()]));
    let haul = Rig::new().with("a.json", "[\n{\"a\":NaN},\n{\n},\n{\"cut\":").run();
    assert_eq!(haul.places(), ["a.json:3"]);
    assert_eq!(haul.scrap_places(), ["a.json:2", "a.json:5"]);
    assert_mentions(&haul.scrap[1].error, &["ends before"]);
}

#[test]
fn a_key_field_that_no_object_has_lists_the_fields() {
    let error = Rig::keyed("ID").with("a.jsonl", "{\"id\":1,\"n\":2}\n{\"id\":2}\n").error();
    assert_mentions(&error, &["a.jsonl", "`ID`", "`id`, `n`"]);
}

#[test]
fn lines_keep_their_blanks_and_lose_their_endings() {
    for name in ["a.txt", "notes"] {
        let haul = Rig::new().with(name, "one\r\n\n three \nfour").run();
        assert_eq!(haul.values(), ["one", "", " three ", "four"]);
    }
}

#[test]
fn a_file_that_is_not_text_is_one_message_under_its_path() {
    let image = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR";
    let mut rig = Rig::new().with("in/may/a.png", image);
    rig.globs = vec!["./in/**/*.png".into()];
    let haul = rig.run();
    assert_eq!((haul.keys(), haul.places()), (vec!["may/a.png"], vec!["in/may/a.png".into()]));
    assert_eq!(haul.batch.get(0).value, image);
    rig.write("in/may/a.png", image);
    assert!(rig.run().batch.is_empty());
    rig.write("in/may/a.png", b"\0other");
    assert_eq!(rig.run().batch.len(), 1);

    let mut rig = Rig::new().with("a.csv", "a\nb\n");
    (rig.globs, rig.reading.format) = (vec!["a.csv".into()], Some(Format::Whole));
    let haul = rig.run();
    assert_eq!((haul.keys(), haul.values()), (vec!["a.csv"], vec!["a\nb\n"]));
}

#[test]
fn a_gzip_file_that_is_cut_short_gives_no_partial_line() {
    let packed = gzip((0..20_000).map(|n| format!("{n} end\n")).collect::<String>());
    let mut rig = Rig::new().with("a.log.gz", &packed[..packed.len() / 2]);
    let first = rig.run();
    assert!(first.values().iter().all(|line| line.ends_with("end")));
    assert_mentions(&first.scrap[0].error, &["gzip"]);
    rig.write("a.log.gz", &packed);
    assert_eq!(first.batch.len() + rig.run().batch.len(), 20_000);
}

#[test]
fn what_is_past_the_size_limit_is_scrap_and_the_rest_goes_on() {
    let long = "x".repeat(MAX_MESSAGE_BYTES + 500_000);
    let haul = Rig::new()
        .with("a.txt", format!("a\n{long}\nb\n"))
        .with("b.bin", format!("\0{long}"))
        .run();
    assert_eq!(haul.places(), ["a.txt:1", "a.txt:3"]);
    assert_eq!(haul.scrap_places(), ["a.txt:2", "b.bin"]);
    assert_mentions(&haul.scrap[0].error, &["64 MiB"]);
}

#[test]
fn a_file_that_unpacks_without_bound_is_refused() {
    let packed = gzip(vec![b'x'; 1 << 20]).repeat(400);
    assert_mentions(&Rig::new().with("a.txt.gz", packed).error(), &["a.txt.gz", "unpacks"]);
}

#[test]
fn any_bytes_read_the_same_whether_or_not_the_host_restarts() {
    let pieces = [
        "a", "1", ",", ";", " ", "\"", "\n", "\r", "\r\n", "[", "]", "{", "}", "\\", "é",
        "\u{feff}", "{}",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..1500 {
        let content: String =
            (0..random.usize(..40)).map(|_| random.choice(pieces).unwrap()).collect();
        let name = random.choice(["a.csv", "a.json", "a.jsonl", "a.txt"]).unwrap();
        let mut rig = Rig::new().with(name, &content);
        rig.reading.decimal_comma = Some(false);
        let read = |rig: &mut Rig| {
            rig.try_run().map(|haul| (haul.batch, haul.scrap)).map_err(|fault| fault.error)
        };
        let straight = read(&mut rig);
        rig.stored.clear();
        (rig.limit, rig.restarts) = (1, true);
        assert_eq!(straight, read(&mut rig), "{content:?}");
    }
}

/// The key of each piece of scrap, and the keys that it lists if it is a record.
pub(super) fn scrap_keys(haul: &Haul) -> Vec<(&str, Option<&str>)> {
    let listed = |scrap| Scrap::contents(scrap).next().unwrap().properties.get(KEYS_PROPERTY);
    haul.scrap.iter().map(|scrap| (scrap.key.as_str(), listed(scrap))).collect()
}

#[test]
fn broken_json_has_the_keys_that_can_still_be_read() {
    let seven = ("7", Some(r#"{"id":["7"]}"#));
    let (unknown, stray) = (("", Some("{}")), ("", None));
    let cases: [(&[u8], _); 14] = [
        (br#"{"id":7,"n":"#, seven),
        (br#"{"n":NaN, "id" : "\u0037"}"#, seven),
        (br#"{"n":"a"b","id":7}"#, seven),
        (br#"{"o":{"id":1},"l":[{"id":2},{"id":3}],"id":7,}"#, seven),
        (br#"n":1,"id":7}"#, seven),
        (b"{\"id\":7,\"n\":\"\xff\"}", seven),
        (br#"{"id":7,"n":1{"id":8}"#, ("7", Some(r#"{"id":["7","8"]}"#))),
        (br#"{"id":7,"to":{"id":"c"},"#, ("7", Some(r#"{"id":["7"],"to.id":["c"]}"#))),
        (br#"{"n":1,"id":7"#, unknown),
        (br#"{"id":"7,"n":1}"#, unknown),
        (br#"{"o":{"id":1},"i"#, unknown),
        (b"{\"id\":\"\xff\"}", unknown),
        (b"Exported: 3 rows", stray),
        (b"[INFO] done", stray),
    ];
    for (line, expected) in cases {
        let mut rig = Rig::keyed("id").with("a.jsonl", [b"{\"id\":1}\n", line, b"\n"].concat());
        rig.naming.downstream_keys = vec![FieldPath::new("to.id")];
        assert_eq!(scrap_keys(&rig.run()), [expected], "{}", line.escape_ascii());
    }
    for cut_short in ["[{\"id\":1},\n{\"id\":2,", "{\n\"id\":1,\n{\n\"id\":2\n}\n"] {
        assert_eq!(scrap_keys(&Rig::keyed("id").with("a.json", cut_short).run()), [unknown]);
    }
}

#[test]
fn a_broken_object_among_lines_is_scrap_with_its_key() {
    let haul = Rig::keyed("id").with("a.log", "started\n{\"id\":7,\n{\"id\":8}\n").run();
    assert_eq!(haul.keys(), ["", "8"]);
    assert_eq!(scrap_keys(&haul), [("7", Some(r#"{"id":["7"]}"#))]);
}

#[test]
fn a_record_that_is_too_large_or_has_grown_keeps_its_key() {
    let long = "x".repeat(MAX_MESSAGE_BYTES + 500_000);
    let seven = ("7", Some(r#"{"id":["7"]}"#));
    let haul = Rig::keyed("id")
        .with("a.csv", format!("n,id,text\n1,6,a\n1,7,{long}\n"))
        .with("b.jsonl", format!("{{\"id\":6}}\n{{\"id\":7,\"text\":\"{long}\"}}\n"))
        .run();
    assert_eq!(scrap_keys(&haul), [seven; 2]);

    let mut rig = Rig::keyed("id").with("a.csv", "id,n\n7,1");
    rig.run();
    append(&rig.path("a.csv"), "00\n");
    assert_eq!(scrap_keys(&rig.run()), [seven]);
}

#[test]
fn the_conveyors_key_wins_in_a_record_that_has_it() {
    let json = r#"[{"id":1,"to":"a"},{"id":2,"to":""},{"id":3,"to":null},{"id":4}]"#;
    for (name, content) in [("a.json", json), ("a.csv", "id,to\n1,a\n2,\n3, \n4,\n")] {
        let mut rig = Rig::keyed("id").with(name, content);
        rig.naming.conveyor_key = Some(FieldPath::new("to"));
        assert_eq!(rig.run().keys(), ["a", "2", "3", "4"], "{name}");
    }
    let mut rig = Rig::keyed("id").with("a.csv", "id,n\n1,2\n");
    rig.naming.conveyor_key = Some(FieldPath::new("to"));
    assert_eq!(rig.run().keys(), ["1"]);
}

#[test]
fn bytes_that_the_stated_encoding_lacks_are_scrap() {
    for (name, head) in [("a.csv", "name\n"), ("a.txt", ""), ("a.jsonl", "")] {
        let lines: &[u8] = b"\"\x93\xfa\"\n\"\x93\xff\"\n\"x\"\n";
        let mut rig = Rig::new().with(name, [head.as_bytes(), lines].concat());
        rig.reading.encoding = Some(encoding_rs::SHIFT_JIS);
        let haul = rig.run();
        assert_eq!((haul.batch.len(), haul.scrap.len()), (2, 1), "{name}");
        assert_mentions(haul.values()[0], &["日"]);
        assert_mentions(&haul.scrap[0].error, &["not Shift_JIS"]);
    }
}
