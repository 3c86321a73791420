//! A small typed JSON transform, which does the work of this jq program:
//!
//! ```text
//! select(.Quantity != 0 and .Quantity != "0") | {invoice: .InvoiceNo, quantity: .Quantity, price: .UnitPrice}
//! ```
//!
//! Its output equals that of `jq -c` on lines that have all three fields, as text or as numbers in
//! their shortest form. A line that lacks one fails.

use millrace_guest::serde_json::value::RawValue;
use millrace_guest::{Json, Message, Output, Result};

#[derive(serde::Deserialize, serde::Serialize)]
struct Line<'a> {
    #[serde(borrow, rename(deserialize = "InvoiceNo"))]
    invoice: &'a RawValue,
    #[serde(borrow, rename(deserialize = "Quantity"))]
    quantity: &'a RawValue,
    #[serde(borrow, rename(deserialize = "UnitPrice"))]
    price: &'a RawValue,
}

fn pick(message: &Message, out: &mut Output) -> Result {
    let line: Line = message.json()?;
    if !matches!(line.quantity.get(), "0" | r#""0""#) {
        out.emit(Json(line))?;
    }
    Ok(())
}

millrace_guest::export_stage!(fn pick);
