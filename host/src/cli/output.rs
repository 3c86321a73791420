//! Standard output, which carries only what a command was asked for.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use serde::Serialize;

use super::{Exit, Failure, Outcome};

pub fn failure(error: &io::Error) -> Failure {
    match error.kind() {
        ErrorKind::BrokenPipe => Failure::PIPE_CLOSED,
        _ => Failure::new(Exit::Failed, format!("cannot write to standard output: {error}")),
    }
}

pub fn bytes(bytes: &[u8]) -> Outcome<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| failure(&error))
}

pub fn line(text: impl Display) -> Outcome<()> {
    bytes(format!("{text}\n").as_bytes())
}

pub fn json(value: &impl Serialize) -> Outcome<()> {
    line(serde_json::to_string(value).expect("it is plain data"))
}
