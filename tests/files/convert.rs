//! The stages `decode` and `encode`.

use super::{assert_mentions, assert_refused};
use crate::support::{Folder, Ran};

/// Sends `input` through a stage as one message, and returns the values that come out.
pub fn convert(stage: &str, input: impl AsRef<[u8]>) -> (Vec<String>, Ran) {
    let folder = Folder::with_config(&format!(
        "sources.in = {{ file = 'in.bin', format = 'whole', to = 'stage' }}
         stages.stage = {{ {stage}, to = 'each' }}
         sinks.each.file = 'out/{{id}}'"
    ));
    folder.write("in.bin", input);
    let ran = folder.run(&["run", "--once"]);
    let read = |name| std::fs::read_to_string(folder.path(&format!("out/{name}"))).unwrap();
    let mut values = Vec::from_iter(folder.names("out").into_iter().map(read));
    values.sort();
    (values, ran)
}

#[test]
fn each_format_is_decoded_with_its_options() {
    let cases: [(_, &[u8], &[&str]); _] = [
        (
            "decode = 'csv'",
            b"\xef\xbb\xbfid;n\r\n1;\"a;b\"\r\n2;c",
            &[r#"{"id":"1","n":"a;b"}"#, r#"{"id":"2","n":"c"}"#],
        ),
        (
            "decode = 'csv', columns = ['a', 'b'], quote = false",
            b"1,\"x",
            &[r#"{"a":"1","b":"\"x"}"#],
        ),
        (
            "decode = 'csv', header = 2, decimal_comma = true",
            b"x;y\na;b\n1;2,5\n",
            &[r#"{"a":"1","b":"2.5"}"#],
        ),
        ("decode = 'csv'", b"id,name\n", &[]),
        ("decode = 'json', encoding = 'latin1'", b"[ \"\xe9\",\n 1.50 ]", &[r#"["é",1.50]"#]),
        ("decode = 'jsonl'", b"{\"a\":1}\n\n2", &["2", r#"{"a":1}"#]),
        ("decode = 'lines'", b"a b\r\nc", &["a b", "c"]),
        ("decode = 'form'", b"a=1+%26&b=x&b=y\n", &[r#"{"a":"1 &","b":["x","y"]}"#]),
    ];
    for (stage, input, expected) in cases {
        let (values, ran) = convert(stage, input);
        ran.ok();
        assert_eq!(values, expected, "{stage}");
    }
}

#[test]
fn the_text_of_a_field_is_decoded() {
    for (format, body) in
        [("csv", "a\nx\n"), ("json", r#"{"a":"x"}"#), ("jsonl", r#"{"a":"x"}"#), ("form", "a=x")]
    {
        let folder = Folder::with_config(&format!(
            "sources.in = {{ file = 'in.jsonl', to = 'body' }}
             stages.body = {{ jq = '.body', to = 'decode' }}
             stages.decode = {{ decode = '{format}', to = 'out' }}
             sinks.out.file = 'out.txt'"
        ));
        folder.write("in.jsonl", serde_json::json!({ "body": body }).to_string() + "\n");
        folder.run(&["run", "--once"]).ok();
        let written = std::fs::read_to_string(folder.path("out.txt")).unwrap();
        assert_eq!(written, "{\"a\":\"x\"}\n", "{format}");
    }
}

#[test]
fn each_format_is_encoded_with_its_options() {
    let rows = r#"[{"a":"=1","b":-2}, {"c":{"d": 1},"b":"-2.50"}]"#;
    for (stage, input, expected) in [
        ("encode = 'csv'", rows, "a,b,c\n'=1,-2,\n,-2.50,\"{\"\"d\"\":1}\"\n"),
        (
            "encode = 'csv', columns = ['b', 'a'], delimiter = ';', guard_formulas = false",
            rows,
            "b;a\n-2;=1\n-2.50;\n",
        ),
        ("encode = 'csv', columns = ['a']", "[]", "a\n"),
        ("encode = 'csv'", r#"{"a":1}"#, "a\n1\n"),
        ("encode = 'json'", "[ 1.50,\n {} ]", "[1.50,{}]"),
        ("encode = 'jsonl'", r#"["a", {"b": 1}]"#, "\"a\"\n{\"b\":1}\n"),
        ("encode = 'lines'", r#"["a \"b\"", 1.0]"#, "a \"b\"\n1.0\n"),
        ("encode = 'form'", r#"{"a&":"é =","b":[1,true],"c":null}"#, "a%26=%C3%A9+%3D&b=1&b=true"),
    ] {
        let (values, ran) = convert(stage, input);
        ran.ok();
        assert_eq!(values, [expected], "{stage}");
    }
}

#[test]
fn a_bad_record_fails_its_whole_message_with_its_place() {
    for (stage, input, error) in [
        ("decode = 'csv'", "id,n\n1,2\n3,4,5\n6,7\n", "in.bin:3: the row has 3 cells"),
        ("decode = 'csv'", "id;n\n1;2\n3;4,5\n", "set `decimal_comma = true`"),
        ("decode = 'jsonl'", "1\n{\"a\"\n2\n", "in.bin:2: not JSON"),
        ("decode = 'json'", "{} x", "unexpected 'x' at byte 4"),
        ("encode = 'csv'", r#"[{"a":1},2]"#, "row 2 is not a JSON object"),
        ("encode = 'lines'", r#"["a","b\nc"]"#, "line 2 has a line break"),
        ("encode = 'form'", r#"{"a":{"b":1}}"#, "the field `a` is nested"),
        ("encode = 'json'", "plain", "`encode` takes JSON"),
    ] {
        let (values, ran) = convert(stage, input);
        assert_mentions(&ran.exits(3).stderr, &[error]);
        assert_eq!(values, [""; 0], "{stage}");
    }
}

#[test]
fn decoded_rows_keep_their_order_and_the_messages_around_a_bad_one_pass() {
    let folder = Folder::with_config(
        "sources.in = { file = 'in/*', format = 'whole', to = 'rows' }
         stages.rows = { decode = 'csv', to = 'out' }
         sinks.out = { file = 'out/{$file.name}.jsonl', append = true }",
    );
    let rows = String::from_iter((0..40_000).map(|id| format!("{id},name\n")));
    folder.write("in/a", format!("id,name\n{rows}"));
    folder.write("in/b", "id,name\n1,x\n2\n");
    folder.write("in/c", "id,name\n1,x\n");
    folder.run(&["run", "--once"]).exits(3);
    let expected = (0..40_000).map(|id| format!(r#"{{"id":"{id}","name":"name"}}"#));
    assert!(folder.lines("out/a.jsonl").into_iter().eq(expected));
    assert_eq!(folder.names("out"), ["a.jsonl", "c.jsonl"]);
}

#[test]
fn an_option_of_another_format_or_direction_is_refused() {
    for (stage, error) in [
        ("decode = 'json', delimiter = ';'", "`decode` has no use for `delimiter`"),
        ("encode = 'csv', header = 2", "`encode` has no use for `header`"),
        ("decode = 'csv', encode = 'json'", "has both"),
        ("decode = 'cvs'", "csv"),
    ] {
        assert_refused(&format!("stages.a = {{ {stage}, to = [] }}"), &[error]);
    }
}
