use super::*;

/// Each case is a line `EXPRESSION => OUTPUTS`, with what jq 1.8 prints, or `error`.
#[test]
fn expressions_give_the_answers_of_jq() {
    let cases = include_str!("cases.txt").lines();
    for case in cases.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (code, expected) = case.rsplit_once(" => ").unwrap();
        let expression = Expression::compile(code).unwrap();
        let outputs = expression.run(Value::NULL, Message::default()).map(|it| Ok(it?.to_string()));
        let found = outputs.collect::<Outcome<Vec<_>>>().map(|outputs| outputs.join(" "));
        assert_eq!(found.as_deref().unwrap_or("error"), expected, "{code}");
    }
}
