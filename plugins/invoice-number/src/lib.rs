//! A stage that numbers invoices, with no gap and no number twice. It needs `state = "stage"`.

use std::collections::BTreeMap;

use millrace_guest::serde_json::value::{RawValue, to_raw_value};
use millrace_guest::{Json, Message, Output, Result, Stage, state};

#[derive(serde::Deserialize)]
struct Numbering {
    prefix: String,
    first: u64,
}

impl Stage for Numbering {
    fn process(&mut self, message: &Message, out: &mut Output) -> Result {
        let number = state::get::<u64>("last")?.map_or(self.first, |last| last + 1);
        // If the message fails after this, the host takes the change back, and no number is lost.
        state::set("last", &number)?;
        // Raw values keep amounts exactly as they are written.
        let mut invoice: BTreeMap<String, Box<RawValue>> = message.json()?;
        if !invoice.contains_key("customer") {
            return Err("the invoice has no `customer`".into());
        }
        invoice.insert("number".into(), to_raw_value(&format!("{}{number}", self.prefix))?);
        out.emit(Json(invoice))?;
        Ok(())
    }
}

millrace_guest::export_stage!(Numbering);

#[cfg(test)]
mod tests {
    use millrace_guest::testing::process;

    use super::Numbering;

    #[test]
    fn an_invoice_that_fails_leaves_no_gap() {
        let mut numbering = Numbering { prefix: "A".into(), first: 7 };
        let mut number = |json: &str| process(&mut numbering, json);
        assert_eq!(number(r#"{"customer":1}"#).unwrap(), [r#"{"customer":1,"number":"A7"}"#]);
        number("{}").unwrap_err();
        assert_eq!(number(r#"{"customer":2}"#).unwrap(), [r#"{"customer":2,"number":"A8"}"#]);
    }
}
