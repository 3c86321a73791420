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

fn random_term(random: &mut fastrand::Rng, depth: usize) -> String {
    let leaves = r#". .n .s .o .o.n .l .l[0] .l[-1] .none .none.x .s.x .s.x? .l[] 0 1 1.50 "s" "\(.n)" null
        true false empty error length tostring not $key [.n] {n} {$key} -1"#;
    let shapes = "(A | B);(A // B);(A and B);(A or B);(A == B);(A < B);(A + B);(A / B);(A, B);select(A);\
        {a: A, b: B};{a: A, a: B};(A).n;(if A then B end);(if A then B elif B then 2 else A end);(.n = A)";
    if depth == 0 || random.u8(..4) == 0 {
        return format!("({})", random.choice(Vec::from_iter(leaves.split_whitespace())).unwrap());
    }
    let shape = random.choice(Vec::from_iter(shapes.split(';'))).unwrap();
    let [first, second] = [(); 2].map(|()| random_term(random, depth - 1));
    shape.replace('A', &first).replace('B', &second)
}

#[test]
fn direct_evaluation_agrees_with_the_interpreter() {
    let input = json::read(br#"{"n":2,"s":"text","o":{"n":0.10},"l":[false,3]}"#).unwrap();
    let message = Message { key: "k", ..Message::default() };
    let shown = |outputs: &mut dyn Iterator<Item = Outcome>| {
        outputs
            .map(|it| Ok(it?.to_string()))
            .collect::<Outcome<Vec<_>>>()
            .map_err(|it| it.to_string())
    };
    let (mut random, mut decided) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let code = random_term(&mut random, 3);
        let expression = Expression::compile(&code).unwrap();
        let expected = shown(&mut expression.interpreter.run(input.clone(), message));
        assert_eq!(shown(&mut expression.run(input.clone(), message)), expected, "{code}");
        decided +=
            usize::from(expression.direct.is_some_and(|it| it.run(&input, &message).is_ok()));
    }
    assert!(decided > 300, "{decided}");
}
