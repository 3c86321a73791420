//! A stage that keeps a running total for each key. It needs `state = "key"`.

use millrace_guest::{Message, Output, Result, json, state};
use rust_decimal::Decimal;

fn decimal(text: &str) -> Result<Decimal> {
    Ok(Decimal::from_str_exact(text)
        .map_err(|_| format!("{text:.40} is not a number like 19.90"))?)
}

fn add(payment: &Message, out: &mut Output) -> Result {
    let [amount] = payment.fields(["amount"])?;
    let before = state::get::<String>("total")?.unwrap_or("0".into());
    let total = decimal(&before)?.checked_add(decimal(amount.trim_matches('"'))?);
    let total = total.ok_or("the total is too large")?.to_string();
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
