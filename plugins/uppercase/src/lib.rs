//! A stage that upper-cases text.

use millrace_guest::{Message, Output, Result};

fn uppercase(message: &Message, out: &mut Output) -> Result {
    out.emit(message.text()?.to_uppercase())?;
    Ok(())
}

millrace_guest::export_stage!(fn uppercase);

#[cfg(test)]
mod tests {
    use millrace_guest::testing::process;

    use super::uppercase;

    #[test]
    fn upper_cases_any_script() {
        assert_eq!(process(&mut uppercase, "Straße, café").unwrap(), ["STRASSE, CAFÉ"]);
    }

    #[test]
    fn fails_what_is_not_text() {
        assert!(process(&mut uppercase, b"\xff").unwrap_err().to_string().contains("not UTF-8"));
    }
}
