//! A result and scrap consumer that logs a line for each. Values stay out of the log.

use millrace_guest::{Message, Result, Scrap, info, warn};

fn result(product: &Message) -> Result {
    info!("result {}: {} bytes", product.key(), product.bytes().len());
    Ok(())
}

fn scrap(scrap: &Scrap) -> Result {
    let Scrap { key, node, reason, error, .. } = scrap;
    match scrap.attempts {
        0 => warn!("scrap {key} at {node}: {reason}: {error}"),
        attempt => warn!("attempt {attempt} of {node} failed: {error}"),
    }
    Ok(())
}

millrace_guest::export_result_consumer!(fn result);
millrace_guest::export_scrap_consumer!(fn scrap);

#[cfg(test)]
mod tests {
    use millrace_guest::testing::{Sample, consume, logs};
    use millrace_guest::{json, serde_json};

    use super::*;

    #[test]
    fn logs_a_result_without_its_value() {
        let lines = logs(|| consume(&mut result, Sample::new("secret").key("1001")).unwrap());
        assert_eq!(lines, ["result 1001: 6 bytes"]);
    }

    #[test]
    fn logs_scrap_and_failed_attempts() {
        let log = |json| logs(|| scrap(&serde_json::from_value(json).unwrap()).unwrap());
        let expired =
            json!({ "node": "orders", "key": "7", "reason": "expired", "error": "no payment" });
        assert_eq!(log(expired), ["scrap 7 at orders: expired: no payment"]);
        let attempt = json!({ "node": "erp-up", "reason": "attempt-failed", "attempts": 2, "error": "refused" });
        assert_eq!(log(attempt), ["attempt 2 of erp-up failed: refused"]);
    }
}
