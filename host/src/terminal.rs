//! Keeps users' bytes from driving a terminal.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

/// Spells out control characters but line feeds and tabs, and bytes that are not UTF-8. The
/// spelling is JSON's, so JSON stays valid and means the same.
pub(crate) fn escape(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for char in chunk.valid().chars() {
            match char.is_control() && !matches!(char, '\n' | '\t') {
                true => shown += &format!("\\u{:04x}", u32::from(char)),
                false => shown.push(char),
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// Users' text on one line, with every control character spelt out.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for char in text.chars() {
        if char.is_control() { shown.extend(char.escape_default()) } else { shown.push(char) }
    }
    shown
}

/// Escaped if standard output is a terminal. A pipe or a file gets the bytes as they are.
pub(crate) fn for_stdout(bytes: &[u8]) -> Cow<'_, [u8]> {
    static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
    if *IS_TERMINAL { escape(bytes).into_bytes().into() } else { bytes.into() }
}

/// Standard output, through [`for_stdout`]. Each write must end with a whole character.
pub(crate) struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::stdout().write_all(&for_stdout(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
