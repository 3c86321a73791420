//! A stage that keeps a running total for each key. It needs `state = "key"`.

use millrace_guest::{Message, Output, Result, ResultExt, json, state};
use rust_decimal::Decimal;

fn add(payment: &Message, out: &mut Output) -> Result {
    let [amount] = payment.fields(["amount"])?;
    let amount = Decimal::from_str_exact(amount.trim_matches('"'))
        .context("`amount` is not a number like 19.90")?;
    let before = state::get::<String>("total")?.map_or(Ok(Decimal::ZERO), |total| total.parse())?;
    let total = before.checked_add(amount).ok_or("the total is too large")?.to_string();
    state::set("total", &total)?;
    out.emit(json!({ "customer": payment.key(), "total": total }))?;
    Ok(())
}

millrace_guest::export_stage!(fn add);

#[cfg(test)]
mod tests {
    use millrace_guest::testing::{Sample, process};

    use super::add;

    #[test]
    fn each_customer_has_an_exact_total() {
        let pay = |key, json: &str| process(&mut add, Sample::new(json).key(key));
        pay("C1", r#"{"amount":0.10}"#).unwrap();
        pay("C2", r#"{"amount":5}"#).unwrap();
        pay("C1", r#"{"amount":"some"}"#).unwrap_err();
        let emitted = pay("C1", r#"{"amount":"0.20"}"#).unwrap();
        assert_eq!(emitted, [r#"{"customer":"C1","total":"0.30"}"#]);
    }
}
