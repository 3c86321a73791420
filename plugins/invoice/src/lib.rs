//! A builder that totals an invoice's lines, exactly.
//!
//! Each part is a JSON object with a `Quantity` and a `UnitPrice`, as numbers or as text. The product
//! is `{"invoice":"1001","lines":2,"total":"15.30"}`. A bad line fails the whole invoice, since one
//! that left the line out would be wrong.

mod exact;

use millrace_guest::{Builder, Context, Json, Message, NoConfig, Result, ResultExt, Value};
use rust_decimal::Decimal;
use serde::Serialize;

#[derive(Serialize)]
struct Product<'a> {
    invoice: &'a str,
    lines: u32,
    total: Decimal,
}

#[derive(Default)]
struct Invoice {
    lines: u32,
    total: Decimal,
}

impl Builder for Invoice {
    type Config = NoConfig;

    fn accept(&mut self, part: &Message, _: &Context) -> Result {
        // The numbers are read as they were written, because a float would round them.
        let [quantity, price] = part.fields(["Quantity", "UnitPrice"])?;
        let quantity = exact::parse(quantity).context("Quantity")?;
        let price = exact::parse(price).context("UnitPrice")?;
        self.total = exact::multiply(quantity, price)
            .and_then(|amount| exact::add(self.total, amount))
            .ok_or_else(|| {
                format!("adding {quantity} at {price} takes the total past 28 digits")
            })?;
        self.lines += 1;
        Ok(())
    }

    fn build(&self, context: &Context) -> Result<impl Value> {
        Ok(Json(Product {
            invoice: context.key,
            lines: self.lines,
            total: exact::as_money(self.total),
        }))
    }
}

millrace_guest::export_builder!(Invoice);

#[cfg(test)]
mod tests {
    use millrace_guest::serde_json::{self, Value};
    use millrace_guest::testing::Build;

    use super::*;

    /// Each line is its quantity and price, as JSON.
    fn total(lines: &[(&str, &str)]) -> Result<Value> {
        let mut build = Build::<Invoice>::new("1");
        for (quantity, price) in lines {
            build.accept(format!(r#"{{"Quantity": {quantity}, "UnitPrice": {price}}}"#))?;
        }
        Ok(serde_json::from_slice::<Value>(&build.product()?.value)?["total"].take())
    }

    #[test]
    fn totals_numbers_and_text_alike() {
        let mut build = Build::<Invoice>::new("10\"01");
        build.accept(r#"{"Quantity":6,"UnitPrice":2.55,"Description":"Mug"}"#).unwrap();
        build.accept(r#"{"Quantity":"-1","UnitPrice":" 0.3"}"#).unwrap();
        assert_eq!(build.product().unwrap(), r#"{"invoice":"10\"01","lines":2,"total":"15.00"}"#);
    }

    #[test]
    fn reads_only_the_top_level_fields_of_a_whole_object() {
        let mut build = Build::<Invoice>::new("1");
        build
            .accept(r#" {"Tax":{"Quantity":9}, "Quantit\u0079" : 2, "UnitPrice":"1.5"} "#)
            .unwrap();
        assert_eq!(build.product().unwrap(), r#"{"invoice":"1","lines":1,"total":"3.00"}"#);
        for bad in ["[1]", r#"{"Quantity":1,"UnitPrice":1"#, r#"{"Quantity":1,"UnitPrice":1}x"#] {
            let error = Build::<Invoice>::new("1").accept(bad).unwrap_err();
            assert!(error.to_string().contains("not a JSON object"), "{error}");
        }
    }

    #[test]
    fn never_rounds() {
        assert_eq!(total(&[("1", "0.1"), ("1", "0.2")]).unwrap(), "0.30");
        assert_eq!(total(&[("3", "0.001"), ("1e2", "1.5E-1")]).unwrap(), "15.003");
        assert_eq!(total(&[("9007199254740993", "1.01")]).unwrap(), "9097271247288402.93");
    }

    #[test]
    fn zero_has_one_form() {
        for lines in [
            &[("-1", "0.0")][..],
            &[("0", "2.555")],
            &[("-1", "1.5"), ("1", "1.500")],
            &[("0e-5", "1")],
        ] {
            assert_eq!(total(lines).unwrap(), "0.00");
        }
    }

    #[test]
    fn a_bad_line_fails_the_invoice() {
        let mut build = Build::<Invoice>::new("1");
        build.accept(r#"{"Quantity":1,"UnitPrice":1}"#).unwrap();
        assert!(
            build
                .accept(r#"{"Quantity":1}"#)
                .unwrap_err()
                .to_string()
                .contains("missing field `UnitPrice`")
        );
        assert!(build.product().is_err());
    }

    #[test]
    fn names_the_field_that_is_not_a_number() {
        for bad in
            [r#""2,55""#, r#""""#, r#""£2""#, r#""NaN""#, "null", "true", "[1]", "1e99", "1e-99"]
        {
            let error = total(&[("1", bad)]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("UnitPrice: {bad} is not")), "{error}");
        }
    }

    #[test]
    fn fails_where_it_would_lose_digits() {
        let too_large = [("1e20", "1e20")];
        let too_small = [("1e-20", "1e-20")];
        let too_far_apart = [("1", "1e25"), ("1", "1e-10")];
        for lines in [&too_large[..], &too_small, &too_far_apart] {
            assert!(total(lines).unwrap_err().to_string().contains("past 28 digits"));
        }
    }
}
