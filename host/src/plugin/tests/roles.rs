//! Each role, when its plugin behaves.

use std::time::Duration;

use super::*;
use crate::engine::roles::{BuildState, Poll, Progress, Verdict};
use crate::message::{Properties, PropertiesBuf, Reason, SCRAP_PROPERTY, Scrap};

#[test]
fn a_message_yields_any_number_of_outputs_on_named_outputs() {
    let mut stage = load("unruly").stage(&context()).unwrap();
    let out = handle(&mut *stage, &["times:2", "drop", "emit:odd:x", "same"]).unwrap();
    assert_eq!(values(&out), ["1", "2", "same", "x"]);
    let parents: Vec<_> = out.outputs.iter().map(|o| (o.name.as_str(), &o.parents[..])).collect();
    assert_eq!(parents, [("default", &[0, 0, 3][..]), ("odd", &[2])]);
    assert_eq!(out.outputs[1].batch.get(0).key, "k2");
}

#[test]
fn each_kind_of_fault_reaches_the_engine_however_the_batch_is_split() {
    for config in ["{}", r#"{"batch":3}"#] {
        let mut stage = configured("unruly", config).stage(&context()).unwrap();
        let out = handle(&mut *stage, &["retry", "retry:250", "fine", "unavailable"]).unwrap();
        let faults: Vec<_> = out.faults.iter().map(|(i, f)| (*i, f.kind, f.delay)).collect();
        let delayed = (1, FaultKind::Retry, Some(Duration::from_millis(250)));
        assert_eq!(
            faults,
            [(0, FaultKind::Retry, None), delayed, (3, FaultKind::Unavailable, None)]
        );
        assert_eq!(out.faults[0].1.error, "plugin `unruly`: told to retry");
    }
}

#[test]
fn an_instance_is_told_its_node_and_what_it_needs() {
    let context = Context { needs: vec![("erp-up".into(), "200".into())], ..context() };
    let mut stage = load("reach-local").stage(&context).unwrap();
    assert_eq!(ask(&mut *stage, "setting node").unwrap(), "here");
    assert_eq!(ask(&mut *stage, "needs").unwrap(), r#"{"erp-up":"200"}"#);
}

#[test]
fn finish_emits_in_pages_and_then_holds_nothing() {
    let mut stage = load("count").stage(&context()).unwrap();
    let mut finish = |input| {
        handle(&mut *stage, input)?;
        let mut out = Handled::new(Id::of("here"));
        while stage.finish(2, &mut out)? {}
        Ok::<_, Crash>(values(&out).join(","))
    };
    assert_eq!(finish(&["b", "a", "c", "b"]).unwrap(), "a 1,b 2,c 1");
    assert_says(finish(&["finish:error", "z"]).unwrap_err(), &["could not finish: told to error"]);
    assert_eq!(finish(&["a"]).unwrap(), "a 1");
}

#[test]
fn a_sink_sends_results_and_scrap_to_their_own_consumers() {
    let mut mixed = batch(&["12345"]);
    let report = Scrap::of(mixed.get(0), Reason::Late, "too late").view("orders");
    let report = serde_json::to_vec(&report).unwrap();
    let properties = PropertiesBuf::from_iter([(SCRAP_PROPERTY, "late")]);
    mixed.push(Message { value: &report, properties: properties.view(), ..Message::default() });
    let mut out = Handled::new(Id::of("here"));
    let mut sink = load("audit").sink(&context()).unwrap();
    let lines = logged(|| sink.handle(&mixed, &mut out).unwrap());
    assert_eq!(out.faults, []);
    assert_says(&lines[0], &["INFO result k0: 5 bytes"]);
    assert_says(&lines[1], &["WARN scrap k0 at orders: late: too late"]);
}

#[test]
fn a_stage_serves_as_a_sink_without_its_outputs() {
    assert_eq!(ask(&mut *load("uppercase").sink(&context()).unwrap(), "a").unwrap(), "");
}

#[test]
fn a_predicate_asks_for_the_product_only_when_it_needs_it() {
    let state = |label, product: Option<&'static str>| BuildState {
        key: "1",
        counts: vec![(label, 1)],
        properties: Properties::default(),
        created: 0,
        updated: 0,
        deadline: None,
        product: product.map(str::as_bytes),
    };
    let free = r#"{"parts":{"order":[{"total":0}]}}"#;
    let builds = [
        state("payment", None),
        state("order", None),
        state("order", Some(free)),
        state("order", Some("{}")),
    ];
    let verdicts = load("paid").predicate(&context()).unwrap().check(&builds).unwrap();
    assert_eq!(verdicts[..3], [Verdict::NotReady, Verdict::NeedProduct, Verdict::Ready]);
    assert!(matches!(&verdicts[3], Verdict::Failed(why) if why.starts_with("plugin `paid`: ")));
}

#[test]
fn a_key_filter_answers_for_each_key() {
    let mut filter = load("tally").key_filter(&context()).unwrap();
    assert_eq!(filter.matches(&["1", "2"].repeat(3000)).unwrap(), [false, true].repeat(3000));
    assert_says(filter.matches(&["x"]).unwrap_err(), &["plugin `tally`: "]);
}

#[test]
fn a_source_resumes_from_its_cursor_with_the_same_ids() {
    let plugin = configured("sequence", r#"{"last":3}"#);
    let poll = Poll { now: 0, limit: 2 };
    let mut source = plugin.source(&context()).unwrap();
    let (first, last) = (source.poll(poll).unwrap(), source.poll(poll).unwrap());
    assert_eq!((first.batch.len(), first.progress), (2, Progress::More));
    assert_eq!(first.positions, [("cursor".into(), Some(b"2".to_vec()))]);
    assert_eq!((last.batch.get(0).value, last.progress), (&b"3"[..], Progress::Ended));

    let mut source = plugin.source(&context()).unwrap();
    source.open(vec![("cursor".into(), b"2".to_vec())]).unwrap();
    assert_eq!(source.poll(poll).unwrap().batch, last.batch);
    source.open(vec![("cursor".into(), b"x".to_vec())]).unwrap();
    assert_says(source.poll(poll).unwrap_err(), &["plugin `sequence`: the cursor is not a number"]);
}

#[test]
fn an_error_callback_hears_each_failure_and_can_cancel() {
    let mut callback = configured("give-up", r#"{"after":2}"#).error_callback(&context()).unwrap();
    let lines = logged(|| {
        assert_eq!([1, 2].map(|n| callback.on_error(n, "refused").unwrap()), [false, true]);
    });
    assert_says(&lines[1], &["attempt 2 failed: refused"]);
}
