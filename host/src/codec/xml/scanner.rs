//! Finds the elements that are messages in a stream of XML, and holds no more than one at a time.

use std::borrow::Cow;

use encoding_rs::Encoding;
use quick_xml::events::Event;
use serde::{Deserialize, Serialize};

use super::MAX_DEPTH;
use super::element::{Converter, Events, Flaw, SUBSTITUTE, Stop, too_deep};
use super::name::{below, local};
use super::place::Place;
use crate::codec::record::oversized;
use crate::codec::{End, Origin, Outcome, Page, Rules, salvage};
use crate::message::{MAX_MESSAGE_BYTES, Message, Reason};

/// How many names an error offers in place of one that is not there.
const MAX_OTHERS: usize = 10;

/// It is stored in a cursor, so its fields cannot change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scanner {
    place: Place,
    /// The elements around the place, the outermost first.
    open: Vec<String>,
    /// Whether a message has been found, or a document that plainly has none.
    has_found: bool,
    /// Until then, how many steps of `each` have been found, and the elements in place of the next.
    #[serde(skip)]
    steps: usize,
    #[serde(skip)]
    others: Vec<String>,
    /// Until then, whether there has been anything but white space.
    #[serde(skip)]
    has_markup: bool,
}

/// What the text starts with.
enum Piece {
    Message,
    /// Text or markup of this length, which is no part of one.
    Passed(usize),
}

impl Scanner {
    pub fn breaks(&self) -> u64 {
        self.place.breaks
    }

    pub fn has_found(&self) -> bool {
        self.has_found
    }

    /// Puts the messages of `bytes` on `page`, and moves `offset` past what is used. An error
    /// starts with its line and column.
    pub fn scan(
        &mut self,
        (bytes, offset): (&[u8], &mut u64),
        end: End,
        origin: &Origin,
        page: &mut Page,
    ) -> Result<Outcome, String> {
        let (text, rules) = (readable(bytes, end), &*origin.rules);
        let (mut converter, mut used) = (Converter::new(&rules.reading), 0);
        while !page.is_full() {
            let (rest, raw) = (&text[used..], &bytes[used..]);
            let stepped = self.pass(rest, rules).and_then(|piece| match piece {
                Piece::Passed(len) => Ok(len),
                Piece::Message => {
                    let len = converter.convert(rest, rules.each.is_none())?;
                    if len > MAX_MESSAGE_BYTES {
                        return Err(Stop::Broken(too_long()));
                    }
                    let end = *offset + len as u64;
                    let message = origin.message(&raw[..len], self.place.line(), end);
                    self.push(message, &rest[..len], &mut converter, origin, page);
                    Ok(len)
                }
            });
            let len = match stepped {
                Ok(len) => len,
                Err(Stop::Unended) if rest.len() <= MAX_MESSAGE_BYTES => {
                    return Ok(self.finish((raw, *offset), end, origin, page));
                }
                Err(Stop::Unended) => return Err(self.explain(rest, too_long())),
                Err(Stop::Broken(flaw)) => return Err(self.explain(rest, flaw)),
            };
            self.place = self.place.after(&rest[..len]);
            (used, *offset) = (used + len, *offset + len as u64);
        }
        Ok(Outcome::PageFull)
    }

    fn explain(&self, text: &str, Flaw { at, cause }: Flaw) -> String {
        let place = self.place.after(&text[..at]);
        format!("{}:{}: {cause}", place.line(), place.column())
    }

    /// Takes in one piece of what lies around the messages. If it stops, nothing has changed.
    fn pass(&mut self, text: &str, rules: &Rules) -> Result<Piece, Stop> {
        let len = memchr::memchr(b'<', text.as_bytes()).unwrap_or(text.len());
        if len > 0 {
            // A byte order mark can start each of several documents that were joined.
            let is_content = |c: char| !c.is_ascii_whitespace() && c != '\u{feff}';
            return match self.open.is_empty().then(|| text[..len].find(is_content)).flatten() {
                Some(at) => Err(Stop::broken(at, OUTSIDE_ROOT)),
                None => Ok(Piece::Passed(len)),
            };
        }
        let mut events = Events::new(text);
        let event = events.read()?;
        match &event {
            Event::Start(tag) | Event::Empty(tag) => {
                let name = tag.name().0;
                let Some(each) = &rules.each else { return Ok(Piece::Message) };
                let path = self.open.iter().try_fold(each.as_str(), |path, it| below(path, it));
                match path.map(|path| below(path, name)) {
                    Some(Some("")) => return Ok(Piece::Message),
                    Some(None) if self.open.is_empty() => {
                        let fix = "start `each` with that name";
                        let cause = format!("the root is `{name}`, and `each` is `{each}`: {fix}");
                        return Err(Stop::broken(0, cause));
                    }
                    _ if self.open.len() == MAX_DEPTH => return Err(too_deep(0)),
                    _ if tag.contains('<') => return Err(Stop::broken(0, UNCLOSED_TAG)),
                    Some(step) => self.note(name, step.is_some()),
                    None => {}
                }
                self.open.push(name.to_owned());
                if matches!(event, Event::Empty(_)) {
                    self.close(name, rules)?;
                }
            }
            Event::End(tag) => self.close(tag, rules)?,
            Event::CData(_) if self.open.is_empty() => return Err(Stop::broken(0, OUTSIDE_ROOT)),
            Event::Decl(declaration) if rules.reading.encoding.is_none() => {
                if let Some(Ok(label)) = declaration.encoding()
                    && Encoding::for_label_no_replacement(label.as_bytes()).is_none()
                {
                    let fix = "set `encoding` to the one that it is in";
                    return Err(Stop::broken(
                        0,
                        format!("`{label:.40}` is no known encoding: {fix}"),
                    ));
                }
            }
            _ => {}
        }
        self.has_markup = true;
        Ok(Piece::Passed(events.offset()))
    }

    /// Notes an element whose parents are all steps of `each`.
    fn note(&mut self, name: &str, is_step: bool) {
        if self.has_found || self.open.len() < self.steps {
            return;
        }
        if is_step {
            self.steps += 1;
            self.others.clear();
        } else if self.others.len() < MAX_OTHERS {
            let steps = self.open.iter().map(|it| local(it)).chain([local(name)]);
            let path = format!("`{}`", Vec::from_iter(steps).join("."));
            self.others.extend((!self.others.contains(&path)).then_some(path));
        }
    }

    fn close(&mut self, name: &str, rules: &Rules) -> Result<(), Stop> {
        let open = self.open.last().map(String::as_str);
        if open != Some(name) {
            return Err(Stop::mismatch(0, name, open));
        }
        if let (Some(each), 1) = (&rules.each, self.open.len()) {
            if !self.has_found && !self.others.is_empty() {
                let others = self.others.join(", ");
                let cause = format!("the document has no `{each}`, but has {others}: check `each`");
                return Err(Stop::broken(0, cause));
            }
            self.has_found = true;
        }
        self.open.pop();
        Ok(())
    }

    /// Pushes the element that was last converted. `message` and `text` have it as written.
    fn push(
        &mut self,
        message: Message<'_>,
        text: &str,
        converter: &mut Converter<'_>,
        origin: &Origin,
        page: &mut Page,
    ) {
        self.has_found = true;
        let rules = &*origin.rules;
        let undecoded = match str::from_utf8(message.value) {
            Err(error) => Some(error.valid_up_to()),
            Ok(_) if rules.has_undecoded(message.value) => {
                page.partial_scrap += 1;
                text.find(char::REPLACEMENT_CHARACTER)
            }
            Ok(_) => None,
        };
        let flaw = undecoded.map(|at| Flaw { at, cause: rules.undecodable() });
        let cause = match flaw.or(converter.flaw.take()) {
            Some(Flaw { at, cause }) => {
                let place = self.place.after(&text[..at]);
                format!("at line {}, column {}, {cause}", place.line(), place.column())
            }
            None if converter.json.len() > MAX_MESSAGE_BYTES => format!("as JSON, {}", oversized()),
            None => return origin.push_any(Message { value: &converter.json, ..message }, page),
        };
        let unreadable = [SUBSTITUTE, char::REPLACEMENT_CHARACTER];
        let keys = salvage::converted_keys(&converter.json, &unreadable, &rules.key_fields);
        page.scrap_broken(message, Some(keys), &cause);
    }

    /// Says what follows, when `rest` at `offset` is all the text that is left.
    fn finish(
        &self,
        (rest, offset): (&[u8], u64),
        end: End,
        origin: &Origin,
        page: &mut Page,
    ) -> Outcome {
        let is_whole =
            (self.has_found || !self.has_markup) && self.open.is_empty() && rest.is_empty();
        match end {
            End::NotYet => return Outcome::Starved,
            End::ForNow if !is_whole => return Outcome::Starved,
            End::Final if !is_whole => {
                let (line, column) = (self.place.line(), self.place.column());
                let what = match self.open.last() {
                    _ if !rest.is_empty() => {
                        format!("the markup at column {column} of this line does")
                    }
                    Some(name) => format!("`<{name}>` does"),
                    None => "the root element starts".to_owned(),
                };
                // No element can end at this offset, so the id is the scrap's own.
                let message = origin.message(rest, line, !offset);
                let cause = format!("the input ends before {what}");
                page.scrap_unknown_records(message, Reason::Malformed, &cause);
            }
            _ => {}
        }
        Outcome::Drained
    }
}

/// `bytes` with a substitute for each that is not UTF-8, so that offsets hold in both. It leaves out
/// a last character of which more may come.
fn readable(bytes: &[u8], end: End) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        if end == End::Final || text.len() + chunk.invalid().len() < bytes.len() {
            text.extend(chunk.invalid().iter().map(|_| SUBSTITUTE));
        }
    }
    text.into()
}

fn too_long() -> Flaw {
    let limit = MAX_MESSAGE_BYTES >> 20;
    let fix = "set `each` to smaller elements, or supply the end that it lacks";
    Flaw { at: 0, cause: format!("this does not end within the limit of {limit} MiB: {fix}") }
}

const OUTSIDE_ROOT: &str =
    "there is text outside the root element: remove it, or if this is not XML, set `format`";
const UNCLOSED_TAG: &str = "this tag has a `<` in it: supply the quote or `>` that it lacks";
