//! A ready predicate: a build is ready once its payments cover its order.
//!
//! It reads the collected product, in which a part labelled `order` has a `total`, and each part
//! labelled `payment` has an `amount`. They are numbers or text.

use millrace_guest::{BuildState, Result};
use rust_decimal::Decimal;
use serde::Deserialize;

#[derive(Deserialize)]
struct Collected {
    parts: Parts,
}

#[derive(Deserialize)]
struct Parts {
    order: Vec<Order>,
    #[serde(default)]
    payment: Vec<Payment>,
}

#[derive(Deserialize)]
struct Order {
    total: Decimal,
}

#[derive(Deserialize)]
struct Payment {
    amount: Decimal,
}

fn paid(build: &BuildState) -> Result<bool> {
    if build.count("order") == 0 {
        return Ok(false);
    }
    let Collected { parts } = build.json()?;
    let due: Decimal = parts.order.iter().map(|order| order.total).sum();
    let received: Decimal = parts.payment.iter().map(|payment| payment.amount).sum();
    Ok(received >= due)
}

millrace_guest::export_ready_predicate!(fn paid);

#[cfg(test)]
mod tests {
    use millrace_guest::{json, testing::collected};

    use super::paid;

    #[test]
    fn is_ready_once_the_payments_reach_the_total() {
        let parts = [
            ("payment", json!({ "amount": 0.7 })),
            ("order", json!({ "total": 0.8 })),
            ("payment", json!({ "amount": "0.10" })),
        ];
        let after = |count| paid(&collected("1", parts[..count].to_vec())).unwrap();
        assert_eq!([1, 2, 3].map(after), [false, false, true]);
    }

    #[test]
    fn a_free_order_needs_no_payment() {
        assert_eq!(paid(&collected("1", [("order", json!({ "total": 0 }))])), Ok(true));
    }

    #[test]
    fn an_order_without_a_total_fails() {
        let error = paid(&collected("1", [("order", json!({}))])).unwrap_err();
        assert!(error.to_string().contains("missing field `total`"));
    }
}
