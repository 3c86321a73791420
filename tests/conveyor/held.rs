//! What holds back a deadline, and whose.

use super::rig::*;
use crate::support::Simulation;
use crate::support::endpoint::Endpoint;

/// A conveyor that emits after a second, behind a queue and a stage that fails on `bad`.
fn behind(program: &str) -> Rig {
    Rig::new(&[
        "key = 'k'\nready = 'never'\nttl = '1s'\non_timeout = 'emit'",
        "[queues.q]\nkey = 'k'\nto = 'j'",
        &format!("[stages.j]\njq = 'if .bad then error(\"no\") else {program} end'\nto = 'c'"),
    ])
}

fn keys(rig: &mut Rig) -> Vec<String> {
    rig.products().iter().map(|it| it.split('=').next().unwrap().to_owned()).collect()
}

#[test]
fn a_halted_message_holds_the_deadline_of_its_own_key_alone() {
    let mut rig = behind(".seen = true");
    rig.ok(rig.host.queue("q").put_all([
        r#"{"k":"A"}"#,
        r#"{"k":"A","bad":true}"#,
        r#"{"k":"B"}"#,
    ]));
    rig.advance(millis(999));
    assert_eq!(keys(&mut rig), NOTHING);
    rig.advance(millis(1));
    assert_eq!(keys(&mut rig), ["B"]);

    rig.crash();
    rig.advance(seconds(60));
    assert_eq!(rig.open(), ["A"]);
    assert!(rig.node("c").problem.unwrap().contains("keys with messages at the stage `j`"));
    let conveyor = rig.conveyor.clone();
    let why = rig.ok(conveyor.why("A"));
    assert!(why.summary.contains("its deadline is past"), "{}", why.summary);

    rig.ok(rig.host.queue("q").skip_error());
    assert_eq!(rig.reasons(), ["A failed", "A incomplete"]);
    assert_eq!(rig.node("c").problem, None);
}

#[test]
fn behind_a_stage_that_changes_keys_it_holds_them_all() {
    let mut rig = behind(".k |= ascii_downcase");
    rig.ok(rig.host.queue("q").put_all([
        r#"{"k":"A"}"#,
        r#"{"k":"A","bad":true}"#,
        r#"{"k":"B"}"#,
    ]));
    rig.advance(seconds(60));
    assert_eq!(rig.open(), ["a", "b"]);
    assert!(rig.node("c").problem.unwrap().contains("may be of any key"));
}

#[test]
fn after_downtime_a_deadline_waits_for_a_looper_to_catch_up() {
    let page = std::sync::Arc::new(std::sync::Mutex::new((200, "k 1\n")));
    let answer = page.clone();
    let server = Endpoint::closed().serve(move |_, _| {
        let (status, body) = *answer.lock().unwrap();
        (status, body.to_owned())
    });
    let mut rig = Rig::of(Simulation::new(&server.fill(&config(&[
        "builder = 'unruly'\nready = { count = 2 }\nttl = '1m'",
        "[plugins.poll]\npath = \"@poll\"\nconfig.url = 'URL'\nallow.http = 'ADDRESS'",
        "[loopers.rows]\nplugin = 'poll'\nto = 'c'",
    ]))));
    assert_eq!(rig.open(), ["k"]);
    *page.lock().unwrap() = (500, "");
    rig.crash_for(seconds(600));
    rig.advance(seconds(5));
    assert_eq!(rig.open(), ["k"]);
    assert!(rig.node("c").problem.unwrap().contains("the looper `rows` to catch up"));
    *page.lock().unwrap() = (200, "k 2\n");
    rig.advance(seconds(5));
    assert_eq!(rig.products(), ["k=k 1,k 2"]);
}

#[test]
fn a_looper_that_always_has_more_does_not_hold_deadlines_for_ever() {
    let mut rig = Rig::new(&[
        "ready = 'never'\nttl = '10s'",
        "[plugins.sequence]\npath = \"@sequence\"\nconfig.last = 1_000_000_000",
        "[loopers.rows]\nplugin = 'sequence'\nlimit = 1\nbuffer = 1\nrate = '1/s'\nto = 'c'",
    ]);
    rig.advance(seconds(60));
    assert!(rig.open().len() < 20);
    rig.crash();
    rig.advance(seconds(590));
    assert!(rig.open().len() > 500);
    rig.advance(seconds(30));
    assert!(rig.open().len() < 20);
}
