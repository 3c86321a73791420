//! A stage that passes every message on as it came: the cost of a plugin that does nothing.

use millrace_guest::{Message, Output, Result};

fn echo(message: &Message, out: &mut Output) -> Result {
    out.emit(message.bytes())?;
    Ok(())
}

millrace_guest::export_stage!(fn echo);
