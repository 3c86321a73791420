//! One suite for every SDK. Each has a guest, `conform-LANGUAGE`, with every role and hook.
//! JavaScript has one for each of its engines.

use std::time::Duration;

use millrace::engine::roles::*;
use millrace::message::{Batch, Id, Message, PropertiesBuf, Reason, SCRAP_PROPERTY, Scrap};
use millrace::plugin::{Context, Plugin};

use super::{assert_says, load, needed_hosts};
use crate::support::Folder;

macro_rules! in_every_language {
    ($($case:ident),* $(,)?) => {
        in_every_language!(@ rust [cfg(test)] "conform-rust": $($case)*);
        in_every_language!(@ python [ignore = "needs `make plugins-all`"] "conform-py": $($case)*);
        in_every_language!(@ js [ignore = "needs `make plugins-all`"] "conform-js": $($case)*);
        in_every_language!(@ web_js [ignore = "needs `make plugins-all`"] "web-js": $($case)*);
        in_every_language!(@ c [ignore = "needs `make plugins-all`"] "conform-c": $($case)*);
    };
    (@ $language:ident [$needs:meta] $guest:literal: $($case:ident)*) => {
        mod $language {
            $(#[test] #[$needs] fn $case() { super::$case($guest) })*
        }
    };
}

in_every_language!(
    it_has_every_role_and_can_refuse_its_config,
    a_stage_reads_and_emits_all_of_a_message,
    a_stage_gives_each_kind_of_fault,
    finish_emits_in_pages,
    a_bug_and_a_log_line_reach_the_user_with_their_key,
    a_builder_answers_each_kind_of_event,
    a_builder_decides_at_a_timeout,
    a_snapshot_loads_into_another_instance,
    a_predicate_sees_the_build_and_asks_for_its_product,
    a_key_filter_chooses,
    consumers_take_results_and_scrap,
    a_source_pages_by_cursor,
    an_attempt_is_retried_and_its_callback_cancels,
    a_busy_builder_keeps_its_batches,
    an_instance_outlasts_more_input_than_its_memory_limit,
);

const ID: u128 = 0xF123_4567_89AB_CDEF_0023_4567_89AB_CDEF;
const TIME: i64 = 2_000_000_000_000;
const ACCEPTED: Answer = Answer::Accepted { ready: false, deadline: None };

fn guest(name: &str) -> Plugin {
    load(name, r#"{"other":[1,{"greeting":0}],"greeting":"h\u00e9 \ud83d\udc4b"}"#)
}

fn here() -> Context {
    Context { node: "here".into(), needs: vec![("login".into(), "token".into())] }
}

fn signed(error: &str) -> String {
    format!("plugin `guest`: {error}")
}

fn with_p(value: &str) -> PropertiesBuf {
    PropertiesBuf::from_iter([("o", "other"), ("p", value)])
}

fn message<'a>(value: &'a [u8], properties: &'a PropertiesBuf) -> Message<'a> {
    let (id, properties) = (ID.into(), properties.view());
    Message { id, time: TIME, key: "k\"é", label: "l", value, properties, ..Message::default() }
}

pub fn handle(handler: &mut dyn Handler, values: &[impl AsRef<[u8]>]) -> Handled {
    let (mut batch, mut out, properties) =
        (Batch::new(), Handled::new(Id::of("here")), with_p("v"));
    batch.extend(values.iter().map(|value| message(value.as_ref(), &properties)));
    handler.handle(&batch, &mut out).unwrap();
    out
}

pub fn values(batch: &Batch) -> Vec<&str> {
    batch.iter().map(|message| str::from_utf8(message.value).unwrap()).collect()
}

/// Each event is a build's number, a kind and a value. A build's first in the list starts it anew.
fn apply(builder: &mut dyn Builder, events: &[(u32, EventKind, &str)]) -> Vec<Answer> {
    let properties = with_p("v");
    let events = events.iter().enumerate().map(|(index, &(build, kind, value))| Event {
        build,
        first: events[..index].iter().all(|earlier| earlier.0 != build),
        kind,
        message: Message { key: "K", ..message(value.as_bytes(), &properties) },
    });
    builder.apply(&events.collect::<Vec<_>>()).unwrap()
}

fn products(builder: &mut dyn Builder, builds: &[u32], keep: bool) -> Vec<Result<String, String>> {
    let Products { data, products } = builder.build(builds, keep).unwrap();
    let text = |range| String::from_utf8_lossy(&data[range]).into_owned();
    products.into_iter().map(|product| product.map(text)).collect()
}

fn it_has_every_role_and_can_refuse_its_config(name: &str) {
    let plugin = load(name, "{}");
    assert_eq!(plugin.roles(), Role::ALL);
    for error in [plugin.stage(&here()).err(), plugin.builder(&here()).err()] {
        assert_eq!(error.unwrap(), "plugin `guest` refused to start: `greeting` is missing");
    }
}

fn a_stage_reads_and_emits_all_of_a_message(name: &str) {
    let mut stage = guest(name).stage(&here()).unwrap();
    let out = handle(&mut *stage, &["twice", "drop", "route", "describe", "settings", "json", ""]);
    let [default, other] = &out.outputs[..] else { panic!("{out:?}") };
    let described = format!("k\"é|l|{ID:032x}|{TIME}|v");
    let expected = ["1", "2", &described, "hé 👋|here|token", r#"{"key":"k\"é"}"#, ""];
    assert_eq!(values(&default.batch), expected);
    assert_eq!(default.parents, [0, 0, 3, 4, 5, 6]);
    assert!(default.batch.iter().all(|it| (it.key, it.label) == ("k\"é", "l")));

    let routed = other.batch.get(0);
    assert_eq!((&*other.name, routed.key, routed.label), ("other", "", "new"));
    assert_eq!(["p", "q"].map(|name| routed.properties.get(name)), [Some("v"), Some("é")]);

    let bytes: Vec<u8> = (0..=255).collect();
    assert_eq!(handle(&mut *stage, &[&bytes]).outputs[0].batch.get(0).value, bytes);
}

fn a_stage_gives_each_kind_of_fault(name: &str) {
    let mut stage = guest(name).stage(&here()).unwrap();
    let out = handle(&mut *stage, &["retry", "fail", "fine", "unavailable"]);
    let delay = Some(Duration::from_millis(250));
    let expected = [
        (0, Fault { delay, ..Fault::retry(signed("told to retry")) }),
        (1, Fault::failed(signed("told to fail"))),
        (3, Fault::unavailable(signed("told to wait"))),
    ];
    assert_eq!(out.faults, expected);
    assert_eq!(values(&out.outputs[0].batch).last(), Some(&"fine"));
}

fn finish_emits_in_pages(name: &str) {
    let mut stage = guest(name).stage(&here()).unwrap();
    handle(&mut *stage, &["hold"; 3]);
    let mut out = Handled::new(Id::of("here"));
    assert!(stage.finish(2, &mut out).unwrap());
    assert_eq!(values(&out.outputs[0].batch), ["held 3", "held 2"]);
    assert!(!stage.finish(2, &mut out).unwrap());
    assert_eq!(values(&out.outputs[0].batch), ["held 3", "held 2", "held 1"]);
}

fn a_bug_and_a_log_line_reach_the_user_with_their_key(name: &str) {
    guest(name);
    let hosts = needed_hosts(name);
    let folder = Folder::with_config(&format!(
        r#"
        plugins.guest = {{ path = "@{name}", config = {{ greeting = "hi" }}, allow.http = {hosts:?} }}
        sources.files = {{ file = "KEY-*", format = "whole", to = "work" }}
        stages.work = {{ plugin = "guest", to = "print" }}
        sinks.print.stdout = true
        "#
    ));
    for value in ["fine", "fail", "bug", "log"] {
        folder.write(&format!("KEY-{value}"), value);
    }
    let ran = folder.run(&["run", "--once"]).exits(3);
    assert_eq!(ran.stdout, "fine\n");
    let line = |text| ran.stderr.lines().find(|line| line.contains(text)).expect(&ran.stderr);
    assert_says(line("noted"), &["WARN", r#"plugin="guest""#, r#"key="KEY-log""#]);
    assert_says(line("printed"), &["INFO", r#"plugin="guest""#]);
    let place = match name {
        "conform-rust" => "src/lib.rs:9",
        "conform-py" => "explode at plugin.py:11, from process at plugin.py:",
        "conform-js" => "explode at plugin.js:6, from process at plugin.js:",
        "web-js" => "conform-js/plugin.js:6, from process at ",
        _ => "plugin.c: explode: 13",
    };
    assert_says(line(", from "), &["plugin `guest`", "KEY-bug", "explode", place]);
}

fn a_builder_answers_each_kind_of_event(name: &str) {
    use EventKind::*;
    let mut builder = guest(name).builder(&here()).unwrap();
    let cases = [
        ((0, Create, ""), ACCEPTED),
        ((0, StaticPart, "s"), ACCEPTED),
        ((70_000, Part, "fail"), Answer::Failed(signed("told to fail"))),
        ((0, Part, "refuse"), Answer::Refused(signed("told to refuse"))),
        ((70_000, Part, "a"), Answer::Failed(signed("the build has already failed or ended"))),
        ((0, Properties, ""), ACCEPTED),
        ((0, Part, "é"), ACCEPTED),
        ((1, Part, "ready"), Answer::Accepted { ready: true, deadline: None }),
        ((2, Part, "deadline"), Answer::Accepted { ready: false, deadline: Some(TIME + 5) }),
        ((3, Part, "spoil"), ACCEPTED),
    ];
    let (events, answers): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(apply(&mut *builder, &events), answers);

    let product = Ok("hé 👋 K=[created][s][v]é".to_owned());
    let peeked = products(&mut *builder, &[3, 0], true);
    assert_eq!(peeked, [Err(signed("told to spoil")), product.clone()]);
    assert_eq!(products(&mut *builder, &[0], false), [product]);
    builder.discard(&[1, 999_999]).unwrap();
    assert!(products(&mut *builder, &[0, 1], true).iter().all(Result::is_err));

    let anew = apply(&mut *builder, &[(2, Part, "b"), (70_000, Part, "c")]);
    assert_eq!(anew, [ACCEPTED, ACCEPTED]);
    assert_eq!(products(&mut *builder, &[70_000], false), [Ok("hé 👋 K=c".into())]);
}

fn a_builder_decides_at_a_timeout(name: &str) {
    let mut builder = guest(name).builder(&here()).unwrap();
    let parts = [(0, "spoil"), (1, "finish"), (2, "extend"), (3, "other")];
    apply(&mut *builder, &parts.map(|(build, value)| (build, EventKind::Part, value)));
    let failed = Decision::Fail(signed("told to spoil"));
    let expected = [failed, Decision::Finish, Decision::Extend(TIME + 10), Decision::Expire];
    assert_eq!(builder.on_timeout(&[0, 1, 2, 3], TIME).unwrap(), expected);
}

fn a_snapshot_loads_into_another_instance(name: &str) {
    let [mut first, mut second] = [(); 2].map(|()| guest(name).builder(&here()).unwrap());
    apply(&mut *first, &[(0, EventKind::Part, "a"), (0, EventKind::Part, "é")]);
    assert_eq!(first.save(1).unwrap(), None);
    let state = first.save(0).unwrap().unwrap();
    assert!(second.load(5, "L", &state).unwrap());
    assert_eq!(products(&mut *second, &[5], false), [Ok("hé 👋 L=aé".into())]);
}

fn a_predicate_sees_the_build_and_asks_for_its_product(name: &str) {
    let (plain, failing) = (with_p("v"), with_p("fail"));
    let state = |count, product| BuildState {
        key: "K",
        counts: vec![("b", 9), ("a", count)],
        properties: plain.view(),
        created: 1,
        updated: 2,
        deadline: Some(3),
        product,
    };
    let cases = [
        (state(2, None), Verdict::Ready),
        (BuildState { deadline: None, ..state(2, None) }, Verdict::NotReady),
        (state(1, None), Verdict::NeedProduct),
        (state(1, Some(b"yes")), Verdict::Ready),
        (state(1, Some(b"")), Verdict::NotReady),
        (
            BuildState { properties: failing.view(), ..state(2, None) },
            Verdict::Failed(signed("told to fail K")),
        ),
    ];
    let (builds, verdicts): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(guest(name).predicate(&here()).unwrap().check(&builds).unwrap(), verdicts);
}

fn a_key_filter_chooses(name: &str) {
    let mut filter = guest(name).key_filter(&here()).unwrap();
    assert_eq!(filter.matches(&["été", "", "hiver"]).unwrap(), [true, false, false]);
    assert_eq!(filter.matches(&["a", "bad", "b"]), Err(signed("key \"bad\": told to fail")));
}

fn consumers_take_results_and_scrap(name: &str) {
    let mut sink = guest(name).sink(&here()).unwrap();
    let out = handle(&mut *sink, &["ok", "no"]);
    assert_eq!(out.faults, [(1, Fault::retry(signed("k\"é=no")))]);

    let properties = PropertiesBuf::from_iter([(SCRAP_PROPERTY, "late")]);
    let scrap = Scrap::of(message(b"1", &properties), Reason::Late, "too late").view("orders");
    let report = serde_json::to_vec(&scrap).unwrap();
    let (mut batch, mut out) = (Batch::new(), Handled::new(Id::of("here")));
    batch.push(Message { label: "late", ..message(&report, &properties) });
    sink.handle(&batch, &mut out).unwrap();
    assert_eq!(out.faults, [(0, Fault::failed(signed("orders|k\"é|late|too late")))]);
}

fn a_source_pages_by_cursor(name: &str) {
    let mut source = guest(name).source(&here()).unwrap();
    let poll = Poll { now: 0, limit: 3 };
    let first = source.poll(poll).unwrap();
    assert_eq!(values(&first.batch), ["task 1", "task 2", "task 3"]);
    assert_eq!(first.progress, Progress::More);
    let task = first.batch.get(1);
    assert_eq!((task.key, task.label, task.properties.get("p")), ("k2", "job", Some("v")));
    assert_eq!(values(&source.poll(poll).unwrap().batch), ["task 4", "task 5"]);
    let last = source.poll(poll).unwrap();
    assert_eq!((last.batch.len(), last.progress), (0, Progress::Ended));

    source.open(vec![("cursor".into(), b"down".to_vec())]).unwrap();
    assert_eq!(source.poll(poll).unwrap_err(), Fault::unavailable(signed("told to wait")));
}

fn an_attempt_is_retried_and_its_callback_cancels(name: &str) {
    let mut attempt = guest(name).attempt(&here()).unwrap();
    let first = attempt.attempt(1).unwrap_err();
    assert!(first.kind == FaultKind::Retry && first.error.contains("not yet"), "{first:?}");
    assert_eq!(attempt.attempt(2), Err(Fault::failed(signed("never"))));
    assert_eq!(attempt.attempt(3).unwrap(), "hé 👋");

    let mut callback = guest(name).error_callback(&here()).unwrap();
    assert_eq!([1, 2].map(|number| callback.on_error(number, "refused").unwrap()), [false, true]);
}

/// An interpreter that read the wall clock, as to time its collector, would get one event a call.
fn a_busy_builder_keeps_its_batches(name: &str) {
    let mut builder = guest(name).builder(&here()).unwrap();
    let events: Vec<_> = (0..500).map(|build| (build, EventKind::Part, "a")).collect();
    for _ in 0..40 {
        assert_eq!(apply(&mut *builder, &events), [ACCEPTED; 500]);
    }
}

fn an_instance_outlasts_more_input_than_its_memory_limit(name: &str) {
    let mut stage = guest(name).stage(&here()).unwrap();
    let (mut batch, value) = (Batch::new(), vec![b'x'; 64 << 10]);
    batch.extend([Message { value: &value, ..Message::default() }; 16]);
    let mut lost = 0;
    for _ in 0..300 {
        let mut out = Handled::new(Id::of("here"));
        match stage.handle(&batch, &mut out) {
            Ok(()) => assert_eq!(out.outputs[0].batch.value_bytes(), 1 << 20),
            Err(Crash { reused: true, .. }) => lost += 1,
            Err(crash) => panic!("{crash}"),
        }
    }
    // componentize-py never frees the bytes that an export returns.
    assert!(lost <= u32::from(name == "conform-py"), "{lost} instances were lost");
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn python_emits_decimals_and_dates_and_has_its_codecs() {
    let out = handle(&mut *guest("conform-py").stage(&here()).unwrap(), &["values"]);
    let (object, time) = (r#"{"total":"12.50","due":"2030-01-02"}"#, "2030-01-02T03:04:00+00:00");
    let domain = "xn--bcher-kva.example";
    let expected = [object, "100", time, r#"["0.10"]"#, domain, "é£", "日", "2030-01-02"];
    assert_eq!(values(&out.outputs[0].batch), expected);
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn each_javascript_engine_emits_the_same_values_and_draws_anew() {
    for name in ["conform-js", "web-js"] {
        let [one, other] =
            [(); 2].map(|()| handle(&mut *guest(name).stage(&here()).unwrap(), &["values"]));
        let (one, other) = (values(&one.outputs[0].batch), values(&other.outputs[0].batch));
        assert_eq!(one[..2], [r#"{"due":"1970-01-01T00:00:00.000Z"}"#, "\u{fffd}"]);
        assert!(one[2].starts_with("0.") && one[2] != other[2], "{name}: {one:?} {other:?}");
    }
}

#[test]
#[ignore = "needs `make plugins-all`"]
fn a_python_build_repeats_its_draws_whatever_came_before() {
    let mut builder = guest("conform-py").builder(&here()).unwrap();
    apply(&mut *builder, &[0, 1].map(|build| (build, EventKind::Part, "draw")));
    let drawn = products(&mut *builder, &[0, 1], false);
    assert!(drawn[0] == drawn[1] && drawn[0].as_ref().unwrap().contains("K=0."), "{drawn:?}");
}
