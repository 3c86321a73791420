//! Whose key a part goes by.

use super::rig::*;

#[test]
fn a_nodes_own_key_wins_over_an_earlier_nodes_and_a_callers_over_both() {
    let mut rig = Rig::with_files(
        &[
            "key = 'order'\nready = 'never'",
            "[sources.direct]\nfile = 'a.jsonl'\nkey = 'line'\nto = 'c'",
            "[sources.queued]\nfile = 'b.jsonl'\nkey = 'line'\nto = ['q', 'c']",
            "[queues.q]\nkey = 'shop'",
        ],
        &[
            ("a.jsonl", "{\"line\":1,\"order\":\"a\"}\n{\"line\":2}\n"),
            ("b.jsonl", "{\"line\":3,\"order\":\"b\",\"shop\":\"s\"}\n"),
        ],
    );
    rig.advance(seconds(3));
    rig.put("own", &[r#"{"order":"c"}"#]);
    rig.ok(rig.host.queue("q").key("own").put(r#"{"shop":"t"}"#));
    let mut open = rig.open();
    open.sort();
    assert_eq!(open, ["2", "a", "b", "own"]);
    let keys =
        Vec::from_iter(rig.take("q").iter().map(|it| it.split('=').next().unwrap().to_owned()));
    assert_eq!(keys, ["s", "own"]);
}

#[test]
fn equal_numbers_are_one_key_and_text_stays_as_written() {
    let mut rig = Rig::new(&["key = 'id'\nready = 'never'"]);
    let ids = [
        "1001",
        "1001.0",
        "1.001e3",
        "100100E-2",
        "\"1001\"",
        "\"1001.0\"",
        "-0",
        "0.0",
        "0.50",
        "5e-1",
        "-1.250",
        "9007199254740993.0",
        "9007199254740992",
        "1e400",
        "10e399",
    ];
    for id in ids {
        rig.ok(rig.conveyor.part().value(format!("{{\"id\":{id}}}")).place());
    }
    let keys =
        ["1001", "1001.0", "0", "0.5", "-1.25", "9007199254740993", "9007199254740992", "1e400"];
    assert_eq!(rig.open(), keys);
}
