use super::*;

/// The outputs are what jq 1.8 prints.
#[test]
fn expressions_give_the_answers_of_jq() {
    check(include_str!("cases.txt"));
}

#[test]
fn decimals_are_exact_or_fail() {
    check(include_str!("decimal_cases.txt"));
}

/// Each case is a line `EXPRESSION => OUTPUTS`, or `EXPRESSION => error`.
fn check(cases: &str) {
    for case in cases.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (code, expected) = case.rsplit_once(" => ").unwrap();
        let expression = Expression::compile(code).unwrap();
        let outputs = expression.run(Value::Null, Message::default()).map(|it| Ok(it?.to_string()));
        let found = outputs.collect::<Outcome<Vec<_>>>().map(|outputs| outputs.join(" "));
        assert_eq!(found.as_deref().unwrap_or("error"), expected, "{code}");
    }
}

#[test]
fn a_large_object_keeps_its_fields_through_changes() {
    let large = r#"reduce range(200) as $n ({}; .["k\($n)"] = $n)"#;
    check(&format!(
        r#"{large} | .k7 = 0 | length, .k7, .k199, .k200, keys_unsorted[7] => 200 0 199 null "k7"
        {large} | del(.k3) | .k3 = -3 | .k2, .k3, .k4, .k199, keys_unsorted[-1] => 2 -3 4 199 "k3"
        {large} | del(.k3, .k5) | length, .k4, .k5, .k199 => 198 4 null 199
        {large} | . == (tojson | .[:-1] + ",\"k9\":9}}" | fromjson) => true"#
    ));
}

#[test]
fn text_that_shares_a_buffer_is_not_changed_by_appending() {
    check(
        r#""ab" + "cd" | .[:2] + "x", .[1:3] + "y", . => "abx" "bcy" "abcd"
        "ab" + "cd" | .[1:3] + "y" | . + "z" => "bcyz"
        "aéb,c" | .[1:] | .[:2], . / "", . / "b", ltrimstr("é") => "éb" ["é","b",",","c"] ["é",",c"] "b,c""#,
    );
}

#[test]
fn values_are_read_and_written_as_jaq_does() {
    let sound: &[u8] = br#" {"a" : [0,-0,-1.50e+3,1E400,12345678901234567890123,true,false,null,{},[ ]],
        "b":"\"\\\/\b\f\n\r\t\u0001\u007f\u00e9\ud83d\ude00", "\u0061b":{"a":"plain text, of some length"}, "b":""} "#;
    let deep = "[".repeat(130) + &"]".repeat(130);
    let odd = [&b"NaN"[..], b"[+1.5]", b"01.5", b"1 # c", b"\"\xFF\x7F\"", deep.as_bytes()];
    let mut random = fastrand::Rng::with_seed(1);
    let damaged = (0..5000).map(|_| {
        let mut json = sound.to_vec();
        json[random.usize(..sound.len())] =
            random.choice(*b"\"\\,:[]{}01.e-+ du\n\x7F\xC3").unwrap();
        json
    });
    let mut text = String::new();
    for json in odd.into_iter().chain([sound]).map(<[u8]>::to_vec).chain(damaged) {
        let expected = jaq_json::read::parse_single(&json).map(|value| {
            let text = value.to_string();
            (serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok(), text)
        });
        let expected = expected.map_err(|error| error.to_string());
        let found = json::read(&json).map(|it| (json::write(&it, &mut text), text.clone()));
        assert_eq!(found, expected, "{}", json.escape_ascii());
    }
}
