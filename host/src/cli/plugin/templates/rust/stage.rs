use millrace_guest::{Message, Output, Result};

fn shout(message: &Message, out: &mut Output) -> Result {
    out.emit(message.text()?.to_uppercase())?;
    Ok(())
}

millrace_guest::export_stage!(fn shout);

#[test]
fn upper_cases() {
    assert_eq!(millrace_guest::testing::process(&mut shout, "tea").unwrap(), ["TEA"]);
}
