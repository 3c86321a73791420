//! Writes a value as one line.

use super::find_break;
use crate::engine::roles::Fault;
use crate::message::{Batch, field, json};

/// Appends `value` and a line break, or nothing if it cannot be one line.
#[inline]
pub fn write_line(value: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
    match find_break(value) {
        None => out.extend_from_slice(value),
        Some(at) if matches!(&value[at..], b"\n" | b"\r\n") => out.extend_from_slice(&value[..at]),
        Some(_) if field::check(value).is_ok() => json::write_compact(value, out),
        Some(_) => {
            return Err("the value has a line break and is not JSON, so it cannot be written as \
                        one line: emit JSON, or write a file for each message with `{id}` in its \
                        name"
                .to_owned());
        }
    }
    out.push(b'\n');
    Ok(())
}

/// Calls `write` on each value, and returns the faults of those that it refuses.
pub fn write_each(
    batch: &Batch,
    mut write: impl FnMut(&[u8]) -> Result<(), String>,
) -> Vec<(u32, Fault)> {
    (0..)
        .zip(batch.iter())
        .filter_map(|(index, message)| Some((index, Fault::failed(write(message.value).err()?))))
        .collect()
}
