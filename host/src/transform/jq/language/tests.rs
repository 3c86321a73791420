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
        let outputs = expression.run(Value::NULL, Message::default()).map(|it| Ok(it?.to_string()));
        let found = outputs.collect::<Outcome<Vec<_>>>().map(|outputs| outputs.join(" "));
        assert_eq!(found.as_deref().unwrap_or("error"), expected, "{code}");
    }
}
