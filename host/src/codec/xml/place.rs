//! Lines and columns in a document that comes in pieces.

use serde::{Deserialize, Serialize};

use crate::codec::count_breaks;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    pub breaks: u64,
    /// How many characters of the line come before it.
    characters: u64,
    /// Whether a line feed here would only complete a CRLF.
    after_return: bool,
}

impl Place {
    /// The place at the end of `text`, which starts here.
    pub fn after(mut self, text: &str) -> Self {
        let Some(last) = text.bytes().next_back() else { return self };
        let line = match memchr::memrchr2(b'\n', b'\r', text.as_bytes()) {
            Some(at) => {
                let is_counted = self.after_return && text.starts_with('\n');
                self.breaks += count_breaks(text.as_bytes()) - u64::from(is_counted);
                self.characters = 0;
                &text[at + 1..]
            }
            None => text,
        };
        self.characters += line.chars().count() as u64;
        Self { after_return: last == b'\r', ..self }
    }

    pub fn line(self) -> u64 {
        self.breaks + 1
    }

    pub fn column(self) -> u64 {
        self.characters + 1
    }
}
