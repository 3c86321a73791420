//! Each rule that a reply can break.

use super::super::bindings::types::{self, Failure, Output, Outputs, Property, Span};
use super::super::reply::{Breach, record_failures};
use super::super::stage::emit_children;
use crate::engine::roles::Handled;
use crate::message::{Batch, Id, MAX_MESSAGE_BYTES, Message, PropertiesBuf};

const fn span(start: u32, len: u32) -> Span {
    Span { start, len }
}

const NONE: Span = span(0, 0);
const PLAIN: Output =
    Output { parent: 0, name: NONE, key: None, label: None, value: NONE, properties: NONE };

/// Reads a reply to two messages that are copies of `parent`.
fn read_for(parent: Message<'_>, outputs: &Outputs) -> Result<Handled, Breach> {
    let mut out = Handled::new(Id::of("node"));
    emit_children(outputs, &Batch::from_iter([parent; 2]), &(0..2), &mut out).map(|()| out)
}

fn read(data: &[u8], outputs: &[Output], properties: &[Property]) -> Result<Handled, Breach> {
    let inherited = PropertiesBuf::from_iter([("a", "1"), ("b", "2"), ("millrace.x", "a")]);
    let parent =
        Message { key: "k", label: "l", properties: inherited.view(), ..Message::default() };
    let outputs =
        Outputs { data: data.into(), outputs: outputs.into(), properties: properties.into() };
    read_for(parent, &outputs)
}

#[test]
fn an_output_keeps_what_it_does_not_set() {
    let set = Output { name: span(0, 1), key: Some(NONE), properties: span(0, 1), ..PLAIN };
    let added = Property { name: span(1, 1), value: span(2, 1) };
    let out = read(b"nb3", &[PLAIN, set], &[added]).unwrap();
    let seen = out.outputs.iter().map(|output| {
        let Message { key, label, properties, .. } = output.batch.get(0);
        (output.name.as_str(), key, label, properties.get("a"), properties.get("b"))
    });
    let expected =
        [("default", "k", "l", Some("1"), Some("2")), ("n", "", "l", Some("1"), Some("3"))];
    assert_eq!(seen.collect::<Vec<_>>(), expected);
}

#[test]
fn every_span_must_lie_in_its_buffer() {
    for bad in [span(0, 3), span(3, 0), span(u32::MAX, 2), span(1, u32::MAX)] {
        for output in [
            Output { name: bad, ..PLAIN },
            Output { key: Some(bad), ..PLAIN },
            Output { label: Some(bad), ..PLAIN },
            Output { value: bad, ..PLAIN },
            Output { properties: bad, ..PLAIN },
        ] {
            assert!(matches!(read(b"ab", &[output], &[]), Err(Breach::Span)), "{output:?}");
        }
        let outputs = [Output { properties: span(0, 1), ..PLAIN }];
        for property in [Property { name: bad, value: NONE }, Property { name: NONE, value: bad }] {
            assert!(matches!(read(b"ab", &outputs, &[property]), Err(Breach::Span)));
        }
    }
}

#[test]
fn all_but_values_must_be_text() {
    let (data, half) = ("é".as_bytes(), span(0, 1));
    let properties = [Property { name: half, value: NONE }, Property { name: NONE, value: half }];
    for output in [
        Output { name: half, ..PLAIN },
        Output { key: Some(half), ..PLAIN },
        Output { label: Some(half), ..PLAIN },
        Output { properties: span(0, 1), ..PLAIN },
        Output { properties: span(1, 1), ..PLAIN },
    ] {
        assert!(matches!(read(data, &[output], &properties), Err(Breach::Text(_))), "{output:?}");
    }
    assert!(read(data, &[Output { value: half, ..PLAIN }], &[]).is_ok());
}

#[test]
fn parents_must_exist_and_ascend() {
    let of = |parent| Output { parent, ..PLAIN };
    assert!(matches!(read(b"", &[of(2)], &[]), Err(Breach::Index { index: 2, count: 2 })));
    assert!(matches!(read(b"", &[of(1), of(0)], &[]), Err(Breach::Order)));
    assert_eq!(read(b"", &[of(0), of(1), of(1)], &[]).unwrap().outputs[0].parents, [0, 1, 1]);
}

#[test]
fn the_hosts_properties_can_be_copied_but_not_set() {
    let outputs = [Output { properties: span(0, 1), ..PLAIN }];
    let set = |name, value| read(b"millrace.xab", &outputs, &[Property { name, value }]);
    assert!(set(span(0, 10), span(10, 1)).is_ok());
    assert!(matches!(set(span(0, 10), span(11, 1)), Err(Breach::Reserved(_))));
    assert!(matches!(set(span(0, 11), span(10, 1)), Err(Breach::Reserved(_))));
}

#[test]
fn shared_and_inherited_bytes_count_at_each_use() {
    let megabyte = "x".repeat(1 << 20);
    let overlapping = vec![Output { value: span(0, 1 << 20), ..PLAIN }; 100_000];
    assert!(matches!(read(megabyte.as_bytes(), &overlapping, &[]), Err(Breach::TooLarge)));

    let parent = Message { key: &megabyte, ..Message::default() };
    let heirs = Outputs { data: vec![], outputs: vec![PLAIN; 100_000], properties: vec![] };
    assert!(matches!(read_for(parent, &heirs), Err(Breach::TooLarge)));
}

#[test]
fn a_value_has_a_largest_size() {
    let data = vec![0; MAX_MESSAGE_BYTES + 1];
    let output = Output { value: span(0, data.len() as u32), ..PLAIN };
    assert!(matches!(read(&data, &[output], &[]), Err(Breach::ValueTooLarge)));
}

#[test]
fn output_names_are_few_and_short() {
    let named = |len| Output { name: span(0, len), ..PLAIN };
    let outputs: Vec<_> = (1..=65).map(named).collect();
    assert!(read(&[b'x'; 300], &outputs[..64], &[]).is_ok());
    assert!(matches!(read(&[b'x'; 300], &outputs, &[]), Err(Breach::Names)));
    assert!(matches!(read(&[b'x'; 300], &[named(257)], &[]), Err(Breach::Names)));
}

#[test]
fn a_message_fails_once_and_only_if_it_was_sent() {
    let failure = |index, error: &str| Failure {
        index,
        fault: types::Fault { kind: types::FaultKind::Failed, delay_ms: None, error: error.into() },
    };
    let mut out = Handled::new(Id::of("node"));
    let failures = vec![failure(1, "b\n"), failure(0, "a"), failure(1, "c")];
    record_failures(failures, &(10..12), &mut out).unwrap();
    let faults: Vec<_> = out.faults.iter().map(|(index, fault)| (*index, &*fault.error)).collect();
    assert_eq!(faults, [(10, "a"), (11, "b\\n")]);
    assert!(record_failures(vec![failure(2, "")], &(10..12), &mut out).is_err());
}
