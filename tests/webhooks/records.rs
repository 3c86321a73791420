//! `each` and `dedupe` on sources that are read.

use std::time::Duration;

use serde_json::{Value, json};

use super::{duplicates, scrap_errors};
use crate::support::endpoint::Endpoint;
use crate::support::nats::block_on;
use crate::support::{Folder, Nats, Simulation, eventually};

/// What shows each message's key, label and value.
const SHOWN: &str = "stages.show = { jq = '[$key, $label, .]', to = 'out' }
                     sinks.out.file = 'out.jsonl'";

fn reading(settings: &str) -> Folder {
    Folder::with_config(&format!("{SHOWN}\n[sources.in]\nfile = 'in/*'\nto = 'show'\n{settings}"))
}

fn written(folder: &Folder) -> Value {
    folder.lines("out.jsonl").iter().map(|it| serde_json::from_str::<Value>(it).unwrap()).collect()
}

fn run(folder: &Folder) -> Value {
    let ran = folder.run(&["run", "--once"]);
    assert!(!ran.stderr.contains("error"), "{}", ran.stderr);
    written(folder)
}

#[test]
fn elements_have_their_own_keys_and_a_bad_record_costs_only_itself() {
    let folder = reading("each = 'a.list'\nkey = 'k'\nas = 'line'");
    let records = [
        r#"{"a":{"list":[{"k":1},{"k":"b"}]}}"#,
        r#"{"a":{"list":[]}}"#,
        r#"{"a":{}}"#,
        r#"{"a":{"list":"none"}}"#,
        r#"{"a.list":[3]}"#,
    ];
    folder.write("in/a.jsonl", records.join("\n"));
    let shown = json!([["1", "line", { "k": 1 }], ["b", "line", { "k": "b" }], ["", "line", 3]]);
    assert_eq!(run(&folder), shown);
    let errors = [
        "in/a.jsonl:3: `a.list` is missing, and `each` needs a list there",
        "in/a.jsonl:4: `a.list` is not a list",
    ];
    assert_eq!(scrap_errors(&folder), errors);
}

#[test]
fn a_corrected_record_is_taken_apart_and_its_repeats_dropped_when_it_is_replayed() {
    let folder = reading("each = 'list'\nkey = 'k'\ndedupe.field = 'k'");
    folder.write("in/a.jsonl", "{\"lsit\":[]}\n");
    assert_eq!(run(&folder), json!([]));
    let _host = folder.serve();
    let piece = folder.run(&["scrap", "list", "--json"]).json();
    let corrected = r#"{"list":[{"k":1},{"k":1},{"k":2}]}"#;
    folder.run(&["scrap", "replay", piece["id"].as_str().unwrap(), "--value", corrected]).ok();
    eventually("both elements", || (folder.lines("out.jsonl").len() >= 2).then_some(()));
    assert_eq!(written(&folder), json!([["1", "", { "k": 1 }], ["2", "", { "k": 2 }]]));
}

#[test]
fn a_list_is_taken_apart_once_whether_or_not_the_files_reader_has_done_so() {
    let folder = reading("each = '.'\nkey = 'k'");
    folder.write("in/a.json", "[\n  {\"k\": 1},\n  {\"k\": 2}\n]\n");
    folder.write("in/b.jsonl", "[3, 4]\n");
    let shown = json!([["1", "", { "k": 1 }], ["2", "", { "k": 2 }], ["", "", 3], ["", "", 4]]);
    assert_eq!(run(&folder), shown);
}

#[test]
fn a_conveyor_keys_the_elements_and_knows_which_build_lacks_one() {
    let folder = Folder::with_config(
        "sources.in = { file = 'in/*', each = 'list', dedupe.field = 'n', to = 'orders' }
         conveyors.orders = { key = 'k', ready = 'end-of-input', to = 'out' }
         sinks.out.file = 'out.jsonl'",
    );
    let records = [
        r#"{"k":"z","list":[{"k":"a","n":1},{"k":"b","n":2}]}"#,
        r#"{"k":"z","list":[{"k":"b"},{"k":"a","n":1},{"k":"a","n":3}]}"#,
    ];
    folder.write("in/a.jsonl", records.join("\n"));
    let parts = json!({ "part": [{ "k": "a", "n": 1 }, { "k": "a", "n": 3 }] });
    assert_eq!(run(&folder), json!([{ "key": "a", "parts": parts }]));
    let pieces = folder.run(&["scrap", "list"]).stdout;
    assert!(pieces.contains("incomplete"), "{pieces}");
    let errors = scrap_errors(&folder);
    assert!(errors.iter().any(|it| it.starts_with("in/a.jsonl:2: element 1: `n`")), "{errors:?}");
}

#[test]
fn a_repeat_is_dropped_across_files_formats_restarts_and_a_rename() {
    let config = |name: &str, more: &str| {
        format!(
            "sinks.out.file = 'out.jsonl'
             [sources.{name}]\nfile = 'in/*'\ndedupe.field = 'n'\nremember = '7d'\nto = 'out'\n{more}"
        )
    };
    let folder = Folder::with_config(&config("in", ""));
    folder.write("in/a.jsonl", "{\"n\":1}\n{}\n{\"n\":2}\n{\"n\":1.0}\n");
    assert_eq!(run(&folder), json!([{ "n": 1 }, { "n": 2 }]));
    folder.configure(&config("renamed", "was = 'in'"));
    folder.write("in/b.csv", "n,note\n2,again\n3,new\n");
    assert_eq!(
        Vec::from_iter(run(&folder).as_array().unwrap()[2..].iter().map(|it| &it["note"])),
        ["new"]
    );
    assert_eq!(duplicates(&folder, "renamed"), 2);
    assert!(scrap_errors(&folder)[0].starts_with("in/a.jsonl:2: `n` is missing"));
}

#[test]
fn a_looper_goes_past_pages_that_give_no_message_and_scraps_a_row_once() {
    let folder = Folder::with_config(&format!(
        "{SHOWN}\n[loopers.rows]\nsql = 'sqlite:shop.db'\ntable = 'events'\nlook_back = '10m'
         limit = 2\ndedupe.field = 'event'\nto = 'show'"
    ));
    let database = rusqlite::Connection::open(folder.path("shop.db")).unwrap();
    let rows = "CREATE TABLE events (id integer PRIMARY KEY, event text);
                INSERT INTO events VALUES (1,'a'), (2,'a'), (3,'a'), (4,'a'), (5,NULL), (6,NULL), (7,'b')";
    database.execute_batch(rows).unwrap();
    for _ in 0..2 {
        let shown = run(&folder);
        assert_eq!(Vec::from_iter(shown.as_array().unwrap().iter().map(|it| &it[2]["id"])), [1, 7]);
        assert_eq!(scrap_errors(&folder).len(), 2);
    }
}

#[test]
fn a_looper_rests_when_it_gets_the_same_page_of_bad_records_again() {
    let server = Endpoint::closed().serve(|_, _| (200, "k1 1\n".to_owned()));
    let mut host = Simulation::new(&server.fill(
        r#"plugins.poll = { path = "@poll", config.url = 'URL', allow.http = 'ADDRESS' }
         loopers.it = { plugin = 'poll', idle = '1h', each = 'list', to = 'out' }
         queues.out = {}"#,
    ));
    host.advance(Duration::from_secs(90 * 60));
    assert_eq!(server.bodies().len(), 3);
}

#[test]
fn a_record_of_too_many_elements_is_scrap_and_the_next_is_read() {
    let folder = reading("each = 'list'");
    folder.write(
        "in/a.jsonl",
        format!("{{\"list\":[{}0]}}\n{{\"list\":[1]}}\n", "0,".repeat(1_000_000)),
    );
    assert_eq!(run(&folder), json!([["", "", 1]]));
    assert_eq!(
        scrap_errors(&folder),
        ["in/a.jsonl:1: `list` is past the limit of 1000000 elements"]
    );
}

#[test]
fn a_brokers_messages_are_taken_apart_and_all_acknowledged() {
    let nats = Nats::start(1);
    let subjects = vec!["in".to_owned()];
    let config = async_nats::jetstream::stream::Config { subjects, ..Default::default() };
    let stream = nats.add_stream("in", config);
    let jetstream = nats.jetstream();
    for value in [r#"[{"n":1},{"n":2}]"#, "[]", r#"{"n":9}"#, r#"[{"n":2},{"n":3}]"#] {
        block_on(async { jetstream.publish("in", value.into()).await.unwrap().await.unwrap() });
    }
    let folder = Folder::with_config(&format!(
        "{SHOWN}\n[sources.in]\n{}\nsubject = 'in'\nconsumer = 'test'\nto = 'show'
         each = '.'\nkey = 'n'\ndedupe.field = 'n'",
        nats.toml()
    ));
    let _host = folder.serve();
    eventually("all to be acknowledged and written", || {
        let info = block_on(stream.consumer_info("test")).ok()?;
        (info.ack_floor.stream_sequence == 4 && folder.lines("out.jsonl").len() >= 3).then_some(())
    });
    assert_eq!(written(&folder), json!([1, 2, 3].map(|n| json!([n.to_string(), "", { "n": n }]))));
    assert_eq!(scrap_errors(&folder), ["the value is not a list"]);
}

#[test]
fn what_only_a_webhook_has_is_refused_elsewhere() {
    let cases = [
        ("dedupe.header = 'X-Id'", "`header` is only for a webhook"),
        ("key.header = 'X-Id'", "`key` cannot be a table"),
        ("remember = '1h'", "`remember` is only for a source with `dedupe`"),
    ];
    for (settings, error) in cases {
        let ran = reading(settings).run(&["check"]);
        assert!(ran.stderr.contains(error), "{}", ran.stderr);
    }
}
