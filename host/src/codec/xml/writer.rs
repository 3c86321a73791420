//! Writes a JSON value as an XML document, on one line.

use std::collections::HashSet;

use super::name::{is_name, local, prefix};
use crate::codec::Writing;
use crate::codec::encoders::elements;
use crate::message::{MAX_MESSAGE_BYTES, field};

pub(super) const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
const TEXT: &str = "#text";

/// `value`, which is known to be JSON, is what the root holds if `root` is set, and else names it.
pub fn write(value: &str, writing: &Writing, out: &mut Vec<u8>) -> Result<(), String> {
    let members = match writing.root {
        Some(_) => Vec::new(),
        None => field::members(value.as_bytes()).unwrap_or_default(),
    };
    let (name, content) = match (&writing.root, &members[..]) {
        (Some(root), _) => (root.as_str(), value.trim_ascii()),
        (None, [(name, content)]) if !content.starts_with('[') => (&**name, *content),
        (None, _) => {
            return Err("a document has one root, and the value is not an object with one field \
                        to be that: set `root` to a name for it"
                .to_owned());
        }
    };
    out.extend_from_slice(DECLARATION.as_bytes());
    Writer { out, prefixes: HashSet::from(["xml".to_owned()]) }.element(name, content)
}

struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// Those that the open elements declare.
    prefixes: HashSet<String>,
}

impl Writer<'_> {
    fn element(&mut self, name: &str, value: &str) -> Result<(), String> {
        let members = match value.as_bytes().first() {
            Some(b'{') => field::members(value.as_bytes()).map_err(|error| error.to_string())?,
            Some(b'[') => {
                let fix = r#"put the list in a field that names them, as in `{"Line": [...]}`"#;
                return Err(format!("`{name:.80}` holds a list of elements with no name: {fix}"));
            }
            _ => vec![(TEXT.into(), value)],
        };
        let attributes = members.iter().filter(|(_, value)| *value != "null");
        let attributes =
            attributes.filter_map(|(name, value)| Some((name.strip_prefix('@')?, *value)));
        let declared: Vec<&str> = (attributes.clone())
            .filter(|&(name, uri)| prefix(name) == Some("xmlns") && uri != r#""""#)
            .map(|(name, _)| local(name))
            .filter(|&prefix| self.prefixes.insert(prefix.to_owned()))
            .collect();
        self.name("<", name)?;
        let mut seen = HashSet::new();
        for (attribute, value) in attributes {
            if !seen.insert(attribute) {
                return Err(format!("`{name}` has `@{attribute}` twice: keep one"));
            }
            self.name(" ", attribute)?;
            self.out.extend_from_slice(b"=\"");
            self.text(attribute, value, true)?;
            self.out.push(b'"');
        }
        self.out.push(b'>');
        for (child, value) in members.iter().filter(|(name, _)| !name.starts_with('@')) {
            if child == TEXT {
                self.text(name, value, false)?;
                continue;
            }
            for value in elements(value) {
                if self.out.len() > MAX_MESSAGE_BYTES {
                    return Ok(());
                }
                self.element(child, value)?;
            }
        }
        self.name("</", name)?;
        self.out.push(b'>');
        for prefix in declared {
            self.prefixes.remove(prefix);
        }
        Ok(())
    }

    fn name(&mut self, before: &str, name: &str) -> Result<(), String> {
        if !is_name(name) {
            return Err(format!(
                "`{:.80}` cannot be a name in XML: rename the field, to start with a letter and \
                 have only letters, digits, `_`, `-` and `.`",
                name.escape_debug().to_string()
            ));
        }
        let needed = match prefix(name) {
            Some("xmlns") if before == " " => Some(local(name)),
            prefix => prefix,
        };
        if let Some(prefix) = needed.filter(|&prefix| !self.prefixes.contains(prefix)) {
            let fix = format!("give it or a parent the field `@xmlns:{prefix}`, with a URI");
            return Err(format!("the prefix of `{name}` has no namespace: {fix}"));
        }
        self.out.extend_from_slice(before.as_bytes());
        self.out.extend_from_slice(name.as_bytes());
        Ok(())
    }

    /// Writes the value of `name` so that a parser gives back the same characters.
    fn text(&mut self, name: &str, value: &str, is_attribute: bool) -> Result<(), String> {
        if value.starts_with(['{', '[']) {
            let fix = "make text of it first, as with jq's `tojson`";
            return Err(format!("the text of `{name}` is a list or an object: {fix}"));
        }
        let text = if value == "null" {
            "".into()
        } else {
            field::text(value).map_err(|error| error.to_string())?
        };
        for character in text.chars() {
            let mut buffer = [0; 4];
            let written: &str = match character {
                '&' => "&amp;",
                '<' => "&lt;",
                '>' => "&gt;",
                '\n' => "&#10;",
                '\r' => "&#13;",
                '\t' => "&#9;",
                '"' if is_attribute => "&quot;",
                ..' ' | '\u{fffe}' | '\u{ffff}' => {
                    let code = u32::from(character);
                    return Err(format!(
                        "`{name}` has U+{code:04X}, which XML cannot hold: remove it"
                    ));
                }
                _ => character.encode_utf8(&mut buffer),
            };
            self.out.extend_from_slice(written.as_bytes());
        }
        Ok(())
    }
}
