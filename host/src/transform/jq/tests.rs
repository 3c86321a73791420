use std::time::Duration;

use super::*;
use crate::message::Id;

pub(super) fn spec(jq: &str) -> JqSpec {
    JqSpec { jq: Some(jq.into()), ..JqSpec::default() }
}

/// Each output as `PARENT NAME VALUE`, and then each fault as `INDEX ERROR`.
pub(super) fn run(stage: &mut Jq, values: &[&str]) -> Result<Vec<String>, Crash> {
    let message = |value| Message { key: "k", value, ..Message::default() };
    let mut out = Handled::new(Id::default());
    stage.handle(&values.iter().map(|value| message(value.as_bytes())).collect(), &mut out)?;
    let outputs = out.outputs.iter().flat_map(|output| {
        output.batch.iter().zip(&output.parents).map(|(message, parent)| {
            assert_eq!(message.key, "k");
            format!("{parent} {} {}", output.name, str::from_utf8(message.value).unwrap())
        })
    });
    Ok(outputs.chain(out.faults.iter().map(|(index, fault)| format!("{index} {fault}"))).collect())
}

fn results(spec: &JqSpec, values: &[&str]) -> Vec<String> {
    run(&mut Jq::start(spec).unwrap(), values).unwrap()
}

#[test]
fn a_message_yields_any_number_of_outputs() {
    let spec = spec(r#".[] | select(test("^x") | not) | {name: ascii_upcase}"#);
    let expected =
        [r#"0 default {"name":"A"}"#, r#"0 default {"name":"B"}"#, r#"2 default {"name":"C"}"#];
    assert_eq!(results(&spec, &[r#"["a","b"]"#, r#"["x"]"#, r#"["c"]"#]), expected);
}

#[test]
fn numbers_and_the_order_of_fields_come_through_exactly() {
    let value =
        r#"{"z":123456789012345678901234567890,"a":1.10,"m":0.1234567890123456789012,"e":1E+400}"#;
    assert_eq!(results(&spec("."), &[value]), [format!("0 default {value}")]);
    assert_eq!(results(&spec(".z + 1"), &[value]), ["0 default 123456789012345678901234567891"]);
    assert_eq!(results(&spec("tonumber"), &[r#""19.90""#]), ["0 default 19.90"]);
}

#[test]
fn now_is_the_messages_time() {
    let message = Message { time: 86_400_250, value: b"1", ..Message::default() };
    let mut out = Handled::new(Id::default());
    let mut stage = Jq::start(&spec("[now, (now | todate)]")).unwrap();
    stage.handle(&Batch::from_iter([message]), &mut out).unwrap();
    assert_eq!(out.outputs[0].batch.get(0).value, br#"[86400.25,"1970-01-02T00:00:00Z"]"#);
}

#[test]
fn route_names_the_output_of_each_result() {
    let route = Some(r#"if . < 0 then "cancelled" else "default" end"#.to_owned());
    let both = JqSpec { route: route.clone(), ..spec(".[]") };
    assert_eq!(results(&both, &["[1,-2]"]), ["0 default 1", "0 cancelled -2"]);
    let alone = JqSpec { route, ..JqSpec::default() };
    assert_eq!(results(&alone, &["[ 1 ]"]), ["0 default [ 1 ]"]);
}

/// The outputs of one message, which has a key, a label and properties.
fn outputs(spec: &JqSpec, value: &str) -> Result<Batch, String> {
    let properties = PropertiesBuf::from_iter([("millrace.own", "x"), ("a", "1"), ("b", "2")]);
    let message = Message {
        id: Id::from(255),
        time: 86_400_250,
        key: "k",
        label: "l",
        value: value.as_bytes(),
        properties: properties.view(),
        ..Message::default()
    };
    let mut out = Handled::new(Id::default());
    Jq::start(spec).unwrap().handle(&Batch::from_iter([message]), &mut out).unwrap();
    match out.faults.pop() {
        Some((_, fault)) => Err(fault.error),
        None => Ok(out.outputs.pop().map(|output| output.batch).unwrap_or_default()),
    }
}

#[test]
fn variables_tell_of_the_message() {
    let found = outputs(&spec("[$time, $properties.b, {$id}, $label, $key]"), "1").unwrap();
    let expected = format!(r#"["1970-01-02T00:00:00.25Z","2",{{"id":"{:032x}"}},"l","k"]"#, 255);
    assert_eq!(found.get(0).value, expected.as_bytes());
    let routed = JqSpec { route: Some("$time[:4]".into()), ..JqSpec::default() };
    assert_eq!(results(&routed, &["1"]), ["0 1970 1"]);
}

#[test]
fn each_output_gets_its_own_key_label_and_properties() {
    let set = [("a", "null"), ("b", "$properties.a + $key"), ("c", ".n")];
    let spec = JqSpec {
        set_key: Some(".n".into()),
        set_label: Some("$label + $key".into()),
        set_properties: set.map(|(name, code)| (name.into(), code.into())).into(),
        ..spec(".[] | values | {n: .}")
    };
    let found = outputs(&spec, r#"["é", null, 7.0]"#).unwrap();
    let found = found.iter().map(|it| (it.key, it.label, Vec::from_iter(it.properties.iter())));
    let properties = |c| vec![("b", "1k"), ("c", c), ("millrace.own", "x")];
    let expected = [("é", "lk", properties("é")), ("7", "lk", properties("7.0"))];
    assert_eq!(Vec::from_iter(found), expected);
}

#[test]
fn setting_a_key_alone_leaves_the_value_as_it_is() {
    let spec = JqSpec { set_key: Some(".[0]".into()), ..JqSpec::default() };
    let found = outputs(&spec, "[ 1 ]").unwrap();
    let found = found.get(0);
    assert_eq!((found.key, found.label, found.value), ("1", "l", &b"[ 1 ]"[..]));
    assert_eq!(found.properties.iter().count(), 3);
}

#[test]
fn a_key_that_is_no_one_text_fails_its_message() {
    let spec = JqSpec { set_key: Some(".[]".into()), ..JqSpec::default() };
    let long = format!(r#"["{}"]"#, "x".repeat(65_537));
    for (value, found) in [
        ("[]", "nothing"),
        ("[null]", "null"),
        ("[{}]", "{}"),
        ("[1,2]", "several"),
        (&long, "\"x"),
    ] {
        let error = outputs(&spec, value).unwrap_err();
        assert!(error.starts_with("`set_key` must yield one string or number"), "{error}");
        assert!(error.contains(&format!("and yields {found}")), "{error}");
    }
}

#[test]
fn a_split_gives_the_other_expressions_each_element_in_order() {
    let alone = JqSpec { split: Some(".lines".into()), ..JqSpec::default() };
    let orders = [r#"{"lines":[1.10,[2],null]}"#, r#"{"lines":[]}"#, r#"{"lines":[3]}"#];
    let expected = ["0 default 1.10", "0 default [2]", "0 default null", "2 default 3"];
    assert_eq!(results(&alone, &orders), expected);

    let route = Some(r#"if . > 2 then "big" else "default" end"#.into());
    let all = JqSpec { jq: Some("select(. > 0) | 6 / .".into()), route, ..alone };
    let found = results(&all, &[r#"{"lines":[6,0,1,3]}"#, r#"{"lines":[6,"x"]}"#]);
    assert_eq!(found[..3], ["0 default 1", "0 default 2", "0 big 6"]);
    assert!(found[3].starts_with("1 element 2 of 2: `jq` failed"), "{found:?}");
}

#[test]
fn a_split_that_yields_no_one_list_fails_its_message() {
    let spec = JqSpec { split: Some(".[]".into()), ..JqSpec::default() };
    let found = results(&spec, &["[]", "[null]", "[{}]", "[[1],[2]]"]);
    assert!(found.iter().all(|error| error.contains("`split` must yield one list")), "{found:?}");
    let found = found.iter().map(|error| error.split_once("and yields ").unwrap().1);
    assert_eq!(Vec::from_iter(found), ["nothing", "null", "{}", "several values"]);
}

#[test]
fn a_route_that_names_no_one_output_fails_its_message() {
    let spec = JqSpec { route: Some(".[]".into()), ..JqSpec::default() };
    let found = results(&spec, &["[]", "[null]", r#"[""]"#, r#"["a","b"]"#]);
    let found: Vec<_> =
        found.iter().map(|error| error.split_once("and yields ").unwrap().1).collect();
    assert_eq!(found, ["nothing", "null", r#""""#, "several values"]);
}

#[test]
fn a_failure_costs_its_own_message_and_all_of_that_ones_outputs() {
    let found = results(&spec(".[] | 6 / ."), &[r#"[1,"a"]"#, "[3]", "[1", "[0]", "[1e-320]"]);
    let starts = [
        "1 default 2",
        "0 `jq` failed",
        "2 the value is not JSON",
        "3 `jq` failed: \"cannot divide 6 by zero",
        "4 `jq` yields what JSON",
    ];
    assert_eq!(found.len(), starts.len());
    assert!(found.iter().zip(starts).all(|(found, start)| found.starts_with(start)), "{found:?}");
    assert!(results(&spec(r#"error("x" * 99999)"#), &["1"])[0].len() < 600);
}

#[test]
fn a_mistake_is_reported_with_its_place() {
    for (code, expected) in [
        (".a |\n  \"é\" | lenght", "`jq`, line 2, column 9: there is no filter `lenght/0`"),
        ("$total", "`jq`, line 1, column 1: there is no variable `$total`"),
        ("select(.a", "`jq`, line 1, column 10: expected closing parenthesis"),
        (
            r#".a | sub("(a"; "")"#,
            r#"`jq`, line 1, column 6: the regex "(a" is invalid: unclosed group"#,
        ),
        (
            r#"test("a"; "q")"#,
            "`jq`, line 1, column 1: there is no regex flag `q`; use g, i, m, n, p, s or x",
        ),
        (".a |", "`jq`, line 1, column 5: expected term"),
    ] {
        assert_eq!(Jq::start(&spec(code)).err().unwrap().to_string(), expected);
    }
    let error = Jq::start(&JqSpec { route: Some("if".into()), ..spec(".") }).err().unwrap();
    assert!(error.to_string().starts_with("`route`, line 1"), "{error}");
}

#[test]
fn nothing_outside_the_message_can_be_named() {
    let imports = [r#"import "a" as a; ."#, r#"import "a" as $a; $a"#, r#"include "a"; ."#];
    let names =
        ["env", "$ENV", "input", "inputs", "halt", "halt(1)", "halt_error", "debug", "stderr"];
    for code in names.into_iter().chain(imports) {
        let error = Jq::start(&spec(code)).err().unwrap().to_string();
        assert!(error.contains("not available") || error.contains("cannot import"), "{error}");
    }
}

/// The crash that `code` causes, after which the stage must still work.
fn crash_of(code: &str, value: &str, limits: Limits) -> String {
    let spec = JqSpec { limits, ..spec(&format!("if . == 0 then . else {code} end")) };
    let mut stage = Jq::start(&spec).unwrap();
    let crash = run(&mut stage, &["0", value]).unwrap_err();
    assert_eq!(run(&mut stage, &["0"]).unwrap(), ["0 default 0"]);
    crash.error
}

const PATIENT: Limits = Limits { memory: 32 << 20, time: Duration::from_secs(300) };

#[test]
fn an_endless_expression_ends_at_the_time_limit() {
    let limits = Limits { time: Duration::from_secs(1), ..Limits::default() };
    let error = crash_of("until(false; .)", "1", limits);
    assert_eq!(error, "the expression took longer than its `limits.time` of 1s");
}

#[test]
#[cfg(target_os = "linux")]
fn a_greedy_expression_ends_at_the_memory_limit() {
    for code in [r#""x" * 999999999"#, r#"[repeat("x" * 99999)]"#, "[1] | until(false; . + .)"] {
        let error = crash_of(code, "1", PATIENT);
        assert_eq!(error, "the expression needed more than its `limits.memory` of 32.0 MiB");
    }
}

#[test]
fn depth_overflows_only_the_expressions_stack() {
    let limits = Limits { memory: 256 << 20, ..PATIENT };
    let deep = |open: &str, close: &str| open.repeat(500_000) + "1" + &close.repeat(500_000);
    assert!(crash_of("def f: 1 + f; f", "1", limits).contains("overflowed its stack"));
    assert!(crash_of(".", &deep("[", "]"), limits).contains("overflowed its stack"));
    let error = Jq::start(&spec(&deep("(", ")"))).err().unwrap().to_string();
    assert!(error.starts_with("while compiling, the expression overflowed"), "{error}");
}

#[test]
fn what_outputs_inherit_counts_towards_their_limit() {
    let key = "k".repeat(1 << 20);
    let batch = Batch::from_iter([Message { key: &key, value: b"1", ..Message::default() }]);
    let mut stage = Jq::start(&spec("repeat(.)")).unwrap();
    let crash = stage.handle(&batch, &mut Handled::new(Id::default())).unwrap_err();
    assert_eq!(crash.error, "the expression yields more than 256 MiB");

    let mut stage =
        Jq::start(&JqSpec { route: Some("tostring".into()), ..spec("range(.)") }).unwrap();
    assert_eq!(run(&mut stage, &["64"]).unwrap().len(), 64);
    assert!(run(&mut stage, &["65"]).unwrap_err().error.contains("more than 64 outputs"));
}

#[test]
fn a_split_of_a_plain_field_gives_what_the_interpreter_does() {
    let values = [
        r#"{"a":{"b":[]},"a":{"b":[1.10,"],",[[]],{"x":null}]}}"#,
        r#" {"a" : {"b" : [ true , 2 ] } } "#,
        r#"{"a":{"b":[]}}"#,
        r#"{"a.b":[1]}"#,
        r#"{"a":{"b":"[1]"}}"#,
        r#"{"a":{"b":[1]}"#,
        "[3]",
    ];
    for (plain, interpreted) in [(".a.b", "(.a.b)"), (".", "(.)")] {
        let split = |code: &str| JqSpec { split: Some(code.into()), ..JqSpec::default() };
        assert!(PlainSplit::of(&split(plain)).is_some());
        assert!(PlainSplit::of(&split(interpreted)).is_none());
        for batch in values.chunks(1).chain([&values[..3], &values[..]]) {
            assert_eq!(results(&split(plain), batch), results(&split(interpreted), batch));
        }
    }
}
