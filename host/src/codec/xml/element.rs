//! Turns one element, with all that is in it, into JSON.

use std::ops::Range;

use quick_xml::errors::{Error, SyntaxError};
use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::attributes::Attributes;
use quick_xml::events::{BytesRef, Event};
use quick_xml::{Reader, XmlVersion};

use super::MAX_DEPTH;
use super::name::{is_name, local, prefix};
use crate::codec::Reading;
use crate::message::json::write_string;

/// Stands for text that cannot be read. It is one byte long, and XML does not allow it.
pub const SUBSTITUTE: char = '\x1a';

/// The most attributes and children that the elements which are open at once can have.
const MAX_MEMBERS: usize = 1_000_000;

/// What is wrong, and at which offset.
pub struct Flaw {
    pub at: usize,
    pub cause: String,
}

/// Why the end of a piece of markup was not found.
pub enum Stop {
    /// The text ran out first.
    Unended,
    Broken(Flaw),
}

impl Stop {
    pub fn broken(at: usize, cause: impl Into<String>) -> Self {
        Self::Broken(Flaw { at, cause: cause.into() })
    }

    /// For an end tag at `at` that does not close the element which is `open`.
    pub fn mismatch(at: usize, found: &str, open: Option<&str>) -> Self {
        let expected =
            open.map_or("no element is open".to_owned(), |it| format!("`<{it}>` is open"));
        Self::broken(at, format!("`</{found:.80}>` comes where {expected}: correct the tags"))
    }
}

/// The events of a text that starts with `<`, and may end anywhere.
pub struct Events<'a> {
    reader: Reader<&'a [u8]>,
    text: &'a str,
}

impl<'a> Events<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut reader = Reader::from_str(text);
        let config = reader.config_mut();
        // The text starts inside the document, so its callers match the tags.
        (config.check_end_names, config.allow_unmatched_ends) = (false, true);
        config.allow_dangling_amp = true;
        Self { reader, text }
    }

    pub fn offset(&self) -> usize {
        self.reader.buffer_position() as usize
    }

    pub fn read(&mut self) -> Result<Event<'a>, Stop> {
        let at = self.offset();
        match self.reader.read_event() {
            Ok(Event::Eof) => Err(Stop::Unended),
            Ok(Event::Start(tag) | Event::Empty(tag)) if !is_name(tag.name().as_ref()) => {
                Err(Stop::broken(at, "no name follows this `<`: if it is text, write `&lt;`"))
            }
            Ok(event) => Ok(event),
            Err(Error::Syntax(SyntaxError::InvalidBangMarkup)) if &self.text[at..] != "<!" => Err(
                Stop::broken(at, "`<!` starts no comment or CDATA: if it is text, write `&lt;`"),
            ),
            Err(Error::Syntax(_)) => Err(Stop::Unended),
            Err(error) => Err(Stop::broken(at, format!("{error}: correct it"))),
        }
    }
}

pub fn too_deep(at: usize) -> Stop {
    Stop::broken(at, format!("elements nest deeper than the limit of {MAX_DEPTH} levels"))
}

/// An element that is open.
struct Parent<'a> {
    name: &'a str,
    at: usize,
    /// Where its own start in `members`, `values` and `text`.
    members: usize,
    values: usize,
    text: usize,
}

/// An attribute or a child of an open element.
struct Member<'a> {
    is_attribute: bool,
    /// As JSON has it, and as the document does.
    name: &'a str,
    written: &'a str,
    value: Range<usize>,
    /// Where the value of the first member of this name starts.
    first: usize,
}

/// Converts elements of one text. Its buffers are stacks, on which a child follows its parent.
pub struct Converter<'a> {
    reading: &'a Reading,
    open: Vec<Parent<'a>>,
    members: Vec<Member<'a>>,
    values: Vec<u8>,
    text: String,
    /// The element that was last closed.
    pub json: Vec<u8>,
    /// The first flaw that spoils the element, but leaves no doubt where it ends.
    pub flaw: Option<Flaw>,
}

impl<'a> Converter<'a> {
    pub fn new(reading: &'a Reading) -> Self {
        let (open, members, values, text, json, flaw) = Default::default();
        Self { reading, open, members, values, text, json, flaw }
    }

    /// Converts the element that `text` starts with, and gives its length. With `is_named`, the
    /// result is an object that has it as a field.
    pub fn convert(&mut self, text: &'a str, is_named: bool) -> Result<usize, Stop> {
        self.flaw = None;
        self.open.clear();
        self.members.clear();
        self.values.clear();
        self.text.clear();
        let mut events = Events::new(text);
        loop {
            let at = events.offset();
            match events.read()? {
                Event::Start(tag) => {
                    self.start(&text[at + 1..][..tag.len()], tag.name().as_ref().len(), at)?;
                }
                Event::Empty(tag) => {
                    self.start(&text[at + 1..][..tag.len()], tag.name().as_ref().len(), at)?;
                    self.close();
                }
                Event::End(tag) => match self.open.last().map(|open| open.name) {
                    Some(name) if name == &*tag => self.close(),
                    open => return Err(Stop::mismatch(at, &tag, open)),
                },
                Event::Text(piece) if piece.starts_with('&') => self.spoil(at, BARE_AMPERSAND),
                Event::Text(piece) => self.text.push_str(&piece.xml10_content()),
                Event::CData(piece) => self.text.push_str(&piece.xml10_content()),
                Event::GeneralRef(reference) => self.resolve(&reference, at),
                _ => {}
            }
            if self.open.is_empty() {
                if let Some(root) = self.members.pop().filter(|_| is_named) {
                    self.json.clear();
                    self.json.push(b'{');
                    write_field(&[root], false, &self.values, &mut self.json);
                    self.json.push(b'}');
                }
                return Ok(events.offset());
            }
        }
    }

    fn note(&mut self, at: usize, cause: &str) {
        self.flaw.get_or_insert_with(|| Flaw { at, cause: cause.to_owned() });
    }

    /// Notes a flaw in text, and marks that text so that it is not taken for a key.
    fn spoil(&mut self, at: usize, cause: &str) {
        self.note(at, cause);
        self.text.push(SUBSTITUTE);
    }

    fn resolve(&mut self, reference: &BytesRef<'_>, at: usize) {
        match (reference.resolve_char_ref(), resolve_xml_entity(reference)) {
            (Ok(Some(character)), _) => self.text.push(character),
            (_, Some(text)) => self.text.push_str(text),
            _ if reference.contains(char::is_whitespace) => self.spoil(at, BARE_AMPERSAND),
            _ => self.spoil(at, &format!("`&{:.40};` is {UNKNOWN_REFERENCE}", &**reference)),
        }
    }

    /// Opens the element whose `tag` is at `at`.
    fn start(&mut self, tag: &'a str, name_len: usize, at: usize) -> Result<(), Stop> {
        if self.open.len() == MAX_DEPTH {
            return Err(too_deep(at));
        }
        let (name, members, values) = (&tag[..name_len], self.members.len(), self.values.len());
        self.open.push(Parent { name, at, members, values, text: self.text.len() });
        for attribute in Attributes::new(tag, name_len).with_checks(false) {
            // A quote that is missing can have swallowed other tags.
            let is_sound = |name, value: &str| is_name(name) && !value.contains('<');
            let Some(attribute) = attribute.ok().filter(|it| is_sound(it.key.0, &it.value)) else {
                let fix = r#"write each as `name="value"`, with `&lt;` for `<`"#;
                return Err(Stop::broken(at, format!("`<{name}>` has a broken attribute: {fix}")));
            };
            let written = attribute.key.0;
            if !self.reading.namespaces && prefix(written).unwrap_or(written) == "xmlns" {
                continue;
            }
            let start = self.values.len();
            match attribute.normalized_value(XmlVersion::Implicit1_0) {
                Ok(value) => write_string(&value, &mut self.values),
                Err(_) => {
                    self.note(at, &format!("`{written}` has an `&` that is {UNKNOWN_REFERENCE}"));
                    self.values.extend_from_slice(b"null");
                }
            }
            self.add(true, written, start, at);
        }
        Ok(())
    }

    /// Adds the member whose value is the end of `values`, from `start` on.
    fn add(&mut self, is_attribute: bool, written: &'a str, start: usize, at: usize) {
        if self.members.len() == MAX_MEMBERS {
            self.values.truncate(start);
            return self.note(at, TOO_MANY_MEMBERS);
        }
        let name = if self.reading.namespaces { written } else { local(written) };
        let value = start..self.values.len();
        self.members.push(Member { is_attribute, name, written, value, first: start });
    }

    /// Makes the innermost element a member of its parent.
    fn close(&mut self) {
        let Some(element) = self.open.pop() else { return };
        let (members, text) = (&mut self.members[element.members..], &self.text[element.text..]);
        let mut clash = None;
        self.json.clear();
        if members.is_empty() {
            write_string(text, &mut self.json);
        } else {
            clash = group(members);
            self.json.push(b'{');
            for field in members.chunk_by(|a, b| a.first == b.first) {
                let Member { is_attribute, written, .. } = field[0];
                let is_listed = |name: &String| name == written || name == local(written);
                let is_list = !is_attribute && self.reading.lists.iter().any(is_listed);
                write_field(field, is_list, &self.values, &mut self.json);
                self.json.push(b',');
            }
            if text.trim_ascii().is_empty() {
                self.json.pop();
            } else {
                self.json.extend_from_slice(br##""#text":"##);
                write_string(text, &mut self.json);
            }
            self.json.push(b'}');
        }
        if let Some(cause) = clash {
            self.note(element.at, &format!("`<{}>` has {cause}", element.name));
        }
        self.members.truncate(element.members);
        self.text.truncate(element.text);
        self.values.truncate(element.values);
        self.values.extend_from_slice(&self.json);
        self.add(false, element.name, element.values, element.at);
    }
}

/// Brings members of one name together, where the first of them is. It names any that cannot be.
fn group(members: &mut [Member<'_>]) -> Option<String> {
    let mut clash = None;
    members.sort_unstable_by_key(|it| (it.is_attribute, it.name, it.value.start));
    for field in members.chunk_by_mut(|a, b| (a.is_attribute, a.name) == (b.is_attribute, b.name)) {
        let Member { is_attribute, written, first, .. } = field[0];
        for other in &mut field[1..] {
            other.first = first;
            if clash.is_none() && other.written != written {
                let fix = "set `namespaces = true` to tell them apart";
                clash = Some(format!("both `{written}` and `{}` ({fix})", other.written));
            } else if clash.is_none() && is_attribute {
                clash = Some(format!("the attribute `{written}` twice"));
            }
        }
    }
    members.sort_unstable_by_key(|it| (it.first, it.value.start));
    clash
}

/// Writes members of one name. No name has a character that JSON would escape.
fn write_field(field: &[Member<'_>], is_list: bool, values: &[u8], out: &mut Vec<u8>) {
    let is_list = is_list || field.len() > 1;
    out.extend_from_slice(if field[0].is_attribute { b"\"@" } else { b"\"" });
    out.extend_from_slice(field[0].name.as_bytes());
    out.extend_from_slice(if is_list { b"\":[" } else { b"\":" });
    for member in field {
        out.extend_from_slice(&values[member.value.clone()]);
        out.push(b',');
    }
    out.pop();
    if is_list {
        out.push(b']');
    }
}

const BARE_AMPERSAND: &str = "an `&` is not written as `&amp;`";
const UNKNOWN_REFERENCE: &str =
    "neither a character nor one of XML's five entities, and no other is expanded";
const TOO_MANY_MEMBERS: &str = "it has more children and attributes than the limit of 1,000,000 \
                                (set `each` to the elements that are messages)";
