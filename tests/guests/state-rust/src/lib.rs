//! A stage that does to its state what each message says, as tests/languages/state.rs expects.

use std::time::Duration;

use millrace_guest::{Error, Message, Output, Result, state};

fn obey(message: &Message, out: &mut Output) -> Result {
    for command in message.text()?.split(';') {
        match Vec::from_iter(command.split(' '))[..] {
            ["add", name] => {
                let count = state::get::<u64>(name)?.unwrap_or(0) + 1;
                state::set(name, &count)?;
                out.emit(count.to_string())?;
            }
            ["get", name] => _ = out.emit(state::get_bytes(name)?.unwrap_or(b"none".into()))?,
            ["set", name, text] => state::set_bytes(name, text.as_bytes(), None)?,
            ["keep", name, ms] => state::set_for(name, &true, Duration::from_millis(ms.parse()?))?,
            ["fill", name, size] => state::set_bytes(name, &vec![b'x'; size.parse()?], None)?,
            ["delete", name] => state::delete(name)?,
            ["retry"] => return Err(Error::retry("told to retry")),
            ["bug"] => panic!("told to trap"),
            _ => return Err(Error::failed("told to fail")),
        }
    }
    Ok(())
}

millrace_guest::export_stage!(fn obey);
